"""A custom `autograd.Function` breaks one of autograd's rules."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, Step
from reducer.probe.wire.trace import Call
from reducer.program.tree import Node

KIND = "custom_function"


def _defined(function: Call, text: str) -> Step:
    return Step(
        "defined", function.definitions.get("backward", ()), text, "context", is_culprit=True
    )


def _methods(statement: Node) -> dict[str, Node]:
    owner = statement.inside("ClassDef")
    return {it["name"].code: it for it in owner.body if it.kind == "FunctionDef"} if owner else {}


def is_lowered(call: Call) -> bool:
    """Whether autocast, and no cast, gave the result its dtype."""
    low = call.mode.autocast[1] if call.mode.autocast else None
    is_cast = call.name in ("to", "type", "type_as", "half", "bfloat16")
    is_given = all(it.tensor.dtype == low for it in call.uses)
    return not is_cast and not is_given and any(it.tensor.dtype == low for it in call.outputs)


def under_autocast(seen: Evidence, function: Call) -> Diagnosis:
    device = function.mode.autocast[0] if function.mode.autocast else "cpu"

    def decorate(statement: Node) -> edits.Proposals:
        methods, changes = _methods(statement), []
        for name, short in (("forward", "fwd"), ("backward", "bwd")):
            if method := methods.get(name):
                at = method.start + method.code.index("def ")
                decorator = f'@torch.amp.custom_{short}(device_type="{device}")'
                changes.append(edits.line_before(method.tree, at, decorator))
        yield changes

    inside = (it for it in seen.trace.calls if it.parent == function.serial)
    lowered = next((it for it in inside if is_lowered(it)), None)
    steps = (
        seen.switched(function, "autocast is turned on here"),
        replace(
            seen.at(
                "lowered",
                lowered,
                f"under it, {seen.said(lowered)} returns a lower precision",
                "cause",
            ),
            call=None,
        ),
        replace(
            seen.in_forward("applied", f"`{function.name}` runs its forward under autocast"),
            is_culprit=True,
        ),
        _defined(function, "its backward runs with autocast off, so the dtypes no longer agree"),
        seen.raised(f"{seen.node} fails here"),
    )
    effect = "Its backward now runs in the same precision as its forward."
    return Diagnosis(
        "dtype",
        "A custom Function runs forward under autocast, and backward without it.",
        steps,
        "Decorate its forward with `torch.amp.custom_fwd` and its backward with `torch.amp.custom_bwd`.",
        traits=("autocast",),
        remedies=(
            Remedy(
                "add `custom_fwd` and `custom_bwd`",
                function.definitions["backward"],
                decorate,
                on_purpose=effect,
            ),
        ),
    )


def _missing_nones(seen: Evidence, function: Call) -> list[Remedy]:
    counts = re.search(r"expected (\d+), got (\d+)", seen.message)
    given, rest = (int(counts[2]), function.args[int(counts[2]) :]) if counts else (0, ())
    if (
        not counts
        or not rest
        or any(function.uses[at].tensor.requires_grad for it in rest for at in it.uses())
    ):
        return []  # `None` for an input that needs a gradient would leave it untrained.

    def propose(statement: Node) -> edits.Proposals:
        method = _methods(statement).get("backward")
        values = [it["value"] for it in method.walk("Return") if it.get("value")] if method else []
        yield [it.becomes(it.bare + it.own(", None" * (int(counts[1]) - given))) for it in values]

    effect = "No gradient changes: the added inputs need none."
    return [
        Remedy(
            "return `None` for the other inputs",
            function.definitions["backward"],
            propose,
            on_purpose=effect,
        )
    ]


def backward_fails(seen: Evidence) -> Diagnosis | None:
    function = seen.forward
    if function is None or function.kind != "function":
        return None
    rule = "its backward must return one gradient, or None, for each input, in that input's shape"
    is_about_results = re.search(
        "incorrect number|invalid gradient|gradient different", seen.message
    )
    steps = (
        seen.in_forward("applied", f"the custom Function `{function.name}` is applied here"),
        _defined(function, rule if is_about_results else "this is its backward"),
        seen.raised(f"{seen.node} runs and fails"),
    )
    advice = "Return one value for each argument of `forward`: a gradient of that argument's shape, or `None`."
    if not is_about_results:
        advice = "Check its backward with `torch.autograd.gradcheck`, against what forward saved."
    remedies = _missing_nones(seen, function) if "incorrect number" in seen.message else []
    return Diagnosis(
        KIND, "A custom Function's backward fails.", steps, advice, remedies=tuple(remedies)
    )


def differentiated_twice(seen: Evidence) -> Diagnosis:
    calls = seen.trace.calls
    first = next(
        (
            it
            for it in reversed(calls)
            if it.is_backward and it.flag("create_graph") and it.within is None
        ),
        None,
    )
    on_the_way = (it for it in seen.graph_of(seen.roots(first)) if it.kind == "function")
    function = (
        seen.forward if seen.forward and seen.forward.kind == "function" else next(on_the_way, None)
    )
    steps = (
        seen.at("applied", function, f"the custom Function {seen.said(function)} is applied here"),
        *([_defined(function, "its backward is marked `once_differentiable`")] if function else []),
        seen.at("differentiated", first, "`create_graph=True` records that backward", "cause"),
        seen.raised("this pass needs its derivative"),
    )
    summary = "A backward that is marked `once_differentiable` is differentiated."
    advice = "Write that backward in differentiable torch calls and remove the mark, or take the gradient another way."
    return Diagnosis("once_differentiable", summary, steps, advice, keeps_forward=False)


CAUSES = [
    Cause("marked with @once_differentiable", differentiated_twice),
    Cause("", backward_fails, rank=1),
]
