"""A call's arguments as source, and back. `$0` stands for the first tensor."""

from __future__ import annotations

import numbers
import re
from typing import Any

import torch

from ..literals import literal

LONGEST_LIST, LONGEST_TEXT = 2048, 80
UNKNOWN = "?"


def spelled(value: Any, tensors: list[Any]) -> str:
    """Each tensor that it meets is added to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return f"${len(tensors) - 1}"
    if value is None or value is Ellipsis or isinstance(value, bool):
        return literal(value)
    if isinstance(value, numbers.Real):
        return literal(int(value) if isinstance(value, numbers.Integral) else float(value))
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return str(value)
    if isinstance(value, (str, torch.device)):
        return repr(str(value)) if len(str(value)) <= LONGEST_TEXT else UNKNOWN
    if isinstance(value, slice):
        parts = (spelled(it, tensors) for it in (value.start, value.stop, value.step))
        return f"slice({', '.join(parts)})"
    if isinstance(value, (list, tuple)) and len(value) <= LONGEST_LIST:
        items = ", ".join([spelled(it, tensors) for it in value])
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return UNKNOWN


def spelled_all(args: Any, kwargs: Any, tensors: list[Any]) -> tuple[str, ...]:
    named = (f"{key}={spelled(it, tensors)}" for key, it in kwargs.items())
    return (*[spelled(it, tensors) for it in args], *named)


def evaluated(arguments: tuple[str, ...], tensors: list[Any]) -> Any:
    """The positional and the named ones."""
    code = re.sub(r"\$(\d+)", r"tensors[\1]", ", ".join(arguments))
    return eval(f"(lambda *a, **k: (a, k))({code})", {"torch": torch, "tensors": tensors})
