"""Find, among the recorded calls, the few that make a failure."""

from __future__ import annotations

import collections
import re
from typing import Any, Callable, Iterator

from . import frames, recorder, regions
from .events import Event, Use

BACKWARD = ("backward", "grad")


class Blame:
    def __init__(self, source: recorder.Recorder, error: BaseException, node: Any) -> None:
        self.events = list(source.events)  # in the order in which they ended
        self.by_serial = {event.serial: event for event in self.events}
        self.position = {event.serial: index for index, event in enumerate(self.events)}
        self.message = str(error)
        self.failing: Event | None = getattr(error, recorder.ATTRIBUTE, None)
        self.sites: dict[str, frames.Stack] = {}
        self.facts: dict[str, Any] = {"calls": {}}
        self.roles: dict[str, Event] = {}
        self.subject: Use | None = None  # the tensor that the error is about
        self.is_incomplete = False  # whether a step lies before the recorded calls
        if self.failing is None:
            return
        self.give("raised", self.failing, with_site=False)
        if node is not None:
            if node.forward:
                self.give("forward", self.by_serial.get(node.forward.serial))
            if node.births and node.births[0].by_engine:
                self.give("differentiated", self.by_serial.get(node.births[0].serial))
        for pattern, find in self.finders():
            if re.search(pattern, self.message):
                known = len(self.sites)
                find(self.failing)
                self.is_incomplete = len(self.sites) == known and find != self.find_odd_values
                break
        self.note_context()

    def finders(self) -> list[tuple[str, Callable[[Event], None]]]:
        return [
            ("modified by an inplace operation", self.find_write),
            ("through the graph a second time", self.find_earlier_backward),
            ("not have been used in the graph", self.find_unused_input),
            ("does not require grad", self.find_cut),
            ("leaf Variable that requires grad", self.find_leaf),
            ("is a view and|view was created in", self.find_view),
            ("[Ii]nference tensor", self.find_inference_tensor),
            ("torch.utils.checkpoint: ", self.find_divergence),
            ("returned nan values", self.find_odd_values),
            ("dtype|scalar type|[Ii]nput type", self.find_odd_dtype),
        ]

    def give(self, role: str, event: Event | None, with_site: bool = True) -> None:
        if event is None:
            return
        self.roles[role] = event
        self.facts["calls"][role] = event.name
        if with_site:
            self.sites[role] = event.stack

    def since(self, event: Event) -> list[Event]:
        return self.events[self.position.get(event.serial, -1) + 1 :]

    def ancestry(self, uses: list[Use]) -> Iterator[Event]:
        """The calls that made or wrote these tensors, and so on, nearest first."""
        start = Event(0, None, "", "")
        start.uses = uses
        seen, queue = set(), collections.deque([start])
        while queue:
            for serial in queue.popleft().needs():
                if serial not in seen and serial in self.by_serial:
                    seen.add(serial)
                    queue.append(self.by_serial[serial])
                    yield queue[-1]

    def roots(self, backward: Event) -> list[Use]:
        return uses_in(backward.args[:1])

    def find_write(self, failing: Event) -> None:
        forward = self.roles.get("forward")
        if forward is None:
            return
        saved = [(use, use.meta.version) for use in forward.uses] + forward.writes
        saved += [(use, use.meta.version) for _, use in forward.outputs]
        expected = re.search(r"expected version (\d+)", self.message)
        shape = re.search(r"\[[\w.]+ \[([\d, ]*)\]\]", self.message)

        def likeness(use: Use, version: int) -> tuple[bool, bool]:
            sizes = sorted(map(int, re.findall(r"\d+", shape.group(1)))) if shape else None
            same_version = expected is not None and version == int(expected.group(1))
            return same_version, sizes == sorted(use.meta.shape)

        for use, _ in sorted(saved, key=lambda pair: likeness(*pair), reverse=True):
            for event in self.since(forward):
                for written, version in event.writes:
                    if (
                        written.value.counter is use.value.counter
                        and version > written.meta.version
                    ):
                        self.give("overwritten", event)
                        self.facts["shape"] = use.meta.shape
                        self.facts["saved_output"] = use not in forward.uses or bool(forward.writes)
                        self.facts["max_norm"] = event.kwargs.get("max_norm") is not None
                        self.facts["optimizer"] = written.meta.requires_grad and not event.mode[0]
                        return

    def find_earlier_backward(self, failing: Event) -> None:
        forward = self.roles.get("forward")
        if forward is None:
            return
        reached = {forward.serial}
        freed = None
        for event in self.since(forward):
            if event.kind in BACKWARD:
                retains = event.kwargs.get("retain_graph") or event.kwargs.get("create_graph")
                if freed is None and event is not failing and not retains:
                    freed = event if reached.intersection(event.needs()) else None
            elif event.mode[0] and carries_graph(event) and reached.intersection(event.needs()):
                reached.add(event.serial)
        if freed is None:
            return
        self.give("freed", freed)
        cut = self.position[freed.serial]
        path = [event for event in self.ancestry(self.roots(failing)) if event.serial in reached]
        later = [event for event in path if self.position[event.serial] > cut]
        if not later:
            return
        carried = min(later, key=lambda event: event.serial)
        self.give("carried", carried)
        makers = [self.by_serial[serial] for serial in carried.needs() if serial in reached]
        kept = max(makers, key=lambda event: event.serial)
        self.sites["kept"] = kept.stack
        # State is made anew in each step; a tensor made once is meant to pass gradients on.
        again = [event for event in self.since(freed) if event.stack[:1] == kept.stack[:1]]
        self.facts["is_state"] = bool(again)

    def find_unused_input(self, failing: Event) -> None:
        asked = uses_in(failing.args[1:2]) or uses_in(failing.kwargs.get("inputs"))
        index = re.search(r"at index (\d+)", self.message)
        if index and int(index.group(1)) < len(asked):
            self.about("made", asked[int(index.group(1))])
            return
        used = {use.value for event in self.ancestry(self.roots(failing)) for use in event.uses}
        self.about("made", next((use for use in asked if use.value not in used), None))

    def about(self, role: str, use: Use | None) -> None:
        self.subject = use
        if use is not None and use.value.event is not None:
            self.sites[role] = use.value.event.stack
            self.facts["calls"][role] = use.value.event.name
            self.facts["shape"] = use.meta.shape

    def find_cut(self, failing: Event) -> None:
        queue = collections.deque([use for use in failing.uses if not use.meta.requires_grad][:1])
        seen, constant = set(), None
        while queue:
            use = queue.popleft()
            for event in (self.by_serial.get(use.last_write), use.value.event):
                if event is None or event.serial in seen or event.serial not in self.by_serial:
                    continue
                seen.add(event.serial)
                if not event.uses or event.name.startswith("new_") or event.name.endswith("_like"):
                    constant = constant or event
                elif any(source.meta.requires_grad for source in event.uses):
                    self.facts["no_grad"] = not event.mode[0]
                    self.give("cut", event)
                    return
                else:
                    queue.extend(event.uses)
        self.give("constant", constant)

    def find_leaf(self, failing: Event) -> None:
        leaf = failing.uses[0] if failing.uses else None
        while leaf and not leaf.meta.leaf and leaf.value.event and leaf.value.event.uses:
            leaf = leaf.value.event.uses[0]
        self.about("leaf", leaf)

    def find_view(self, failing: Event) -> None:
        def is_view(use: Use) -> bool:
            maker = use.value.event
            sources = maker.uses if maker else []
            return any(source.value.storage is use.value.storage for source in sources)

        view = next(filter(is_view, failing.uses), None)
        if view is not None:
            self.give("view", view.value.event)

    def find_inference_tensor(self, failing: Event) -> None:
        self.about("made", next((use for use in failing.uses if use.meta.inference), None))

    def find_divergence(self, failing: Event) -> None:
        recomputed = [event.within for event in self.events[::-1] if event.within][:1]
        owner = self.by_serial.get(recomputed[0].callback.owner) if recomputed else None
        if owner is None:
            return
        # Which node asks first for a recomputed tensor is an accident of the layer's order.
        self.sites["forward"] = owner.stack
        self.give("checkpointed", owner, with_site=False)
        first, second = (
            [event for event in self.events if event.within is invocation]
            for invocation in (owner.callback.invocations[0], recomputed[0])
        )

        def outline(event: Event) -> Any:
            return event.name, event.stack[:1], [use.meta[:3] for _, use in event.outputs]

        for one, other in zip(first, second):
            if outline(one) != outline(other):
                self.sites["diverged"], self.facts["calls"]["diverged"] = other.stack, other.name
                return

    def find_odd_values(self, failing: Event) -> None:
        forward = self.roles.get("forward")
        kinds = set()
        for use in forward.uses if forward else []:
            for tensor in use.copy if use.meta.dtype.is_floating_point else []:
                tests = {"zeros": tensor == 0, "NaN": tensor.isnan(), "infinity": tensor.isinf()}
                held = {name for name, found in tests.items() if found.any()}
                if held:
                    kinds |= held
                    self.about("odd_input", use)
        self.facts["odd_values"] = sorted(kinds)

    def find_odd_dtype(self, failing: Event) -> None:
        uses = self.roles.get("forward", failing).uses
        self.facts["dtypes"] = list(dict.fromkeys(str(use.meta.dtype) for use in uses))
        odd = [use for use in uses if str(use.meta.dtype) != "torch.float32"]
        if len(self.facts["dtypes"]) < 2:
            return
        source = odd[0]
        while source.value.event is not None:
            same = [use for use in source.value.event.uses if use.meta.dtype == odd[0].meta.dtype]
            if not same:
                break
            source = same[0]
        self.about("typed", source)
        self.facts["odd_dtype"] = str(source.meta.dtype)

    def note_context(self) -> None:
        forward = self.roles.get("forward")
        if forward is None:
            return
        if forward.kind == "function":
            self.sites["backward_definition"] = regions.definition_of(forward.function.backward)
        outer = forward.parent
        while outer is not None and outer.kind not in BACKWARD:
            outer = outer.parent
        if outer is not None and outer.kwargs.get("create_graph"):
            self.sites["create_graph"] = outer.stack
            hook = self.by_serial.get(forward.within.callback.owner) if forward.within else None
            if hook is not None:
                self.sites["hook"] = hook.stack


def carries_graph(event: Event) -> bool:
    return bool(event.writes) or any(use.meta.requires_grad for _, use in event.outputs)


def uses_in(argument: Any) -> list[Use]:
    if isinstance(argument, Use):
        return [argument]
    if isinstance(argument, (list, tuple)):
        return [use for item in argument for use in uses_in(item)]
    return []
