"""The program's own `assert` has failed. Freeze it, and find the call that makes it fail.

Left alone, any check reduces to `assert False`. A call counts as its cause only if the check
passes in a run in which that call is put right. The same goes for a library's check for NaN.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from reducer import symptoms
from reducer.causes import diagnose
from reducer.causes.own_check import WAYS, suspects
from reducer.causes.refused_values import is_about_nan
from reducer.compare.account import Account
from reducer.compare.runs import Runs, Subject
from reducer.compare.sources import Source
from reducer.compare.within import Rounding, Within
from reducer.errors import NoFailure
from reducer.lab.intervention import Intervention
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
    parted = Parted(found, source, runs, runner.log, own) if isinstance(found, Account) else None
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
    search = _Search(observer, program, frozen, observation.seconds)
    found = search.by_our_checks() or search.by_suspects()
    if found is None and lines:
        raise NoFailure(
            f"the program's own check at {lines[0].path}:{lines[0].line} fails ({str(own)[:200]}), and no "
            "experiment found out why. Any program can be made to fail a check, so none was written\n"
            "To shrink it all the same, pass --match site",
            "differs",
        )
    return replace(observation, finding=found or frozen)


@dataclass
class _Search:
    """Tries possible causes of `own`, each in a control run."""

    observer: Observer
    program: Program
    own: Finding
    seconds: float  # that the program takes

    def by_our_checks(self) -> Finding | None:
        own, lines = self.own, self.own.own_check
        if not any(call.is_backward for call in own.trace.calls):
            return None
        checks = ("nan", "no-grad") if lines else ("nan",)
        for seen in checking.watched(self.observer, self.program, checks, None)[1]:
            found = seen.finding
            if self.cures(diagnose(found, self.program).control):
                if not lines:
                    return replace(own, behind=found)
                return replace(found, exception=own.exception, message=own.message, own_check=lines)
        return None

    def by_suspects(self) -> Finding | None:
        own = self.own
        found = [*suspects(own.trace)] if own.own_check else []
        distinct = {(call.stack[:1], call.name): (call, form) for call, form in reversed(found)}
        for call, form in list(reversed(distinct.values()))[:MOST_SUSPECTS]:
            if self.cures(Intervention(call, WAYS[form])):
                trace = replace(own.trace, marks={"culprit": call.serial})
                alarm = Alarm("own", own.message, call.step, details={"form": form})
                return replace(own, report=replace(own.report, trace=trace), alarm=alarm)
        return None

    def cures(self, control: Intervention | None) -> bool:
        """Whether the program now ends well, or gets as far as another of its checks."""
        if control is None:
            return False
        job = replace(self.observer.base, stop_after=2 * self.seconds + 5)
        job = control.job(job, self.program, self.program)
        outcome = self.observer.run(self.program, job, "control")
        failure = symptoms.failure_of(outcome)
        return outcome.passed or (
            failure is not None
            and failure.exception == self.own.exception
            and failure.stack[:1] != self.own.stack[:1]
        )
