"""Backward goes through a graph that an earlier backward has freed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Loop, Remedy, Step
from reducer.probe.wire.trace import Call, Stack, Use
from reducer.program.syntax import replaced_by
from reducer.program.tree import Node

KIND, REFERENCE = "second_backward", "retain_graph"
SUMMARY = "Backward goes through a graph that an earlier backward has freed."
GENERAL_ADVICE = (
    "Add the losses and run backward once, or pass `retain_graph=True` to the first pass if both "
    "are meant to reach this part of the graph."
)
LONG_AGO = 8  # backward passes; more than one step makes
OLD_GRAPH_ADVICE = (
    "That part of the graph was built {:,} backward passes earlier. Compute it again where it is "
    "used, or detach it if it should not be trained."
)


@dataclass
class Fork:
    """Where the ways to two backward passes part."""

    freed: Call
    kept: Call  # makes the last tensor that both go through
    tensor: Use
    first: Call  # takes it towards the pass that frees; may be that pass
    second: Call  # takes it towards the pass that fails; may be that pass
    later: list[Call]  # all on the way to the failing pass alone


def _fork(seen: Evidence, forward: Call, failing: Call) -> Fork | None:
    trace, reached = seen.trace, {forward}
    for call in trace.since(forward):
        if call.carries_graph and not call.is_backward:
            if not reached.isdisjoint(
                trace.sources(it for it in call.uses if it.tensor.requires_grad)
            ):
                reached.add(call)

    def way_to(backward: Call) -> set[Call]:
        return reached.intersection(seen.graph_of(seen.roots(backward)))

    frees = (it for it in trace.since(forward) if it.is_backward and it is not failing)
    freeing = (it for it in frees if not it.flag("retain_graph") and not it.flag("create_graph"))
    freed = next((it for it in freeing if way_to(it)), None)
    if freed is None:
        return None
    one, other = way_to(freed), way_to(failing)

    def leaving(way: list[Call]) -> list[tuple[Call, Use, Call]]:
        return [
            (call, use, trace.in_order(shared)[-1])
            for call in way
            for use in (seen.roots(call) if call.is_backward else call.uses)
            if use.tensor.requires_grad and (shared := one & other & {*trace.sources([use])})
        ]

    later = trace.in_order(other - one)
    firsts, seconds = leaving([*trace.in_order(one - other), freed]), leaving([*later, failing])
    if not firsts or not seconds:
        return None
    second, tensor, kept = seconds[0]
    first = next((call for call, use, _ in firsts if use.value == tensor.value), firsts[-1][0])
    return Fork(freed, kept, tensor, first, second, later)


def _steps(seen: Evidence, fork: Fork, kept: str, *uses: Step) -> tuple[Step, ...]:
    saved = seen.in_forward("saved", f"{seen.said(seen.forward)} saves tensors for {seen.node}")
    freed = seen.at("freed", fork.freed, "this backward pass frees what was saved")
    middle = sorted([freed, *uses], key=lambda it: seen.trace.position[it.call] if it.call else 0)
    outlives = replace(seen.at("kept", fork.kept, kept, "context", fork.tensor), call=None)
    return (saved, outlives, *middle, seen.raised(f"this backward pass comes to {seen.node} again"))


def _reuse(seen: Evidence, fork: Fork, text: str) -> list[Step]:
    return [] if fork.second is seen.failing else [seen.at("carried", fork.second, text)]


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
    steps = _steps(
        seen, fork, f"{name} outlives the step, and its history with it", *_reuse(seen, fork, text)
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
    return Diagnosis(
        KIND,
        "State is carried from one step to the next with its graph, which backward has freed.",
        steps,
        f"Detach {name} between steps, outside any inner loop over time.",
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


def _made_once(seen: Evidence, fork: Fork) -> Diagnosis:
    name = seen.assigned(fork.tensor, fork.kept)
    text = f"{seen.said(fork.kept)} computes {name} once, for all steps"
    steps = _steps(
        seen, fork, text, *_reuse(seen, fork, "every step uses it, with the same history")
    )
    effect = "The tensor now follows the parameters that it is computed from, so losses differ from the failing step on."
    return Diagnosis(
        KIND,
        "A tensor is computed once and used in every step, but the first backward frees its graph.",
        tuple(replace(it, is_culprit=it.role == "kept") for it in steps),
        f"Compute {name} again in each step, or detach it if it should not be trained.",
        traits=("made once",),
        remedies=(
            Remedy(
                "compute it in each step",
                fork.kept.stack,
                _compute_at_use,
                on_purpose=effect,
                changes_loss=True,
            ),
        ),
        loop=Loop(
            frozenset(filter(None, (fork.second, seen.failing))),
            {},
            frozenset(filter(None, (seen.forward, fork.kept))),
        ),
    )


def _gradient_in_loss(seen: Evidence, fork: Fork, user: Call) -> Diagnosis:
    steps = _steps(seen, fork, f"both passes go through {seen.named(fork.tensor)}")
    text = "`autograd.grad` frees the graph, and its result has no history, yet is used in the loss"
    steps = tuple(
        replace(it, text=text, is_culprit=True) if it.role == "freed" else it for it in steps
    )
    effect = "The term that is built from this gradient is now trained too."
    propose = edits.with_keywords("grad", create_graph="True")
    return Diagnosis(
        KIND,
        "A gradient is used in the loss, but was computed without `create_graph=True`.",
        steps,
        "Pass `create_graph=True`. `retain_graph=True` ends the error too, but leaves that term without a gradient.",
        traits=("gradient in loss",),
        remedies=(
            Remedy(
                "differentiate the gradient too",
                fork.freed.stack,
                propose,
                REFERENCE,
                False,
                effect,
            ),
        ),
        also=(user,),
    )


def _leaves(calls: list[Call]) -> set[int]:
    return {
        use.storage
        for it in calls
        for use in it.uses
        if use.tensor.leaf and use.tensor.requires_grad
    }


def _two_losses(seen: Evidence, fork: Fork) -> Diagnosis:
    name, uses = seen.named(fork.tensor), _reuse(seen, fork, "the second loss uses it again")
    advice, remedies = GENERAL_ADVICE, []
    shared = _leaves(seen.graph_of([fork.tensor]))
    first, second = (
        _leaves(seen.graph_of(seen.roots(it))) - shared for it in (fork.freed, seen.failing)
    )
    stepped = {
        use.storage for it in seen.trace.since(fork.freed) if it.kind == "step" for use in it.writes
    }
    if fork.first is not fork.freed:
        text = f"{seen.said(fork.first)} takes {name} into the first loss, with its history"
        uses.append(
            replace(seen.at("used", fork.first, text, "cause", fork.tensor), is_culprit=True)
        )
    if stepped & first and not stepped & shared:
        advice = f"The first loss does not train what made {name}, so give it a detached copy."
        effect = "The first loss no longer sends gradients to what made that tensor."
        detach, stack = edits.on_operands(".detach()"), fork.first.stack
        stacks = [stack[at:] for at in reversed(range(len(stack)))]
        remedies = [
            Remedy("detach it for the first loss", it, detach, REFERENCE, False, effect)
            for it in stacks
        ]
    elif not stepped and not first & second:  # Two heads on one trunk; adversaries share a head.
        keep = edits.with_keywords(fork.freed.name, retain_graph="True")
        remedies = [Remedy("keep the graph for the second pass", fork.freed.stack, keep, REFERENCE)]
    summary = "Two backward passes in one step share a part of the graph, and the first frees it."
    found = _steps(seen, fork, f"both losses are computed from {name}", *uses)
    return Diagnosis(KIND, summary, found, advice, traits=("two losses",), remedies=tuple(remedies))


def _through_state(seen: Evidence, fork: Fork, after: list[Call]) -> tuple[Fork, Call] | None:
    """A tensor that the first loss does not use, such as a running mean, may carry the history."""
    trace, before = seen.trace, set(fork.later) - set(after)
    for call in after:
        for use in (it for it in call.uses if it.tensor.requires_grad):
            for kept in trace.in_order(before.intersection(trace.sources([use])))[-1:]:
                twins = (it for it in trace.since(fork.freed) if seen.is_same_line(it, kept))
                if renewed := next(twins, None):
                    return replace(fork, kept=kept, tensor=use, second=call), renewed
    return None


def diagnose(seen: Evidence) -> Diagnosis:
    fork = _fork(seen, seen.forward, seen.failing) if seen.forward and seen.failing else None
    if fork is None:
        saved = seen.in_forward("saved", f"{seen.said(seen.forward)} saves tensors for {seen.node}")
        steps = (saved, seen.raised(f"this backward pass comes to {seen.node} again"))
        passes = seen.failing.step - seen.forward.step if seen.forward and seen.failing else 0
        advice = GENERAL_ADVICE if passes < LONG_AGO else OLD_GRAPH_ADVICE.format(passes)
        return Diagnosis(KIND, SUMMARY, steps, advice, missing="the earlier backward pass")
    trace = seen.trace
    after = [it for it in fork.later if trace.position[it] > trace.position[fork.freed]]
    if renewed := next((it for it in after if seen.is_same_line(it, fork.kept)), None):
        return _carried(seen, fork, renewed)
    if fork.freed.kind == "grad":
        feeding = [seen.failing, *trace.ancestry(seen.roots(seen.failing))]
        if user := next(
            (it for it in feeding if it and fork.freed in trace.sources(it.uses)), None
        ):
            return _gradient_in_loss(seen, fork, user)
    is_same_pass = seen.failing is not None and seen.is_same_line(fork.freed, seen.failing)
    if is_same_pass and any(it.value == fork.tensor.value for call in after for it in call.writes):
        return _carried(seen, fork, fork.second)
    if is_same_pass and (state := _through_state(seen, fork, after)):
        return _carried(seen, *state)
    if is_same_pass and seen.is_same_line(fork.first, fork.second):
        return _made_once(seen, fork)
    return _two_losses(seen, fork)


CAUSES = [Cause("through the graph a second time", diagnose)]
