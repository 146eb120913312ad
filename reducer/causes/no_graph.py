"""A gradient is asked of a value, or for an input, that has no graph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence, Step
from reducer.probe.wire.trace import Call, Use

CUT_ADVICE = (
    "Keep the loss a differentiable function of the parameters: no `detach`, `.data`, `no_grad`, "
    "`argmax`, NumPy or new tensor on the way."
)
CONSTANT_ADVICE = (
    "Build the loss from tensors that need a gradient, and skip backward where no term is added."
)
NUMBERS_ADVICE = (
    "If those numbers came from tensors, through `item()`, NumPy or a list, compute with the tensors "
    f"themselves, and join them with `torch.stack`. {CONSTANT_ADVICE}"
)
UPDATE_ADVICE = (
    "Update a parameter in place, as in `w -= rate * w.grad` under `torch.no_grad()`. Assigning "
    "the result makes a new tensor, which gets no gradient."
)
FROM_NUMBERS = ("tensor", "as_tensor", "from_numpy")
LOSSES = "loss|kl_div|cross_entropy"
NEAR = 6  # calls before a cut


def takes_only_form(call: Call) -> bool:
    """Whether a call reads no values from its operands."""
    return not call.uses or call.name.startswith("new_") or call.name.endswith("_like")


def is_cut(call: Call) -> bool:
    results = (*call.outputs, *call.writes)
    if call.name in ("Parameter", "requires_grad", "requires_grad_") or takes_only_form(call):
        return False
    is_connected = any(it.tensor.requires_grad and not it.tensor.leaf for it in results)
    return (
        any(it.tensor.requires_grad for it in call.uses)
        and not is_connected
        and call.kind != "step"
    )


def loose_results(call: Call) -> list[Use]:
    """Those with no graph, where others have one: the indices that `max` or `topk` returns."""
    return [it for it in call.outputs if call.carries_graph and not it.tensor.requires_grad]


def _cuts_in(history: list[Call]) -> list[Call]:
    taken = {use.value for call in history for use in call.uses}
    partly = (it for it in history if any(use.value in taken for use in loose_results(it)))
    return [*filter(is_cut, history), *partly]


def cutting(seen: Evidence, cut: Call) -> Iterator[Step]:
    how = "does not pass gradients" if cut.mode.grad else "runs with autograd off"
    if loose := loose_results(cut):
        which = "its indices" if loose[0].tensor.is_discrete else "the result that is used"
        how = f"passes no gradients through {which}"
    if cut.is_backward:
        how = "returns a gradient with no history, as it lacks `create_graph=True`"
    text = f"{seen.said(cut)} {how}, so the graph ends here"
    mode = seen.switched(cut, "autograd is turned off here")
    if cut.mode.grad or not mode.stack:
        yield from seen.blame("cut", cut, text)
    else:  # The line to change is the switch, and not the layer that runs under it.
        yield from (replace(mode, is_culprit=True), seen.at("cut", cut, text))


def trait_of(cut: Call) -> str:
    return cut.name if cut.mode.grad else "autograd off"


def _advice(seen: Evidence, cut: Call) -> str:
    if seen.trace.sites[cut.site].through.endswith(".sample"):
        return "Draw with `rsample()` where the distribution has it. Otherwise build the loss from `log_prob` of the sample."
    if cut.is_backward:
        return "Pass `create_graph=True` where a gradient is to be differentiated again."
    if cut.mode.grad:
        return CUT_ADVICE
    if seen.failing is not None and not seen.failing.mode.grad:
        return (
            "Autograd is still off at the backward pass. Turn it on again first, with "
            "`torch.enable_grad()` or `torch.set_grad_enabled(True)`."
        )
    return UPDATE_ADVICE if is_an_update(seen, cut) else CUT_ADVICE


def is_an_update(seen: Evidence, call: Call | None) -> bool:
    near = seen.trace.ancestry(call.uses if call else ())[:NEAR]
    return any(it.kind == "get" and it.name == "grad" for it in near)


def _input_without_gradient(seen: Evidence, asked: Use) -> Diagnosis:
    made = seen.made(
        "made", asked, f"{seen.named(asked)} comes from here, and needs no gradient", "context"
    )
    return Diagnosis(
        "no_grad_fn",
        "A gradient is asked for a tensor that does not need one.",
        (replace(made, is_culprit=True), seen.raised("its gradient is asked for here")),
        "Set `requires_grad` on it before the forward pass, or leave it out if it is frozen on purpose.",
        traits=("input",),
        subject=asked,
    )


def no_grad_fn(seen: Evidence) -> Diagnosis:
    summary = "The value to differentiate is not connected to anything that needs a gradient."
    needed = seen.raised("backward is asked to start from that value")
    base = Diagnosis("no_grad_fn", summary, (needed,), CUT_ADVICE)
    roots = (
        [use for use in seen.failing.uses if not use.tensor.requires_grad] if seen.failing else []
    )
    if seen.failing and roots and all(it.tensor.requires_grad for it in seen.roots(seen.failing)):
        if roots[0] in seen.failing.tensors(1, "inputs"):
            return _input_without_gradient(seen, roots[0])
    history = seen.trace.ancestry(roots[:1], lambda use: not use.tensor.requires_grad)
    cuts = _cuts_in(history)
    # Targets and masks are cut on purpose; a cut of floating values is the likelier mistake.
    cuts.sort(key=lambda it: all(use.tensor.dtype == "torch.bool" for use in it.outputs))
    if cuts:
        steps, advice = (*cutting(seen, cuts[0]), needed), _advice(seen, cuts[0])
        return replace(base, steps=steps, advice=advice, traits=(trait_of(cuts[0]),))
    switches = (
        it for it in history if it.name in ("requires_grad", "requires_grad_") and it.writes
    )
    if frozen := next((it for it in switches if it.uses[0].tensor.requires_grad), None):
        text = f"{seen.named(frozen.uses[0], 'a parameter')} is frozen here, and so are the others"
        advice = "Leave at least one parameter that the loss depends on with `requires_grad=True`."
        return replace(
            base, steps=(*seen.blame("frozen", frozen, text, frozen.uses[0]), needed), advice=advice
        )
    return _from_constants(seen, base, roots[:1])


def _from_constants(seen: Evidence, base: Diagnosis, root: list[Use]) -> Diagnosis:
    """Name the nearest start of the value, leaving out what only a loss's target comes from."""
    losses = (it for it in seen.trace.ancestry(root) if re.search(LOSSES, it.name))
    targets = {use.value for call in losses for use in call.uses[1:]}
    for call in seen.trace.walk_back(root, lambda use: use.value not in targets):
        said, advice = seen.said(call), NUMBERS_ADVICE
        if takes_only_form(call):
            text = f"the value starts from {said}, which has no history, and nothing that needs a gradient is mixed in"
            advice = advice if call.name in FROM_NUMBERS else CONSTANT_ADVICE
        elif call.uses[0].maker < 0:
            text = f"{said} takes a tensor with no history, from a source that is not recorded, such as `torch.Tensor`"
            base = replace(base, traits=("unrecorded",), needs_source=not seen.finding.is_recorded)
        else:
            continue
        step = replace(seen.at("cut", call, text), is_culprit=True)
        return replace(base, steps=(step, *base.steps), advice=advice)
    return replace(base, advice=CONSTANT_ADVICE, missing="where the value began")


def cut_between(seen: Evidence, tensor: Use, backward: Call | None) -> Call | None:
    for call in _cuts_in(seen.trace.ancestry(seen.roots(backward))):
        if any(
            use.value == tensor.value for it in (call, *seen.graph_of(call.uses)) for use in it.uses
        ):
            return call
    return None


CAUSES = [Cause("does not require grad and does not|Tensors does not require grad", no_grad_fn)]
