"""Two backward passes share a part of a graph: find where their ways part."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.causes.base import Evidence, Step
from reducer.probe.wire.trace import Call, Stack, Use

KIND, REFERENCE = "second_backward", "retain_graph"


@dataclass
class Fork:
    """Where the ways to two backward passes part."""

    freed: Call
    kept: Call  # makes the last tensor that both go through
    tensor: Use
    first: Call  # takes it towards the pass that frees; may be that pass
    second: Call  # takes it towards the pass that fails; may be that pass
    later: list[Call]  # all on the way to the failing pass alone
    after: list[Call]  # those of them that come after the pass that frees


def find_fork(
    seen: Evidence, forward: Call, failing: Call, was_retained: bool = False
) -> Fork | None:
    """With `was_retained`, the earlier pass is one that has kept the graph."""
    trace, reached = seen.trace, {forward}
    for call in trace.since(forward):
        if call.carries_graph and not call.is_backward:
            if not reached.isdisjoint(
                trace.sources(it for it in call.uses if it.tensor.requires_grad)
            ):
                reached.add(call)

    def way_to(backward: Call) -> set[Call]:
        return reached.intersection(seen.graph_of(seen.roots(backward)))

    passes = (it for it in trace.since(forward) if it.is_backward and it is not failing)
    freeing = (
        it for it in passes if (it.flag("retain_graph") or it.flag("create_graph")) == was_retained
    )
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
    after = [it for it in later if trace.position[it] > trace.position[freed]]
    return Fork(freed, kept, tensor, first, second, later, after)


def steps_of(seen: Evidence, fork: Fork, kept: str, *uses: Step) -> tuple[Step, ...]:
    saved = seen.in_forward("saved", f"{seen.said(seen.forward)} saves tensors for {seen.node}")
    freed = seen.at("freed", fork.freed, "this backward pass frees what was saved")
    middle = sorted([freed, *uses], key=lambda it: seen.trace.position[it.call] if it.call else 0)
    outlives = replace(seen.at("kept", fork.kept, kept, "context", fork.tensor), call=None)
    return (saved, outlives, *middle, seen.raised(f"this backward pass comes to {seen.node} again"))


def reuse(seen: Evidence, fork: Fork, text: str) -> list[Step]:
    return [] if fork.second is seen.failing else [seen.at("carried", fork.second, text)]


def outermost_first(call: Call) -> list[Stack]:
    """An edit at the caller leaves a function's other uses alone."""
    return [call.stack[at:] for at in reversed(range(len(call.stack)))]


def leaves(calls: list[Call]) -> set[int]:
    return {use.storage for it in calls for use in it.uses if use.tensor.is_trained}
