"""Convict a line by putting the other side's version of it into this side."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reducer.compare.experiments import Cure
from reducer.compare.hunks import Hunk, Narrowing, diff_of, hunks_between, patched
from reducer.compare.journal import Journal
from reducer.compare.sources import Source
from reducer.lab.localise import Lab
from reducer.probe.wire.trace import Frame
from reducer.program.program import Program
from reducer.result import Conviction, Fix

MOST_SUSPECTS, MOST_TRIED_ALONE = 3, 4
Place = tuple[str, int]


def changed_by(hunks: list[Hunk]) -> list[Place]:
    return [(it.path, line) for it in hunks for line in it.changed_lines]


@dataclass
class Reverting:
    source: Source
    journal: Journal
    near: list[Frame]  # where the runs are seen to part
    claim: str  # what holds of a program that agrees with the other side
    lab: Lab
    are_inert: Callable[[list[Program]], Iterator[bool]] | None = None  # they run as this side

    def cure(self, other: Source) -> list[Hunk] | None:
        hunks = hunks_between(self.source, other)
        return Narrowing(self.source, hunks, self.near, self.lab).fewest()

    def _without_followers(self, cure: list[Hunk]) -> list[Hunk]:
        """A hunk that changes nothing by itself is needed only because of another."""
        programs = [patched(self.source, [it]) for it in cure if len(cure) <= MOST_TRIED_ALONE]
        if not programs or None in programs or self.are_inert is None:
            return cure
        is_inert = self.are_inert(list(filter(None, programs)))
        return [it for it, inert in zip(cure, is_inert, strict=True) if not inert]

    def _where_it_is_missing(self, cure: list[Hunk], agree: str) -> tuple[Place, str]:
        gap = min(cure, key=lambda it: (not it.new, it.distance(self.near)))
        added = next(
            (it.strip() for it in gap.new if it.strip() not in map(str.strip, gap.old)), ""
        )
        change = (
            f"the other side's `{added}` put before this line"
            if added
            else "this line indented as on the other side"
        )
        return (gap.path, gap.start + 1), f"With {change}, {agree}."

    def conviction(self, cure: list[Hunk], repairs: Callable[[], list[Cure]]) -> Conviction:
        """Of the lines that the cure changes, those where the runs are seen to part come first."""
        agree, changed = self.claim, changed_by(cure)
        count = "this line" if len(changed) == 1 else f"these {len(changed)} lines"
        evidence = f"With the other side's version of {count}, {agree}."
        lines = [it for it in changed if it in {frame[:2] for frame in self.near}] or changed
        if len(lines) > 1 and len(cure) > 1:
            lines = [it for it in changed_by(self._without_followers(cure)) if it in lines] or lines
        repaired = repairs() if len(lines) > 1 else []
        if len(repaired) == 1 and repaired[0].entry is not None:
            for place in (
                it[:2] for it in self.journal.stack(repaired[0].entry)[:1] if it[:2] in lines
            ):
                lines, evidence = [place], f"{repaired[0].sentence} {evidence}"
        if not lines:
            place, evidence = self._where_it_is_missing(cure, agree)
            lines = [place]
        source, known = (
            self.source,
            {it[0][:2]: it for it in reversed(self.journal.details.sites) if it},
        )
        stacks = [
            known.get(it) or (Frame(*it, "", it[0] in source.program.sources),) for it in lines
        ]
        fix = Fix("the other side's lines", diff_of(source, cure), f"With this change, {agree}.")
        if len(stacks) == 1:
            return Conviction(source.line(stacks[0], evidence), fix=fix, stack=stacks[0])
        suspects = (source.line(it, evidence) for it in stacks if len(stacks) <= MOST_SUSPECTS)
        return Conviction(suspects=tuple(suspects), fix=fix)
