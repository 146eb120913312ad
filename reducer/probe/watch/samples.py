"""A few of a tensor's values. `_version` would not do: fused optimizers and `.data` leave it alone."""

from __future__ import annotations

import math
import sys
from typing import Any

SIZE = 16


def of(tensor: Any) -> tuple[float, ...] | None:
    """Its sum, and values from all over it. None where it has no plain values."""
    torch = sys.modules["torch"]
    tensor = getattr(tensor, "_local_tensor", tensor)  # A shard stands for the whole.
    if tensor is None or torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or not tensor.numel():
        return None
    flat = (tensor.coalesce().values() if tensor.is_sparse else tensor.detach()).reshape(-1)
    picked = flat[:: max(len(flat) // SIZE, 1)][:SIZE]
    return (*picked.abs().tolist(), flat.abs().sum().item())


def is_filled(sample: tuple[float, ...] | None) -> bool:
    return sample is not None and sample[-1] > 0


def is_scaled_or_clamped(before: tuple[float, ...] | None, after: tuple[float, ...] | None) -> bool:
    """Whether `after` is what `before` becomes under one factor, or one upper bound."""
    if before is None or after is None or not is_filled(before):
        return before == after
    factor, bound = after[-1] / before[-1], max(after[:-1], default=0)
    pairs = list(zip(before[:-1], after[:-1]))
    is_scaled = all(math.isclose(old * factor, new, rel_tol=0.02) for old, new in pairs)
    return is_scaled or all(min(old, bound) == new for old, new in pairs)


def spread(items: list[Any], most: int) -> list[Any]:
    """Evenly from first to last."""
    if len(items) <= most:
        return items
    return [items[at * (len(items) - 1) // (most - 1)] for at in range(most)]
