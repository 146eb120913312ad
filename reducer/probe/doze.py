"""Sleep through the middle of a long run.

Recording costs about 0.1 ms a call, several times what a small model's calls take. So the first
run of a long program only counts backward passes, and a second wakes up just before the last.
"""

from __future__ import annotations

import contextlib
from typing import Iterator

NEVER_WAKE = -1
CALLS_BEFORE_SLEEP = 30_000  # a run this short is cheaper to record than to repeat
CALLS_OF_SET_UP = 5000  # where parameters and buffers are made
PASSES_AWAKE = 8


class Doze:
    def __init__(self, wake_at: int | None) -> None:
        self.wake_at = wake_at  # None: stay awake
        self.passes = self.depth = 0
        self.is_asleep = self.has_slept = False

    @contextlib.contextmanager
    def backward_pass(self, calls: int) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        if self.depth or self.wake_at is None:
            return
        self.passes += 1
        if self.wake_at == NEVER_WAKE:
            self.is_asleep = calls > CALLS_BEFORE_SLEEP and self.passes > PASSES_AWAKE
        else:
            self.is_asleep = calls > CALLS_OF_SET_UP and self.passes < self.wake_at - PASSES_AWAKE
        self.has_slept = self.has_slept or self.is_asleep
