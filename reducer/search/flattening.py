"""Record the current program, and look for a flat one that keeps its failure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from reducer.passes.flatten import plans
from reducer.passes.flatten.callbacks import flatten
from reducer.passes.flatten.plans import Plan
from reducer.passes.flatten.sources import Sources
from reducer.passes.flatten.trace import Trace
from reducer.program.program import Program
from reducer.program.size import size_of
from reducer.search.descent import Descent

NAME = "flatten"
CRASH_RECORDINGS = 3  # a crash may come earlier in the run that is meant to stop just before it
FILE = "flat.py"


def record(descent: Descent, progress: int = 0) -> dict[str, Any] | None:
    judge = descent.judge
    if judge.observation.level != "calls":
        return None
    run = replace(judge.run_of(descent.current), level="calls", trace=True)
    if judge.observation.failure.is_exception:
        outcome = judge.outcome_of(run)
        matches = judge.signature.matches(outcome.failure, descent.current)
        return outcome.report.get("trace") if matches else None
    for _ in range(CRASH_RECORDINGS):
        outcome = judge.outcome_of(replace(run, dump_stack=True, stop_at=progress or None))
        if "trace" in outcome.report or not judge.signature.has_message_of(outcome.failure):
            return outcome.report.get("trace")
        progress = outcome.progress
    return None


def try_flat(descent: Descent, recorded: dict[str, Any] | None, keep: Iterable[str]) -> bool:
    """Move to a flat program, whatever its size. False if none keeps the failure."""
    base = descent.current
    if recorded is not None and NAME not in descent.broken:
        with descent.guarded(NAME):
            _Flattening(descent, Trace(recorded), keep).search()
    return descent.current is not base


class _Flattening:
    def __init__(self, descent: Descent, trace: Trace, keep: Iterable[str]) -> None:
        self.descent, self.trace, self.base = descent, trace, descent.current
        judge = descent.judge
        libraries = judge.observation.failure.libraries
        self.sources = Sources(self.base, descent.facts, judge.signature.sites, libraries)
        folders = [module.replace(".", "/") for module in keep]
        self.kept_paths = tuple(folder + end for folder in folders for end in ("/", ".py"))

    def program(self, plan: Plan) -> Program | None:
        stacks = (self.trace.events[serial].stack for serial in plan.kept)
        if self.kept_paths and any(it.path.startswith(self.kept_paths) for s in stacks for it in s):
            return None
        flat = self.base.with_only({FILE: flatten(self.trace, plan, self.sources)}, (FILE,))
        return replace(flat, data=())

    def take_first(
        self, offered: Iterator[Plan], must_shrink: bool
    ) -> tuple[Plan | None, list[Plan]]:
        """The plan that was taken, and those that failed before it."""
        tried: list[Plan] = []
        size, seen = self.descent.size, set[str]()

        def programs() -> Iterator[Program | None]:
            for plan in offered:
                self.descent.judge.check_time()
                tried.append(plan)
                program = self.program(plan)
                if (
                    program is None
                    or program.key in seen
                    or (must_shrink and size_of(program) >= size)
                ):
                    yield None
                else:
                    seen.add(program.key)
                    yield program

        place = self.descent.take_first(programs())
        return (None if place is None else tried[place]), tried[:place]

    def search(self) -> None:
        plan, _ = self.take_first(plans.starts(self.trace), must_shrink=False)
        needed: set[frozenset[int]] = set()
        while plan is not None:
            kept = plan.kept
            plan, failed = self.take_first(plans.narrowings(self.trace, plan, needed), True)
            needed.update(kept - it.kept for it in failed if it.kept != kept)
