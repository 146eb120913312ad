"""A crash in a fork may be none in a fresh interpreter, and asking one takes seconds."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from reducer.passes.base import Pass
from reducer.search.descent import Descent

ASKED_ON_TRUST = 120  # candidates between two cold checks of a crash, which cost as much as 40


def run_all(descent: Descent, passes: list[Pass], checkpoint: Callable[[], None]) -> None:
    """Check cold once for several passes; if that fails, for each; then for each step."""
    waiting = deque(passes)

    def run_several(done: list[Pass]) -> None:
        limit = descent.judge.asked + ASKED_ON_TRUST
        while waiting and descent.judge.asked < limit:
            done.append(waiting.popleft())
            descent.run(done[-1])

    while waiting:
        several: list[Pass] = []
        if not holds_after(descent, partial(run_several, several)):
            for each in several:
                if not holds_after(descent, partial(descent.run, each)):
                    descent.run(each)
        checkpoint()


def holds_after(descent: Descent, work: Callable[[], object]) -> bool:
    """Do the work on the word of forks, and undo it unless a fresh interpreter crashes too."""
    judge = descent.judge
    best, before, rejected = descent.best, descent.current, set(descent.rejected)
    judge.trusts_forks = True
    try:
        work()
    finally:
        judge.trusts_forks = False
    if descent.current is before or judge.holds_as_written(descent.current):
        return True
    descent.back_out_to(best)
    descent.move_to(before)
    descent.rejected = rejected
    judge.forget()
    return False
