"""Run the user's program as it is, and learn how it fails."""

from __future__ import annotations

import re
import sys
import time
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Any

from reducer.errors import InputError, Missing, NoFailure
from reducer.failure.message import masked
from reducer.failure.outcome import Failure, Outcome
from reducer.failure.signature import Wanted
from reducer.program.program import Program
from reducer.runner.run import Run
from reducer.runner.runner import Runner, Ticket
from reducer.search.progress import Progress

MOST_SEEDS, SEED_SEARCH_SECONDS = 24, 45  # 24 runs find a one-in-eight failure 96 times in 100
TRIES_IN_A_RACE = 6
PATIENCE = 15  # times the plain run
CALLS_BEFORE_SLEEP = 30_000  # a shorter run is cheaper to record than to repeat
LIGHTER = (("calls", True), ("nodes", True), ("bare", True), ("bare", False))
IMPORT = re.compile(r"^(?:from ([\w.]+) import|import ([\w.]+))", re.MULTILINE)
THREADS = re.compile(r"set_num_threads\((?!1\))|threading|ThreadPool|openmp")
# Each of these makes torch import its compiler, which takes as long as torch itself.
LOADS_DYNAMO = re.compile(r"optim\b|compile\b|checkpoint\b|Trainer\b")


@dataclass
class Observation:
    failure: Failure
    seed: int
    level: str = "bare"  # the most instrumentation under which the failure stays the same
    is_cold: bool = False
    is_racy: bool = False  # it comes and goes under one seed
    needs_luck: bool = False  # some seeds pass
    seconds: float = 0.0
    cold_seconds: float = 0.0
    memory: int = 0
    disk: int = 0
    lines: list[Any] | None = None  # path and line of all that ran
    hits: list[Any] = field(default_factory=list)  # path, line and count
    modules: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    pytest_calls: list[dict[str, Any]] = field(default_factory=list)
    torch: str = ""
    used_cuda: bool = False
    trace: dict[str, Any] | None = None
    progress: int = 0


def likely_modules(program: Program, runner: Runner) -> list[str]:
    """A guess at what the program will import, so that loading starts before it has run."""
    names = [first or second for first, second in IMPORT.findall(program.code)]
    if program.argv[0] == "-m":
        names.append(program.argv[1].partition(".")[0])
    is_plain_python = all(name.partition(".")[0] in sys.stdlib_module_names for name in names)
    if is_plain_python and "torch" not in program.code:
        return ["json"]
    names.insert(0, "torch")
    own = {path.rpartition("/")[2].removesuffix(".py") for path in runner.workspace.visible()}
    own |= {path.removesuffix(".py") for path in program.sources}
    trusted = {"torch", "numpy", "pytest", "transformers", *sys.stdlib_module_names} - own
    guessed = [name for name in names if name.partition(".")[0] in trusted - {"antigravity"}]
    has_dynamo = LOADS_DYNAMO.search(program.code) or not program.is_one_file
    return guessed + ["torch._dynamo"] * bool(has_dynamo)


