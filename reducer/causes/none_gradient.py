"""The program reads a `.grad` that is None, and computes with it."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence
from reducer.causes.no_graph import (
    CUT_ADVICE,
    UPDATE_ADVICE,
    cut_between,
    cutting,
    is_an_update,
    trait_of,
)


def diagnose(seen: Evidence) -> Diagnosis | None:
    read = seen.failing
    if read is None or (read.kind, read.name) != ("get", "grad"):
        return None
    use, backward = read.uses[0], seen.trace.marked("backward")
    name = seen.named(use)
    if not use.tensor.requires_grad:
        trait, text = "needs none", f"{name} comes from here, and does not need a gradient"
        advice = "Set `requires_grad` on it before the forward pass, or skip it if it is frozen on purpose."
    elif not use.tensor.leaf:
        trait, text = "no leaf", f"{name} is computed here, and only leaves keep a gradient"
        advice = (
            "Set `requires_grad` after any `.to()` or arithmetic, or call `retain_grad()` on it "
            "before backward."
        )
    else:
        trait, text = "not reached", f"{name} comes from here, and needs a gradient"
        advice = (
            "No backward pass has reached it since it was made or its gradient was cleared. Read "
            "`.grad` after backward, and skip what the loss does not use."
        )
    if not use.tensor.is_trained and is_an_update(seen, seen.trace.maker(use)):
        advice = UPDATE_ADVICE
    made = seen.made("made", use, text, "context")
    steps = [replace(made, is_culprit=True)]
    taker, taken = seen.takers(backward).get(use.value, (None, None))
    if use.tensor.is_trained and taken and not taken.tensor.requires_grad:
        text = f"{seen.said(taker)} takes {name} while it does not need a gradient yet"
        trait, steps = "too late", [replace(seen.at("used", taker, text), is_culprit=True)]
        advice = "Set `requires_grad` on it before the forward pass."
    elif use.tensor.is_trained and not taken and (cut := cut_between(seen, use, backward)):
        trait, steps, advice = trait_of(cut), [made, *cutting(seen, cut)], CUT_ADVICE
    # Without the pass, any `.grad` would be None.
    steps.append(seen.at("backward", backward, "this is the latest backward pass", "cause"))
    return Diagnosis(
        "none_gradient",
        "A `.grad` that the program uses is None.",
        (*steps, seen.raised(f"the `.grad` of {name} is None here", "raised")),
        advice,
        traits=(trait,),
        needs_source=True,
    )


CAUSES = [Cause("NoneType", diagnose)]
