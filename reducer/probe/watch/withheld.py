"""Note the inputs for which a custom Function's backward returns None, although they need a gradient."""

from __future__ import annotations

import functools
import sys
from typing import Any

from . import steps

inputs: dict[Any, set[int]] = {}  # by recorded call: the numbers of those tensors


def _note(event: Any, needs: list[bool], returned: Any, given: Any) -> None:
    from ..record.ledger import Given

    taken = [event.uses[it.place].value for it in event.args if type(it) is Given]
    if any(it is not None for it in given):
        lacking = (
            it
            for it, needed, gradient in zip(taken, needs, returned)
            if needed and gradient is None
        )
        inputs.setdefault(event, set()).update(lacking)


def watch(roots: Any) -> None:
    """Before a recorded backward pass."""
    custom = sys.modules["torch"].autograd.function.BackwardCFunction
    for node in (it for it in steps.nodes_of(roots) if isinstance(it, custom)):
        event = getattr(node.metadata.get("traceback_"), "call", None)
        if event is not None and event.kind == "function":
            needs = [child is not None for child, _ in node.next_functions]
            node.register_hook(functools.partial(_note, event, needs))
