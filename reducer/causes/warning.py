"""The line of the user's behind a warning from torch."""

from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence


def diagnose(seen: Evidence) -> Diagnosis:
    text = f"{seen.said(seen.failing)} makes torch warn: {' '.join(seen.message.split())[:400]}"
    step = replace(seen.raised(text, "warned"), is_culprit=True)
    return Diagnosis(
        "warning", "torch warns about a call.", (step,), "Change that call as the warning says."
    )


CAUSES = [Cause("", diagnose, symptom="warning")]
