"""The program's own `assert` has failed. Freeze it, and find the call that makes it fail.

Left alone, any check reduces to `assert False`. A call counts as its cause only if the check
passes in a run in which that call is put right. The same goes for a library's check for NaN.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from reducer.causes import diagnose
from reducer.causes.own_check import WAYS, suspects
from reducer.causes.refused_values import is_about_nan
from reducer.compare.account import Account
from reducer.compare.runs import Runs, Subject
from reducer.compare.sources import Source
from reducer.compare.within import Rounding, Within
from reducer.errors import NoFailure
from reducer.experiments.scene import Scene
from reducer.lab.change import Change
from reducer.lab.failures import Failure, FailureLab, Standard
from reducer.lab.intervention import Intervention
from reducer.lab.localise import localise, one_by_one
from reducer.lab.measure import Sound
from reducer.lab.reruns import WholeRuns
from reducer.pipeline import checking
from reducer.pipeline.observe import Observer
from reducer.pipeline.parted import Parted
from reducer.probe.wire.report import Alarm
from reducer.probe.wire.trace import Frame, Stack
from reducer.program.program import Program
from reducer.program.tree import Tree
from reducer.symptoms.base import Finding
from reducer.symptoms.observation import Observation

CHECKING_CALL = re.compile(r"\b(?:assert\w*|grad(?:grad)?check)\(")
MOST_SUSPECTS, LONGEST_REPEATED = 4, 120  # seconds

Causes = Iterator[tuple[Intervention, Finding]]  # each call put right, and the failure as its doing


def lines_of_check(finding: Finding, program: Program) -> Stack:
    """An `assert`, a `raise` with the condition above it, or a call such as `assert_close`."""
    frame = next((it for it in finding.stack if it.is_users), None)
    if frame is None or frame.path not in program.sources or finding.trace.marks or finding.inner:
        return ()
    text = program.sources[frame.path]
    start, end = text.line_starts[frame.line - 1 : frame.line + 1]
    for statement in Tree(text).of("Assert", "Raise", "Expr"):
        if statement.start < end and start < statement.end:
            if statement.kind == "Expr" and not CHECKING_CALL.search(statement.code):
                continue
            condition = statement.inside("If") if statement.kind == "Raise" else None
            spans = [statement, *([condition["test"]] if condition else [])]
            numbers = (
                range(text.string.count("\n", 0, it.start), text.string.count("\n", 0, it.end) + 1)
                for it in spans
            )
            return tuple(
                Frame(frame.path, 1 + it, frame.function, True) for span in numbers for it in span
            )
    return ()


def explained(
    observer: Observer, program: Program, observation: Observation, command: str
) -> Observation | Parted:
    """By comparing the check's operands; failing that, by a cause that the reduction must keep."""
    own = observation.finding
    lines = lines_of_check(own, program) if own.symptom == "raises" and own.report.torch else ()
    if not lines or observation.seconds > LONGEST_REPEATED or "gradcheck" in own.traceback:
        return with_cause(observer, program, observation)
    observer.ui.stage("comparing what the check compares")
    runner = observer.runner
    runner.learn(observation.modules)
    job = replace(observer.base, cold=False, seed=observation.seed, dump_stack=False)
    job = replace(observation.stopping(job), timeout=job.timeout or 20 * observation.seconds + 60)
    runs, source = Runs(runner.run, runner.caches, runner.width), Source(program, own.report)
    found = Within(runs, Subject(program, command, job), source, lines, own.message).run()
    parted = Parted(found, source, runs, own) if isinstance(found, Account) else None
    # A replay has only the calls inside a custom Function, and its author wants to see the class.
    has_function = any(it.kind == "function" for it in own.trace.calls)
    if parted is not None and parted.is_settled and not has_function:
        return parted
    try:
        return with_cause(observer, program, observation)
    except NoFailure:
        if isinstance(found, Rounding):
            raise NoFailure(
                f"the check at {lines[0].path}:{lines[0].line} fails by rounding alone: its operands differ "
                f"by {found.size:.1e} of their size, and rounding moves them by {found.noise:.1e}\n"
                "Its tolerance is too tight for this computation",
                "differs",
            ) from None
        if parted is None:
            raise
        return parted


def with_cause(observer: Observer, program: Program, observation: Observation) -> Observation:
    own = observation.finding
    if own.symptom != "raises" or not own.trace.calls:
        return observation
    lines = lines_of_check(own, program)
    if not lines and (own.inner or not is_about_nan(own)):
        return observation
    frozen = replace(own, own_check=lines)
    if observation.seconds > LONGEST_REPEATED or observation.needs_luck:
        return replace(observation, finding=frozen)
    observer.ui.stage("looking for the cause of the failed check")
    observer.runner.learn(observation.modules)
    observer.base = observation.stopping(replace(observer.base, cold=False, seed=observation.seed))
    found = _cause(observer, program, replace(observation, finding=frozen))
    if found is None and lines:
        raise NoFailure(
            f"the program's own check at {lines[0].path}:{lines[0].line} fails ({str(own)[:200]}), and no "
            "experiment found out why. Any program can be made to fail a check, so none was written\n"
            "To shrink it all the same, pass --match site",
            "differs",
        )
    return replace(observation, finding=found or frozen)


def _found_by_our_checks(observer: Observer, program: Program, own: Finding) -> Causes:
    if not any(call.is_backward for call in own.trace.calls):
        return
    lines = own.own_check
    for seen in checking.watched(
        observer, program, ("nan", "no-grad") if lines else ("nan",), None
    )[1]:
        found = seen.finding
        as_own = replace(found, exception=own.exception, message=own.message, own_check=lines)
        if control := diagnose(found, program).control:
            yield control, as_own if lines else replace(own, behind=found)


def _suspected(own: Finding) -> Causes:
    found = [*suspects(own.trace)] if own.own_check else []
    distinct = {(call.stack[:1], call.name): (call, form) for call, form in reversed(found)}
    for call, form in list(reversed(distinct.values()))[:MOST_SUSPECTS]:
        trace = replace(own.trace, marks={"culprit": call.serial})
        alarm = Alarm("own", own.message, call.step, details={"form": form})
        finding = replace(own, report=replace(own.report, trace=trace), alarm=alarm)
        yield Intervention(call, WAYS[form]), finding


def _cause(observer: Observer, program: Program, observation: Observation) -> Finding | None:
    """The first call with which the check passes, once that call is put right."""
    own, findings = observation.finding, dict[Change, Finding]()

    def changes() -> Iterator[Change]:
        for control, finding in chain(
            _found_by_our_checks(observer, program, own), _suspected(own)
        ):
            change = Change((), "that call put right", intervention=control)
            findings[change] = finding
            yield change

    standard, source_of = Standard(Sound.NOTHING), Scene(own, program).source_of
    failure = Failure(program, own, observer.wanted, standard, source_of)
    located = localise(
        one_by_one(changes()), FailureLab(failure, WholeRuns(observer.runner, observation))
    )
    # This names no line. It finds what a result must keep, and for that any cure will do.
    cure = min((*located.cures, *located.harmful), key=lambda cure: cure.round, default=None)
    return findings[cure.change] if cure else None
