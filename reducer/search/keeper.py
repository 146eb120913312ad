"""Keep a program on disk that holds up alone, and choose the one that the reduction ends with."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from reducer.errors import ReduceError
from reducer.program.program import Program
from reducer.program.size import quick_tokens
from reducer.search import stability
from reducer.search.descent import Descent
from reducer.search.stability import Verified

SAVE_SECONDS, SAVE_SHRINKAGE = 2.0, 0.5  # a save costs an execution
WORK_PER_SAVE = 6  # times what the last save took; in a race that is a dozen runs
RATE_RUNS = 12
SHORT_RUN = 60  # seconds; a longer original is not run again only to be sure
UNRELIABLE_TRIES = 3  # programs that fail only sometimes, before the first of them is taken


class Keeper:
    def __init__(self, descent: Descent, save: Callable[[Program, Program], None]) -> None:
        self.descent, self.judge, self.ui, self.save = descent, descent.judge, descent.ui, save
        self.confirmed = [descent.best]  # ever smaller; each failed in a bare run
        self._next_save = time.monotonic() + SAVE_SECONDS

    def treat_as_race(self) -> None:
        self.judge.rate = 1
        # The first two set a timeout that has no build in it.
        self.judge.count_failures(self.descent.current, 2)
        failures = self.judge.count_failures(self.descent.current, RATE_RUNS)
        self.judge.rate = max(failures, 1) / RATE_RUNS
        self.judge.forget()
        self.ui.notice(
            "the failure comes and goes under one seed, so candidates are run repeatedly"
        )

    def checkpoint(self) -> None:
        """Put the best program on disk if it holds up alone; back out of it if not."""
        descent, judge, last = self.descent, self.judge, self.confirmed[-1]
        best = descent.best
        began, has_halved = time.monotonic(), len(best.code) < SAVE_SHRINKAGE * len(last.code)
        if best is last or not (began > self._next_save or has_halved):
            return
        judge.expect_the_time_of(best)
        if judge.rate is not None:
            rate = judge.count_failures(best, RATE_RUNS) / RATE_RUNS
            written = best if rate >= judge.rate / 2 else None
        elif judge.observation.failure.is_crash:
            written = best if judge.holds_as_written(best) else None
        else:
            written = stability.dependable(judge, best, 1 + 3 * judge.observation.needs_luck)
        judge.expect_the_time_of(descent.current)
        now = time.monotonic()
        self._next_save = now + max(SAVE_SECONDS, WORK_PER_SAVE * (now - began))
        if written is not None:
            self.confirmed.append(best)
            self.save(best, written)
        elif judge.rate is not None:
            descent.back_out_to(last)
        elif not judge.always_fails(best, 4):
            descent.back_out_to(last)
            self.treat_as_race()
        elif not judge.checks_bare and best.is_one_file:
            descent.back_out_to(last)
            judge.checks_bare = True
            judge.forget()

    def finish(self, in_a_hurry: bool) -> Verified:
        """The best program that passes the cold check."""
        self.judge.deadline = None
        best, observation = self.descent.best, self.judge.observation
        self.judge.expect_the_time_of(best)
        is_original = best.key == self.judge.original.key
        if in_a_hurry and is_original and observation.cold_seconds > SHORT_RUN:
            traceback = observation.failure.traceback  # It has had its cold run.
            return Verified(best, self.judge.rendered(best), 1, 1, traceback)
        # One that was cut short may not have had its files narrowed down.
        lean = [replace(best, data=self.descent.facts.data_read(best))] * (best.data is None)
        unreliable: list[Verified] = []
        for program in dict.fromkeys([*lean, best, *reversed(self.confirmed)]):
            is_fallback = program is not best and program not in lean
            if is_fallback:
                self.judge.seconds = self.judge.observation.seconds
            verified = stability.verify(self.judge, program, in_a_hurry)
            if verified and (verified.reproduced == verified.runs or self.judge.rate is not None):
                if is_fallback:
                    tokens = quick_tokens(best.code)
                    self.ui.notice(
                        f"a {tokens}-token program failed the cold check; kept a larger one"
                    )
                return verified
            unreliable += [verified] if verified else []
            if len(unreliable) == UNRELIABLE_TRIES:
                break
        if unreliable:
            return unreliable[0]
        raise ReduceError(
            "no version of the program, not even the original, fails when written out"
        )
