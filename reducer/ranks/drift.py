"""The first step and parameter whose replicas differ, and never agree again."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from reducer.probe.wire.ranks import STAGES
from reducer.probe.wire.trace import Stack
from reducer.ranks.journal import Journal

SAME = 1e-11  # The norms are added up in doubles.
FEWEST_APART = 3  # fingerprints; replicas that are averaged now and then differ for a while


@dataclass(frozen=True)
class Drift:
    parameter: int
    name: str
    step: int  # the first before which the replicas differ
    last_equal: int | None
    pair: tuple[Journal, Journal]
    norms: tuple[float, float]
    wrapped_at: Stack  # empty if no DDP holds it


def norms_in(journal: Journal, stage: str = "value") -> dict[int, dict[int, float]]:
    """By parameter and step."""
    found: dict[int, dict[int, float]] = defaultdict(dict)
    for moment, parameter, norm in journal.fingerprints():
        if moment % len(STAGES) == STAGES.index(stage):
            found[parameter][moment // len(STAGES)] = norm
    return found


def are_same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=SAME) or (math.isnan(one) and math.isnan(other))


def _between(
    first: Journal, other: Journal, own: dict[int, dict[int, float]], fewest: int
) -> Drift | None:
    theirs, table = norms_in(other), first.table("parameter", "members")
    members, found, unsure, is_any_kept = dict(table["members"]), [], [], False
    for number, name, site, group, is_constant, is_sent in table["parameter"]:
        steps = sorted(own.get(number, {}).keys() & theirs.get(number, {}).keys())
        if not steps or (group and other.rank not in members[group]):
            continue
        same = [are_same(own[number][it], theirs[number][it]) for it in steps]
        is_any_kept |= all(same) and own[number][steps[0]] != own[number][steps[-1]]
        if all(same) or any(same[same.index(False) :]) or same.count(False) < fewest:
            continue
        at = same.index(False)
        norms = own[number][steps[at]], theirs[number][steps[at]]
        drift = Drift(
            number,
            name,
            steps[at],
            steps[at - 1] if at else None,
            (first, other),
            norms,
            first.sites()[site][0] if group else (),
        )
        if group or (is_sent and at):
            found.append(drift)
        elif (
            at and not is_constant
        ):  # It began as a replica. A shard may begin as zeros everywhere.
            unsure.append(drift)
    # Where no parameter is kept in step, each rank may be meant to train a model of its own.
    return min([*found, *unsure * is_any_kept], key=lambda it: it.step, default=None)


def first_drift(journals: list[Journal], fewest: int = FEWEST_APART) -> Drift | None:
    """Each rank is compared with the first of its wrapper's group."""
    by_rank, found = {it.rank: it for it in journals}, []
    leaders: dict[int, dict[int, dict[int, float]]] = {}
    for journal in journals[1:]:
        groups = [it for _, it in journal.table("members")["members"]] or [[journals[0].rank]]
        for leader in {min(it) for it in groups} & by_rank.keys() - {journal.rank}:
            if leader not in leaders:
                leaders[leader] = norms_in(by_rank[leader])
            found.append(_between(by_rank[leader], journal, leaders[leader], fewest))
    return min(filter(None, found), key=lambda it: it.step, default=None)
