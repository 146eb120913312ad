"""Run experiments on the original, and measure what each one cures and disturbs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from reducer import symptoms
from reducer.experiments import numbers
from reducer.experiments.base import Experiment, Scene
from reducer.experiments.proposals import experiments_for
from reducer.probe.wire.job import Job
from reducer.probe.wire.report import Numbers
from reducer.program.program import Program
from reducer.runner.outcome import Outcome
from reducer.runner.runner import Runner
from reducer.symptoms.base import Finding
from reducer.symptoms.checks import FIRST_PASSES, Check
from reducer.symptoms.observation import Observation
from reducer.trace.writes import overwriter

MOST_EDITS, MOST_RUNS = 6, 24
QUICK_ORIGINAL, BUDGET, SHORTEST_RUN = 30.0, 90.0, 10.0  # seconds
PASSES_PAST_AN_ERROR, PASSES_PAST_AN_ALARM = 8, 12  # No watcher waits longer than that to ring.


class Disturbance(NamedTuple):
    """What a cure changes besides. The worst kind comes first, so that cures sort by it."""

    untrained: int  # parameters that learn under another cure, and not under this one
    departs: bool  # from the original, helped past its failure
    changes_earlier: bool  # losses or gradients from before the failure


@dataclass(frozen=True)
class Cure:
    experiments: tuple[Experiment, ...]  # more than one where the same failure moved on
    outcome: Outcome
    numbers: Numbers

    @property
    def first(self) -> Experiment:
        return self.experiments[0]


class Trial:
    """Owns the runs. The failure must first show in an unchanged copy, or any change would cure it."""

    def __init__(
        self,
        runner: Runner,
        observation: Observation,
        program: Program,
        wanted: symptoms.Wanted,
        deadline: float | None = None,
    ) -> None:
        self.runner, self.observation, self.program, self.wanted = (
            runner,
            observation,
            program,
            wanted,
        )
        self.finding = observation.finding
        self.symptom = symptoms.named(self.finding.symptom)
        self.is_quick = observation.seconds <= QUICK_ORIGINAL
        self.limit = max(SHORTEST_RUN, (3 if self.is_quick else 1.5) * observation.seconds)
        self.runs_left = MOST_RUNS if self.is_quick else 1
        self.deadline = min(time.monotonic() + max(BUDGET, self.limit), deadline or math.inf)
        self.is_cold = not self.is_quick
        self.original = self.finding.report.numbers or Numbers()
        self.cures: list[Cure] = []
        self.has_tried_a_fix = self.is_shared_write = self.has_written_out_of_place = False
        self._references: dict[str, Numbers | None] = {"": None}

    def scene(self, finding: Finding, program: Program) -> Scene:
        root = replace(finding.root, report=finding.report)
        return Scene(root, program, run=lambda job: self._closer_look(program, job))

    def _closer_look(self, program: Program, given: Job) -> Outcome:
        job = replace(
            self._job(),
            level=given.level,
            watch=("steps", *given.watch),
            culprit=given.culprit,
            mutants=given.mutants,
        )
        job = replace(job, most_passes=self._failing_pass() + 1, record_first=None)
        return (
            self.runner.run(program, job, "experiment") if self.is_quick else Outcome("cancelled")
        )

    def _failing_pass(self) -> int:
        return self.observation.stopping(Job()).past_failure or 0

    def _job(self) -> Job:
        observation, is_check = self.observation, isinstance(self.symptom, Check)
        job = Job(
            2 * self.limit + 30,
            observation.level if self.is_quick or is_check else "bare",
            self.is_cold,
            observation.seed,
            ("numbers", *self.symptom.watch),
            stop_after=self.limit,
            most_passes=self._failing_pass()
            + (PASSES_PAST_AN_ALARM if is_check else PASSES_PAST_AN_ERROR),
            is_original=True,
            takes_turns=observation.needs_port or bool(self.finding.report.behaviour.devices),
        )
        job = replace(job, record_first=FIRST_PASSES, checks_to_stop=1) if is_check else job
        if self.symptom.name in ("raises", "nan") and self._failing_pass() > FIRST_PASSES:
            job = replace(job, record_from=self._failing_pass())
        return observation.stopping(job)

    def _again(self, outcome: Outcome) -> Finding | None:
        """The same failure, wherever it shows."""
        if isinstance(self.symptom, Check):
            return self.symptom.find(outcome)
        found = symptoms.failure_of(outcome)
        is_same = (
            found
            and found.symptom == self.finding.symptom
            and self.symptom.is_alike(found.root, self.finding.root)
        )
        return found if is_same or (self.wanted.error and self.wanted.find(outcome)) else None

    def _numbers(self, outcome: Outcome) -> Numbers | None:
        """Of the process that trains, and of the rank that the original's are from."""
        found = [
            it.numbers
            for it in sorted(outcome.reports, key=lambda it: not it.is_main)
            if it.numbers
        ]
        return max(
            found, key=lambda it: (bool(it.losses), it.rank == self.original.rank), default=None
        )

    def shows_failure(self) -> bool:
        """Its numbers are the yardstick from then on, since a fresh interpreter hashes otherwise."""
        if not self.is_quick or not self.may_run:
            return True
        self.runner.learn(self.observation.modules)
        for self.is_cold in (False, True):
            outcome = self.runner.run(self.program, self._job(), "experiment")
            if self._again(outcome) is not None:
                self.original = self._numbers(outcome) or self.original
                return True
        return False

    def reference(self, name: str) -> Numbers | None:
        if name not in self._references:
            job = replace(self._job(), level="bare", watch=("numbers", name))
            found = (
                self._numbers(self.runner.run(self.program, job, "reference"))
                if self.is_quick
                else None
            )
            self._references[name] = (
                found if found and found.passes > self.original.passes else None
            )
        return self._references[name]

    def _run(self, experiment: Experiment) -> Outcome:
        job, program = self._job(), experiment.patched or self.program
        job = replace(job, watch=(*job.watch, *filter(None, [experiment.helper])))
        if intervention := experiment.intervention:
            job = replace(
                intervention.job(job, self.program, self.program),
                watch=(*job.watch, "without_cause"),
            )
        job = replace(job, cold=job.cold or (experiment.is_at_import and bool(program.patches)))
        self.runs_left -= 1
        self.has_tried_a_fix |= bool(experiment.remedy)
        return self.runner.run(program, job, "experiment")

    @property
    def may_run(self) -> bool:
        return self.runs_left > 0 and time.monotonic() < self.deadline

    def _is_past(self, outcome: Outcome, found: Numbers) -> bool:
        failure, more = symptoms.failure_of(outcome), found.passes - self.original.passes
        if isinstance(self.symptom, Check):
            return (
                outcome.passed
                and found.passes >= self._failing_pass()
                and any(it.checked.get(self.symptom.name) for it in outcome.reports)
            )
        if failure is None:
            return outcome.passed and (more > 0 or outcome.seconds < self.limit)
        # An error of torch's right after the change is more likely its doing than a second bug.
        return failure.symptom == "raises" and more > 0 and (more >= 3 or not failure.trace.marks)

    def attempt(
        self,
        experiment: Experiment,
        earlier: tuple[Experiment, ...] = (),
        before: Scene | None = None,
    ) -> Cure | None:
        """Depth first: an edit that moves the same failure elsewhere is made again there."""
        if experiment.shown:
            return Cure((experiment,), Outcome("exit"), self.original)
        if not self.may_run:
            return None
        outcome, chain = self._run(experiment), (*earlier, experiment)
        again, found = self._again(outcome), self._numbers(outcome)
        if found is None:
            return None
        if experiment.remedy in (
            "write out of place",
            "turn `inplace` off",
        ) and "setitem" not in getattr(experiment.call, "name", ""):
            self.is_shared_write |= numbers.changes_a_loss(self.original, found)
            self.has_written_out_of_place |= again is None and self._is_past(outcome, found)
        if again is None or self._is_a_second_bug(again, found):
            is_cured = self._is_past(outcome, found) and self._is_alike(experiment, found)
            return Cure(chain, outcome, found) if is_cured else None
        if experiment.patched is None or len(chain) == MOST_EDITS:
            return None
        scene = self.scene(again, experiment.patched)
        if _places(scene) == _places(before or self.scene(self.finding, self.program)):
            return None
        alike = (
            it for it in experiments_for(scene) if it.patched and it.remedy == experiment.remedy
        )
        return next(filter(None, (self.attempt(it, chain, scene) for it in alike)), None)

    def _is_alike(self, experiment: Experiment, found: Numbers) -> bool:
        if experiment.alike is None:
            return True
        twin = self._numbers(self._run(replace(experiment, patched=experiment.alike)))
        return (
            twin is not None and found.passes > self._failing_pass() and twin.losses == found.losses
        )

    def _is_a_second_bug(self, again: Finding, found: Numbers) -> bool:
        """The same error many steps later, and in another function."""
        functions = ([frame.function for frame in it.stack[:1]] for it in (again, self.finding))
        return (
            again.alarm is None
            and found.passes > self.original.passes + 1
            and next(functions) != next(functions)
        )

    def agreement(self, cure: Cure) -> str | None:
        reference = self.reference(cure.first.reference) if cure.first.agrees_in else None
        return (
            numbers.agreement(self.original, reference, cure.numbers, cure.first.agrees_in)
            if reference
            else ""
        )

    def kept(self, cure: Cure) -> Numbers:
        return numbers.kept_part(self.original, cure.numbers, cure.first.keeps)

    def disturbance(self, cure: Cure) -> Disturbance:
        if cure.first.shown:
            return Disturbance(0, False, False)
        others = [it.numbers for it in self.cures if not it.first.is_crude]
        others += filter(None, [self.reference(cure.first.reference)])
        most = max((it.learning - it.given_up for it in (*others, cure.numbers)), default=0)
        untrained = most - (cure.numbers.learning - cure.numbers.given_up)
        changes = not numbers.is_unchanged(self.kept(cure), cure.numbers)
        if self.symptom.name == "no-grad" or self.finding.detail("form") == "never cleared":
            changes |= not numbers.keeps_first_gradients(self.original, cure.numbers)
        return Disturbance(
            untrained + numbers.learns_nothing(self.original, cure.numbers),
            self.agreement(cure) is None,
            changes,
        )

    def search(self, experiments: list[Experiment]) -> None:
        """Until a cure disturbs nothing and all other lines have had their turn."""
        for experiment in sorted(experiments, key=lambda it: it.is_crude):
            clean = [it.first for it in self.cures if not any(self.disturbance(it))]
            is_settled = any(it.blames[0][:2] == experiment.blames[0][:2] for it in clean)
            is_needless = experiment.is_crude and any(not it.is_crude for it in clean)
            is_repeat = (
                experiment.is_crude
                and not experiment.remedy
                and any(it.first.blames[0] == experiment.blames[0] for it in self.cures)
            )
            if not (is_settled or is_needless or is_repeat) and (cure := self.attempt(experiment)):
                self.cures.append(cure)


def _places(scene: Scene) -> list[object]:
    calls: Iterator[object] = (
        (it, scene.program.origins_of(call.stack))
        for it in scene.trace.marks
        if (call := scene.trace.marked(it))
    )
    spoiled = overwriter(scene, scene.forward) if scene.forward else None
    written = scene.program.origins_of(spoiled[1].stack) if spoiled else None
    return [*calls, scene.finding.node_name, written]
