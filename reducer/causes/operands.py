"""Any other error in a torch call: say where each operand, and its form, came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence, Step, shape
from reducer.probe.wire.trace import Call, Tensor, Use
from reducer.trace import forms
from reducer.trace.seen import dtype

MOST_OPERANDS = 3
JOINS, WITH_LABELS = ("stack", "cat"), ("cross_entropy", "nll_loss")
# What attention layers come down to in `eval()`. Nobody writes these, so the layer is kept instead.
FUSED = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
TWO_SIZES = re.compile(
    r"\((\d+)\) (?:must|to) match [\w ]+ \((\d+)\)|size (\d+) but got size (\d+)|more than (1) value"
)
INDICES = r"index out of range|out of bounds|device-side assert|CU(?:BLAS|DNN)_STATUS"
DEVICES = r"same device|expected device|at least two devices|Input type \(torch\.[\w.]+Tensor\)|but got \w+ is on"


def _size_at_fault(seen: Evidence, use: Use) -> Iterator[Step]:
    """Follow a size that the message names, for as long as only one dimension can be its source."""
    found = TWO_SIZES.search(seen.message)
    sizes = [int(it) for it in found.groups() if it] if found else []
    own = [size for size in use.tensor.shape if size in sizes]
    source = use
    while len(own) == 1 and (maker := seen.trace.maker(source)):
        having = [it for it in maker.uses for size in it.tensor.shape if size == own[0]]
        if len(having) != 1 or not having[0].site or having[0].tensor.is_trained:
            break
        source = having[0]
    stacks = (seen.trace.sites[it.site].stack[:1] for it in (source, use))
    if len(set(stacks)) > 1:
        text = f"{seen.named(source, 'a tensor')} has the size {own[0]} here, and passes it on"
        yield seen.made("size", source, text, "context")


def _operands(
    seen: Evidence, call: Call | None, form: Callable[[Tensor], object]
) -> Iterator[Step]:
    is_join = call is not None and call.name in JOINS  # One of each form will do there.
    keyed = {
        (it.tensor.shape, form(it.tensor)) if is_join else it.value: it
        for it in (call.uses if call else ())
    }
    uses = list(keyed.values())
    if len(uses) > MOST_OPERANDS:  # Data is wrong more often than weights are.
        uses.sort(key=lambda it: it.tensor.is_trained)
    told = set()
    for use in uses[:MOST_OPERANDS]:
        first = forms.first_with(seen, use, form)
        maker, site = seen.trace.maker(first), seen.trace.sites[first.site].stack[:1]
        if site in told and use.tensor.leaf and not is_join:
            continue  # A bias says nothing that its weight has not.
        told.add(site)
        where = (
            "" if use.tensor.device == "cpu" and form is forms.size else f", on {use.tensor.device}"
        )
        what = f"{seen.named(use, 'an operand')} (shape {shape(use)}, {dtype(use)}{where})"
        yield from _size_at_fault(seen, first)
        layer = seen.layer(maker)
        if layer is not None and layer.built[:1] != site:
            yield Step(
                "built",
                layer.built,
                f"{seen.said(maker)} is built here",
                "context",
                module=layer.name or None,
            )
        source = f"{seen.said(maker)} here" if maker and maker.uses else "here"
        text = f"{what} comes from {source}" + (
            f", as {shape(first)}" if first.tensor.shape != use.tensor.shape else ""
        )
        yield replace(seen.made("operand", first, text, "context"), tensor=seen.name(use))


def _traits(call: Call) -> Iterator[str]:
    """An empty tensor, or one of another rank or dtype, can give the same message for another reason."""
    if all(it.tensor.size for it in call.uses):
        yield "no operand is empty"
    if call.name in JOINS + WITH_LABELS and len(call.uses) > 1:
        out = call.tensors(len(call.args), "out")  # A data worker collates into shared memory.
        yield f"{len({len(it.tensor.shape) for it in call.uses if it not in out})} ranks"
    if call.name in WITH_LABELS and len(call.uses) > 1:
        yield f"labels of {dtype(call.uses[1])}"


def _with_operands(
    kind: str, summary: str, form: Callable[[Tensor], object]
) -> Callable[[Evidence], Diagnosis | None]:
    def diagnose(seen: Evidence) -> Diagnosis | None:
        call = seen.forward or seen.failing
        if call is None or call.is_backward:
            return None
        steps = (
            *_operands(seen, call, form),
            seen.in_forward("forward", f"this makes {seen.node}"),
            seen.raised(f"{seen.said(seen.failing)} refuses them", "raised"),
        )
        found = Diagnosis(kind, summary, steps, traits=tuple(_traits(call)))
        return replace(found, needs_source=call.name in FUSED)

    return diagnose


def index(seen: Evidence) -> Diagnosis | None:
    uses = seen.failing.uses if seen.failing else ()
    sizes = {size for use in uses if not use.tensor.is_discrete for size in use.tensor.shape}
    for use in uses:
        if (
            use.tensor.is_discrete
            and use.tensor.highest is not None
            and use.tensor.lowest is not None
        ):
            highest, lowest = int(use.tensor.highest), int(use.tensor.lowest)
            table = next((it for it in uses if it is not use and it.tensor.shape), None)
            rows = table.tensor.shape[0] if table and table.tensor.shape[0] <= highest else 0
            bound = rows or max((it for it in sizes if it <= highest), default=0)
            value = highest if bound else lowest
            if bound or lowest < 0:
                limit = (
                    f", and {seen.named(table, 'the tensor')} has a dimension of {bound}"
                    * bool(bound)
                )
                steps = (
                    seen.made(
                        "index",
                        forms.first_with(seen, use, lambda it: it.dtype),
                        f"the indices come from here; one is {value}",
                        "context",
                    ),
                    seen.made(
                        "table",
                        table,
                        f"{seen.named(table)} gets the shape {table and shape(table)} here",
                        "context",
                    ),
                    seen.raised(f"{seen.said(seen.failing)} is given {value}{limit}", "raised"),
                )
                return Diagnosis(
                    "index",
                    "An index is out of range.",
                    steps,
                    traits=(f"{value} of {bound}",),
                )
    return None


def loss_built_from_tensors(seen: Evidence) -> Diagnosis | None:
    through = seen.trace.sites[seen.failing.site].through if seen.failing else ""
    if not through.endswith("Loss.__init__"):
        return None
    step = seen.raised(
        f"{seen.said(seen.failing)} takes a tensor for one of its settings", "raised"
    )
    return Diagnosis(
        "loss_built_from_tensors",
        "A loss's class is given the tensors that are meant for its instance.",
        (step,),
        needs_source=True,
    )


def loaded_state(seen: Evidence) -> Diagnosis | None:
    step = seen.failing
    if step is None or not any(it.key == "loaded" for it in step.options):
        return None
    text = (
        f"the state that was loaded for {seen.named(step.uses[0], 'a parameter')} has another shape"
    )
    return Diagnosis(
        "loaded_state",
        "An optimizer's state belongs to other parameters.",
        (seen.raised(text, "raised"),),
    )


def anything(seen: Evidence) -> Diagnosis:
    text = "the failure shows here"
    if seen.finding.alarm is not None:
        text = seen.message
    elif seen.finding.symptom != "raises":
        text = "the program was here at the time; for a crash that is only a hint"
    steps = (seen.in_forward("forward", f"this makes {seen.node}"), seen.raised(text, "raised"))
    return Diagnosis(
        "unknown",
        "No known cause fits this failure.",
        steps,
    )


CAUSES = [
    Cause("", loaded_state, rank=-2),
    Cause("Boolean value of Tensor", loss_built_from_tensors),
    Cause(INDICES, index, rank=2),
    Cause(
        DEVICES,
        _with_operands(
            "device",
            "Tensors on different devices meet.",
            lambda it: it.device,
        ),
        rank=2,
    ),
    Cause(
        "more than 1 value per channel",
        _with_operands(
            "shape",
            "A batch of one is normalised in training mode.",
            forms.size,
        ),
        rank=2,
    ),
    Cause(
        "multi-target not supported|batches of spatial targets|target with class probabilities",
        _with_operands(
            "shape",
            "The labels do not have one dimension fewer than the scores.",
            forms.size,
        ),
        rank=2,
    ),
    Cause(
        r"Boolean value of Tensor with more than one|elements cannot be converted to Scalar|only one element tensors",
        _with_operands(
            "shape",
            "A tensor of several values is used as one number.",
            forms.size,
        ),
        rank=2,
    ),
    Cause(
        forms.SHAPES,
        _with_operands(
            "shape",
            "The shapes of a call's operands do not fit.",
            forms.size,
        ),
        rank=3,
    ),
    Cause(
        "",
        _with_operands(
            "unknown",
            "A torch call refuses its operands.",
            lambda it: (it.dtype, it.layout, it.shape),
        ),
        rank=4,
    ),
    Cause("", anything, rank=9, symptom=""),
]
