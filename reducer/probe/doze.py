"""Sleep through the middle of a long run.

Recording costs about 0.1 ms a call, several times what a small model's calls take. So the first
run of a long program only counts backward passes, and a second wakes up just before the last.
"""

from __future__ import annotations

import contextlib
from typing import Iterator

CALLS_OF_SET_UP = 5000  # where parameters and buffers are made
PASSES_AWAKE = 8


class Doze:
    def __init__(self, sleep_after: int | None, wake_at: int | None) -> None:
        self.sleep_after, self.wake_at = sleep_after, wake_at  # With neither, it stays awake.
        self.passes = self.depth = 0
        self.is_asleep = self.has_slept = False

    @contextlib.contextmanager
    def backward_pass(self, calls: int) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        if self.depth:
            return
        self.passes += 1
        if self.sleep_after is not None:
            self.is_asleep = calls > self.sleep_after and self.passes > PASSES_AWAKE
        elif self.wake_at is not None:
            self.is_asleep = calls > CALLS_OF_SET_UP and self.passes < self.wake_at - PASSES_AWAKE
        self.has_slept = self.has_slept or self.is_asleep