class Observer:
    def __init__(
        self, runner: Runner, program: Program, wanted: Wanted, timeout: float | None, ui: Progress
    ) -> None:
        self.runner, self.wanted, self.ui = runner, wanted, ui
        self.base = Run(program, wanted.hang or timeout, is_original=True)
        self.is_racy = False

    def observe(self, seed: int) -> Observation:
        first_seed = seed
        bare, seen = self.both(seed)
        if not self.wanted.is_shown_by(bare.failure) or _is_setup_problem(bare, self.wanted):
            _raise_setup_problem(bare)
            self.runner.learn(seen.modules)
            seed = self.find_seed(seed, bare, seen)
            self.is_racy = seed == first_seed
            first, (bare, seen) = bare, self.both(seed)
            bare = self.insist(bare, seed, first)
        assert bare.failure is not None
        for kind, target in bare.noted("denied"):
            self.ui.notice(f"the program's {kind} to {target} was refused; it fails all the same")
        self.runner.learn(bare.modules)
        run = self.instrumented(seed)
        if not _agree(seen, bare):
            run, seen = self.step_down(run, bare)
        if self.runner.cannot_fork:
            self.ui.notice(f"using cold subprocesses: {self.runner.cannot_fork}")
        assert seen.failure is not None
        failure = seen.failure
        if failure.is_exception:
            failure = replace(failure, message=bare.failure.message)
        reports = seen.report
        return Observation(
            failure,
            seed,
            level=run.level if not failure.is_exception else reports.get("level", "bare"),
            is_cold=bool(self.runner.cannot_fork),
            is_racy=self.is_racy,
            needs_luck=seed != first_seed,
            seconds=seen.seconds,
            cold_seconds=bare.seconds,
            memory=bare.memory,
            disk=bare.disk,
            lines=seen.noted("line") if run.coverage else None,
            hits=reports.get("hits", []),
            modules=list(dict.fromkeys(self.runner.modules + seen.modules)),
            files_read=list(dict.fromkeys(seen.noted("read"))),
            pytest_calls=reports.get("pytest_calls", []),
            torch=reports.get("torch", ""),
            used_cuda=reports.get("cuda", False),
            trace=reports.get("trace"),
            progress=seen.progress if seen.progress < CALLS_BEFORE_SLEEP else 0,
        )

    def bare(self, seed: int) -> Run:
        return replace(self.base, seed=seed, cold=True, dump_stack=self.wanted.hang is not None)

    def instrumented(self, seed: int) -> Run:
        flags = {"coverage": True, "trace": True, "dump_stack": True}
        return replace(self.base, seed=seed, level="calls", **flags)  # type: ignore[arg-type]

    def all_of(self, *runs: Run) -> list[Outcome]:
        return [ticket.future.result() for ticket in [self.runner.submit(run) for run in runs]]

    def both(self, seed: int) -> tuple[Outcome, Outcome]:
        """The plain run is the truth. It costs no time, since it has the other core."""
        run = self.instrumented(seed)
        plain = self.runner.submit(self.bare(seed))
        seen = self.beside(plain, replace(run, sleep_after=CALLS_BEFORE_SLEEP))
        if not self.wanted.is_shown_by(seen.failure):
            return plain.future.result(), seen
        if "asleep_at" in seen.report:
            self.ui.stage("recording the failing step")
            self.runner.learn(seen.modules)
            seen = self.beside(plain, replace(run, wake_at=seen.report["asleep_at"]))
        if "asleep_at" in seen.report or seen.report.get("slept_through"):
            self.ui.stage("recording the whole run")
            seen = self.beside(plain, run)
        return plain.future.result(), seen

    def beside(self, plain: Ticket, run: Run) -> Outcome:
        """An instrumented run, given up if it takes out of all proportion to the plain one."""
        ticket, began = self.runner.submit(run), time.monotonic()
        while not wait([ticket.future], 0.5).done:
            if not plain.future.done():
                continue
            if time.monotonic() - began > PATIENCE * plain.future.result().seconds + 30:
                ticket.cancel()
        return ticket.future.result()

    def find_seed(self, seed: int, bare: Outcome, seen: Outcome) -> int:
        if self.wanted.is_shown_by(seen.failure) and not _is_setup_problem(seen, self.wanted):
            return seed
        self.ui.stage("looking for a seed that fails")
        deadline, tried = time.monotonic() + SEED_SEARCH_SECONDS, 1
        # Threads that compete for the cores run slowly, and race differently.
        width = 1 if THREADS.search(self.base.program.code) else self.runner.settings.jobs
        seconds = min(seen.seconds, bare.seconds)
        while tried < MOST_SEEDS and time.monotonic() + seconds < deadline:
            seeds = range(seed + tried, seed + tried + width)
            outcomes = self.all_of(*(replace(self.bare(it), cold=False) for it in seeds))
            seconds = max(it.seconds for it in outcomes)  # The first run may have held a build.
            for candidate, outcome in zip(seeds, outcomes, strict=True):
                if self.wanted.is_shown_by(outcome.failure):
                    self.ui.notice(f"the failure is flaky: it showed on run {candidate - seed + 1}")
                    return candidate
            tried += len(seeds)
        raise _no_failure(bare, self.wanted, tried)

    def insist(self, bare: Outcome, seed: int, first: Outcome) -> Outcome:
        """A fork has shown the failure; only a plain run may confirm it."""
        for _ in range(2 * TRIES_IN_A_RACE):
            if self.wanted.is_shown_by(bare.failure):
                return bare
            self.is_racy = True
            bare = self.runner.run(self.bare(seed))
        raise _no_failure(first, self.wanted, 2 * TRIES_IN_A_RACE)

    def step_down(self, run: Run, bare: Outcome) -> tuple[Run, Outcome]:
        """Find out what changed the failure: chance, the fork or the instruments."""
        forked = replace(run, level="bare", coverage=False, trace=False)
        again, warm = self.all_of(self.bare(run.seed or 0), forked)
        self.is_racy = self.is_racy or not _agree(again, bare)
        if not _agree(warm, bare):
            # Two cold runs of a race agree by luck, and doing without forks is ten times slower.
            tries = TRIES_IN_A_RACE if self.is_racy or bare.seconds < SEED_SEARCH_SECONDS else 0
            if any(_agree(self.runner.run(forked), bare) for _ in range(tries)):
                self.is_racy = True
            elif not self.runner.cannot_fork:
                self.runner.cannot_fork = "a fork does not fail as a cold run does"
        for level, coverage in LIGHTER:
            lighter = replace(run, level=level, coverage=coverage, trace=level == "calls")
            was_tried = level == "calls" and not self.runner.cannot_fork
            if seen := self.shows(lighter, bare, skip=was_tried):
                if level != "calls":
                    self.ui.notice("recording changes the failure, so less of it is compared")
                return lighter, seen
        return replace(forked, cold=True), bare

    def shows(self, run: Run, bare: Outcome, skip: int) -> Outcome | None:
        for _ in range((TRIES_IN_A_RACE if self.is_racy else 1) - skip):
            if _agree(outcome := self.runner.run(run), bare):
                return outcome
        return None


