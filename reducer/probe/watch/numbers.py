"""Note each loss and each applied gradient, so that a fix can be compared with the original."""

from __future__ import annotations

import sys
from typing import Any

from ..wire.report import Numbers, Report
from . import steps

MOST_NOTED = 200_000  # numbers; past these, only passes are counted
PASSES_WITHOUT_OPTIMIZER = 50  # Finding their leaves means walking the graph.

_numbers = Numbers()
_room = [MOST_NOTED]
_optimizers: set[int] = set()


def _note_loss(roots: Any) -> None:
    if _room[0] > 0:
        _room[0] -= 1
        tensors = [it for it in roots if hasattr(it, "is_complex") and not it.is_meta]
        try:
            _numbers.losses.append(repr(sum(it.abs().sum().item() for it in tensors)))
        except RuntimeError:  # Under a transform, values cannot be read.
            _numbers.losses.append("nan")


def _note_gradients(parameters: list[Any]) -> None:
    if _room[0] > 0:
        _room[0] -= len(parameters)
        norm = sys.modules["torch"].norm
        dense = (
            it.grad.coalesce().values() if getattr(it.grad, "is_sparse", False) else it.grad
            for it in parameters
        )
        _numbers.gradients.append(["none" if it is None else repr(norm(it).item()) for it in dense])


def _after_backward(roots: Any, fills_grad: bool) -> None:
    if fills_grad and not steps.has_optimizer and steps.passes < PASSES_WITHOUT_OPTIMIZER:
        leaves = steps.leaves_of(roots)
        _note_gradients(sorted(leaves, key=lambda it: (it.numel(), it.abs().sum().item())))


def _before_step(optimizer: Any) -> None:
    if not _numbers.has_optimizer:
        _numbers.has_optimizer, _numbers.gradients = True, []
    _optimizers.add(id(optimizer))
    _numbers.has_several_optimizers = len(_optimizers) > 1
    _note_gradients(steps.parameters_of(optimizer))


def start() -> None:
    steps.start()
    steps.before_backward.append(_note_loss)
    steps.after_backward.append(_after_backward)
    steps.before_step.append(_before_step)


def finish(report: Report) -> None:
    _numbers.passes = steps.passes
    report.numbers = _numbers
