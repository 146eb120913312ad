"""The order of a whole reduction: flatten if possible, then run passes until none helps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from reducer.passes import order, processes
from reducer.passes.base import Facts, Pass
from reducer.program import device
from reducer.program.normalise import normalise
from reducer.program.program import Program
from reducer.program.size import size_of
from reducer.search import crashes, flattening
from reducer.search.descent import Descent
from reducer.search.judge import Judge
from reducer.search.keeper import SHORT_RUN, Keeper
from reducer.search.observe import THREADS
from reducer.search.progress import Progress

POOR_FLAT_RESULT = 250  # tokens; above this the user's own structure may do better
STEADY_RUNS = 6
NORMALISE_TRIES = 5  # in a race, chance alone rejects one good candidate in four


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
        self.judge, self.choices, self.ui = judge, choices, ui
        self.descent = Descent(judge, program, facts, ui)
        self.keeper = Keeper(self.descent, save)
        self.needs_device: bool | None = None

    def run(self) -> None:
        descent, observation = self.descent, self.judge.observation
        start = descent.current
        is_suspect = THREADS.search(start.code) and observation.cold_seconds < SHORT_RUN
        if observation.is_racy or (is_suspect and not self.judge.always_fails(start, STEADY_RUNS)):
            self.keeper.treat_as_race()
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
            self.keeper.checkpoint()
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
            crashes.run_all(self.descent, chosen, self.keeper.checkpoint)
            return
        for each in chosen:
            self.descent.run(each)
            self.keeper.checkpoint()

    def _flatten(self, recorded: dict[str, Any] | None) -> bool:
        before = self.descent.current
        work = partial(flattening.try_flat, self.descent, recorded, self.choices.keep)
        if not (
            self.judge.observation.failure.is_crash and crashes.holds_after(self.descent, work)
        ):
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
            if not self.needs_device:  # The text may name the device in a way that was not moved.
                outcome = self.judge.outcome_of(self.judge.run_of(descent.current))
                self.needs_device = bool(outcome.report.get("cuda"))
            if not self.needs_device:
                descent.back_out_to(descent.current)
                self._descend(may_flatten=False, uphill=False)
