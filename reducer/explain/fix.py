"""Try remedies on a copy of the original program, and keep one only if a run bears it out."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, replace
from typing import Any

from reducer.explain.remedies import remedies
from reducer.failure.outcome import Failure, Outcome
from reducer.failure.signature import origins_of
from reducer.program.program import Program
from reducer.program.text import split_lines
from reducer.search.judge import Judge

MOST_EDITS, MOST_RUNS = 6, 12
SHORTEST_RUN, LONGEST_ORIGINAL = 10.0, 300.0  # seconds


@dataclass(frozen=True)
class Fix:
    remedy: str
    diff: str
    checked: str
    later_failure: str | None = None


class Fixer:
    def __init__(self, judge: Judge, original: Program, kind: str) -> None:
        self.judge, self.original, self.kind = judge, original, kind
        observation = judge.observation
        self.limit = max(SHORTEST_RUN, 3 * observation.seconds)
        self.line = self.raised_at(observation.failure, original)
        self.visits = self.visits_in(observation.hits, original)
        self.runs = 0

    def raised_at(self, failure: Failure, program: Program) -> str | None:
        users = tuple(frame for frame in failure.sites.get("raised", ()) if frame.is_users)
        return next(map(str, origins_of(users, program)), None)

    def visits_in(self, hits: list[Any], program: Program) -> int:
        places = ((program.origins_at(path, line), count) for path, line, count in hits)
        return max((n for at, n in places if self.line in [str(it) for it in at]), default=0)

    def find(self) -> Fix | None:
        observation = self.judge.observation
        if not self.visits or observation.seconds > LONGEST_ORIGINAL or self.judge.rate is not None:
            return None
        return self.improve(self.original, observation.failure, [])

    def improve(self, program: Program, failure: Failure, applied: list[str]) -> Fix | None:
        for name, patched in remedies(self.kind, failure, program):
            if self.runs >= MOST_RUNS:
                break
            self.runs += 1
            run = replace(self.judge.run_of(patched), level=self.judge.observation.level)
            run = replace(run, timeout=2 * self.limit, stop_after=self.limit, coverage=True)
            outcome = self.judge.outcome_of(run)
            again = outcome.failure
            if again is not None and self.is_same_kind(again, patched):
                has_moved = self.places(again, patched) != self.places(failure, program)
                if has_moved and len(applied) + 1 < MOST_EDITS:
                    if fix := self.improve(patched, again, [*applied, name]):
                        return fix
            elif fix := self.judged(patched, outcome, [*applied, name]):
                return fix
        return None

    def places(self, failure: Failure, program: Program) -> list[object]:
        return [origins_of(stack, program) for stack in failure.sites.values()]

    def is_same_kind(self, failure: Failure, program: Program) -> bool:
        if not self.judge.signature.has_message_of(failure):
            return False
        return self.kind.endswith("_write") or self.raised_at(failure, program) == self.line

    def judged(self, patched: Program, outcome: Outcome, applied: list[str]) -> Fix | None:
        visits, failure = self.visits_in(outcome.report.get("hits", []), patched), outcome.failure
        was_stopped = outcome.report.get("stopped")
        later = None
        if failure is not None:
            place = self.raised_at(failure, patched)
            got_past = failure.is_exception and place != self.line and visits >= self.visits
            # An error right after the edit is more likely the edit's doing than a second bug.
            got_past = got_past and (visits > self.visits or not self.is_about_gradients(failure))
            ending, later = "then failed elsewhere", f"{place}: {failure}"
        elif was_stopped:
            got_past, ending = visits > self.visits, f"was stopped after {self.limit:.0f} s"
        else:
            got_past, ending = outcome.passed and visits >= self.visits, "ran to its end"
        if not got_past:
            return None
        checked = (
            f"The original fails on visit {self.visits} to {self.line}. With this change a copy "
            f"made {visits} visit{'s' * (visits > 1)} there without the error, and {ending}. "
            "Its results were not compared with anything."
        )
        return Fix("; ".join(dict.fromkeys(applied)), self.diff(patched), checked, later)

    def is_about_gradients(self, failure: Failure) -> bool:
        return "grad" in failure.message and not self.judge.signature.has_message_of(failure)

    def diff(self, patched: Program) -> str:
        parts: list[str] = []
        for path, text in self.original.sources.items():
            before, after = split_lines(text.string), split_lines(patched.sources[path].string)
            parts += difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", n=2)
        return "".join(parts)
