"""A step's graph leads back into that of an earlier step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from reducer.causes import edits
from reducer.causes.base import Diagnosis, Evidence, Loop, Remedy
from reducer.causes.fork import KIND, REFERENCE, Fork, leaves, outermost_first, reuse, steps_of
from reducer.probe.wire.trace import Call, Stack
from reducer.program.syntax import replaced_by
from reducer.program.tree import Node


def _detach_at_boundary(kept: Stack) -> Callable[[Node], edits.Proposals]:
    """At the top of a loop around the failing pass, so that a step keeps its own history."""

    def propose(statement: Node) -> edits.Proposals:
        tree, loop = statement.tree, statement.inside("For", "While")
        starts = tree.text.line_starts
        spans = [
            (starts[it.line - 1], starts[it.line])
            for it in kept
            if it.is_users and it.line < len(starts)
        ]
        assignments = [
            it
            for it in tree.of("Assign", "AugAssign")
            if any(it.start < end and start < it.end for start, end in spans)
        ]
        targets = [it.get("target") or it.all("targets")[0]["target"] for it in assignments]
        places = [
            it
            for target in targets
            for it in target.walk(*edits.PLACES)
            if it.parent.kind != "Attribute"
        ]
        for place in places if loop else ():
            is_local = place.inside("FunctionDef") is statement.inside("FunctionDef")
            if is_local and loop:
                for value in (
                    f"{place.code}.detach()",
                    f"tuple(part.detach() for part in {place.code})",
                ):
                    yield [edits.before(loop.body[0], f"{place.code} = {value}")]

    return propose


def _carried(seen: Evidence, fork: Fork, renewed: Call) -> Diagnosis:
    name = seen.assigned(fork.tensor, fork.kept)
    text = f"{seen.said(fork.second)} ties that old history into the next step's graph"
    steps = steps_of(
        seen, fork, f"{name} outlives the step, and its history with it", *reuse(seen, fork, text)
    )
    steps = tuple(replace(it, is_culprit=it.role == "carried") for it in steps)
    effect = "Gradients no longer flow from one step into the one before it."
    stack = seen.finding.stack
    remedies = [
        Remedy(
            "detach the state between steps",
            stack[at:],
            _detach_at_boundary(fork.kept.stack),
            REFERENCE,
            False,
            effect,
        )
        for at in range(min(len(stack), 3))
    ]
    remedies.append(
        Remedy(
            "detach the state where it is used again",
            fork.second.stack,
            _rebind_detached,
            REFERENCE,
            False,
            effect,
        )
    )
    if fork.kept in fork.later:
        update = edits.detached_update
        remedies.insert(
            0, Remedy("detach the running value", fork.kept.stack, update, REFERENCE, False, effect)
        )
    twin = next(
        (
            it
            for it in seen.trace.since(fork.freed)
            if seen.forward and seen.is_same_line(it, seen.forward)
        ),
        renewed,
    )
    pairs = zip(renewed.outputs, fork.kept.outputs, strict=False)
    body = frozenset(it for it in (fork.second, twin, renewed, seen.failing) if it)
    advice = f"Detach {name} between steps, outside any inner loop over time."
    if any(it.value == fork.tensor.value for it in seen.roots(fork.freed)):
        if fork.second.name.strip("_") in ("add", "radd"):
            advice = f"Start {name} from zero again after each backward pass."
    return Diagnosis(
        KIND,
        "State is carried from one step to the next with its graph, which backward has freed.",
        steps,
        advice,
        traits=("carried",),
        remedies=tuple(remedies),
        also=(renewed,),
        loop=Loop(body, {new.value: old.value for new, old in pairs}),
    )


def _rebind_detached(statement: Node) -> edits.Proposals:
    for place in dict.fromkeys(
        it.code for it in edits.operands(statement) if it.kind in edits.PLACES
    ):
        yield [edits.before(statement, f"{place} = {place}.detach()")]


def _compute_at_use(statement: Node) -> edits.Proposals:
    target = (statement.all("targets") or [statement])[0].get("target")
    if statement.kind == "Assign" and target is not None and target.kind in edits.PLACES:
        same = (it for it in statement.tree.of(target.kind) if it.code == target.code)
        reads = [it for it in same if it.parent.kind not in ("AssignTarget", "AnnAssign", "Param")]
        yield [replaced_by(it, statement["value"]) for it in reads]


def _reused(seen: Evidence, fork: Fork, kept: str, carried: str, culprit: str) -> Diagnosis:
    """However the program keeps the tensor, the result makes it once and uses it in a loop."""
    steps = steps_of(seen, fork, kept, *reuse(seen, fork, carried))
    return Diagnosis(
        KIND,
        "A tensor is computed once and used in every step, but the first backward frees its graph.",
        tuple(replace(it, is_culprit=it.role == culprit) for it in steps),
        traits=("made once",),
        loop=Loop(
            frozenset(filter(None, (fork.second, seen.failing))),
            {},
            frozenset(filter(None, (seen.forward, fork.kept))),
        ),
    )


def _is_computed_afresh_too(seen: Evidence, fork: Fork) -> bool:
    """Whether the loss puts the same parameters through the same call again, as for a target."""
    old = set(seen.graph_of([fork.tensor]))
    uses = {(it.name, leaf) for it in old for leaf in leaves([it])}
    new = set(seen.graph_of(seen.roots(seen.failing))) - old
    return any((it.name, leaf) in uses for it in new for leaf in leaves([it]))


def _made_once(seen: Evidence, fork: Fork) -> Diagnosis:
    name = seen.assigned(fork.tensor, fork.kept)
    kept = f"{seen.said(fork.kept)} computes {name} once, for all steps"
    found = _reused(seen, fork, kept, "every step uses it, with the same history", "kept")
    steps = [it for it in seen.trace.since(fork.freed) if it.kind == "step"]
    held = {use.storage for it in steps for use in it.uses}
    is_constant = steps and held.isdisjoint(leaves(seen.graph_of([fork.tensor])))
    # Computed again, an old value would cancel its fresh twin.
    if is_constant or _is_computed_afresh_too(seen, fork):
        advice = (
            f"Detach {name} if it is a fixed target or an old value to compare with; otherwise "
            "compute it again in each step."
        )
        effect = "That tensor no longer sends gradients to what made it."
        detach = edits.on_result(".detach()")
        stacks = outermost_first(fork.kept)
        remedies = [Remedy("detach it", it, detach, REFERENCE, False, effect) for it in stacks]
        return replace(found, advice=advice, remedies=tuple(remedies))
    advice = f"Compute {name} again in each step, or detach it if it should not be trained."
    if not steps:
        advice += (
            " If the parameters stay the same between the passes, `retain_graph=True` will do."
        )
    effect = "The tensor now follows the parameters that it is computed from, so losses differ from the failing step on."
    remedy = Remedy(
        "compute it in each step",
        fork.kept.stack,
        _compute_at_use,
        on_purpose=effect,
        changes_loss=True,
    )
    return replace(found, advice=advice, remedies=(remedy,))


def _stored(seen: Evidence, fork: Fork) -> Diagnosis:
    name = seen.assigned(fork.tensor, fork.kept)
    kept = f"{name} is stored with its history, and is still there in a later step"
    carried = f"{seen.said(fork.second)} takes the old one, with its history"
    advice, remedies = f"Detach {name} where it is stored.", []
    if is_collected := seen.is_same_line(fork.first, fork.second):
        advice = (
            "Empty what collects these tensors after each backward pass. If old ones are meant to"
            " be used again, detach them where they are stored."
        )
    else:
        effect = "Gradients no longer flow from one step into the one before it."
        detach = edits.on_operands(".detach()")
        remedies = [
            Remedy("detach the old tensor", fork.second.stack, detach, REFERENCE, False, effect)
        ]
    return replace(
        _reused(seen, fork, kept, carried, "kept" if is_collected else "carried"),
        summary="A tensor from an earlier step is used again, with a graph that backward has freed.",
        advice=advice,
        remedies=tuple(remedies),
    )


def _through_state(seen: Evidence, fork: Fork) -> tuple[Fork, Call] | None:
    """A tensor that the first loss does not use, such as a running mean, may carry the history."""
    trace, before = seen.trace, set(fork.later) - set(fork.after)
    for call in fork.after:
        for use in (it for it in call.uses if it.tensor.requires_grad):
            for kept in trace.in_order(before.intersection(trace.sources([use])))[-1:]:
                twins = (it for it in trace.since(fork.freed) if seen.is_same_line(it, kept))
                if renewed := next(twins, None):
                    return replace(fork, kept=kept, tensor=use, second=call), renewed
    return None


def in_place_of_itself(seen: Evidence, fork: Fork) -> Diagnosis | None:
    """The line that made the tensor makes the next one from it."""
    renewed = next((it for it in fork.after if seen.is_same_line(it, fork.kept)), None)
    return _carried(seen, fork, renewed) if renewed else None


def across_steps(seen: Evidence, fork: Fork) -> Diagnosis | None:
    """None unless both passes are made by the same line."""
    trace = seen.trace
    if seen.failing is None or not seen.is_same_line(fork.freed, seen.failing):
        return None
    if any(it.value == fork.tensor.value for call in fork.after for it in call.writes):
        return _carried(seen, fork, fork.second)
    if state := _through_state(seen, fork):
        return _carried(seen, *state)
    old = {(it.stack, it.name) for it in (fork.kept, seen.forward) if it}
    if any((it.stack, it.name) in old for it in trace.since(fork.freed)):
        return _stored(seen, fork)
    return _made_once(seen, fork) if seen.is_same_line(fork.first, fork.second) else None
