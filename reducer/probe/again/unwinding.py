"""Note the program's objects as an error leaves its step, before a trainer tears them down.

The error is not stopped there, since the program may yet catch it.
"""

from __future__ import annotations

import sys
from typing import Any

from ..snapshot import Snapshot
from ..watch import alarms, steps
from . import before, loops

MOST_ERRORS = 5  # A program that catches more does so as a habit.

_saved: list[tuple[BaseException, Snapshot]] = []  # only the latest
_followed = [0]


def _nowhere(*_: Any) -> None:
    return None


def _stop_following(*_: Any) -> None:
    if sys.gettrace() is _nowhere:
        sys.settrace(None)


def _forget(*_: Any) -> None:
    """Training goes on, so the error was caught."""
    _stop_following()
    _saved.clear()


def follow(error: BaseException) -> None:
    """To be called where a torch call raises."""
    positions = loops.positions_from(sys._getframe())
    guesses = loops.guesses(positions, before.last_pass)
    if not guesses or sys.gettrace() is not None or _followed[0] == MOST_ERRORS:
        return
    _followed[0] += 1
    roots = [guess.variables for guess in guesses]

    def on_event(frame: Any, event: str, argument: Any) -> None:
        _stop_following()
        if event == "exception":
            with alarms.recorder().paused(), sys.modules["torch"]._C.DisableTorchFunction():
                _saved[:] = [(error, Snapshot(roots, with_weights=True, copies_values=False))]

    frame = next(frame for frame, _ in reversed(positions) if frame.f_code is guesses[0].code)
    frame.f_trace = on_event
    sys.settrace(_nowhere)


def undo_teardown(errors: list[BaseException]) -> None:
    for error, snapshot in _saved:
        if error in errors:
            snapshot.restore()
    _forget()


def start() -> None:
    steps.before_backward.append(_forget)
