"""Backward goes through a graph that an earlier backward has freed."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes import edits, old_history
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy
from reducer.causes.fork import (
    KIND,
    REFERENCE,
    Fork,
    find_fork,
    leaves,
    outermost_first,
    reuse,
    steps_of,
)
from reducer.probe.wire.trace import Call

SUMMARY = "Backward goes through a graph that an earlier backward has freed."
GENERAL_ADVICE = (
    "If one loss should not train what made the shared tensor, give that loss a detached copy. "
    "If both should, add them and run backward once, or pass `retain_graph=True` to the first pass."
)
LONG_AGO = 8  # backward passes; more than one step makes
OLD_GRAPH_ADVICE = (
    "That part of the graph was built {:,} backward passes earlier. Compute it again where it is "
    "used, or detach it if it should not be trained."
)


def _gradient_in_loss(seen: Evidence, fork: Fork, user: Call) -> Diagnosis:
    steps = steps_of(seen, fork, f"both passes go through {seen.named(fork.tensor)}")
    text = "`autograd.grad` frees the graph, and its result has no history, yet is used in the loss"
    steps = tuple(
        replace(it, text=text, is_culprit=True) if it.role == "freed" else it for it in steps
    )
    effect = "The term that is built from this gradient is now trained too."
    propose = edits.with_keywords("grad", create_graph="True")
    return Diagnosis(
        KIND,
        "A gradient is used in the loss, but was computed without `create_graph=True`.",
        steps,
        "Pass `create_graph=True`. `retain_graph=True` ends the error too, but leaves that term without a gradient.",
        traits=("gradient in loss",),
        remedies=(
            Remedy(
                "differentiate the gradient too",
                fork.freed.stack,
                propose,
                REFERENCE,
                False,
                effect,
            ),
        ),
        also=(user,),
    )


def _detaching(call: Call, which: str) -> list[Remedy]:
    effect = f"The {which} loss no longer sends gradients to what made that tensor."
    detach, name = edits.on_operands(".detach()"), f"detach it for the {which} loss"
    return [Remedy(name, it, detach, REFERENCE, False, effect) for it in outermost_first(call)]


def _is_a_weight(fork: Fork) -> bool:
    """As an advantage is in a policy's loss, which is not meant to train it."""
    products = (it for it in (fork.first, fork.second) if it.name.strip("_") in ("mul", "rmul"))
    return any(
        len({use.value for use in it.uses if use.tensor.requires_grad}) > 1 for it in products
    )


def _two_losses(seen: Evidence, fork: Fork) -> Diagnosis:
    name, uses = seen.named(fork.tensor), reuse(seen, fork, "the second loss uses it again")
    advice, remedies, culprit = GENERAL_ADVICE, [], "used"
    shared = leaves(seen.graph_of([fork.tensor]))
    first, second = (
        leaves(seen.graph_of(seen.roots(it))) - shared for it in (fork.freed, seen.failing)
    )
    stepped = {
        use.storage for it in seen.trace.since(fork.freed) if it.kind == "step" for use in it.writes
    }
    if fork.first is not fork.freed:
        text = f"{seen.said(fork.first)} takes {name} into the first loss, with its history"
        uses.append(seen.at("used", fork.first, text, "cause", fork.tensor))
    if stepped & first and not stepped & shared:
        advice = f"The first loss does not train what made {name}, so give it a detached copy."
        remedies = _detaching(fork.first, "first")
    elif stepped & shared:
        culprit = "carried"
        advice = (
            f"What made {name} has been updated already. Give the second loss a detached copy, "
            "or compute it again if that loss should train it too."
        )
        if first & second and not stepped & first:  # Adversaries share a head.
            remedies = _detaching(fork.second, "second")
    elif not stepped and not first & second and not _is_a_weight(fork):  # Two heads on one trunk.
        keep = edits.with_keywords(fork.freed.name, retain_graph="True")
        remedy = Remedy("keep the graph for the second pass", fork.freed.stack, keep, REFERENCE)
        remedies = [replace(remedy, is_for_one_optimizer=True)]
    summary = "Two backward passes in one step share a part of the graph, and the first frees it."
    found = steps_of(seen, fork, f"both losses are computed from {name}", *uses)
    steps = tuple(replace(it, is_culprit=it.role == culprit) for it in found)
    return Diagnosis(KIND, summary, steps, advice, traits=("two losses",), remedies=tuple(remedies))


def diagnose(seen: Evidence) -> Diagnosis:
    fork = find_fork(seen, seen.forward, seen.failing) if seen.forward and seen.failing else None
    if fork is None:
        saved = seen.in_forward("saved", f"{seen.said(seen.forward)} saves tensors for {seen.node}")
        steps = (saved, seen.raised(f"this backward pass comes to {seen.node} again"))
        passes = seen.failing.step - seen.forward.step if seen.forward and seen.failing else 0
        advice = GENERAL_ADVICE if passes < LONG_AGO else OLD_GRAPH_ADVICE.format(passes)
        return Diagnosis(KIND, SUMMARY, steps, advice, missing="the earlier backward pass")
    trace = seen.trace
    if carried := old_history.in_place_of_itself(seen, fork):
        return carried
    if fork.freed.kind == "grad":
        feeding = [seen.failing, *trace.ancestry(seen.roots(seen.failing))]
        if user := next(
            (it for it in feeding if it and fork.freed in trace.sources(it.uses)), None
        ):
            return _gradient_in_loss(seen, fork, user)
    return old_history.across_steps(seen, fork) or _two_losses(seen, fork)


CAUSES = [Cause("through the graph a second time", diagnose)]
