"""Where the two sides' sources differ, take over the other side's lines until the runs agree."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass

from reducer.compare.sources import Source
from reducer.lab.change import Change
from reducer.lab.localise import Budget, Lab, localise
from reducer.probe.wire.trace import Frame
from reducer.program import validity
from reducer.program.program import Program
from reducer.program.text import Text, split_lines

MOST_SINGLES = 8


@dataclass(frozen=True)
class Hunk:
    path: str
    start: int  # of this side's lines, from 0
    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def changed_lines(self) -> list[int]:
        """This side's, from 1. A line that is only indented otherwise has not changed."""
        kept = {it.strip() for it in self.new}
        return [
            at
            for at, it in enumerate(self.old, self.start + 1)
            if _is_code(it) and it.strip() not in kept
        ]

    def distance(self, frames: Iterable[Frame]) -> float:
        gaps = (
            max(self.start + 1 - it.line, it.line - self.start - len(self.old), 0)
            for it in frames
            if it.path == self.path
        )
        return min(gaps, default=float("inf"))


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _twin_path(path: str, this: Source, other: Source) -> str:
    """Scripts stand for each other, and so do the files beside them."""
    own, theirs = this.program.script, other.program.script
    if own is None or theirs is None or path not in this.program.sources:
        return path
    if path == own:
        return theirs
    moved = os.path.normpath(
        os.path.join(os.path.dirname(theirs), os.path.relpath(path, os.path.dirname(own) or "."))
    )
    return moved if other.text(moved) is not None else path


def hunks_between(this: Source, other: Source) -> list[Hunk]:
    found = []
    for path in dict.fromkeys([*this.program.sources, *this.report.libraries]):
        own, theirs = this.text(path), other.text(_twin_path(path, this, other))
        if own is None or theirs is None or own.string == theirs.string:
            continue
        old, new = split_lines(own.string), split_lines(theirs.string)
        for tag, a, b, c, d in difflib.SequenceMatcher(
            None, old, new, autojunk=False
        ).get_opcodes():
            indents = [
                [len(it) - len(it.lstrip()) for it in lines] for lines in (old[a:b], new[c:d])
            ]
            spans = (
                [(a + at, a + at + 1, c + at, c + at + 1) for at in range(b - a)]
                if indents[0] == indents[1]
                else [(a, b, c, d)]
            )
            for start, end, first, last in spans if tag != "equal" else ():
                if any(map(_is_code, (*old[start:end], *new[first:last]))):
                    found.append(Hunk(path, start, tuple(old[start:end]), tuple(new[first:last])))
    return found


def _edited(source: Source, hunks: list[Hunk]) -> dict[str, tuple[list[str], list[str]]]:
    files: dict[str, tuple[list[str], list[str]]] = {}
    for hunk in sorted(hunks, key=lambda it: -it.start):
        text = source.text(hunk.path)
        assert text is not None
        lines = files.setdefault(hunk.path, (split_lines(text.string), split_lines(text.string)))[1]
        lines[hunk.start : hunk.start + len(hunk.old)] = hunk.new
    return files


def patched(source: Source, hunks: list[Hunk]) -> Program | None:
    program = source.program
    for path, (_, lines) in _edited(source, hunks).items():
        if path.endswith(".py") and validity.syntax_error("".join(lines)):
            return None
        program = program.with_text(path, Text.new("".join(lines)))
    return program


def diff_of(source: Source, hunks: list[Hunk]) -> str:
    files = _edited(source, hunks).items()
    return "".join(
        line
        for path, (old, new) in files
        for line in difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", n=2)
    )


class Narrowing:
    """To the fewest hunks with which the runs agree. `near` are lines where they are seen to part."""

    def __init__(self, source: Source, hunks: list[Hunk], near: list[Frame], lab: Lab) -> None:
        self.source, self.lab, self.budget = source, lab, Budget()
        self.hunks = sorted(hunks, key=lambda hunk: hunk.distance(near))
        self.tried: set[frozenset[Hunk]] = set()

    def _first(self, choices: Iterable[list[Hunk]]) -> list[Hunk] | None:
        fresh = {
            frozenset(each): each for each in choices if each and frozenset(each) not in self.tried
        }
        programs = ((hunks, patched(self.source, hunks)) for hunks in fresh.values())
        changes = {
            Change((), "the other side's lines", patched=program): hunks
            for hunks, program in programs
            if program is not None
        }
        located = localise([changes], self.lab, self.budget)
        self.tried.update(frozenset(changes[change]) for change in located.tried)
        return changes[located.best.change] if located.best else None

    def fewest(self) -> list[Hunk] | None:
        hunks = self.hunks
        files = [
            [it for it in hunks if it.path == path]
            for path in dict.fromkeys(it.path for it in hunks)
        ]
        singles = [[it] for it in hunks[:MOST_SINGLES]]
        found = self._first([*singles[:2], hunks[:4], *singles[2:], hunks[:16], *files[:2], hunks])
        size = len(found or ()) // 2
        while found and size:
            starts = range(0, len(found), size)
            parts = [found[at : at + size] for at in starts] if 2 * size >= len(found) - 1 else []
            fewer = self._first(
                [*parts, *(found[:at] + found[at + size :] for at in reversed(starts))]
            )
            found, size = (fewer, min(size, len(fewer) // 2)) if fewer else (found, size // 2)
        return found
