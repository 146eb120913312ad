"""Run either side with a journal."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.compare.journal import Journal
from reducer.probe.wire import dumps
from reducer.probe.wire.job import Job
from reducer.probe.wire.journal import Order
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.outcome import Outcome

REPLAY_SECONDS = 120


@dataclass(frozen=True)
class Subject:
    """One side's program, and how it is started."""

    program: Program
    command: str  # as the user would type it
    job: Job


@dataclass(frozen=True)
class Plan:
    subject: Subject
    purpose: str
    order: dict[str, Any] = field(default_factory=dict)  # fields of `Order`


@dataclass
class Run:
    outcome: Outcome
    journal: Journal | None
    folder: Path

    def file_of(self, number: int) -> Path:
        return self.folder / f"{number}.pt"


class Runs:
    """`run` blocks, and may be called from `width` threads at once."""

    def __init__(
        self, run: Callable[[Program, Job, str], Outcome], folder: Path, width: int
    ) -> None:
        self.run, self.folder, self.width = run, folder, width
        self.seconds: float = REPLAY_SECONDS  # that a result may take

    def one(self, plan: Plan) -> Run:
        folder = Path(tempfile.mkdtemp(prefix="journal-", dir=self.folder))
        order = dumps(Order(str(folder), **plan.order))
        job = replace(plan.subject.job, level="bare", watch=("journal",), journal=order)
        outcome = self.run(plan.subject.program, job, plan.purpose)
        return Run(outcome, Journal.read(folder), folder)

    def all(self, plans: Iterable[Plan]) -> Iterator[Run]:
        """In order, a core's worth at a time, so that a reader may stop early."""
        waiting = iter(plans)
        with ThreadPoolExecutor(self.width) as pool:
            while batch := list(itertools.islice(waiting, self.width)):
                yield from list(pool.map(self.one, batch))

    def alone(self, code: str, purpose: str, cold: bool = False) -> Outcome:
        """A program of ours, in an empty folder."""
        job = Job(REPLAY_SECONDS, cold=cold, as_user=cold, is_original=True)
        return self.run(Program.single("reduced.py", Text.new(code)), job, purpose)
