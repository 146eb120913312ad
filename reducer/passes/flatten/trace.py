"""The probe's record of the calls around a failure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reducer.failure.outcome import Stack, stack_from
from reducer.passes.tensors import Tensor


class Mode(NamedTuple):
    grad: bool = True
    inference: bool = False
    autocast: Any = None  # device type and dtype


@dataclass(frozen=True)
class Use:
    value: int
    storage: int
    maker: int
    stack: Stack  # where it was made
    last_write: int
    tensor: Tensor


@dataclass(eq=False)
class Event:
    serial: int
    kind: str  # call, get, set, backward, grad, function, region or wrapped
    function: str | None
    args: list[Any]
    kwargs: dict[str, Any]
    uses: list[Use]
    outputs: list[tuple[list[Any], Use]]
    writes: list[int]  # storages
    stack: Stack
    mode: Mode
    parent: int
    within: int | None  # an invocation
    callback: int | None
    after: int
    options: dict[str, Any] = field(default_factory=dict)
    module: str = ""
    definition: list[Any] = field(default_factory=list)

    @property
    def is_backward(self) -> bool:
        return self.kind in ("backward", "grad")

    def sources(self) -> Iterator[int]:
        for use in self.uses:
            yield from (use.maker, use.last_write)


@dataclass(eq=False)
class Invocation:
    number: int
    name: str
    callback: int
    mode: Mode
    parameters: list[int | None]
    returned: Any
    uses: list[Use]


class Trace:
    def __init__(self, data: dict[str, Any]) -> None:
        self.stacks = [stack_from(frames) for frames in data["stacks"]]
        self.settings: list[str] = data["settings"]
        self.subject: int | None = data["subject"]
        self.events = {event["serial"]: self._event(event) for event in data["events"]}
        self.position = {serial: index for index, serial in enumerate(self.events)}
        self.roles = {
            role: self.events[it] for role, it in data["roles"].items() if it in self.events
        }
        self.invocations: dict[int, list[Invocation]] = defaultdict(list)  # by callback
        for callback in data["callbacks"]:
            for each in callback["invocations"]:
                details = {**each, "mode": Mode(*each["mode"]), "uses": self._uses(each["uses"])}
                self.invocations[callback["number"]].append(
                    Invocation(name=callback["name"], callback=callback["number"], **details)
                )
        self.bodies: dict[int | None, list[Event]] = defaultdict(list)  # by invocation
        self.owners: dict[int | None, Event] = {}
        for event in self.events.values():
            self.bodies[event.within].append(event)
            for invocation in self.invocations_of(event):
                self.owners[invocation.number] = event

    def _uses(self, uses: list[dict[str, Any]]) -> list[Use]:
        return [
            Use(**{**use, "stack": self.stacks[use["stack"]], "tensor": Tensor(**use["tensor"])})
            for use in uses
        ]

    def _event(self, data: dict[str, Any]) -> Event:
        outputs = [(path, self._uses([use])[0]) for path, use in data["outputs"]]
        parts = {"stack": self.stacks[data["stack"]], "mode": Mode(*data["mode"])}
        return Event(**{**data, **parts, "uses": self._uses(data["uses"]), "outputs": outputs})

    def invocations_of(self, event: Event) -> list[Invocation]:
        return [] if event.callback is None else self.invocations[event.callback]

    def body_of(self, event: Event) -> list[Event]:
        return [inner for it in self.invocations_of(event) for inner in self.bodies[it.number]]

    def enclosing(self, event: Event) -> Iterator[Event]:
        """The calls that were running when this one was made."""
        while event.parent in self.events:
            event = self.events[event.parent]
            yield event

    def in_order(self, serials: frozenset[int] | set[int]) -> list[Event]:
        return [self.events[serial] for serial in sorted(serials, key=self.position.__getitem__)]
