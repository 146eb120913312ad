"""The first stage of `--check`: run the program under watchers, until one finds something."""

from __future__ import annotations

from dataclasses import replace

from reducer import symptoms
from reducer.errors import NoFailure, NothingFound
from reducer.pipeline import setup_problems
from reducer.pipeline.all_clear import AllClear
from reducer.pipeline.observe import Observer
from reducer.probe.wire.job import Job
from reducer.program import load
from reducer.program.program import Program
from reducer.runner.outcome import Outcome
from reducer.symptoms.checks import CHECKS, FIRST_PASSES
from reducer.symptoms.observation import Observation


def watched(
    observer: Observer, program: Program, checks: tuple[str, ...], steps: int | None
) -> list[Observation | Outcome]:
    """The outcome of one run under these checks, then what each has found."""
    watch = (*observer.base.watch, *(it for name in checks for it in symptoms.check(name).watch))
    job = replace(observer.base, level="calls", contents=True, watch=watch, most_passes=steps)
    job = replace(job, record_first=FIRST_PASSES, checks_to_stop=len({*checks} - {"ranks"}))
    outcome = observer.run(program, job, "check")
    found: list[Observation | Outcome] = [outcome]
    for symptom in map(symptoms.check, checks):
        finding, seen = symptom.find(outcome), outcome
        if (
            finding
            and finding.alarm
            and finding.report.trace is None
            and not finding.alarm.places
            and len(found) == 1
        ):
            observer.ui.stage("running it again, to record the step that fails")
            again = replace(job, watch=(*observer.base.watch, *symptom.watch), checks_to_stop=1)
            seen = observer.run(program, replace(again, record_from=finding.alarm.step), "record")
            finding = symptom.find(seen) or finding
        found += [observer.observation(finding, seen, job)] if finding else []
    return found


def _all_clear(
    observer: Observer, program: Program, checks: tuple[str, ...], outcome: Outcome
) -> AllClear:
    if not any(it.suspicions for it in outcome.reports):
        return AllClear(checks, outcome)
    from reducer.experiments.suspicions import suspects  # It needs libcst.

    observer.runner.learn(outcome.modules)
    base = replace(observer.base, cold=False, is_first=False)

    def run(job: Job) -> Outcome:
        job = replace(job, timeout=base.timeout, seed=base.seed, is_original=True)
        return observer.runner.run(program, job, "experiment")

    folder = observer.runner.workspace.users_root / observer.runner.workspace.cwd
    paths = [
        frame.path
        for it in outcome.reports
        for found in it.suspicions
        for frame in found.stack
        if frame.is_users
    ]
    known = load.with_modules(program, paths, folder)[0]
    return AllClear(checks, outcome, tuple(suspects(outcome.reports, known, run)))


def observe(observer: Observer, program: Program, check: str, steps: int) -> Observation:
    checks: tuple[str, ...] = CHECKS if check == "all" else (check,)
    outcome, *observations = watched(observer, program, checks, steps)
    assert isinstance(outcome, Outcome)
    found = [it for it in observations if isinstance(it, Observation)]
    if not found and not outcome.passed:
        setup_problems.raise_any(outcome, None, observer.wanted, observer.runner)
        if _is_our_doing(observer, program, outcome, steps):
            raise NoFailure(
                "the check did not finish: the program runs well alone, and checking it disturbs it"
            )
        account = AllClear(checks, outcome).account()
        raise NoFailure(
            f"the check did not finish: {symptoms.describe(outcome)}\n{account}", "differs"
        )
    if not found:
        if check == "all" and not any("ranks" in it.checked for it in outcome.reports):
            checks = tuple(it for it in checks if it != "ranks")  # It is one process.
        clear = _all_clear(observer, program, checks, outcome)
        raise NothingFound(str(clear), clear.to_json())
    first, *others = sorted(found, key=lambda it: CHECKS.index(it.finding.symptom))
    for finding in (it.finding for it in others):
        observer.ui.notice(
            f"--check {finding.symptom} finds something too: {finding.message[:200]}"
        )
    return first


def _is_our_doing(observer: Observer, program: Program, outcome: Outcome, steps: int) -> bool:
    """A check may repeat a call whose effects it cannot undo, as on an iterator or a file."""
    if outcome.ended != "exit":
        return False
    job = replace(observer.base, watch=("steps",), most_passes=steps)
    return observer.run(program, job, "plain").passed
