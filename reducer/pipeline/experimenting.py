"""The stage that finds the guilty line: when its runs are made, and what the user is told of them."""

import time
from dataclasses import replace

from reducer.experiments.conviction import line_of
from reducer.experiments.scene import Scene
from reducer.experiments.search import Search
from reducer.grammar import counted
from reducer.lab.effect import Scope
from reducer.pipeline.request import Request
from reducer.probe.wire.trace import Stack
from reducer.program.program import Program
from reducer.progress import Progress
from reducer.result import Conviction, Line
from reducer.search.oracle import Oracle


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Experimenting:
    """On the user's program. Whole runs of a slow one wait until the result is written."""

    def __init__(self, search: Search, request: Request, ui: Progress) -> None:
        self.search, self.request, self.ui = search, request, ui

    def early(self) -> Conviction | None:
        """None where whole runs are still to come."""
        search, deadline = self.search, self.request.deadline
        self.ui.stage("experimenting")
        if search.on_the_step() or not search.has_changes():
            return search.conviction
        if not search.is_slow:
            return self.late()
        if not self.request.fix:
            search.without_runs()
            return self._concluded("--no-fix makes no whole runs of a slow program")
        # A result should not wait for slow runs, unless it may leave no time for them.
        has_time_for_both = (
            deadline and deadline - time.monotonic() > 3 * search.observation.seconds
        )
        return self.late() if has_time_for_both else None

    def late(self) -> Conviction:
        search = self.search
        if search.is_slow:
            self.ui.stage("experimenting on whole runs")
            self.ui.notice(
                f"{search.why_not_the_step}, so the program is run from its start, "
                f"{search.whole.rerun.width} at a time. Each run takes about "
                f"{_duration(search.observation.seconds)}, and all of them at most about "
                f"{_duration(search.most_seconds)}"
            )
        search.by_whole_runs()
        if search.whole.shows_failure is False:
            self.ui.notice("an unchanged copy of the program does not fail, so no change was tried")
        return self._concluded("the time or the number of runs was used up")

    def _concluded(self, why: str) -> Conviction:
        scene, untried = self.search.scene, self.search.located.contenders
        if untried:
            lines = dict.fromkeys(line_of(scene, change.first.blames).origin for change in untried)
            self.ui.notice(
                f"left untried: {counted(len(untried), 'change')} for {', '.join(lines)}; {why}"
            )
        return self.search.conviction


def on_recorded_calls(oracle: Oracle, flat: Program, deadline: float | None) -> Conviction:
    """The calls are a program too, each of whose lines stands for one of the recorded program's."""
    job = replace(oracle.job(), level="calls", contents=True)
    outcome = oracle.runner.run(flat, job, "record")
    wanted, recorded = oracle.signature.wanted, oracle.signature.finding
    finding = wanted.find(outcome) if recorded.alarm is None else None
    if finding is None:
        return Conviction()
    observation = replace(oracle.observation, finding=finding, seconds=outcome.seconds)
    search = Search(oracle.runner, observation, flat, wanted, deadline, Scope.CALLS)
    search.by_whole_runs()
    found, scene = search.conviction, Scene(recorded, oracle.original)
    frames = (
        site.stack[at:] for site in reversed(recorded.trace.sites) for at in range(len(site.stack))
    )
    stacks: dict[str, Stack] = {line_of(scene, stack).origin: stack for stack in frames}

    def as_recorded(line: Line | None) -> Line | None:
        stack = stacks.get(line.origin) if line else None
        return line_of(scene, stack, line.evidence) if line and stack else None

    if guilty := as_recorded(found.guilty):
        return Conviction(guilty, advice=found.advice, stack=stacks[guilty.origin])
    return Conviction(suspects=tuple(filter(None, map(as_recorded, found.suspects))))
