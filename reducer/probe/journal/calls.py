"""Enter each torch call into the journal."""

from __future__ import annotations

import functools
import math
import sys
import traceback
from inspect import isfunction
from typing import Any, Callable

import torch

from ..record import spelling
from ..record.events import autograd_mode, dispatch_modes, tensors_in
from ..record.recorder import COMPOSITES, HOOKS, QUERIES
from ..uncompiled import is_compiling
from ..wire.journal import OVERWRITES, Entry, Source
from . import arguments, garbage
from .book import Book, caller_of, version_of
from .fingerprints import fingerprint_of, has_values
from .garbage import UNFILLED
from .precision import RECURRENT, rounding_of

READS = frozenset(("item", "tolist", "numpy", "__array__", "__float__", "__repr__", "__format__"))
IGNORED = QUERIES.union(HOOKS, ("backward", "grad", "retain_grad", "untyped_storage")) - READS
ATTRIBUTES = ("T", "mT", "H", "mH", "data", "real", "imag")  # The others hold no new value.
NORMS = ("batch_norm", "instance_norm")  # They update their statistics, and raise no version.
ENGINES = ("run_backward", "_engine_run_backward")
Disabled = torch._C.DisableTorchFunction


def _autocast() -> str:
    found = autograd_mode().autocast
    return f"{found[0]!r}, {found[1]}" if found else ""


