"""Tell a run's tensors apart, keep copies of their values, and encode arguments that hold them."""

from __future__ import annotations

import collections
import enum
import weakref
from typing import Any

import torch

from .callback import Callback
from .events import Code, Use, Value, meta_of

COPY_BUDGET = 128 << 20  # bytes of tensor values
LARGEST_COPY = 1 << 20  # elements
COPY_OVERHEAD = 1024  # bytes that even an empty copy costs
PLAIN = {int, float, bool, str, complex, type(None), type(Ellipsis), torch.dtype, torch.layout}


class Ledger:
    def __init__(self, copying: bool) -> None:
        self.copying = copying
        self.values: dict[int, Value] = {}
        self.copies: collections.deque[tuple[list[Any], int]] = collections.deque()
        self.copied_bytes = 0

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
