"""Compare two recordings. Neither program can be run, so only a replay is experimented on."""

from __future__ import annotations

from dataclasses import replace

from reducer.compare.account import Account, explained
from reducer.compare.across import partings_at
from reducer.compare.agreement import Agreement
from reducer.compare.journal import Journal
from reducer.compare.runs import Runs
from reducer.compare.sides import Side, Sides
from reducer.compare.sources import Source
from reducer.compare.yields import compare
from reducer.errors import NoFailure
from reducer.probe.wire.journal import Kept


def compared(
    this: tuple[Kept, Source], other: tuple[Kept, Source], runs: Runs
) -> Account | Agreement:
    journals = [Journal.of(kept) for kept, _ in (this, other)]
    found = compare(journals[0].steps(), journals[1].steps())
    lengths = (journals[0].details.steps, journals[1].details.steps)
    if found.gap is None or found.gap.kind == "end":
        numbers = [[it.number for it in kept.steps] or [-1] for kept, _ in (this, other)]
        held = range(max(0, *map(min, numbers)), min(map(max, numbers)) + 1)
        return Agreement(found, lengths, held=held)
    step = found.gap.step
    sides = Sides(
        *(
            Side(it, source, set(it.data))
            for it, (_, source) in zip(journals, (this, other), strict=True)
        )
    )
    is_recorded = all(getattr(it.step(step), "is_recorded", False) for it in journals)
    candidates = partings_at(sides, found.gap) if is_recorded else []
    if not candidates:
        raise NoFailure(
            f"the recordings agree up to step {step:,}, where a {found.gap.kind} differs, and do not hold the calls behind it\n"
            f"To find the line, record both again with: reduce-record --fingerprints --from-step {step}",
            "differs",
        )
    if candidates[-1].first.is_drift:
        return Agreement(found, lengths, has_drifted=True)
    account = explained(candidates, runs, None)
    assert account.difference is not None
    return replace(account, difference=replace(account.difference, by_step=tuple(found.series)))
