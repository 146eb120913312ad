"""The order of a whole reduction: flatten if possible, then run passes until none helps."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reducer.errors import ReduceError
from reducer.passes import order, processes
from reducer.passes.base import Facts, Pass
from reducer.program import device
from reducer.program.normalise import normalise
from reducer.program.program import Program
from reducer.program.size import quick_tokens, size_of
from reducer.search import flattening, stability
from reducer.search.descent import Descent
from reducer.search.judge import Judge
from reducer.search.progress import Progress
from reducer.search.stability import Verified

POOR_FLAT_RESULT = 250  # tokens; above this the user's own structure may do better
SAVE_SECONDS, SAVE_SHRINKAGE = 2.0, 0.5  # a save costs an execution
WORK_PER_SAVE = 6  # times what the last save took; in a race that is a dozen runs
ASKED_ON_TRUST = 120  # candidates between two cold checks of a crash, which cost as much as 40
STEADY_RUNS, RATE_RUNS = 6, 12
NORMALISE_TRIES = 5  # in a race, chance alone rejects one good candidate in four
THREADS = re.compile(r"set_num_threads\((?!1\))|threading|ThreadPool|openmp")
SHORT_RUN = 60  # seconds; a longer program is not run six times on suspicion of a race
UNRELIABLE_TRIES = 3  # programs that fail only sometimes, before the first of them is taken


@dataclass(frozen=True)
class Choices:
    flatten: bool = True
    keep: tuple[str, ...] = ()


class Search:
    def __init__(
        self,
        judge: Judge,
        program: Program,
        facts: Facts,
        choices: Choices,
        ui: Progress,
        save: Callable[[Program, Program], None],
    ) -> None:
        self.judge, self.choices, self.ui, self.save = judge, choices, ui, save
        self.descent = Descent(judge, program, facts, ui)
        self.confirmed = [program]  # ever smaller; each failed in a bare run
        self.needs_device: bool | None = None
        self._next_save = time.monotonic() + SAVE_SECONDS

    def run(self) -> None:
        descent, observation = self.descent, self.judge.observation
        start = descent.current
        is_suspect = THREADS.search(start.code) and observation.cold_seconds < SHORT_RUN
        if observation.is_racy or (is_suspect and not self.judge.always_fails(start, STEADY_RUNS)):
            self._treat_as_race()
        is_flat = False
        may_flatten = self.choices.flatten and not self._needs_data_workers()
        if may_flatten:
            self.ui.stage("flattening")
            recorded = observation.trace
            # A crash leaves no trace, and saved state holds none.
            failure = observation.failure
            if recorded is None and (not failure.is_exception or failure.facts.get("calls")):
                recorded = flattening.record(descent, observation.progress)
            is_flat = self._flatten(recorded)
            if not is_flat and observation.failure.is_crash:
                self.judge.accept_fragile_crashes()
                is_flat = self._flatten(recorded)
            observation.trace = None
        self.ui.stage("shrinking")
        if is_flat:
            self._checkpoint()
            self._descend(may_flatten=False)
        if not is_flat or descent.best is start or descent.best_size.weight > POOR_FLAT_RESULT:
            descent.move_to(start)
            self._open()
            self._descend(may_flatten=may_flatten and not is_flat)
        if descent.current is not descent.best and descent.best is not start:
            descent.move_to(descent.best)
            self._descend(may_flatten=False, uphill=False)
        self._try_the_cpu()

    def _needs_data_workers(self) -> bool:
        """If so, the calls that a worker makes would show the error and hide the reason."""
        descent = self.descent
        if "DataLoader worker" not in self.judge.observation.failure.wrapper:
            return False
        in_process = next(processes.load_data_in_process(descent.current, descent.facts))
        return in_process.key != descent.current.key and self.judge.first([in_process]) is None

    def _open(self) -> None:
        descent = self.descent
        with descent.guarded("normalise"):
            texts = {path: normalise(text) for path, text in descent.current.sources.items()}
            plain = descent.current.with_only(texts, descent.current.argv)
            # Each new process imports torch, so this saves the one run that would start several.
            alone = next(processes.use_one_process(plain, descent.facts), plain)
            candidates = list({it.key: it for it in (alone, plain)}.values())
            for _ in range(1 if self.judge.rate is None else NORMALISE_TRIES):
                self.judge.forget()
                if descent.take_first(candidates) is not None:
                    break
            else:
                self.ui.notice(
                    "the failure depends on the layout of the source, which limits edits"
                )
        for rewrite in order.RESHAPING:
            descent.rewrite(rewrite, may_grow=True)
        self._unload()
        self._run_all(order.OPENING)

    def _unload(self) -> None:
        for rewrite in order.UNLOADING:
            self.descent.rewrite(rewrite)

    def _run_all(self, passes: Iterable[Pass], uphill: bool = True) -> None:
        chosen = [
            it
            for it in passes
            if (self.choices.flatten or not it.restructures) and (uphill or not it.slack)
        ]
        if self.judge.observation.failure.is_crash:
            self._run_all_on_a_crash(chosen)
            return
        for each in chosen:
            self.descent.run(each)
            self._checkpoint()

    def _run_all_on_a_crash(self, passes: list[Pass]) -> None:
        """Check cold once for several passes; if that fails, for each; then for each step."""
        waiting, descent = deque(passes), self.descent

        def run_several(done: list[Pass]) -> None:
            limit = self.judge.asked + ASKED_ON_TRUST
            while waiting and self.judge.asked < limit:
                done.append(waiting.popleft())
                descent.run(done[-1])

        while waiting:
            several: list[Pass] = []
            if not self._holds_after(partial(run_several, several)):
                for each in several:
                    if not self._holds_after(partial(descent.run, each)):
                        descent.run(each)
            self._checkpoint()

    def _holds_after(self, work: Callable[[], object]) -> bool:
        """Do the work on the word of forks, and undo it unless a fresh interpreter crashes too."""
        descent, judge = self.descent, self.judge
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

    def _flatten(self, recorded: dict[str, Any] | None) -> bool:
        before = self.descent.current
        work = partial(flattening.try_flat, self.descent, recorded, self.choices.keep)
        if not (self.judge.observation.failure.is_crash and self._holds_after(work)):
            work()
        return self.descent.current is not before

    def _descend(self, may_flatten: bool, uphill: bool = True) -> None:
        descent = self.descent
        passes, lowest = list(order.ROUND), descent.size
        flattened_at, is_fresh, stalls = float("inf"), True, 0
        descent.rejected.clear()
        while True:
            if may_flatten and descent.size.weight < 0.7 * flattened_at:
                flattened_at = descent.size.weight
                recorded = flattening.record(descent)
                may_flatten = not self._flatten(recorded)
            before = descent.current
            self._run_all(passes, uphill)
            if descent.size.weight > 0.8 * size_of(before).weight:
                self._run_all(order.POLISH)
            self._unload()
            passes.sort(key=lambda it: -descent.yields[it.name].per_execution)
            stalls, lowest = (0, descent.size) if descent.size < lowest else (stalls + 1, lowest)
            if (descent.current.key == before.key and is_fresh) or stalls > 3:
                return
            # A change that failed is not tried again until all else has stalled.
            is_fresh = descent.current.key == before.key
            if is_fresh:
                descent.rejected.clear()

    def _try_the_cpu(self) -> None:
        descent = self.descent
        chosen = self.judge.runner.settings.device
        if self.judge.observation.used_cuda or (chosen and chosen.kind != "cpu"):
            descent.move_to(descent.best)
            moved = device.retarget(descent.best, "cpu")
            self.needs_device = (
                moved.key != descent.best.key and descent.take_first([moved]) is None
            )
            if not self.needs_device:
                descent.back_out_to(descent.current)
                self._descend(may_flatten=False, uphill=False)

    def _treat_as_race(self) -> None:
        self.judge.rate = 1
        # The first two set a timeout that has no build in it.
        self.judge.count_failures(self.descent.current, 2)
        failures = self.judge.count_failures(self.descent.current, RATE_RUNS)
        self.judge.rate = max(failures, 1) / RATE_RUNS
        self.judge.forget()
        self.ui.notice(
            "the failure comes and goes under one seed, so candidates are run repeatedly"
        )

    def _checkpoint(self) -> None:
        """Put the best program on disk if it holds up alone; back out of it if not."""
        descent, judge, last = self.descent, self.judge, self.confirmed[-1]
        best = descent.best
        began, has_halved = time.monotonic(), len(best.code) < SAVE_SHRINKAGE * len(last.code)
        if best is last or not (began > self._next_save or has_halved):
            return
        if judge.rate is not None:
            rate = judge.count_failures(best, RATE_RUNS) / RATE_RUNS
            written = best if rate >= judge.rate / 2 else None
        elif judge.observation.failure.is_crash:
            written = best
        else:
            written = stability.dependable(judge, best, 1 + 3 * judge.observation.needs_luck)
        now = time.monotonic()
        self._next_save = now + max(SAVE_SECONDS, WORK_PER_SAVE * (now - began))
        if written is not None:
            self.confirmed.append(best)
            self.save(best, written)
        elif judge.rate is not None:
            descent.back_out_to(last)
        elif not judge.always_fails(best, 4):
            descent.back_out_to(last)
            self._treat_as_race()
        elif not judge.checks_bare and best.is_one_file:
            descent.back_out_to(last)
            judge.checks_bare = True
            judge.forget()

    def finish(self, in_a_hurry: bool) -> Verified:
        """The best program that passes the cold check."""
        self.judge.deadline = None
        best, original = self.descent.best, self.confirmed[0]
        observation = self.judge.observation
        if in_a_hurry and best is original and observation.cold_seconds > SHORT_RUN:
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
