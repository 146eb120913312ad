"""A checkpointed function does something else when it is run again."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence
from reducer.probe.wire.trace import Call


def diagnose(seen: Evidence) -> Diagnosis:
    trace = seen.trace
    recomputed = next(
        (it.within for it in reversed(trace.calls) if it.within in trace.owners), None
    )
    owner = trace.owners.get(recomputed)
    diverged = None
    if owner is not None:

        def outline(call: Call) -> object:
            return (
                call.name,
                call.stack[:1],
                [(it.tensor.shape, it.tensor.dtype, it.tensor.device) for it in call.outputs],
            )

        pairs = zip(
            trace.bodies[trace.invocations_of(owner)[0].number],
            trace.bodies[recomputed],
            strict=False,
        )
        diverged = next((other for one, other in pairs if outline(one) != outline(other)), None)
    text = f"the second run first differs here, at {seen.said(diverged)}"
    steps = (
        seen.at("checkpointed", owner, "this function is run again during backward"),
        replace(seen.at("diverged", diverged, text), call=None, is_culprit=True),
        seen.raised("what is recomputed no longer matches what was saved"),
    )
    return Diagnosis(
        "checkpoint",
        "A checkpointed function does something else when it is run again.",
        steps,
        "Make the function depend only on its arguments: no cache, counter or setting that changes before backward.",
        traits=(diverged.name,) if diverged else (),  # Or any two runs that differ would do.
        keeps_forward=False,  # Which node asks first is an accident of the layer's order.
    )


CAUSES = [Cause(r"^torch\.utils\.checkpoint: (?!.*use_reentrant)", diagnose)]
