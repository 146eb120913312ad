"""What is worth trying. There is one module for each thing that can be changed about a line."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.experiments.base import Experiment, Scene
from reducer.experiments.proposals import (
    cuts,
    functions,
    history,
    needless,
    operands,
    shapes,
    state,
    updates,
    values,
    writes,
)

MODULES = (history, writes, functions, cuts, values, operands, shapes, needless, state, updates)


def experiments_for(scene: Scene) -> Iterator[Experiment]:
    """Where two cures disturb equally little and blame one line, the earlier is taken."""
    for module in MODULES:
        yield from (it for it in module.propose(scene) if it.blames)
