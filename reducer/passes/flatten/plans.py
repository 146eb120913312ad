"""Choose which recorded calls to keep. Any choice is a program: what is cut is made afresh."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from reducer.passes.flatten.trace import Event, Trace

FILLS = ("ones", "labels", "zeros", "random", "least", "lowest", "highest", "recorded")
DEPTHS = (1, 3, 10, 40)
WARM_UPS = 3  # earlier calls of a compiled function; TorchScript profiles one, and optimises next
SINGLY = 24  # calls; more than this are left to the ordinary passes once chunks stop working


@dataclass(frozen=True)
class Plan:
    kept: frozenset[int]
    core: frozenset[int]
    fill: str = "ones"
    exact: bool = False  # keep strides and leafness everywhere


def starts(trace: Trace) -> Iterator[Plan]:
    """From the few calls that make the failure, up to all that were recorded."""
    cores = list(dict.fromkeys(_cores(trace)))
    near = [(core, kept) for core in cores for kept in _near(trace, core)]
    for fills in (FILLS[:2], FILLS[2:]):
        for core, kept in near:
            for fill in fills:
                yield Plan(with_aliases(trace, kept), core, fill, exact=fill == "recorded")
    core, connected = near[-1]
    for depth in (*DEPTHS, len(trace.events)):
        kept = with_aliases(trace, _ancestors(trace, connected, depth))
        yield Plan(kept, core, "labels")
        yield Plan(kept, core, "recorded", exact=True)
    yield everything(trace, core)


def everything(trace: Trace, core: frozenset[int] = frozenset()) -> Plan:
    # What has no spelling, or draws random numbers, is stood in for by its recorded values.
    kept = (it for it in trace.events.values() if it.function and (it.uses or it.serial in core))
    return Plan(frozenset(event.serial for event in kept), core, "recorded", exact=True)


def narrowings(trace: Trace, plan: Plan, tried: set[frozenset[int]]) -> Iterator[Plan]:
    """Smaller plans, by halving. `tried` collects the chunks that were offered already."""
    spare = [event.serial for event in trace.in_order(plan.kept - plan.core)]
    size = len(spare)
    while size > (len(spare) > SINGLY) * len(spare) // 16:
        for start in range(0, len(spare), size):
            chunk = frozenset(spare[start : start + size])
            if (
                not any(failed <= chunk for failed in tried if len(failed) == 1)
                and chunk not in tried
            ):
                yield replace(plan, kept=with_aliases(trace, plan.kept - chunk))
        size = (size + 1) // 2 if size > 1 else 0
    for fill in FILLS[: FILLS.index(plan.fill)][:4]:
        yield replace(plan, fill=fill, exact=False)


def _cores(trace: Trace) -> Iterator[frozenset[int]]:
    events = list(trace.roles.values())
    if "checkpointed" not in trace.roles:
        yield frozenset(event.serial for event in events)
    raised, forward = trace.roles["raised"], trace.roles.get("forward")
    whole = {event.serial for event in events}
    innermost = {trace.owners[it.within].serial for it in events if it.within in trace.owners}
    if any(trace.events[serial].within is not None for serial in innermost):
        yield frozenset(whole | innermost)
    whole |= {outer.serial for outer in trace.enclosing(raised)}
    for event in events:
        whole |= {it.serial for it in trace.enclosing(event) if it.kind == "function"}
        while event.within in trace.owners:
            event = trace.owners[event.within]
            whole.add(event.serial)
    if forward and forward.kind == "function" and raised.within is None:
        if any(outer.is_backward for outer in trace.enclosing(raised)):
            whole.discard(raised.serial)  # It is in the class's own `backward`.
    yield frozenset(whole)


def _near(trace: Trace, core: frozenset[int]) -> Iterator[frozenset[int]]:
    """The core alone, with the calls that connect it, and with what has warmed it up."""
    kept = set(core)
    if any(trace.events[serial].within is not None for serial in core):
        yield core  # The calls at fault are known, so the rest of the callback may not matter.
    for event in trace.in_order(core):
        kept |= {inner.serial for inner in trace.body_of(event) if event.kind != "call"}
    yield frozenset(kept)
    connected = kept | _paths(trace, core)
    outputs = {use.storage for event in trace.in_order(core) for _, use in event.outputs}
    for event in trace.events.values():
        if event.callback is not None and outputs.intersection(event.writes):  # A hook.
            connected |= {event.serial, *(inner.serial for inner in trace.body_of(event))}
    compiled = [it for it in trace.in_order(core) if it.kind == "wrapped"]
    for warm_up in _warm_ups(trace, compiled[0]) if compiled else ():
        yield frozenset(kept | warm_up)
    if connected != kept:
        yield frozenset(connected)


def _warm_ups(trace: Trace, call: Event) -> Iterator[set[int]]:
    steps: list[set[int]] = []
    for event in list(trace.events.values())[: trace.position[call.serial]]:
        if event.callback == call.callback:
            steps.append({event.serial})
        elif event.is_backward and steps and len(steps[-1]) < 3:
            steps[-1].add(event.serial)
    for count in range(1, min(len(steps), WARM_UPS) + 1):
        yield set().union(*steps[-count:])
    if len(steps) > WARM_UPS:
        yield steps[0].union(*steps[-WARM_UPS:])


def _paths(trace: Trace, core: frozenset[int]) -> set[int]:
    """A shortest chain of calls from each call of the core back to the others."""
    found: set[int] = set()
    for start in core:
        later: dict[int, int] = {start: start}
        queue = deque([start])
        while queue:
            serial = queue.popleft()
            if serial in core and serial != start:
                while serial != start:
                    found.add(serial)
                    serial = later[serial]
                continue
            for source in trace.events[serial].sources():
                if source in trace.events and source not in later:
                    later[source] = serial
                    queue.append(source)
    return _with_bodies(trace, found)


def _with_bodies(trace: Trace, serials: set[int]) -> set[int]:
    return serials | {it.serial for serial in serials for it in trace.body_of(trace.events[serial])}


def _ancestors(trace: Trace, kept: frozenset[int], depth: int) -> frozenset[int]:
    found, frontier = set(kept), set(kept)
    for _ in range(depth):
        events = [trace.events[serial] for serial in frontier]
        sources = {it for event in events for it in (*event.sources(), event.after)}
        usable = {it for it in sources if it in trace.events and trace.events[it].uses}
        frontier = _with_bodies(trace, usable) - found
        found |= frontier
        if not frontier:
            break
    return frozenset(found)


def with_aliases(trace: Trace, serials: Iterable[int]) -> frozenset[int]:
    """Add the views that lead to written memory: cutting one would hide the write."""
    kept = set(serials)
    written = {storage for serial in kept for storage in trace.events[serial].writes}
    queue = list(kept)
    while queue:
        for use in trace.events[queue.pop()].uses:
            maker = trace.events.get(use.maker)
            if maker is None or use.storage not in written or use.maker in kept:
                continue
            is_view = any(source.storage == use.storage for source in maker.uses)
            if is_view and maker.function != "torch.nn.Parameter" and maker.callback is None:
                kept.add(use.maker)
                queue.append(use.maker)
    return frozenset(kept)
