"""DistributedDataParallel gets no gradient, or two, for one of its parameters."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Loop, Remedy, Step
from reducer.probe.wire.trace import Call, Use

DDP = "DistributedDataParallel"


def _forwards(seen: Evidence) -> list[Call]:
    return [it for it in seen.trace.calls if it.name.endswith(DDP) and it is not seen.failing]


def _parameters(forward: Call) -> list[Use]:
    return [it for it in forward.tensors(len(forward.args), "held") if it.tensor.requires_grad]


def _built(seen: Evidence, forward: Call | None, text: str) -> Step:
    module = seen.module(forward)
    return Step("built", module.built if module else (), text, "context")


def unused_parameter(seen: Evidence) -> Diagnosis:
    forward = next(reversed(_forwards(seen)), None)
    backward = (
        next((it for it in seen.trace.since(forward) if it.kind == "backward"), None)
        if forward
        else None
    )
    body = [it for it in seen.trace.calls if forward and forward in seen.trace.enclosing(it)]
    reached = [
        it
        for it in seen.graph_of(seen.roots(backward))
        if it.kind not in ("wrapped", "step")
        and forward
        and it.step == forward.step
        and it.name != "Parameter"
    ]
    used = {use.value for it in (*body, *reached) if it.mode.grad for use in it.uses}
    unused = (
        next((it for it in _parameters(forward) if it.value not in used), None) if forward else None
    )
    built = _built(seen, forward, "DDP is built without `find_unused_parameters`")
    steps = (
        replace(
            seen.made("unused", unused, f"{seen.named(unused, 'this parameter')} is made here"),
            is_culprit=True,
        ),
        built,
        seen.at("forward", forward, "this forward pass leaves it out", "cause"),
        seen.at(
            "backward", backward, "so this backward pass never finishes reducing gradients", "cause"
        ),
        seen.raised("the next forward pass notices"),
    )
    effect = "No gradient changes; DDP now looks for unused parameters in each step."
    remedy = Remedy(
        "let DDP find unused parameters",
        built.stack,
        edits.with_keywords(DDP, find_unused_parameters="True"),
        on_purpose=effect,
    )
    return Diagnosis(
        "ddp_unused",
        "A parameter gets no gradient in one step, and DDP keeps waiting for it.",
        steps,
        "Use every parameter in every step, freeze those that are never used, or pass `find_unused_parameters=True`.",
        remedies=(remedy,),
        subject=unused,
        loop=Loop(frozenset((forward, backward)), {}) if forward and backward else None,
    )


def ready_twice(seen: Evidence) -> Diagnosis:
    trace, forward = seen.trace, next(reversed(_forwards(seen)), None)
    held = {use.value for use in _parameters(forward)} if forward else set()
    users: dict[
        int, dict[Call, Call]
    ] = {}  # for a parameter: each checkpoint, and its call that takes it
    shared: Use | None = None
    for region in (
        it for it in trace.calls if it.kind == "region" and forward and it.step == forward.step
    ):
        for call in (
            trace.bodies[trace.invocations_of(region)[0].number]
            if trace.invocations_of(region)
            else ()
        ):
            for use in (it for it in call.uses if it.value in held):
                users.setdefault(use.value, {}).setdefault(region, call)
                shared = shared or (use if len(users[use.value]) > 1 else None)
    regions = list(users[shared.value].items())[:2] if shared else []
    name = seen.named(shared, "a parameter")
    texts = (
        f"a reentrant checkpoint uses {name}, and will report its gradient",
        "a second one reports it again",
    )
    steps = (
        _built(seen, forward, "DDP expects one gradient for each parameter"),
        *(
            replace(seen.at(role, it, text, "cause", shared), is_culprit=True)
            for role, (it, _), text in zip(("first", "second"), regions, texts, strict=False)
        ),
        seen.raised("DDP gets the same parameter's gradient twice"),
    )
    effect = "No gradient changes; the checkpoint now runs inside the outer backward pass."
    propose = edits.with_keywords("checkpoint", use_reentrant="False")
    return Diagnosis(
        "ddp_twice",
        "DDP is told twice in one step that a parameter's gradient is ready.",
        steps,
        "Pass `use_reentrant=False` to `checkpoint`, and use parameters only inside the model's `forward`.",
        remedies=tuple(
            Remedy("use the non-reentrant checkpoint", it.stack, propose, on_purpose=effect)
            for it, _ in regions[:1]
        ),
        also=(*(call for _, call in regions), *filter(None, [forward])),
        keeps_forward=False,
    )


CAUSES = [
    Cause("Expected to have finished reduction", unused_parameter),
    Cause("Expected to mark a variable ready only once", ready_twice),
]
