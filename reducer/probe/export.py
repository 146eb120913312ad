"""Write the calls around a failure as JSON, for the controller to flatten."""

from __future__ import annotations

import collections
import contextlib
import inspect
from typing import Any

import torch

from . import regions, spelling
from .blame import Blame
from .callback import Callback
from .events import Code, Event, Invocation, Use, describe
from .ledger import PLAIN
from .literals import literal
from .recorder import Recorder

ANCESTORS = 4000  # calls that the failure depends on, nearest first
LATEST = 1500  # calls before it, for state that no tensor carries
VALUES = 150_000  # elements written out, nearest first
SUMMARIES = 300  # tensors whose extremes are taken


def export(recorder: Recorder, blame: Blame) -> dict[str, Any]:
    wrappers = {event.function.identity: event.function for event in blame.events
                if event.kind == "wrapped"}  # fmt: skip
    for wrapper in wrappers.values():
        wrapper.run_eagerly()
    events = list(recorder.events)
    exporter = Exporter(wrappers)
    chosen = _choose(events, blame, wrappers)
    described = {event.serial: exporter.event(event) for event in chosen}
    subject = blame.subject
    return {
        "events": [described[event.serial] for event in events if event.serial in described],
        "roles": {role: event.serial for role, event in blame.roles.items()},
        "subject": subject and exporter.number(subject.value),
        "callbacks": exporter.describe_callbacks(),
        "stacks": list(exporter.stacks),
        "settings": _settings(recorder),
    }


def _choose(events: list[Event], blame: Blame, wrappers: dict[Any, Any]) -> list[Event]:
    by_serial = {event.serial: event for event in events}
    bodies = collections.defaultdict(list)
    for event in events:
        if event.within is not None:
            bodies[event.within].append(event.serial)
    chosen: dict[int, Event] = {}
    queue = collections.deque(event.serial for event in blame.roles.values())
    while queue and len(chosen) < ANCESTORS:
        found = by_serial.get(queue.popleft())
        if found is None or found.serial in chosen:
            continue
        chosen[found.serial] = found
        queue.extend((*found.needs(), found.after))
        if found.parent is not None:
            queue.append(found.parent.serial)
        if found.within is not None:
            queue.append(found.within.callback.owner)
        callback = _callback_of(found, wrappers)
        for invocation in callback.invocations if callback else ():
            queue.extend(bodies[invocation])
    warm_ups = [event for event in events if event.kind in ("wrapped", "backward", "grad")]
    for event in events[-LATEST:] + warm_ups[-LATEST:]:
        chosen.setdefault(event.serial, event)
    return list(chosen.values())


def _callback_of(event: Event, wrappers: dict[Any, Any]) -> Any:
    return wrappers[event.function.identity].callback if event.kind == "wrapped" else event.callback


def _settings(recorder: Recorder) -> list[str]:
    settings = []
    if recorder.nodes.chosen == (True, True):
        settings.append("torch.autograd.set_detect_anomaly(True)")
    if torch.get_default_dtype() != torch.float32:
        settings.append(f"torch.set_default_dtype({torch.get_default_dtype()})")
    if torch.are_deterministic_algorithms_enabled():
        settings.append("torch.use_deterministic_algorithms(True)")
    if hasattr(torch, "get_default_device") and torch.get_default_device().type != "cpu":
        settings.append(f'torch.set_default_device("{torch.get_default_device().type}")')
    return settings


