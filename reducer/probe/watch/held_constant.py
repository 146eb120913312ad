"""Notice where a call that an edit has added holds most of a tensor constant, as a clamp can."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from .. import imports, session
from . import alarms, training

if TYPE_CHECKING:
    from ..record.events import Event


def _count(sent: Any, received: Any) -> None:
    """An element is held constant if a gradient arrives for it, and none goes on."""
    if sent and sent[0] is not None and received[0] is not None:
        with sys.modules["torch"]._C.DisableTorchFunction():
            if sent[0].shape == received[0].shape:
                training.noted.constant_elements += int(((received[0] != 0) & (sent[0] == 0)).sum())
                training.noted.changed_elements += sent[0].numel()


def _counting(__call: Any, *args: Any, **kwargs: Any) -> Any:
    result = __call(*args, **kwargs)
    with sys.modules["torch"]._C.DisableTorchFunction():
        if getattr(result, "grad_fn", None) is not None:
            result.grad_fn.register_hook(_count)
    return result


def _intercept(event: Event, call: Any) -> Any:
    stack = event.site.stack
    is_added = stack and f"{stack[0].path}:{stack[0].line}:{event.name}" in (
        session.request.job.added_calls
    )
    return functools.partial(_counting, call) if is_added else call


def _install(torch: Any) -> None:
    if alarms.has_recorder():
        alarms.intercept(_intercept)


def start() -> None:
    imports.when_imported("torch", _install)
