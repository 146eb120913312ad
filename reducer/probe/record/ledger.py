"""Tell a run's tensors apart, keep copies of their values, and encode arguments that hold them."""

from __future__ import annotations

import collections
import contextlib
import enum
import itertools
import math
import weakref
from typing import Any, NamedTuple

import torch

from .callback import Callback
from .events import STRIDED, Code, Event, Meta, Use, meta_of

COPY_BUDGET = 128 << 20  # bytes of tensor values, all on the CPU
LARGEST_COPY = 1 << 20  # elements
COPY_OVERHEAD = 1024  # bytes that even an empty copy costs
EARLY_TENSORS, SMALL = 10_000, 10_000  # elements. A small script's values cost little to keep.
MOST_METAS = 10_000
PLAIN = {int, float, bool, str, complex, type(None), type(Ellipsis), torch.dtype, torch.layout}
TENSORS = (torch.Tensor, torch.nn.Parameter)
new_tuple = tuple.__new__  # A named tuple's own constructor takes three times as long.


class Given(NamedTuple):
    """In encoded arguments: the tensor at this place among the call's uses."""

    place: int


class Storage:
    """Memory that a tensor shares with its views."""

    __slots__ = ("last_write", "number")

    def __init__(self, number: int) -> None:
        self.number = number
        self.last_write: Event | None = None


class Entry(weakref.ref):  # type: ignore[type-arg]
    """One live tensor object."""

    __slots__ = (
        "address",
        "copied_at",
        "copy",
        "counter",
        "key",
        "maker",
        "meta",
        "number",
        "storage",
    )
    address: int  # of its storage
    meta: Any  # as of the last call that returned or wrote it
    copied_at: Any
    copy: Any
    counter: int
    key: int
    maker: Event | None
    number: int
    storage: Storage


class Ledger:
    """The live tensors. Indices and masks are always copied; floats early on, or where values matter."""

    def __init__(self, copies_early: bool) -> None:
        self.entries: dict[int, Entry] = {}
        self.numbers = itertools.count()
        self.metas: dict[tuple[Any, ...], Meta] = {}
        self.devices: set[str] = set()
        self.copies_floats = self.notes_odd_values = False
        self.budget, self.largest_copy = COPY_BUDGET, LARGEST_COPY
        self.early = EARLY_TENSORS * copies_early
        self.copies: collections.deque[tuple[list[Any], int]] = collections.deque()
        self.copied_bytes = 0
        entries = self.entries
        self.drop = lambda entry: entries.pop(entry.key, None)

    def bind(
        self, tensor: Any, maker: Event | None, shared: Entry | None, address: int = 0
    ) -> Entry:
        entry = Entry(tensor, self.drop)
        entry.meta, entry.address = None, address or address_of(tensor)
        entry.key, entry.maker, entry.number = id(tensor), maker, next(self.numbers)
        entry.storage = shared.storage if shared else Storage(entry.number)
        entry.counter = shared.counter if shared else entry.number
        entry.copy, entry.copied_at = (), None
        self.entries[entry.key] = entry
        return entry

    def entry_of(self, tensor: Any) -> Entry:
        return self.entries.get(id(tensor)) or self.bind(tensor, None, None)

    def meta(self, tensor: Any) -> Meta:
        fields = meta_of(tensor)
        try:
            return self.metas[fields]
        except TypeError:  # Symbolic sizes have no hash.
            return Meta(*fields)
        except KeyError:
            if len(self.metas) > MOST_METAS:
                self.metas.clear()
            meta = self.metas[fields] = Meta(*fields)
            self.devices.add(meta.device.type)
            return meta

    def result(self, tensor: Any, entry: Entry) -> Use:
        meta = entry.meta = self.meta(tensor)
        version = 0 if meta.inference else tensor._version
        holds = _odd_values(tensor) if self.notes_odd_values else ()
        numbers = (entry.number, entry.storage.number, entry.counter)
        return new_tuple(Use, (*numbers, meta, version, None, None, (), holds))

    def use(self, tensor: Any) -> Use:
        entry = self.entries.get(id(tensor)) or self.bind(tensor, None, None)
        meta = entry.meta
        # Only a write changes it, though perhaps one through another view.
        is_stale = (
            meta is None or entry.counter != entry.number or entry.storage.last_write is not None
        )
        if is_stale or meta.requires_grad != tensor.requires_grad:
            meta = entry.meta = self.meta(tensor)
        storage, version = entry.storage, 0 if meta.inference else tensor._version
        copy = ()
        is_discrete = not (meta.dtype.is_floating_point or meta.dtype.is_complex)
        if (
            is_discrete
            or self.copies_floats
            or (entry.number < self.early and tensor.numel() < SMALL)
        ):
            state = (id(storage.last_write), version)
            if entry.copied_at != state or not entry.copy:
                entry.copy, entry.copied_at = self.copy_of(tensor), state
            copy = entry.copy
        holds = _odd_values(tensor) if self.notes_odd_values else ()
        return new_tuple(
            Use,
            (entry.number, storage.number, entry.counter, meta, version, entry.maker, storage.last_write, copy, holds),
        )  # fmt: skip

    def copy_of(self, tensor: Any) -> list[Any]:
        is_ordinary = type(tensor) in TENSORS and not tensor.is_meta
        if not is_ordinary or tensor.layout is not STRIDED or not torch._C._has_storage(tensor):
            return []
        if tensor.numel() > self.largest_copy:
            return []
        held = []
        with contextlib.suppress(
            RuntimeError
        ):  # The program's own next call reports a dead device.
            held.append(tensor.detach().to("cpu", copy=True))
        cost = tensor.numel() * tensor.element_size() + COPY_OVERHEAD
        self.copies.append((held, cost))
        self.copied_bytes += cost
        while self.copied_bytes > self.budget:
            oldest, cost = self.copies.popleft()
            oldest.clear()
            self.copied_bytes -= cost
        return held

    def encode(self, value: Any, uses: list[Use], taken: list[Any]) -> Any:
        """An argument, with each tensor swapped for its place in `uses`."""
        if type(value) in PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            uses.append(self.use(value))
            taken.append(value)
            return new_tuple(Given, (len(uses) - 1,))
        if isinstance(value, (Callback, Code)):
            return value
        if isinstance(value, (list, tuple)):
            items = []
            for it in value:
                if type(it) in TENSORS:  # Nearly every argument is one of these two cases.
                    items.append(new_tuple(Given, (len(uses),)))
                    uses.append(self.use(it))
                    taken.append(it)
                else:
                    items.append(it if type(it) in PLAIN else self.encode(it, uses, taken))
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: self.encode(item, uses, taken) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self.encode((value.start, value.stop, value.step), uses, taken))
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


def address_of(tensor: Any) -> int:
    return int(torch._C._storage_id(tensor)) if torch._C._has_storage(tensor) else id(tensor)


def _odd_values(tensor: Any) -> tuple[str, ...]:
    if not tensor.is_floating_point() or tensor.layout is not STRIDED or tensor.is_meta:
        return ()
    with contextlib.suppress(RuntimeError):  # Under a transform, values cannot be read.
        tensor = tensor.detach()
        if not math.isfinite(tensor.sum()):
            found = {"infinity": tensor.isinf(), "NaN": tensor.isnan()}
            return tuple(name for name, where in found.items() if where.any())
    return ()
