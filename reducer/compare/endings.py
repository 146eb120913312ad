"""The journals agree. Before the runs are said to, compare their output and their files."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.compare import printed, saved
from reducer.compare.account import Account
from reducer.compare.agreement import Agreement
from reducer.compare.hunks import hunks_between
from reducer.compare.journal import Journal
from reducer.compare.printed import Leeway, Mismatch
from reducer.compare.products import Product, Products, partners
from reducer.compare.reverting import Reverting
from reducer.compare.runs import Half, Plan, Run, Runs, Subject
from reducer.grammar import counted
from reducer.probe.wire.journal import Fingerprint
from reducer.program.program import Program
from reducer.result import Conviction, Difference

LONGEST_SHOWN = 160  # characters of a line


@dataclass(frozen=True)
class Unlike:
    """Where two streams or files differ."""

    this: Product
    other: Product
    mismatch: Mismatch

    @property
    def shown(self) -> tuple[str, str]:
        """A file of text may hold rows of data, so none of its lines is quoted."""
        if not self.this.is_stream and not self.this.arrays:
            return "", ""
        return self.mismatch.this[:LONGEST_SHOWN], self.mismatch.other[:LONGEST_SHOWN]

    def __str__(self) -> str:
        where = f"their {self.this.name}" if self.this.is_stream else f"the file {self.this.name}"
        own, theirs = (f"`{line}`" if line else "no such line" for line in self.shown)
        return (
            f"{where}: this side has {own}, and the other side {theirs}"
            if any(self.shown)
            else where
        )


@dataclass
class Tally:
    unlike: list[Unlike] = field(default_factory=list)
    agreement: Agreement = field(default_factory=Agreement)


def _edited_tokens(this: Half, other: Half) -> tuple[set[str], set[str]]:
    """The words and numbers by which the two sides' sources and commands differ."""
    found: tuple[set[str], set[str]] = (set(), set())
    commands = [half.subject.command.split() for half in (this, other)]
    changes = [(hunk.old, hunk.new) for hunk in hunks_between(this.source, other.source)]
    for tag, start, end, first, last in difflib.SequenceMatcher(
        None, commands[0], commands[1]
    ).get_opcodes():
        if tag != "equal":
            changes.append((tuple(commands[0][start:end]), tuple(commands[1][first:last])))
    for old, new in changes:
        own, theirs = printed.tokens_in(old), printed.tokens_in(new)
        found[0].update(own - theirs)
        found[1].update(theirs - own)
    return found


def _last_weights(journals: list[Journal]) -> set[Fingerprint]:
    latest = {
        (journal.details.process, value.kind, value.key): value.fingerprint
        for journal in journals
        for step in journal.steps()
        for value in step.yields
        if value.kind in ("parameter", "state")
    }
    return set(latest.values())


