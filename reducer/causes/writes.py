"""Autograd refuses a write at once: to a leaf, or to a view that it cannot follow."""

from __future__ import annotations

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, Step
from reducer.probe.wire.trace import Call, Use

MODULE_HOOK = "BackwardHookFunction"
REFERENCE = "force_write"
# These set a tensor or keep it within bounds, so doing so in every step does not build up.
SETTING = (
    "clamp", "clip", "clamp_min", "clamp_max", "renorm", "copy", "fill", "zero", "setitem",
    "masked_fill", "normal", "uniform",
)  # fmt: skip
FUNCTIONAL = (
    "To differentiate through an update, make new tensors, and run the model on them with "
    "`torch.func.functional_call`. Otherwise write under `torch.no_grad()`."
)
EITHER = (
    "To update a parameter, write under `torch.no_grad()`; to compute with it, write out of place."
)


def _out_of_place(seen: Evidence) -> list[Remedy]:
    layer, stack = seen.layer(seen.failing), seen.finding.stack
    remedies = (
        [Remedy("turn `inplace` off", layer.built, edits.not_in_place, REFERENCE, False)]
        if layer
        else []
    )
    return [*remedies, Remedy("write out of place", stack, edits.out_of_place, REFERENCE, False)]


def _way_out(seen: Evidence, write: Call, leaf: Use) -> tuple[str, list[Remedy]]:
    """Either remedy ends the error. The wrong one spoils the leaf, or silently drops an update."""
    maker, given = seen.trace.maker(leaf), write.uses[1:]
    is_parameter = maker is not None and maker.name in ("Parameter", "deepcopy")
    is_learned = any(use.tensor.requires_grad for use in given)
    only_sets = write.name.strip("_") in SETTING and not is_learned
    from_gradients = any(it.name == "grad" for it in seen.trace.ancestry(given))
    if seen.module(write) is not None:  # in a forward pass
        is_update = is_parameter and only_sets
    elif is_parameter and is_learned and from_gradients:
        return FUNCTIONAL, []
    else:
        is_update = is_parameter or only_sets or (from_gradients and not is_learned)
    if is_update:
        propose = edits.without_autograd
        return EITHER, [Remedy("update with autograd off", seen.finding.stack, propose, REFERENCE)]
    advice = "Assign the result to a new tensor, so that gradients flow through the update."
    return advice if is_learned else EITHER, _out_of_place(seen)


def leaf_write(seen: Evidence) -> Diagnosis:
    failing = seen.failing
    leaf = failing.uses[0] if failing and failing.uses else None
    while leaf and not leaf.tensor.leaf and (maker := seen.trace.maker(leaf)) and maker.uses:
        leaf = maker.uses[0]
    made = seen.made(
        "leaf",
        leaf,
        f"this makes {seen.named(leaf, 'a tensor')}, a leaf that needs a gradient",
        "context",
    )
    steps = (
        made,
        *seen.blame(
            "overwritten", failing, f"{seen.said(failing)} writes to it with autograd on", leaf
        ),
    )
    advice, remedies = _way_out(seen, failing, leaf) if failing and leaf else (EITHER, [])
    summary = "A leaf tensor is changed in place while autograd is recording."
    return Diagnosis(
        "leaf_write",
        summary,
        steps if failing else (seen.raised("this writes to it"),),
        advice,
        remedies=tuple(remedies),
    )


def view_write(seen: Evidence) -> Diagnosis:
    def is_view(use: Use) -> bool:
        maker = seen.trace.maker(use)
        return maker is not None and any(it.storage == use.storage for it in maker.uses)

    view = next(filter(is_view, seen.failing.uses if seen.failing else ()), None)
    maker = seen.trace.maker(view) if view else None
    steps = [
        seen.at(
            "view",
            maker,
            f"{seen.said(maker)} returns a view that must not be changed in place",
            use=view,
        )
    ]
    advice = "Write out of place, or `clone()` the view first."
    if maker and maker.name == MODULE_HOOK and (module := seen.module(maker)):
        hook = next((it for name, it in module.hooks.items() if "full_backward" in name), ())
        text = f"a full backward hook makes the inputs and outputs of {seen.said(maker)} views"
        steps.insert(0, Step("hook", hook, text, "context", module=module.name or None))
        advice = "Turn `inplace` off next to a layer with a full backward hook, or hook its output tensor instead."
    text = f"{seen.said(seen.failing)} is refused, since that view or its base is changed in place"
    steps += seen.blame("overwritten", seen.failing, text) if seen.failing else [seen.raised(text)]
    summary = "A view that autograd cannot follow is changed in place."
    traits = (maker.name,) if maker else ()
    return Diagnosis(
        "view_write",
        summary,
        tuple(steps),
        advice,
        traits=traits,
        remedies=tuple(_out_of_place(seen)),
    )


CAUSES = [
    Cause("leaf Variable that requires grad", leaf_write),
    Cause("is a view and|view was created in", view_write),
]
