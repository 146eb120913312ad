"""Record the latest torch calls of a run, in bounded memory."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import mmap
import os
import struct
import sys
from typing import Any, Callable, Iterator

import torch

from . import frames
from .callback import Callback
from .doze import Doze
from .events import Event, Invocation, Use, Value, meta_of, tensors_in
from .ledger import Ledger
from .nodes import is_engine

WINDOW = 50_000  # calls: several steps of a large model, at about 2 kB each
YOUNG_OBJECTS = 20_000  # at the default of 700 the collector keeps walking the window
ATTRIBUTE = "_reduce_event"

# These only read, and return no tensor. They are recorded only when they raise.
QUERIES = frozenset({
    "size", "dim", "ndim", "shape", "numel", "item", "tolist", "dtype", "device", "requires_grad",
    "grad_fn", "is_leaf", "is_cuda", "is_sparse", "layout", "is_complex", "is_floating_point",
    "is_contiguous", "stride", "is_nested", "is_meta", "data_ptr", "element_size", "_version",
    "__len__", "__bool__", "__int__", "__float__", "__index__", "__hash__", "__repr__",
    "__format__", "_set_grad_enabled",
})  # fmt: skip
HOOKS = ("register_hook", "register_post_accumulate_grad_hook")
REGIONS = ("wrapped", "region")
MUTATORS = ("__setitem__", "retain_grad", *HOOKS)
# Written in Python around dozens of calls, which say more than its 25 arguments.
COMPOSITES = ("multi_head_attention_forward",)


class Stopped(BaseException):
    """Stands for the crash or hang that the next call would cause."""


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, job: dict[str, Any], nodes: Any, stop: Callable[..., None]) -> None:
        super().__init__()
        self.events: collections.deque[Event] = collections.deque()
        self.stacks: dict[frames.Stack, frames.Stack] = {}
        self.count = self.pauses = 0
        self.last_backward = -1
        self.running: Event | None = None
        self.invocation: Invocation | None = None
        self.compiling = False
        self.nodes, self.stop, self.doze = nodes, stop, Doze(job["sleep_after"], job["wake_at"])
        self.ledger, self.stop_at = Ledger(copying=job["trace"]), job["stop_at"]
        self.progress = _shared_counter(job["folder"]) if job["dump_stack"] else None
        nodes.running_call = lambda: self.running
        nodes.around_backward = self.around_backward
        gc.set_threshold(YOUNG_OBJECTS)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.pauses or self.doze.is_asleep or torch.compiler.is_compiling():
            return function(*args, **kwargs)
        # The engine replays views through the mode, holding a lock that reading them would need.
        if is_engine(sys._getframe().f_back):
            return function(*args, **kwargs)
        outer = self.running
        if outer is not None and outer.kind in REGIONS and outer.within is self.invocation:
            return function(*args, **kwargs)  # The transform's own work, not its callback's.
        name, kind = getattr(function, "__name__", ""), "call"
        if name in ("__get__", "__set__"):
            name, kind = getattr(function.__self__, "__name__", ""), name[2:5]
        if name in QUERIES and kind != "set":
            try:
                return function(*args, **kwargs)
            except Exception:
                pass  # Raised again below, this time on record.
        elif name in COMPOSITES and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        elif name == "__deepcopy__":  # Its second argument holds all that was copied before.
            copy = functools.partial(function, memo=args[1])
            return self.record("copy.deepcopy", "deepcopy", kind, args[:1], {}, copy)
        elif name in HOOKS and len(args) == 2:
            args = (args[0], Callback(self, args[1]))
        elif name in ("backward", "grad") and kind == "call":
            kind = name
        tracer = sys.gettrace()
        if tracer is None or kind != "call":
            return self.record(function, name, kind, args, kwargs)
        sys.settrace(None)  # Coverage would double the recorder's cost, and no user code runs here.
        try:
            return self.record(function, name, kind, args, kwargs)
        finally:
            sys.settrace(tracer)

    def record(
        self, function: Any, name: str, kind: str, args: Any, kwargs: Any, call: Any = None
    ) -> Any:
        if self.doze.is_asleep:
            return (call or function)(*args, **kwargs)
        self.count += 1
        event = Event(self.count, function, name, kind)
        stack = frames.current_stack(sys._getframe(1))
        event.stack = self.stacks.setdefault(stack, stack)
        event.parent, event.within = self.running, self.invocation
        taken: list[Any] = []
        with torch._C.DisableTorchFunction():
            event.args = self.ledger.encode(args, event.uses, taken)
            event.kwargs = self.ledger.encode(kwargs, event.uses, taken)
        for argument in args:
            if isinstance(argument, Callback):
                event.callback, argument.owner = argument, event.serial
        if name == "grad" or kind == "backward":
            event.after = self.last_backward
        self.running = event
        try:
            self.mark_progress(event)
            result = (call or function)(*args, **kwargs)
        except BaseException as error:
            if not hasattr(error, ATTRIBUTE):
                setattr(error, ATTRIBUTE, event)
            self.keep(event)
            raise
        finally:
            self.running = event.parent
        with torch._C.DisableTorchFunction():
            self.note_effects(event, taken, result)
        if kind == "backward":
            self.last_backward = event.serial
        if event.outputs or event.writes or kind == "backward":
            self.keep(event)
        return result

    def mark_progress(self, event: Event) -> None:
        """A crash leaves no report, only this count; a second run stops there and reports."""
        if self.progress is not None and event.parent is None:
            struct.pack_into("q", self.progress, 0, event.serial)
        if event.serial == self.stop_at:
            self.stop_at = None
            self.keep(event)
            stopped = Stopped()
            setattr(stopped, ATTRIBUTE, event)
            self.stop({}, stopped)

    def keep(self, event: Event) -> None:
        self.events.append(event)
        if len(self.events) > WINDOW:
            self.events.popleft().forget()

    def note_effects(self, event: Event, taken: list[Any], result: Any) -> None:
        name = event.name
        in_place = name.endswith("_") and not name.endswith("__")
        changes_first = in_place or name in MUTATORS or event.kind == "set"
        for index, (tensor, use) in enumerate(zip(taken, event.uses)):
            version = 0 if use.meta.inference else tensor._version
            if version != use.meta.version or (changes_first and index == 0):
                event.writes.append((use, version))
                use.value.storage.last_write = event.serial
        for path, tensor in tensors_in(result):
            if event.kind in ("call", "get") and any(tensor is given for given in taken):
                continue
            shared = self.ledger.values.get(id(tensor))
            address = _address(tensor)
            for given, use in zip(taken, event.uses):
                if shared is None and address == _address(given):
                    shared = use.value
            value = self.ledger.bind(tensor, Value(event, shared))
            if name == "data":
                value.counter = object()
            event.outputs.append((path, Use(value, meta_of(tensor), [], -1)))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Step aside altogether: a compiler behaves differently under any mode or tracer."""
        on_top = torch.overrides._get_current_function_mode() is self
        tracer = sys.gettrace()
        self.pauses += 1
        sys.settrace(None)
        if on_top:
            torch.overrides._pop_mode()
        try:
            yield
        finally:
            if on_top:
                torch.overrides._push_mode(self)
            sys.settrace(tracer)
            self.pauses -= 1

    @contextlib.contextmanager
    def around_backward(self) -> Iterator[None]:
        """A mode is off while it handles a call; backward runs hooks, which must be seen."""
        active = self in torch.overrides._get_current_function_mode_stack()
        stays_off = active or self.pauses or self.compiling or self.doze.is_asleep
        with self.doze.backward_pass(self.count), contextlib.nullcontext() if stays_off else self:
            yield


def _address(tensor: Any) -> int:
    return int(torch._C._storage_id(tensor)) if torch._C._has_storage(tensor) else id(tensor)


def _shared_counter(folder: str) -> mmap.mmap:
    with open(os.path.join(folder, "progress"), "a+b") as file:
        file.truncate(8)
        return mmap.mmap(file.fileno(), 8)