def _agree(one: Outcome, other: Outcome) -> bool:
    if one.failure is None or other.failure is None:
        return False
    if not other.failure.is_exception:
        return one.failure.exception == other.failure.exception
    first, second = (
        (it.exception, masked(it.message), it.sites.get("raised", ())[:1])
        for it in (one.failure, other.failure)
    )
    return first == second


def _is_setup_problem(outcome: Outcome, wanted: Wanted) -> bool:
    """Without --error any failure will do, but not one that is about where it was run."""
    failure = outcome.failure
    if failure is None:
        return False
    if failure.contains("reduce does not allow"):
        return True
    return not wanted.error and failure.exception in ("ModuleNotFoundError", "SyntaxError")


def _raise_setup_problem(outcome: Outcome) -> None:
    failure = outcome.failure
    for kind, target in outcome.noted("denied")[-1:] if not outcome.passed else ():
        advice = f"--allow-write {target}" if kind == "write" else "--allow-network"
        what = "writes outside its folder, to" if kind == "write" else "connects to"
        raise NoFailure(
            f"the program {what} {target}, which was refused, and then {outcome.describe()}\n"
            f"To let it and every mutated copy of it do that, pass {advice}"
        )
    missing = re.search(
        r"No module named '?([\w.]+)", failure.message if failure else outcome.stderr
    )
    if missing and not outcome.passed:
        raise Missing(
            f"the program needs the module {missing[1]}, which this Python does not have; "
            "name the interpreter that runs it with --python"
        )
    if failure is not None and failure.exception in ("SyntaxError", "IndentationError", "TabError"):
        raise InputError(f"syntax error on the target interpreter: {failure.message}")


def _no_failure(outcome: Outcome, wanted: Wanted, runs: int) -> NoFailure:
    asked = "fail"
    if wanted.hang is not None:
        asked = f"hang for {wanted.hang:g} s"
    elif wanted.signal or wanted.error:
        asked = f"crash with {wanted.signal}" if wanted.signal else f"fail with {wanted.error!r}"
    text = f"the program did not {asked} in {runs} run{'s' * (runs > 1)}: {outcome.describe()}"
    if outcome.failure is None and outcome.code:
        text += "\nOnly an exception, a crash or a hang counts; an exit status and a message do not"
    if "Permission denied" in outcome.stderr or "cannot be opened" in outcome.stderr:
        text += "\nIf it has to write outside its folder, name the place with --allow-write"
    shown = outcome.failure.traceback if outcome.failure else ""
    tail = (shown or outcome.stderr or outcome.stdout).strip().splitlines()[-12:]
    ending = "passed" if outcome.passed else "differs" if outcome.ended == "exit" else "other"
    return NoFailure("\n".join([text, *(f"  {line[:300]}" for line in tail)]), ending)
