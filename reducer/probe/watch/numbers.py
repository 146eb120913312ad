"""Note each loss and each applied gradient, so that an experiment can be compared with the original."""

from __future__ import annotations

import sys
import time
from typing import Any

from .. import imports, session
from ..wire.report import Numbers, Report
from . import steps

MOST_NOTED = 200_000  # numbers; past these, only passes are counted
FIRST_PASSES = 3
PASSES_WITHOUT_OPTIMIZER = 50  # Finding their leaves means walking the graph.

_numbers = Numbers()
_room, _began = [MOST_NOTED], [time.monotonic()]
_before: dict[int, Any] = {}  # the parameters that the first passes reach
_since: dict[int, Any] = {}  # those that are reached past the failure


def _note_loss(roots: Any) -> None:
    group = sys.modules["torch"].distributed
    if not steps.passes and group.is_available() and group.is_initialized():
        _numbers.rank = group.get_rank()
    if _room[0] > 0:
        _room[0] -= 1
        tensors = [it for it in roots if hasattr(it, "is_complex") and not it.is_meta]
        try:
            _numbers.losses.append(repr(sum(it.abs().sum().item() for it in tensors)))
        except RuntimeError:  # Under a transform, values cannot be read.
            _numbers.losses.append("nan")


def _norms(parameters: list[Any]) -> list[str]:
    norm = sys.modules["torch"].norm
    dense = (
        it.grad.coalesce().values() if getattr(it.grad, "is_sparse", False) else it.grad
        for it in parameters
    )
    return ["none" if it is None else repr(norm(it).item()) for it in dense]


def _note_gradients(parameters: list[Any]) -> None:
    if _room[0] > 0:
        _room[0] -= len(parameters)
        _numbers.gradients.append(_norms(parameters))


def _note_reached(leaves: list[Any]) -> None:
    parameter, failure = sys.modules["torch"].nn.Parameter, session.request.job.past_failure or 0
    found = (it for it in leaves if isinstance(it, parameter) and it.grad is not None)
    (_since if steps.passes > failure else _before).update({id(it): it for it in found})


def _after_backward(roots: Any, fills_grad: bool) -> None:
    failure = session.request.job.past_failure
    if fills_grad and steps.passes == 1:
        _numbers.first_pass = _norms(steps.leaves_of(roots))
    if fills_grad and failure is not None and not FIRST_PASSES < steps.passes <= failure:
        _note_reached(steps.leaves_of(roots))
    if fills_grad and not steps.has_optimizer and steps.passes < PASSES_WITHOUT_OPTIMIZER:
        leaves = steps.leaves_of(roots)
        _note_gradients(sorted(leaves, key=lambda it: (it.numel(), it.abs().sum().item())))


def _before_step(optimizer: Any) -> None:
    if not _numbers.has_optimizer:
        _numbers.has_optimizer, _numbers.gradients = True, []
    if session.request.job.past_failure is not None:  # A reentrant checkpoint hides its leaves.
        _note_reached(
            steps.parameters_of(optimizer) * (steps.passes > session.request.job.past_failure)
        )
    _note_gradients(steps.parameters_of(optimizer))


def _start_the_clock(_: Any) -> None:
    if steps.optimizers <= 1:
        _began[0] = time.monotonic()


def start() -> None:
    steps.start()
    imports.when_imported("torch", _start_the_clock)
    steps.on_optimizer.append(_start_the_clock)
    steps.before_backward.append(_note_loss)
    steps.after_backward.append(_after_backward)
    steps.before_step.append(_before_step)


def finish(report: Report) -> None:
    _numbers.passes, _numbers.optimizers = steps.passes, steps.optimizers
    _numbers.learning, _numbers.given_up = len(_since), len(_before.keys() - _since.keys())
    _numbers.seconds = time.monotonic() - _began[0]
    report.numbers = _numbers
