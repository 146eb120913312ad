"""Watch for graphs that stay alive from step to step, in a few steps at a time."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from typing import Any

from .. import imports
from ..wire.report import Alarm, Report
from . import alarms, steps

CHECK = "leak"
WINDOW, FEWEST, EVERY = 9, 4, 200  # steps that are followed together; the least that show growth
_made: list[list[Any]] = [[]]  # for each step of the window: weak references to its nodes' records
_count = [0]


def _alive() -> list[set[Any]]:
    """Leaving out the first step, which makes what lasts, and the last, which is still in use."""
    return [{found for it in step for found in [it()] if found is not None} for step in _made[1:-2]]


def _saved_bytes(node: Any) -> dict[int, int]:
    sizes = {}
    for name in (it for it in dir(node) if it.startswith(("_saved_", "saved_tensors"))):
        with contextlib.suppress(RuntimeError):  # Backward has freed it.
            saved = getattr(node, name)
            for tensor in saved if isinstance(saved, tuple) else [saved]:
                if hasattr(tensor, "data_ptr") and not (tensor.is_leaf and tensor.requires_grad):
                    sizes[tensor.data_ptr()] = tensor.numel() * tensor.element_size()
    return sizes


def _container_of(tensor: Any) -> str:
    frame: Any = sys._getframe()
    while frame is not None:
        named = (
            list(frame.f_locals.items())
            if not frame.f_globals.get("__name__", "").startswith(("torch", "_reduce"))
            else []
        )
        owners = [it for name, it in named if name == "self"]
        named += [
            (f"self.{key}", it)
            for owner in owners
            for key, it in getattr(owner, "__dict__", {}).items()
        ]
        for name, held in named:
            if isinstance(held, (list, dict)) and any(
                it is tensor for it in (held.values() if isinstance(held, dict) else held)
            ):
                return str(name)
        frame = frame.f_back
    return ""


def _look() -> Alarm | None:
    if len(_made) < FEWEST + 1 or not all(_alive()):
        return None
    gc.collect()
    alive = _alive()
    if not all(alive):
        return None
    recorder, holders = alarms.recorder(), []
    for entry in list(recorder.ledger.entries.values()):
        tensor = entry()
        if tensor is not None and entry.maker is not None and tensor.grad_fn is not None:
            old = [
                it for it in steps.nodes_of([tensor]) if it.metadata.get("traceback_") in alive[0]
            ]
            holders += [(entry, tensor, old)] if old else []
    if not holders:
        alarms.unchecked(
            CHECK, "old graph nodes stay alive, but no tensor that holds them was found"
        )
        return None
    entry, tensor, old = max(holders, key=lambda it: len(it[2]))
    sizes = {
        key: size for it in holders for node in it[2] for key, size in _saved_bytes(node).items()
    }
    last = max(filter(None, (entry.maker, entry.storage.last_write)), key=lambda it: it.serial)
    is_chain = last.step > max(it.call.step for it in alive[0] if it.call)
    message = f"each step leaves {len(alive[0]):,} graph nodes alive, with {sum(sizes.values()):,} bytes of saved tensors"
    holder = "" if is_chain else _container_of(tensor)
    return alarms.make(
        CHECK,
        message,
        {"raised": last},
        entry.number,
        form="chain" if is_chain else "collection",
        holder=holder,
    )


def _on_step(*details: Any) -> None:
    alarms.checked(CHECK)
    _count[0] += 1
    if not alarms.recorder() or alarms.has_rung(CHECK):
        return
    place = _count[0] % EVERY
    if place <= WINDOW:
        _made.append([])
        alarms.recorder().record_for(2)
    if place == WINDOW:
        found = _look()
        _made[:] = [[]]
        if found:
            alarms.ring(found)


def _on_creation(creation: Any) -> None:
    if _count[0] % EVERY < WINDOW:
        _made[-1].append(weakref.ref(creation))


def _install(torch: Any) -> None:
    if alarms.recorder():
        alarms.recorder().nodes.on_creation = _on_creation


def start() -> None:
    steps.start()
    imports.when_imported("torch", _install)
    steps.after_step.append(_on_step)
    steps.after_backward.append(
        lambda _, fills: _on_step() if fills and not steps.has_optimizer else None
    )


def finish(report: Report) -> None:
    if _count[0] < FEWEST:
        alarms.unchecked(CHECK, f"growth shows only over {FEWEST} steps or more")
    elif alarms.recorder() and not alarms.has_rung(CHECK):
        report.alarms.extend(filter(None, [_look()]))
