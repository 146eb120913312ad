"""Tell a failure that comes of where we ran the program from one of its own, and say what to do."""

from __future__ import annotations

import os
import re
import shlex

from reducer import symptoms
from reducer.errors import InputError, Missing, NoFailure
from reducer.runner.outcome import GPU_CROWDED, Outcome
from reducer.runner.runner import Runner
from reducer.symptoms.base import Finding

DENIED_PATH = re.compile(
    r"(?:Permission denied|Read-only file system)\W+(/[^\s'\"]+)|(/[^\s'\":]+)\W+(?:Permission denied|cannot be opened)"
)
DRIVER_REFUSED = re.compile(
    r"Error 304|OS call failed|cudaErrorOperatingSystem|CUDA_ERROR_OPERATING_SYSTEM"
)
NO_INPUT = re.compile(r"EOF when reading a line|reading from stdin while output is captured")


def _allow_write(path: str) -> str:
    return f"--allow-write {shlex.quote(path)}"


def raise_any(
    outcome: Outcome, finding: Finding | None, wanted: symptoms.Wanted, runner: Runner
) -> None:
    """`finding` is what the user asked for, if the run showed it."""
    failure = symptoms.failure_of(outcome)
    if outcome.passed or outcome.ended != "exit":
        return
    is_refusal = "reduce does not allow" in (failure.traceback if failure else "")
    if (
        finding is not None
        and wanted.error
        and not is_refusal
        and not NO_INPUT.search(finding.message)
    ):
        return
    said = str(failure.traceback) if failure else outcome.stderr
    ending = symptoms.describe(outcome)
    for refused in (
        outcome.refusals[-1:] if is_refusal or not (finding and finding.trace.marks) else ()
    ):
        advice = _allow_write(refused.text) if refused.kind == "write" else "--allow-network"
        what = "writes outside its folder, to" if refused.kind == "write" else "connects to"
        raise NoFailure(
            f"the program {what} {refused.text}, which was refused, and then {ending}\n"
            f"To let it and every mutated copy of it do that, pass {advice}"
        )
    for found in DENIED_PATH.finditer(said):
        path = os.path.realpath(found[1] or found[2])
        if not path.startswith(str(runner.scratch)) and os.access(
            path if os.path.exists(path) else os.path.dirname(path), os.W_OK
        ):
            raise NoFailure(
                f"reduce's confinement refused a write to {path}, which you may write yourself, and then {ending}\n"
                f"To let the program and every mutated copy of it write there, pass {_allow_write(path)}"
            )
    if DRIVER_REFUSED.search(said):
        raise NoFailure(
            f"the GPU driver could not open a file of its own: {ending}\n"
            "If the program starts without reduce, its confinement is why; pass --allow-write /dev --allow-write /proc"
        )
    if re.search(
        r"OfflineModeIsEnabled|outgoing traffic has been disabled|couldn't connect to|ProxyError",
        said,
    ):
        raise NoFailure(
            f"reduce runs the program offline, and {ending}\nRun it once yourself to fill its caches, or pass --allow-network"
        )
    if NO_INPUT.search(said) or (outcome.noted("input") and not (finding and finding.trace.marks)):
        raise NoFailure(
            f"the program reads its standard input, which had no more to give: {ending}\nPipe its answers into reduce"
        )
    if GPU_CROWDED.search(said) and finding is None:
        raise NoFailure(f"the GPU is full or busy: {ending}\nChoose a free one with --device")
    if missing := re.search(r"No module named '?([\w.]+)", failure.message if failure else said):
        raise Missing(
            f"the program needs the module {missing[1]}, which this Python does not have; "
            "name the interpreter that runs it with --python"
        )
    if failure is not None and failure.exception in ("SyntaxError", "IndentationError", "TabError"):
        raise InputError(f"syntax error on the target interpreter: {failure.message}")


def no_failure(outcome: Outcome, wanted: symptoms.Wanted, runs: int) -> NoFailure:
    asked, failure = "fail", symptoms.failure_of(outcome)
    if wanted.hang is not None:
        asked = f"hang for {wanted.hang:g} s"
    elif wanted.signal or wanted.error:
        asked = f"crash with {wanted.signal}" if wanted.signal else f"fail with {wanted.error!r}"
    text = (
        f"the program did not {asked} in {runs} run{'s' * (runs > 1)}: {symptoms.describe(outcome)}"
    )
    if outcome.passed and outcome.main.torch:
        text += "\nTo look for a failure that raises nothing, such as a NaN or a layer that never learns, pass --check all"
    if failure is None and outcome.code:
        text += "\nOnly an exception, a crash or a hang counts; an exit status and a message do not"
    shown = failure.traceback if failure else ""
    if outcome.ended == "timeout":  # Its standard error ends with our dumps of its stack.
        text += "\nIf it needs longer to fail, raise --max-time or --timeout; if it is stuck, pass --hang SECONDS"
        shown = outcome.stdout or "\n"
    tail = (shown or outcome.stderr or outcome.stdout).strip().splitlines()[-12:]
    ending = "passed" if outcome.passed else "differs" if outcome.ended == "exit" else "other"
    return NoFailure("\n".join([text, *(f"  {line[:300]}" for line in tail)]), ending)
