"""Watch for a trainable parameter that affects the loss and gets no gradient."""

from __future__ import annotations

import collections
from typing import Any

from .. import threads
from ..wire.report import Alarm, Report
from . import alarms, steps

CHECK = "no-grad"
PATIENCE = 10  # steps in a row without a gradient; a branch may be idle for a few
STEPWISE = (
    "round",
    "floor",
    "ceil",
    "sign",
    "sgn",
    "trunc",
    "floor_divide",
)  # Their derivative is 0.


class Suspect:
    def __init__(self, has_learned: bool) -> None:
        self.has_learned, self.idle_steps = has_learned, 0
        self.looks, self.alarm = 0, None  # type: int, Alarm | None


_suspects: dict[int, Suspect] = {}
_learned: set[int] = set()
_passes: list[Any] = []  # the recorded backward calls since the last step


def _reads_values(event: Any) -> bool:
    """Initialising or updating a parameter is no use of it."""
    is_update = any(use.meta.leaf and use.meta.requires_grad for use in event.writes)
    return not (is_update or event.name.startswith("new_") or event.name.endswith("_like"))


def _ways_to(backward: Any) -> tuple[dict[Any, Any], dict[int, Any]]:
    """For each call that the loss's value comes from, the next one; and each tensor's first taker."""
    inside = collections.defaultdict(list)
    for event in alarms.recorder().recent:
        if event.parent is not None and event.parent is not backward:
            inside[event.parent].append(event)
    following, queue = {backward: None}, collections.deque([backward])
    takers: dict[int, Any] = {}
    while queue:
        event = queue.popleft()
        for use in event.uses:
            takers.setdefault(use.value, event)
        for source in (*event.sources(), *inside[event]):
            if (
                source not in following
                and source.kind != "step"
                and _reads_values(source)
                and source.step >= backward.step - 1
            ):
                following[source] = event
                queue.append(source)
    return following, takers


def _is_cut(event: Any) -> bool:
    return event.name.strip("_") in STEPWISE or not (
        event.carries_graph or event.kind in ("backward", "grad")
    )


def _look(parameter: Any, ways: list[Any]) -> Alarm | None:
    entry = alarms.recorder().ledger.entry_of(parameter)
    write = entry.storage.last_write
    if (
        write is not None
        and write.step > 0
        and write.kind != "step"
        and write.name not in ("grad", "requires_grad_")
    ):
        return None  # The program updates it by hand, as a moving average.
    for backward, (following, takers) in zip(_passes, ways):
        path = [takers.get(entry.number)]
        while path[-1] is not None:
            path.append(following[path[-1]])
        outer = [it for it in path[:-1] if it.parent is None or it.parent.kind == "wrapped"]
        cut = next(filter(_is_cut, outer), None)
        if cut is not None:
            joined = next((it for it in outer[outer.index(cut) + 1 :] if it.carries_graph), None)
            marks = {"raised": backward, "cut": cut, "joined": joined, "taken": path[0]}
            gets = "none" if parameter.grad is None else "zeros"
            return alarms.make(
                CHECK,
                "a parameter affects the loss and gets no gradient",
                marks,
                entry.number,
                gradient=gets,
            )
    return None


def _check(parameters: list[Any]) -> None:
    alarms.checked(CHECK)
    ways: list[Any] = []
    for parameter in (it for it in parameters if it.requires_grad):
        key, grad = id(parameter), parameter.grad
        if grad is not None and (key in _learned or grad.is_sparse or grad.any()):
            _learned.add(key)
            _suspects.pop(key, None)
            continue
        suspect = _suspects.setdefault(key, Suspect(key in _learned))
        suspect.idle_steps += 1
        if suspect.alarm is None and not suspect.looks and _passes:
            is_first = not any(it.alarm for it in _suspects.values())
            if is_first:
                ways = ways or [_ways_to(it) for it in _passes]
                suspect.looks, suspect.alarm = 1, _look(parameter, ways)
        if not suspect.looks and suspect.idle_steps == PATIENCE // 2:
            alarms.recorder().record_for(2)
        if suspect.alarm and suspect.idle_steps >= PATIENCE and not alarms.has_rung(CHECK):
            alarms.ring(suspect.alarm)
    _passes.clear()


_was_recorded = [False]


def _before_backward(roots: Any) -> None:
    _was_recorded[0] = alarms.is_recording()


def _after_backward(roots: Any, fills_grad: bool) -> None:
    if fills_grad and _was_recorded[0] and threads.current().running is not None:
        _passes.append(threads.current().running)
    if fills_grad and not steps.has_optimizer and alarms.recorder():
        live = (entry() for entry in list(alarms.recorder().ledger.entries.values()))
        _check([it for it in live if it is not None and it.is_leaf and it.requires_grad])


def start() -> None:
    steps.start()
    steps.before_backward.append(_before_backward)
    steps.after_backward.append(_after_backward)
    steps.before_step.append(
        lambda it: _check(steps.parameters_of(it)) if alarms.recorder() else None
    )


def finish(report: Report) -> None:
    """A short program ends before the patience does."""
    never = [it for it in _suspects.values() if not it.has_learned]
    found = [it.alarm for it in never if it.alarm]
    if found and not alarms.has_rung(CHECK):
        report.alarms.append(found[0])
    elif never and steps.has_optimizer and not found:
        alarms.unchecked(
            CHECK,
            f"{len(never)} of the optimizer's parameters got no gradient, but no torch call links them to the loss",
        )
