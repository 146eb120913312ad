"""A gradient is asked of a value, or for an input, that the graph does not connect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, Step
from reducer.probe.wire.trace import Call, Use

CUT_ADVICE = (
    "Keep the loss a differentiable function of the parameters: no `detach`, `.data`, `no_grad`, "
    "`argmax`, NumPy or new tensor on the way."
)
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


def cutting(seen: Evidence, cut: Call) -> Iterator[Step]:
    how = "does not pass gradients" if cut.mode.grad else "runs with autograd off"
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
    if cut.mode.grad:
        return CUT_ADVICE
    if seen.failing is not None and not seen.failing.mode.grad:
        return (
            "Autograd is still off at the backward pass. Turn it on again first, with "
            "`torch.enable_grad()` or `torch.set_grad_enabled(True)`."
        )
    if any(it.kind == "get" and it.name == "grad" for it in seen.trace.ancestry(cut.uses)[:NEAR]):
        return (
            "Update a parameter in place, as in `w -= rate * w.grad`. Assigning the result makes "
            "a new tensor, which needs no gradient."
        )
    return CUT_ADVICE


def no_grad_fn(seen: Evidence) -> Diagnosis:
    summary = "The value to differentiate is not connected to anything that needs a gradient."
    needed = seen.raised("backward is asked to start from that value")
    base = Diagnosis("no_grad_fn", summary, (needed,), CUT_ADVICE)
    roots = (
        [use for use in seen.failing.uses if not use.tensor.requires_grad] if seen.failing else []
    )
    history = seen.trace.ancestry(roots[:1], lambda use: not use.tensor.requires_grad)
    cuts = [it for it in history if is_cut(it)]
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
    constant = next(filter(takes_only_form, history), None)
    text = f"the value starts from {seen.said(constant)}, which has no history, and nothing that needs a gradient is mixed in"
    advice = "Build the loss from tensors that need a gradient, and skip backward where no term is added."
    steps = (replace(seen.at("cut", constant, text), is_culprit=True), needed)
    return replace(
        base, steps=steps, advice=advice, missing="" if constant else "where the value began"
    )


def cut_between(seen: Evidence, tensor: Use, backward: Call | None) -> Call | None:
    for call in filter(is_cut, seen.trace.ancestry(seen.roots(backward))):
        if any(
            use.value == tensor.value for it in (call, *seen.graph_of(call.uses)) for use in it.uses
        ):
            return call
    return None


def _unused(seen: Evidence, failing: Call) -> Use | None:
    asked = failing.tensors(1, "inputs")
    index = re.search(r"at index (\d+)", seen.message)
    if index and int(index[1]) < len(asked):
        return asked[int(index[1])]
    used = {use.value for call in seen.graph_of(seen.roots(failing)) for use in call.uses}
    return next((use for use in asked if use.value not in used), None)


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


CAUSES = [
    Cause("not have been used in the graph", unused_input),
    Cause("does not require grad and does not|Tensors does not require grad", no_grad_fn),
]
