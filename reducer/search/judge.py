"""Decide which candidates keep the failure. Several run at once; verdicts come in order."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from functools import lru_cache

from reducer.failure.message import masked
from reducer.failure.outcome import Failure, Outcome
from reducer.failure.signature import Signature
from reducer.program import validity
from reducer.program.program import Program
from reducer.program.render import Rendered, render
from reducer.runner.run import Run
from reducer.runner.runner import Runner, Ticket
from reducer.search.observe import Observation
from reducer.search.repeats import keeps_the_rate

SLOWDOWN, GRACE_SECONDS = 4, 4.0  # the grace covers an import that the server has not made
HEAPS = 8
LOOKAHEAD = 4  # candidates per job that may finish behind a slow one


class OutOfTime(Exception):
    """--max-time has passed."""


@dataclass
class _Trial:
    index: int
    program: Program
    ticket: Ticket | None  # None once its outcome is in the cache


@lru_cache(maxsize=256)
def _defects(code: str, late_modules: frozenset[str]) -> frozenset[str] | None:
    """The names that a text lacks; None if this Python cannot compile it."""
    if validity.syntax_error(code):
        return None
    return frozenset(validity.unbound_names(code) | validity.unimported_modules(code, late_modules))


def _ending(outcome: Outcome) -> str:
    return masked(str(outcome.failure)) if outcome.failure else outcome.describe()


class Judge:
    def __init__(
        self,
        runner: Runner,
        observation: Observation,
        signature: Signature,
        original: Program,
        name: str,
    ) -> None:
        self.runner, self.observation, self.signature = runner, observation, signature
        self.original = original
        self.name = name  # of the result's file
        self.passing: Runner | None = None
        self.timeout: float | None = None
        self.deadline: float | None = None
        self.seconds = observation.seconds  # of the current program
        self.rate: float | None = None  # set once the failure is known to be a race
        self.checks_bare = False  # set once an instrumented run has misled
        self.trusts_forks = False  # for a crash, while the caller checks the outcome cold
        self.asked = 0  # unlike `runner.executions`, this does not depend on timing
        implied = runner.implied_modules
        submodules = (it for it in observation.modules if it.partition(".")[0] in implied)
        self.late_modules = frozenset(submodules) - implied
        self._unseen_sites = signature.missing_sites(original)
        self._heaps_missed = HEAPS // 4
        self._usual_endings: set[str] = set()
        self._cache: dict[str, tuple[Failure | None, float]] = {}
        self._settled: dict[str, bool] = {}
        self._times: dict[str, float] = {}  # of programs that were kept
        self._held: set[str] = set()

    def expect_the_time_of(self, program: Program) -> None:
        """A search that goes back to a slower program needs that program's timeout again."""
        self.seconds = self._times.get(program.key, self.observation.seconds)

    def run_of(self, program: Program, cold: bool = False) -> Run:
        observation, hang = self.observation, self.signature.wanted.hang
        # A compiler's cache makes an unchanged function fast and an edited one slow again.
        seconds = observation.seconds if "compile" in program.code else self.seconds
        # A race often ends in a deadlock, and by then everything has been imported.
        limit = (GRACE_SECONDS if self.rate is None or cold else 0.5) + SLOWDOWN * seconds
        if cold or self.runner.cannot_fork:
            limit += SLOWDOWN * min(observation.cold_seconds, 30)
        level = "bare" if cold else self.signature.level
        timeout = hang or self.timeout or limit
        return Run(program, timeout, level, cold, observation.seed, dump_stack=hang is not None)

    def rendered(self, program: Program) -> Rendered:
        return render(program, self.signature.origins, self.name)

    def is_worth_running(self, candidate: Program, base: Program) -> bool:
        if not self.signature.missing_sites(candidate) <= self._unseen_sites:
            return False
        for path, text in candidate.sources.items():
            if text is base.sources.get(path):
                continue
            known = [_defects(it.string, self.late_modules) for it in base.sources.values()]
            found = _defects(text.string, self.late_modules)
            if found is None:
                if None not in known or not validity.parses(text.string):
                    return False
            elif None not in known and found.difference(*filter(None, known)):
                return False
        return True

    def first(self, candidates: Iterable[Program | None]) -> tuple[int, Program] | None:
        """The first candidate that keeps the failure, and its place. None holds a place."""
        trials = ((index, it) for index, it in enumerate(candidates) if it is not None)
        window: deque[_Trial] = deque()
        jobs = self.runner.settings.jobs
        upcoming = next(trials, None)
        try:
            while window or upcoming:
                running = self._collect(window)
                if window and window[0].ticket is None:
                    trial = window.popleft()
                    self.asked += 1
                    if self._shows(trial.program) and self._settles(trial.program):
                        if self.rate is None:
                            self.seconds = self._cache[trial.program.key][1]
                        self._times[trial.program.key] = self.seconds
                        return trial.index, trial.program
                    continue
                is_promising = any(not it.ticket and self._shows(it.program) for it in window)
                has_room = len(running) < jobs and len(window) < LOOKAHEAD * jobs
                if upcoming and has_room and not is_promising:
                    self.check_time()
                    window.append(self._start(*upcoming))
                    upcoming = next(trials, None)
                elif running:
                    self._wait(running)
            return None
        finally:
            for trial in window:
                if trial.ticket is not None:
                    trial.ticket.cancel()

    def check_time(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTime

    def outcome_of(self, run: Run) -> Outcome:
        return next(self.outcomes([run]))

    def outcomes(self, runs: Iterable[Run], runner: Runner | None = None) -> Iterator[Outcome]:
        """In order, a core's worth at a time, so that a reader may stop early."""
        runner, waiting = runner or self.runner, iter(runs)
        # Threads that compete for the cores race differently from how they will for the user.
        width = runner.settings.jobs if self.rate is None else 1
        while batch := [runner.submit(it) for it in itertools.islice(waiting, width)]:
            try:
                for ticket in batch:
                    while not ticket.future.done():
                        self._wait([ticket])
                    yield ticket.future.result()
            finally:
                for ticket in batch:
                    ticket.cancel()

    def count_failures(self, program: Program, runs: int) -> int:
        outcomes = list(self.outcomes([self.run_of(program)] * runs))
        shown = [it for it in outcomes if self.signature.matches(it.failure, program)]
        self._usual_endings |= {_ending(it) for it in outcomes}
        ended = shown or [it for it in outcomes if it.ended == "exit"]
        self.seconds = statistics.median([it.seconds for it in ended] or [self.seconds])
        self._times[program.key] = self.seconds
        return len(shown)

    def always_fails(self, program: Program, runs: int) -> bool:
        outcomes = self.outcomes([self.run_of(program)] * runs)
        return all(self.signature.matches(it.failure, program) for it in outcomes)

    def _keeps_the_rate(self, program: Program, rate: float) -> bool:
        def results() -> Iterator[bool]:
            previous = None
            for outcome in self.outcomes(itertools.repeat(self.run_of(program))):
                is_shown, ending = (
                    self.signature.matches(outcome.failure, program),
                    _ending(outcome),
                )
                # An ending that the race has never had, twice running, is the edit's doing.
                if not is_shown and ending == previous and ending not in self._usual_endings:
                    return
                previous = ending
                yield is_shown

        return keeps_the_rate(results(), rate)

    def accept_fragile_crashes(self) -> None:
        self._heaps_missed = HEAPS
        self.forget()

    def forget(self) -> None:
        self._settled.clear()

    def _wait(self, tickets: list[Ticket]) -> None:
        self.check_time()
        wait([ticket.future for ticket in tickets], 0.25, FIRST_COMPLETED)

    def _start(self, index: int, program: Program) -> _Trial:
        is_known = program.key in self._cache or self.rate is not None
        return _Trial(
            index, program, None if is_known else self.runner.submit(self.run_of(program))
        )

    def _collect(self, window: deque[_Trial]) -> list[Ticket]:
        """Cache what has finished, and return what has not."""
        for trial in window:
            if trial.ticket is not None and trial.ticket.future.done():
                outcome, trial.ticket = trial.ticket.future.result(), None
                is_near = self.signature.has_message_of(outcome.failure)
                self._cache[trial.program.key] = (
                    outcome.failure if is_near else None,
                    outcome.seconds,
                )
                if is_near:
                    self.runner.learn(outcome.modules)
        return [trial.ticket for trial in window if trial.ticket is not None]

    def _shows(self, program: Program) -> bool:
        if self.rate is not None:
            return True  # One run says little; the sequential test decides.
        return self.signature.matches(self._cache[program.key][0], program)

    def _settles(self, program: Program) -> bool:
        if program.key not in self._settled:
            self._settled[program.key] = self._passes_further_checks(program)
        return self._settled[program.key]

    def _passes_further_checks(self, program: Program) -> bool:
        run = self.run_of(program)
        if self.rate is not None and not self._keeps_the_rate(program, self.rate):
            return False
        if self.passing is not None:
            there = replace(self.run_of(program, cold=True), cold=False)
            if not next(self.outcomes([there], self.passing)).passed:
                return False
        is_crash = self.observation.failure.is_crash
        if is_crash and self.rate is None and not self._crashes_on_other_heaps(run):
            return False
        needs_plain_run = self.checks_bare or (is_crash and not self.trusts_forks)
        return not needs_plain_run or self.holds_as_written(program)

    def _crashes_on_other_heaps(self, run: Run) -> bool:
        """At least as often as the last program that was kept."""
        misses = 0
        for outcome in self.outcomes(replace(run, stir_heap=1 + it) for it in range(HEAPS)):
            misses += not self.signature.has_message_of(outcome.failure)
            if misses > self._heaps_missed:
                return False
        self._heaps_missed = misses
        return True

    def holds_as_written(self, program: Program) -> bool:
        if program.key in self._held:
            return True
        # What a damaged heap does depends on all that the process did before.
        is_crash = self.observation.failure.is_crash
        plain = replace(self.run_of(self.rendered(program).program, cold=is_crash), level="bare")
        shown = (
            self.signature.has_message_of(it.failure)
            for it in self.outcomes([plain] * (1 + is_crash))
        )
        if all(shown) if self.rate is None else any(shown):
            self._held.add(program.key)
        return program.key in self._held
