"""A gradient is asked for a tensor that the output's graph does not hold."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy
from reducer.causes.no_graph import CUT_ADVICE, cut_between, cutting, trait_of
from reducer.probe.wire.trace import Call, Use


def _unused(seen: Evidence, failing: Call) -> Use | None:
    asked = failing.tensors(1, "inputs")
    index = re.search(r"at index (\d+)", seen.message)
    if index and int(index[1]) < len(asked):
        return asked[int(index[1])]
    used = seen.takers(failing)
    return next((use for use in asked if use.value not in used), None)


def _too_late(seen: Evidence, asked: Use, failing: Call) -> Diagnosis | None:
    """The output does depend on these values, though not on this tensor."""
    takers, maker = seen.takers(failing), seen.trace.maker(asked)
    name = seen.named(asked)
    if asked.value in takers:
        taker, use = takers[asked.value]
        switch = seen.trace.by_serial.get(asked.last_write)
        if use.tensor.requires_grad:
            return None
        steps = [
            seen.at("used", taker, f"{seen.said(taker)} takes {name} while it needs no gradient"),
            *seen.blame("unused", switch, f"{name} needs one only from here on", asked),
        ]
        summary = "A tensor is given `requires_grad` after the output was computed from it."
        advice = "Set `requires_grad` before the forward pass."
        return Diagnosis("unused_input", summary, tuple(steps), advice, traits=("flagged late",))
    if maker is None or len(maker.uses) != 1 or not maker.carries_graph:
        return None
    if (whole := maker.uses[0]).value not in takers:
        return None
    taker, name = takers[whole.value][0], seen.named(whole, "the original")
    steps = [
        seen.at("used", taker, f"the output is computed from {name} itself"),
        *seen.blame(
            "unused", maker, f"{seen.said(maker)} makes a new tensor, which the output does not use"
        ),
    ]
    summary = "A gradient is asked for a slice or copy of the input, and not for the input."
    advice = f"Ask for the gradient of {name} itself, or compute the output from the new tensor."
    return Diagnosis("unused_input", summary, tuple(steps), advice, traits=("derived late",))


def unused_input(seen: Evidence) -> Diagnosis:
    summary = "A gradient is asked for a tensor that the output does not depend on."
    needed, failing = seen.raised("its gradient is asked for here"), seen.failing
    unused = _unused(seen, failing) if failing else None
    name = seen.named(unused)
    if unused and (cut := cut_between(seen, unused, failing)):
        made = seen.made("unused", unused, f"{name} reaches the output only by way of the cut")
        return Diagnosis(
            "unused_input",
            "A gradient is asked for a tensor that is cut off from the output.",
            (made, *cutting(seen, cut), needed),
            CUT_ADVICE,
            traits=(trait_of(cut),),
            subject=unused,
        )
    if unused and failing and (late := _too_late(seen, unused, failing)):
        return replace(late, steps=(*late.steps, needed), subject=unused)
    made = replace(
        seen.made("unused", unused, f"{name} takes no part in computing the output"),
        is_culprit=True,
    )
    advice = "Leave it out of the inputs, or pass `allow_unused=True` and handle the `None` that comes back."
    propose = edits.with_keywords("grad", allow_unused="True", materialize_grads="True")
    effect = "An input that the output does not depend on now gets a gradient of zero."
    # For a tensor that was merely indexed or reshaped too late, zeros would hide the mistake.
    remedies = (Remedy("allow unused inputs", needed.stack, propose, on_purpose=effect),)
    is_parameter = (
        unused is not None
        and unused.tensor.leaf
        and len(failing.tensors(1, "inputs") if failing else []) > 1
    )
    return Diagnosis(
        "unused_input",
        summary,
        (made, needed),
        advice,
        remedies=remedies * is_parameter,
        subject=unused,
    )


CAUSES = [Cause("not have been used in the graph", unused_input)]
