"""Record the latest torch calls of a run, in bounded memory."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import gc
import mmap
import os
import struct
import sys
import weakref
from typing import Any, Callable, Iterator

import torch

from . import frames
from .doze import Doze
from .events import Code, Event, Invocation, Use, Value, meta_of, tensors_in
from .nodes import is_engine

WINDOW = 50_000  # calls: several steps of a large model, at about 2 kB each
COPY_BUDGET = 128 << 20  # bytes of tensor values
LARGEST_COPY = 1 << 20  # elements
COPY_OVERHEAD = 1024  # bytes that even an empty copy costs
YOUNG_OBJECTS = 20_000  # at the default of 700 the collector keeps walking the window
ATTRIBUTE = "_reduce_event"

PLAIN = {int, float, bool, str, complex, type(None), type(Ellipsis), torch.dtype, torch.layout}
# These only read, and return no tensor. They are recorded only when they raise.
QUERIES = frozenset(
    [
        "size",
        "dim",
        "ndim",
        "shape",
        "numel",
        "item",
        "tolist",
        "dtype",
        "device",
        "requires_grad",
        "grad_fn",
        "is_leaf",
        "is_cuda",
        "is_sparse",
        "layout",
        "is_complex",
        "is_floating_point",
        "is_contiguous",
        "stride",
        "is_nested",
        "is_meta",
        "data_ptr",
        "element_size",
        "_version",
        "__len__",
        "__bool__",
        "__int__",
        "__float__",
        "__index__",
        "__hash__",
        "__repr__",
        "__format__",
        "_set_grad_enabled",
    ]
)
HOOKS = ("register_hook", "register_post_accumulate_grad_hook")
REGIONS = ("wrapped", "region")
MUTATORS = ("__setitem__", "retain_grad", *HOOKS)
# Written in Python around dozens of calls, which say more than its 25 arguments.
COMPOSITES = ("multi_head_attention_forward",)


class Stopped(BaseException):
    """Stands for the crash or hang that the next call would cause."""


class Callback:
    """A function that torch calls back, with the calls that it makes marked as its own."""

    def __init__(self, recorder: Recorder, function: Any, name: str = "") -> None:
        self.recorder, self.function = recorder, function
        self.__name__ = name or getattr(function, "__name__", "forward")
        self.owner = -1
        self.invocations: collections.deque[Invocation] = collections.deque(maxlen=2)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = self.recorder
        if recorder.pauses or recorder.doze.is_asleep:
            return self.function(*args, **kwargs)
        invocation, outer = Invocation(self), recorder.invocation
        self.invocations.append(invocation)
        hidden: dict[int, Value] = {}
        for argument in args:
            if isinstance(argument, torch.Tensor):
                known = hidden.setdefault(id(argument), recorder.value_of(argument))
                invocation.parameters.append(recorder.bind(argument, Value(None, known)))
            else:
                invocation.parameters.append(None)
        recorder.invocation = invocation
        try:
            result = self.function(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                invocation.returned = recorder.encode(result, invocation.returned_uses, [])
            return result
        finally:
            recorder.invocation = outer
            recorder.values.update(hidden)


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, job: dict[str, Any], nodes: Any, stop: Callable[..., None]) -> None:
        super().__init__()
        self.events: collections.deque[Event] = collections.deque()
        self.values: dict[int, Value] = {}
        self.copies: collections.deque[tuple[list[Any], int]] = collections.deque()
        self.stacks: dict[frames.Stack, frames.Stack] = {}
        self.copied_bytes = self.count = self.pauses = 0
        self.last_backward = -1
        self.running: Event | None = None
        self.invocation: Invocation | None = None
        self.compiling = False
        self.nodes, self.stop, self.doze = nodes, stop, Doze(job["wake_at"])
        self.copying, self.stop_at = job["trace"], job["stop_at"]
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
            event.args = self.encode(args, event.uses, taken)
            event.kwargs = self.encode(kwargs, event.uses, taken)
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
            shared = self.values.get(id(tensor))
            address = _address(tensor)
            for given, use in zip(taken, event.uses):
                if shared is None and address == _address(given):
                    shared = use.value
            value = self.bind(tensor, Value(event, shared))
            if name == "data":
                value.counter = object()
            event.outputs.append((path, Use(value, meta_of(tensor), [], -1)))

    def bind(self, tensor: Any, value: Value) -> Value:
        key, values = id(tensor), self.values
        value.watcher = weakref.ref(tensor, lambda _: values.pop(key, None))
        values[key] = value
        return value

    def value_of(self, tensor: Any) -> Value:
        return self.values.get(id(tensor)) or self.bind(tensor, Value(None, None))

    def use(self, tensor: Any) -> Use:
        value, meta = self.value_of(tensor), meta_of(tensor)
        state = (value.storage.last_write, meta.version)
        if self.copying and (value.copied_at != state or not value.copy):
            value.copy, value.copied_at = self.copy_of(tensor, meta), state
        return Use(value, meta, value.copy, value.storage.last_write)

    def copy_of(self, tensor: Any, meta: Any) -> list[Any]:
        ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not meta.sparse
        if not ordinary or tensor.numel() > LARGEST_COPY or not torch._C._has_storage(tensor):
            return []
        held = [tensor.detach().clone()]
        cost = tensor.numel() * tensor.element_size() + COPY_OVERHEAD
        self.copies.append((held, cost))
        self.copied_bytes += cost
        while self.copied_bytes > COPY_BUDGET:
            oldest, cost = self.copies.popleft()
            oldest.clear()
            self.copied_bytes -= cost
        return held

    def encode(self, value: Any, uses: list[Use], taken: list[Any]) -> Any:
        """An argument, with each tensor swapped for its `Use`."""
        if type(value) in PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            uses.append(self.use(value))
            taken.append(value)
            return uses[-1]
        if isinstance(value, (list, tuple)):
            items = [self.encode(item, uses, taken) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: self.encode(item, uses, taken) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self.encode((value.start, value.stop, value.step), uses, taken))
        if isinstance(value, Callback):
            return value
        if isinstance(value, torch.device):
            return value.type
        if isinstance(value, torch.memory_format):
            return Code(str(value))
        if isinstance(value, enum.Enum):
            return self.encode(value.value, uses, taken)
        if isinstance(value, range) and len(value) < 1000:
            return list(value)
        if type(value).__module__ == "numpy" and getattr(value, "size", 1000) < 1000:
            return self.encode(value.tolist(), uses, taken)
        return Code(None)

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
