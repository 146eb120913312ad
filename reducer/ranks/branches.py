"""Find the branch or loop that has sent the ranks different ways."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reducer.probe.wire.trace import Frame
from reducer.program.program import Program
from reducer.program.text import Edit, Text
from reducer.ranks.collectives import first_disagreement
from reducer.ranks.journal import Journal
from reducer.ranks.verdict import Verdict

MOST_EXPERIMENTS = 4
PAST = 2  # collectives beyond the parting, for which the ranks must then agree
Run = Callable[..., list[Journal]]  # given a program, and fields of the journal's order


@dataclass(frozen=True)
class Branch:
    frame: Frame
    last_line: int
    is_loop: bool
    leaves: tuple[int, int] | None  # the lines that a `continue`, `break` or `return` in it skips

    def nearness(self, verdict: Verdict) -> int | None:
        """None unless a line at which the ranks part is run, or skipped, by its decision."""
        stacks = [it.parted.stack if it.parted else it.stack for it in verdict.views[:2]]
        lines = [frame.line for it in stacks for frame in it if frame.path == self.frame.path]
        spans = [(self.frame.line, self.last_line), *filter(None, [self.leaves])]
        return min(
            (last - first for first, last in spans if any(first <= it <= last for it in lines)),
            default=None,
        )


@dataclass(frozen=True)
class Fork:
    branch: Branch
    decisions: tuple[str, str]  # of both sides, up to the first that differs
    evidence: str
    is_confirmed: bool


def _statements(node: ast.AST, around: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each with the loop or function around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.While | ast.For):
            yield child, around
        yield from _statements(
            child, child if isinstance(child, ast.For | ast.While | ast.FunctionDef) else around
        )


def noting(program: Program) -> tuple[Program, list[Branch]]:
    """The program with each decision passed through the probe. No line moves."""
    found: list[Branch] = []
    for path, text in program.sources.items():
        lines, edits = [it.string.encode() for it in text.lines()], []
        for node, around in _statements(ast.parse(text.string)):
            is_for = isinstance(node, ast.For)
            given = node.iter if is_for else node.test
            ends = ((given.lineno, given.col_offset), (given.end_lineno, given.end_col_offset))
            start, end = (
                text.line_starts[line - 1] + len(lines[line - 1][:at].decode()) for line, at in ends
            )
            call = f" _reduce_{'loop' if is_for else 'branch'}({len(found)}, ({text.string[start:end]}))"
            edits.append(Edit(start, end, Text.new(call)))
            jumps = isinstance(node, ast.If) and any(
                isinstance(it, ast.Continue | ast.Break | ast.Return | ast.Raise)
                for it in ast.walk(node)
            )
            leaves = (node.lineno, around.end_lineno) if jumps and around else None
            found.append(
                Branch(
                    Frame(path, node.lineno, "", True),
                    node.end_lineno,
                    not isinstance(node, ast.If),
                    leaves,
                )
            )
        program = program.with_source(path, text.edited(edits))
    return program, found


def by_source(program: Program, verdict: Verdict) -> list[Branch]:
    """Without a run: the branches around the lines at which the ranks part, innermost first."""
    near = ((it.nearness(verdict), at, it) for at, it in enumerate(noting(program)[1]))
    return [it for distance, _, it in sorted(it for it in near if it[0] is not None)]


def _in_words(
    branch: Branch, decisions: tuple[str, str], names: list[str], whole: tuple[str, str]
) -> str:
    line, at = branch.frame.line, len(decisions[0])
    if branch.is_loop:
        start = decisions[0][:-1].rfind("0") + 1
        passes = [len(it[start:].partition("0")[0]) for it in whole]
        first = "1 pass" if passes[0] == 1 else f"{passes[0]:,} passes"
        return f"{names[0].capitalize()} made {first} through line {line}, and {names[1]} made {passes[1]:,}."
    went, stayed = names if decisions[0][-1] == "1" else names[::-1]
    time = "The first time" if at == 1 else f"After {at - 1:,} time{'s' * (at != 2)} alike"
    return f"{time}, {went} took the branch at line {line}, and {stayed} did not."


def _has_agreed(journals: list[Journal], verdict: Verdict) -> bool:
    """Whether all have ended well, or got past the parting with the same calls from the same lines."""
    found = first_disagreement(journals)
    if len(journals) < 2 or (found and found.key <= verdict.key + PAST):
        return False
    return all(it.has_finished or verdict.key + PAST in it.signatures() for it in journals)


def guilty_fork(program: Program, verdict: Verdict, run: Run) -> Fork | None:
    noted, branches = noting(program)
    by_rank = {it.rank: it.decisions() for it in run(noted, last_key=verdict.key)}
    sides = [by_rank.get(it.ranks[0], {}) for it in verdict.views[:2]]
    forks = []
    for number in sides[0].keys() & sides[1].keys():
        whole = sides[0][number], sides[1][number]
        at = next((at for at, (a, b) in enumerate(zip(*whole, strict=False)) if a != b), None)
        if at is not None:
            near = branches[number].nearness(verdict)
            forks.append(
                (
                    near is None,
                    -(near or 0),
                    number,
                    whole,
                    (whole[0][: at + 1], whole[1][: at + 1]),
                )
            )
    left, first = MOST_EXPERIMENTS, None
    names = [it.name for it in verdict.views[:2]]
    for is_far, _, number, whole, decisions in sorted(forks):
        branch = branches[number]
        said = _in_words(branch, decisions, names, whole)
        first = first or (None if is_far else Fork(branch, decisions, said, False))
        # A loop can be left early, but not made longer.
        for followed in sorted(decisions)[: 1 if branch.is_loop else 2]:
            if left and _has_agreed(
                run(noted, last_key=verdict.key + PAST, follows=(number, followed)), verdict
            ):
                leader = names[decisions.index(followed)]
                return Fork(
                    branch,
                    decisions,
                    f"{said} With every rank doing as {leader} there, their collectives agree.",
                    True,
                )
            left = max(left - 1, 0)
    return first
