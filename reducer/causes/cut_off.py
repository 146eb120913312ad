"""A call cuts a trainable parameter off from the loss."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Cause, Control, Diagnosis, Evidence, Remedy
from reducer.causes.no_graph import cutting, loose_results
from reducer.probe.wire.trace import Call

NUMBER = "A Python number has no history. Compute with the tensor itself, and convert it only for logging."
CHOICE = "A choice has no derivative. Use `gumbel_softmax`, or a straight-through estimator: `x + (chosen - x).detach()`."
INDICES = "An index has no derivative. Let the scores count in the loss, as a router weights the experts that it picks."
ASSIGNED = "A parameter takes only the values. Pass the computed weight to a function, such as `torch.func.functional_call`."
ADVICE = {
    **dict.fromkeys(("argmin", "argmax"), CHOICE),
    **dict.fromkeys(("item", "__float__", "tolist"), NUMBER),
    "deepcopy": "A copy learns apart from its original. Use the original, or `torch.func.functional_call` for other weights.",
    "checkpoint": "Pass `use_reentrant=False`: a reentrant checkpoint passes no gradients unless one of its inputs needs one.",
    "tensor": "Build the tensor with `torch.stack` or `torch.cat`, which keep the history of their parts.",
    "as_tensor": "Build the tensor with `torch.stack` or `torch.cat`, which keep the history of their parts.",
    "Parameter": "Use the tensor itself; wrapping it in a new `Parameter` starts a new graph.",
    "Variable": "Use the tensor itself; wrapping it in a `Variable` starts a new graph, even with `requires_grad=True`.",
    "normal": "Draw the sample with `rsample()`, or as `mean + std * torch.randn_like(std)`.",
    "bernoulli": "A draw has no derivative. Use a straight-through estimator, such as `p + (p.bernoulli() - p).detach()`.",
}
GENERAL = (
    "Remove the cut, or set `requires_grad=False` on the parameter if it is not meant to learn."
)
STEPWISE = "Its derivative is zero. Use a straight-through estimator, such as `x + (x.round() - x).detach()`."
EFFECT = "That parameter now gets a gradient, so later steps differ."


def remedies(cut: Call, joined: Call | None) -> list[Remedy]:
    if cut.name == "checkpoint":
        propose = edits.with_keywords("checkpoint", use_reentrant="False")
        return [Remedy("use the non-reentrant checkpoint", cut.stack, propose, on_purpose=EFFECT)]
    is_subtracted = joined is not None and joined.name.strip("_") in ("sub", "rsub")
    if cut.kind == "set":
        return []
    if (
        cut.name not in ("data", "detach", "item", "__float__") or is_subtracted
    ):  # A baseline is cut on purpose.
        return []
    remedy = Remedy(
        f"remove `{cut.name.strip('_')}`", cut.stack, edits.without_cut, on_purpose=EFFECT
    )
    return [replace(remedy, only_adds_gradients=True)]


def diagnose(seen: Evidence) -> Diagnosis | None:
    cut, taken, parameter = seen.trace.marked("cut"), seen.trace.marked("taken"), seen.subject()
    if cut is None:
        return None
    name, is_zero = (
        seen.named(parameter, "this parameter"),
        seen.finding.detail("gradient") == "zeros",
    )
    blamed = list(cutting(seen, cut))
    if cut.name == "checkpoint":
        blamed[-1] = replace(
            blamed[-1],
            text="no input of this reentrant checkpoint needs a gradient, so nothing inside it gets one",
        )
    steps = (
        seen.made(
            "parameter",
            parameter,
            f"{name} is trainable, and its value reaches the loss",
            "context",
        ),
        *blamed,
        replace(
            seen.raised(
                f"backward gives {name} {'only zeros' if is_zero else 'no gradient'}", "harmed"
            ),
            weight="context",
        ),
    )
    advice = ADVICE.get(cut.name, STEPWISE if is_zero and cut.carries_graph else GENERAL)
    if loose_results(cut):
        advice = INDICES
    elif any(it.tensor.is_trained for it in cut.writes):
        advice = ASSIGNED
    return Diagnosis(
        "cut_off",
        "A parameter affects the loss, but never learns.",
        steps,
        advice,
        remedies=tuple(remedies(cut, seen.trace.marked("joined"))),
        also=tuple(filter(None, [taken])),
        subject=parameter,
        control=Control(cut, "connected"),
    )


CAUSES = [Cause("", diagnose, symptom="no-grad")]
