"""Show what each suspicious line changes, by a short run in which it does the usual thing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from reducer.experiments.base import Scene, users_part
from reducer.experiments.conviction import MOST_SUSPECTS, line_of
from reducer.probe.wire.job import Job
from reducer.probe.wire.report import Numbers, Report, Suspicion
from reducer.program.program import Program
from reducer.result import Line
from reducer.runner.outcome import Outcome
from reducer.symptoms.base import Finding

LIKELIEST_FIRST = (
    "no step",
    "apart",
    "broadcast",
    "constant term",
    "dropout",
    "left over",
    "idle",
    "stray",
)
CHANGES = {
    "broadcast": "With the shapes aligned",
    "constant term": "With the gradient let through",
    "left over": "Without it",
}
PASSES = 6


def _norm(step: list[str]) -> float:
    return math.hypot(*(float(it) for it in step if it != "none"))


def _first_change(before: Numbers, after: Numbers) -> str:
    losses = zip(map(float, before.losses[:1]), map(float, after.losses[:1]), strict=False)
    norms = zip(map(_norm, before.gradients), map(_norm, after.gradients), strict=False)
    named = [("the first loss", *it) for it in losses] + [
        (f"the gradient's norm at step {at}", *it) for at, it in enumerate(norms, 1)
    ]
    changes = [
        f"{name} goes from {old:.4g} to {new:.4g}"
        for name, old, new in named
        if not math.isclose(old, new, rel_tol=1e-3)
    ]
    return next(iter(changes), "the first losses and gradients stay the same")


def suspects(reports: list[Report], program: Program, run: Callable[[Job], Outcome]) -> list[Line]:
    """`run` runs the original with a job's watchers and intervention."""
    every = [(it, report) for report in reports for it in report.suspicions]
    by_line = {it.stack[0][:2]: (it, report) for it, report in reversed(every)}
    chosen = sorted(by_line.values(), key=lambda it: LIKELIEST_FIRST.index(it[0].kind))[
        :MOST_SUSPECTS
    ]

    def evidence(found: Suspicion, before: Numbers | None) -> str:
        if not found.way or before is None:
            return found.text
        job = Job(level="calls", watch=("numbers", "without_cause"), most_passes=PASSES)
        job = replace(
            job,
            culprit=found.call,
            culprit_is=found.way,
            culprit_lines=("{}:{}".format(*found.stack[0]),),
        )
        after = next(
            (it.numbers for it in run(job).reports if it.numbers and it.numbers.losses), None
        )
        return (
            f"{found.text} {CHANGES[found.kind]}, {_first_change(before, after)}."
            if after
            else found.text
        )

    return [
        line_of(
            Scene(Finding("", "", "", report=report), program),
            it.stack
            if it.kind in CHANGES or it.kind == "dropout"
            else users_part(it.stack) or it.stack,
            evidence(it, report.numbers),
        )
        for it, report in chosen
    ]
