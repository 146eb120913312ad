"""The public names of torch's functions, and the source text of a tensor's values."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from typing import Any

import torch

from .literals import literal

# Earlier namespaces win: `F.conv2d` is documented and `torch.conv2d` is not.
NAMESPACES = (
    "torch.nn.functional", "torch", "torch.linalg", "torch.fft", "torch.special", "torch.sparse",
    "torch.nn.init", "torch.autograd", "torch.nested", "torch.distributed", "torch._C._nn",
)  # fmt: skip


@functools.lru_cache(maxsize=None)
def _public_names() -> dict[int, str]:
    names: dict[int, str] = {}
    for namespace in NAMESPACES:
        for name, function in vars(sys.modules.get(namespace, math)).items():
            if callable(function) and id(function) not in names:
                names[id(function)] = f"{namespace}.{name}"
    return names


def spell(function: Any, name: str) -> str | None:
    """A dotted name, `.method` for a tensor method, or None where there is no spelling."""
    if function is None or isinstance(function, str):
        return function
    if getattr(torch.Tensor, name, None) is function or "Tensor" in _owner(function):
        return "." + name
    if id(function) in _public_names():
        return _public_names()[id(function)]
    if type(function).__module__ == "torch._ops":
        return f"torch.ops.{function}"
    if hasattr(torch, name):
        return f"torch.{name}"
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if hasattr(sys.modules.get(module or ""), name) else None


def _owner(function: Any) -> str:
    return str(getattr(function, "__qualname__", "")).rpartition(".")[0]


@functools.lru_cache(maxsize=None)
def defaults_of(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        # A C++ function has no signature, but torch keeps a stand-in for it that does.
        stand_in = torch.overrides.get_testing_overrides().get(function)
        return defaults_of(stand_in) if stand_in and _trusted_stand_in(function) else {}
    return {parameter.name: parameter.default for parameter in parameters}


def _trusted_stand_in(function: Any) -> bool:
    """Stand-ins are written for torch's tests, and few have been checked against the real thing."""
    return str(function.__name__).startswith(("conv", "gelu", "linear", "scaled_dot", "avg_pool"))


def contents(tensor: Any) -> str:
    """A tensor's values, with no more digits than its dtype holds."""
    digits = 17 if tensor.dtype == torch.float64 else 9

    def text(value: Any) -> str:
        if isinstance(value, list):
            return "[" + ", ".join(map(text, value)) + "]"
        return literal(float(f"{value:.{digits}g}") if isinstance(value, float) else value)

    return text(tensor.tolist())


def extremes(tensor: Any) -> dict[str, str]:
    """Single values that stand for a tensor: bugs live at its ends and near zero."""
    if not tensor.numel() or tensor.dtype == torch.bool or tensor.dtype.is_complex:
        return {}
    flat = tensor.reshape(-1)
    picks = {"lowest": flat.min(), "highest": flat.max(), "least": flat[flat.abs().argmin()]}
    return {name: literal(value.item()) for name, value in picks.items()}
