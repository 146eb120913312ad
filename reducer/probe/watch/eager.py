"""Make `torch.compile` and TorchScript do nothing."""

from __future__ import annotations

from typing import Any

from .. import imports


def _unchanged(target: Any = None, *args: Any, **kwargs: Any) -> Any:
    target = next((kwargs[it] for it in ("obj", "func", "model") if it in kwargs), target)
    return _unchanged if target is None else target


def _stay_eager(torch: Any) -> None:
    torch.jit.script = torch.jit.trace = torch.compile = _unchanged
    torch.nn.Module.compile = lambda *args, **kwargs: None


def start() -> None:
    imports.when_imported("torch", _stay_eager)