class Calls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(
        self, book: Book, on_read: Callable[[Any], None], on_clear: Callable[[], None]
    ) -> None:
        super().__init__()
        self.book, self.on_read, self.on_clear = book, on_read, on_clear
        self.is_off, self.problem = False, ""
        self.grad_off = self.autocast_block = 0
        self.seed: int | None = None
        self.jitter_from = math.inf if book.order.jitter_from is None else book.order.jitter_from

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling() or self.is_off or torch._C._get_tracing_state():
            return function(*args, **kwargs)
        name, book = getattr(function, "__name__", ""), self.book
        if name in ("__get__", "__set__"):
            owner = function.__self__
            attribute = getattr(getattr(owner, "fget", owner), "__name__", "")
            if name == "__set__" and not dispatch_modes():
                return self._set(function, attribute, *args)
            name = attribute if attribute in ATTRIBUTES else "size"
        elif name == "zero_":
            self._guarded(self.on_clear)
        elif name == "_set_grad_enabled" and book.is_recording and torch.is_grad_enabled():
            self.grad_off = book.site(sys._getframe(1))
        if name in READS:
            if not dispatch_modes() and book.is_by_user(sys._getframe(1)):
                self._guarded(self.on_read, args[0])
            return function(*args, **kwargs)
        if name in UNFILLED and not dispatch_modes():
            function = self._filling(function)
        if not book.is_recording and book.step < self.jitter_from:
            return function(*args, **kwargs)
        if name in IGNORED or dispatch_modes():
            return function(*args, **kwargs)
        caller = caller_of(sys._getframe().f_back)
        # The engine replays views through the mode, holding a lock that reading them would need.
        if caller is None or caller.f_code.co_name in ENGINES:
            return function(*args, **kwargs)
        if name in COMPOSITES and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if book.is_recording:
            return self._record(function, name, args, kwargs)
        result = function(*args, **kwargs)
        self._guarded(self._jitter, name, result, args)
        return result

    def _guarded(self, action: Callable[..., Any], *given: Any) -> Any:
        """An error of the journal's must never become the program's."""
        try:
            with Disabled():
                return action(*given)
        except Exception:
            self.problem, self.is_off = traceback.format_exc(), True

    def _filling(self, allocate: Any) -> Any:
        choice = self._guarded(self._garbage_here)

        @functools.wraps(allocate)
        def filled(*args: Any, **kwargs: Any) -> Any:
            tensor = allocate(*args, **kwargs)
            self._guarded(garbage.fill, tensor, choice)
            return tensor

        return filled

    def _garbage_here(self) -> int:
        """An experiment may give one line the first run's."""
        book, frame = self.book, sys._getframe()
        if book.order.seeded is None:
            return book.order.garbage
        site = book.site(frame)
        stack, source = book.details.sites[site], Source("memory", site)
        if stack and source not in book.details.sources:
            book.details.sources.append(source)
        is_chosen = stack and f"{stack[0].path}:{stack[0].line}" in book.order.seeded
        return 1 if is_chosen else book.order.garbage

    def _jitter(self, name: str, result: Any, given: Any) -> None:
        result = result[0] if type(result) is tuple and RECURRENT.fullmatch(name) else result
        if type(result) is torch.Tensor and not result._is_view() and name not in UNFILLED:
            if name not in ("detach", "data", "clone") and all(result is not it for it in given):
                self.book.changes.jitter(result, self.book.step, name)

    def _set(self, function: Any, attribute: str, tensor: Any, value: Any) -> None:
        book = self.book
        if attribute == "grad" and value is None:
            self._guarded(self.on_clear)
            if book.is_recording and self._guarded(self._clear, tensor):
                return
        elif attribute in ("data", "requires_grad") and book.is_recording:
            name = "copy_" if attribute == "data" else "requires_grad_"
            self._record(function, name, (tensor, value), {}, f".{name}")
            return
        function(tensor, value)

    def _clear(self, tensor: Any) -> bool:
        """Whether an experiment keeps the gradient."""
        if tensor.grad is None or not has_values(tensor.grad):
            return False
        dropped = self.book.value_of(tensor.grad)
        entry = self.book.add("clear", "clear", (self.book.value_of(tensor),))
        entry.dropped = dropped
        return entry.serial in self.book.changes.at

    def _record(self, function: Any, name: str, args: Any, kwargs: Any, spelled: str = "") -> Any:
        tensors: list[Any] = []
        entry = self._guarded(self._begin, function, name, args, kwargs, tensors)
        if entry is None:
            return function(*args, **kwargs)
        entry.spelling = spelled or entry.spelling
        change = self.book.changes.at.get(entry.serial)
        if change is not None and change.how == "skip":
            return args[0]
        if change is not None and change.how == "arguments":
            args, kwargs = arguments.evaluated(change.given, tensors)
        versions = self._guarded(lambda: [version_of(it) for it in tensors])
        if change is not None and change.how == "enable":
            function, entry.grad_off = torch.enable_grad()(function), -1
        result = function(*args, **kwargs)
        changed = self._guarded(self._end, entry, result, tensors, versions)
        return result if changed is None else changed

    def _begin(self, function: Any, name: str, args: Any, kwargs: Any, tensors: list[Any]) -> Entry:
        book = self.book
        if name in UNFILLED:
            function = function.__wrapped__
        if name == "__deepcopy__":
            function, name, args = torch.Tensor.clone, "clone", args[:1]
        given = arguments.spelled_all(args, kwargs, tensors)
        inputs = tuple([book.value_of(it) for it in tensors])
        entry = book.add("call", name, inputs)
        entry.arguments, entry.autocast = given, _autocast()
        usual = spelling.defaults_of(function) if kwargs and isfunction(function) else {}
        entry.defaults = tuple(
            at
            for at, (key, it) in enumerate(kwargs.items(), len(args))
            if key in usual and type(it) is type(usual[key]) and it == usual[key]
        )
        entry.autocast_block = self.autocast_block * bool(entry.autocast)
        entry.spelling = name if name in ATTRIBUTES else spelling.spell(function, name) or ""
        if not torch.is_grad_enabled():
            entry.grad_off = self.grad_off
        if name in OVERWRITES and inputs:
            entry.dropped = inputs[0]
        if self.seed != torch.initial_seed():
            self.seed = torch.initial_seed()
            book.details.seeds.append((entry.serial, self.seed))
        return entry

    def _end(self, entry: Entry, result: Any, tensors: list[Any], versions: list[int]) -> Any:
        book, name = self.book, entry.name
        changes_first = (name.endswith("_") and not name.endswith("__")) or name == "__setitem__"
        for at, tensor in enumerate(tensors):
            is_written = version_of(tensor) != versions[at] or (changes_first and not at)
            if is_written and has_values(tensor):
                if not entry.outputs:
                    book.changes.in_place(entry, tensor)
                book.put(entry, tensor, is_written=name != "requires_grad_")
                entry.paths += (f"${at}",)
        self._jitter(name, result, tensors)
        for path, tensor in tensors_in(result):
            if has_values(tensor) and all(tensor is not it for it in tensors):
                book.details.rounding = max(book.details.rounding, rounding_of(tensor, name))
                changed = book.changes.applied(entry, tensor, len(entry.outputs))
                if changed is not tensor and len(path) < 2:
                    result = _with_item(result, path[0], changed) if path else changed
                book.put(entry, changed)
                entry.paths += ("".join(f"[{it!r}]" for it in path),)
        for at, tensor in enumerate(tensors if name in NORMS else ()):
            known = book.known(tensor) if tensor.dim() == 1 else None
            if known is not None and known.datum.fingerprint != fingerprint_of(tensor):
                book.put(entry, tensor, is_written=True)
                entry.paths += (f"${at}",)
        return result


def _with_item(result: Any, place: Any, item: Any) -> Any:
    return type(result)([item if at == place else it for at, it in enumerate(result)])