class Exporter:
    def __init__(self, wrappers: dict[Any, Any]) -> None:
        self.wrappers = wrappers
        self.numbers: dict[Any, int] = {}
        self.stacks: dict[Any, int] = {}
        self.callbacks: dict[Callback, None] = {}
        self.contents: dict[int, dict[str, Any]] = {}
        self.values_left = VALUES

    def number(self, thing: Any) -> int:
        return self.numbers.setdefault(thing, len(self.numbers))

    def stack(self, stack: Any) -> int:
        return self.stacks.setdefault(stack, len(self.stacks))

    def use(self, use: Use) -> dict[str, Any]:
        maker = use.value.event
        described = describe(use.meta)
        for tensor in use.copy:
            if id(tensor) not in self.contents:
                self.contents[id(tensor)] = self.read(tensor)
            described.update(self.contents[id(tensor)])
        return {
            "value": self.number(use.value),
            "storage": self.number(use.value.storage),
            "maker": maker.serial if maker else -1,
            "stack": self.stack(maker.stack if maker else ()),
            "last_write": use.last_write,
            "tensor": described,
        }

    def read(self, tensor: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        with contextlib.suppress(Exception):  # Meta and quantised tensors have no plain values.
            if len(self.contents) < SUMMARIES:
                found["extremes"] = spelling.extremes(tensor)
            if tensor.numel() <= self.values_left and len(self.contents) < SUMMARIES * 4:
                self.values_left -= tensor.numel()
                found["contents"] = spelling.contents(tensor)
        return found

    def argument(self, value: Any, uses: list[Use]) -> Any:
        """Source text, None for what has none, or a [kind, contents] pair."""
        if isinstance(value, Use):
            return ["tensor", next(index for index, use in enumerate(uses) if use is value)]
        if isinstance(value, Code):
            return value.text
        if isinstance(value, Callback):
            return ["callback", None]
        if isinstance(value, slice):
            parts = (value.start, value.stop, value.step)
            return ["slice", [self.argument(part, uses) for part in parts]]
        if isinstance(value, dict):
            return ["dict", [[repr(key), self.argument(item, uses)] for key, item in value.items()]]
        if isinstance(value, (list, tuple)):
            return [type(value).__name__, [self.argument(item, uses) for item in value]]
        return literal(value)

    def arguments(self, args: Any, kwargs: Any, uses: list[Use], function: Any) -> dict[str, Any]:
        defaults = spelling.defaults_of(function) if callable(function) else {}

        def is_default(name: str, value: Any) -> bool:
            default = defaults.get(name, None if value is None else Code)
            if isinstance(value, tuple) and value and all(type(it) is int for it in value):
                value = value[0] if len(set(value)) == 1 else value  # A stride of (1, 1).
            return type(value) in PLAIN and type(default) is type(value) and default == value

        args, kwargs, names = list(args), dict(kwargs), list(defaults)
        for name in names[len(args) :]:
            if name not in kwargs or defaults[name] is not inspect.Parameter.empty:
                break
            args.append(kwargs.pop(name))
        while args and len(args) <= len(names) and is_default(names[len(args) - 1], args[-1]):
            args.pop()
        named = {
            name: self.argument(value, uses)
            for name, value in kwargs.items()
            if not is_default(name, value) and not (name == "device" and value == "cpu")
        }
        return {
            "args": [self.argument(value, uses) for value in args],
            "kwargs": {name: value for name, value in named.items() if value is not None},
        }

    def event(self, event: Event) -> dict[str, Any]:
        callback = _callback_of(event, self.wrappers)
        if callback is not None:
            self.callbacks[callback] = None
        plain = event.kind in ("call", "backward", "grad")
        described = {
            "serial": event.serial,
            "kind": event.kind,
            "function": spelling.spell(event.function, event.name) if plain else event.name,
            "uses": [self.use(use) for use in event.uses],
            "outputs": [[path, self.use(use)] for path, use in event.outputs],
            "writes": [self.number(use.value.storage) for use, _ in event.writes],
            "stack": self.stack(event.stack),
            "mode": event.mode,
            "parent": event.parent.serial if event.parent else -1,
            "within": self.number(event.within) if event.within else None,
            "callback": self.number(callback) if callback else None,
            "after": event.after,
            **self.arguments(event.args, event.kwargs, event.uses, plain and event.function),
        }
        if event.kind == "region":
            described["function"] = event.function
        elif event.kind == "wrapped":
            args, kwargs = event.function.options
            described["options"] = self.arguments(args, kwargs, [], None)
        elif event.kind == "function":
            described["module"] = event.function.__module__
            described["definition"] = regions.definition_of(event.function.forward)
        return described

    def invocation(self, invocation: Invocation) -> dict[str, Any]:
        return {
            "number": self.number(invocation),
            "mode": invocation.mode,
            "parameters": [value and self.number(value) for value in invocation.parameters],
            "returned": self.argument(invocation.returned, invocation.returned_uses),
            "uses": [self.use(use) for use in invocation.returned_uses],
        }

    def describe_callbacks(self) -> list[dict[str, Any]]:
        return [
            {
                "number": self.number(callback),
                "name": callback.__name__,
                "invocations": [self.invocation(each) for each in callback.invocations],
            }
            for callback in self.callbacks
        ]
