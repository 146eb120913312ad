"""PyTorch has no formula for a derivative that is needed."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence

ADVICE = "Compute this step with other operations, or wrap it in a custom Function that has the derivative."
ATTENTION = (
    "Run the forward pass under `torch.nn.attention.sdpa_kernel(SDPBackend.MATH)`, which has it."
)


def diagnose(seen: Evidence) -> Diagnosis:
    node, text = seen.finding.node, "its backward is recorded here, to be differentiated in turn"
    again = seen.at("differentiated", seen.trace.marked("differentiated"), text, "cause")
    steps = (
        seen.in_forward(
            "forward", f"{seen.said(seen.forward)} runs a kernel that lacks the derivative"
        ),
        replace(again, stack=node.differentiated if node else ()),
        seen.raised("the missing derivative is needed here"),
    )
    summary = "PyTorch has no formula for a derivative that is needed."
    return Diagnosis(
        "missing_derivative",
        summary,
        steps,
        ATTENTION if "attention" in seen.message else ADVICE,
        "pytorch",
    )


CAUSES = [
    Cause(
        "derivative for .* is not implemented|forward AD with .* that does not support it", diagnose
    )
]