class Endings:
    """`so_far` is what the journals have shown. With `is_exact`, rounding is a difference too."""

    def __init__(
        self, runs: Runs, this: Half, other: Half, so_far: Agreement, folder: Path, is_exact: bool
    ) -> None:
        self.runs, self.this, self.other, self.so_far, self.folder = (
            runs,
            this,
            other,
            so_far,
            folder,
        )
        self.products = Products(this.run, folder), Products(other.run, folder)
        has_many = sum(journal.details.has_yields for journal in this.run.journals) > 1
        edited = _edited_tokens(this, other)
        self.leeways: dict[str, Leeway] = defaultdict(
            lambda: Leeway(is_exact, so_far.noise, has_many, edited)
        )
        self.noise: dict[Fingerprint, float] = {}  # of saved arrays
        self.unsteady: set[str] = set()  # files that are not understood, and change by themselves
        self.is_exact = is_exact

    def _compare_pair(self, own: Product, theirs: Product, tally: Tally, run: Run) -> None:
        agreement = tally.agreement
        if not (own.is_understood and theirs.is_understood):
            if self.unsteady & {own.name, theirs.name} or not self.so_far.is_exact:
                agreement.left_out.append(f"{own.name}, whose format is not known")
            else:
                tally.unlike.append(Unlike(own, theirs, Mismatch("", "", self.is_exact)))
            return
        if own.is_cut or theirs.is_cut:
            agreement.doubts.append(f"not compared: {own.name}, which is too long")
            return
        results = [printed.compare(own.lines, theirs.lines, self.leeways[own.name])]
        if own.arrays or theirs.arrays:
            settled = _last_weights(run.journals), _last_weights(self.other.run.journals)
            limits = (self.noise, self.so_far.noise, self.is_exact, settled)
            results.insert(0, saved.compare(own.arrays, theirs.arrays, *limits))
        mismatches = [mismatch for result in results for mismatch in result.mismatches]
        if mismatches:
            tally.unlike.append(Unlike(own, theirs, max(mismatches, key=lambda each: each.is_sure)))
        elif own.is_stream:
            agreement.compared["numbers in the output"] += results[0].numbers
        else:
            agreement.compared["files"] += 1
        if lone := sum(result.lone_lines for result in results):
            what = counted(lone, "line") if own.is_stream else counted(lone, "entry", "entries")
            agreement.left_out.append(f"{what} of {own.name} that only one side has")
        if results[-1].unsteady_lines:
            agreement.left_out.append(f"times, and what changes from run to run, in {own.name}")

    def _compare(self, this: Products) -> Tally:
        other, tally = self.products[1], Tally()
        pairs = partners(this, other)
        differing = {
            name: twin
            for name, twin in pairs.items()
            if this.by_name[name].is_stream
            or not this.by_name[name].has_the_bytes_of(other.by_name[twin])
        }
        tally.agreement.compared["files"] = len(pairs) - len(differing)
        this.read(list(differing), self.runs)
        other.read(list(differing.values()), self.runs)
        for name, twin in differing.items():
            self._compare_pair(this.by_name[name], other.by_name[twin], tally, this.run)
        for side, lone in (
            ("this", this.by_name.keys() - pairs.keys()),
            ("the other", other.by_name.keys() - set(pairs.values())),
        ):
            if lone:
                more = f" and {counted(len(lone) - 1, 'other file')}" if len(lone) > 1 else ""
                tally.agreement.doubts.append(f"only {side} side writes {min(lone)}{more}")
        return tally

    def _learn(self, side: int, again: Run, unlike: list[Unlike], is_jittered: bool) -> None:
        """What another run of one side changes by itself."""
        if not again.outcome.passed:
            return
        first, repeated = self.products[side], Products(again, self.folder)
        twins = partners(first, repeated)
        own = {each.this.name: (each.this, each.other)[side] for each in unlike}
        repeated.read([twins.get(product.name, "") for product in own.values()], self.runs)
        for name, product in own.items():
            twin = repeated.by_name.get(twins.get(product.name, ""))
            if twin is None or not product.has_the_bytes_of(twin):
                self.unsteady.add(product.name)
            if twin is not None:
                self.leeways[name].learn(product.lines, twin.lines, is_jittered)
                self.noise |= saved.noise_in(product.arrays, twin.arrays, is_jittered)

    def _plan(self, subject: Subject, purpose: str, is_jittered: bool = False) -> Plan:
        order = {"records": (), "jitter_from": 0 if is_jittered else None}
        return Plan(subject, purpose, order, keeps_output=True)

    def tally(self) -> Tally:
        """A difference counts only if rounding does not explain it, and no repeat shows it too."""
        found = self._compare(self.products[0])
        if found.unlike and not self.so_far.is_exact:
            coarser = self.this.journal.details.rounding > self.other.journal.details.rounding
            subject = self.this.subject if coarser else self.other.subject
            jittered = self.runs.one(self._plan(subject, "noise", is_jittered=True))
            self._learn(0 if coarser else 1, jittered, found.unlike, is_jittered=True)
            found = self._compare(self.products[0])
        if found.unlike:
            halves = (self.this, self.other)
            for side, again in enumerate(
                self.runs.all(self._plan(each.subject, "repeat") for each in halves)
            ):
                self._learn(side, again, found.unlike, is_jittered=False)
            found = self._compare(self.products[0])
        return found

    def agree(self, subjects: list[Subject]) -> Iterator[bool]:
        """Whether each of these, run in this side's place, ends as the other side does."""
        for run in self.runs.all(self._plan(subject, "experiment") for subject in subjects):
            yield run.outcome.passed and not any(
                each.mismatch.is_sure for each in self._compare(Products(run, self.folder)).unlike
            )

    def _conviction(self) -> Conviction:
        def agree(programs: list[Program], side: str) -> Iterator[bool]:
            if side == "this":
                return iter([False] * len(programs))  # No hunk is known to change nothing.
            return self.agree([replace(self.this.subject, program=each) for each in programs])

        claim = "the two runs print and write the same"
        reverting = Reverting(self.this.source, self.this.journal, [], claim, agree)
        cure = reverting.cure(self.other.source)
        return reverting.conviction(cure, list) if cure else Conviction()

    def run(self) -> tuple[Account, Unlike] | Agreement:
        found, so_far = self.tally(), self.so_far
        sure = [each for each in found.unlike if each.mismatch.is_sure]
        if so_far.splits_batches:  # Each side then logs a loss of its own scale.
            logs = [each for each in found.unlike if not each.this.arrays]
            found.agreement.left_out += [
                f"what differs in {each}. The sides split their batches otherwise" for each in logs
            ]
            found.unlike = [each for each in found.unlike if each not in logs]
            sure = [each for each in sure if each not in logs]
        if not sure:
            found.agreement.doubts += [f"they differ in {each}" for each in found.unlike]
            so_far.add(found.agreement)
            return so_far
        training = (
            f"Their training agrees in {counted(so_far.steps, 'step')}. " if so_far.steps else ""
        )
        summary = f"The two runs differ in {sure[0]}. {training}".strip()
        difference = Difference(so_far.steps, None, *sure[0].shown, size=1.0, noise=None)
        return Account(summary, self._conviction(), difference=difference), sure[0]
