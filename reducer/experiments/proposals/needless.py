"""A line may fail on something that makes no difference. Then that line should not have minded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from reducer.experiments import edits
from reducer.experiments.scene import Propose, Scene
from reducer.lab.change import Change
from reducer.lab.intervention import Intervention
from reducer.probe.wire.trace import Call
from reducer.program.text import Edit
from reducer.program.tree import Node
from reducer.trace import cuts, values

SLIPS = ("AttributeError", "TypeError", "IndexError", "KeyError", "ZeroDivisionError")
BAD_INDEX = r"out of (?:range|bounds)|must be non-negative"


def _left_unset(statement: Node) -> edits.Proposals:
    """Only where nothing else sets the name, so that any use of it would raise."""
    target = statement.all("targets")[0]["target"] if statement.kind == "Assign" else None
    function, line = statement.inside("FunctionDef"), statement.parent
    if (
        target is None
        or target.kind != "Name"
        or function is None
        or line.kind != "SimpleStatementLine"
    ):
        return
    is_set_before = any(
        it.code == target.code and it.start < target.start for it in function.walk("Name")
    )
    if not is_set_before and not statement.inside("For", "While", "Try"):
        opening = statement.own('with __import__("contextlib").suppress(Exception): ')
        yield [Edit(statement.start, statement.start, opening)]


def _negatives_as(number: int) -> Propose:
    def propose(statement: Node) -> edits.Proposals:
        for it in edits.operands(statement):
            yield edits.followed_by(it, f".masked_fill({it.code} < 0, {number})")

    return propose


def _either_way(scene: Scene, fix: Change, stand_ins: list[Propose]) -> Iterator[Change]:
    """A value is masked out later if two stand-ins for it give the same losses."""
    variants = (scene.edits(fix, fix.blames, it) for it in stand_ins)
    return (replace(one, alike=other.patched) for one, other in zip(*variants, strict=False))


def _masked_later(scene: Scene, call: Call) -> Iterator[Change]:
    fix = Change(
        call.stack,
        "the negative indices at {} replaced, by any valid one alike",
        "Those entries are masked out later. Replace them before this call.",
        call,
        remedy="replace the ignored indices",
    )
    return _either_way(scene, fix, [_negatives_as(it) for it in (0, 1)])


def propose(scene: Scene) -> Iterator[Change]:
    finding, call = scene.finding, scene.failing
    taker = values.first_taker(scene) if finding.symptom == "nan" else None
    if taker and taker.stack and not taker.stack[0].is_users:  # The user may as well mend the data.
        advice = "Those entries are masked out later, which is too late for a NaN. Replace them before this call."
        fix = Change(
            taker.stack,
            "the NaNs that {} takes replaced, by any number alike",
            advice,
            taker,
            remedy="replace the NaNs",
        )
        yield from _either_way(
            scene, fix, [edits.on_operands(f".nan_to_num({it})") for it in (0.0, 1.0)]
        )
    if finding.symptom != "raises":
        return
    if call is None and finding.exception in SLIPS:
        advice = (
            "Its result is not needed in the case that fails. Compute it only where it is used."
        )
        test = Change(finding.stack, "{} passed over where it fails", advice)
        yield from scene.edits(test, finding.stack, _left_unset)
    elif call and re.search(BAD_INDEX, scene.message):
        if any(
            it.tensor.is_discrete and (it.tensor.lowest or "").startswith("-") for it in call.uses
        ):
            yield from _masked_later(scene, call)
    elif call and call.kind == "grad" and "does not require grad" in scene.message:
        makers = scene.trace.ancestry(scene.roots(call), lambda it: not it.tensor.requires_grad)
        if any(it.kind == "grad" and it.flag("create_graph") for it in makers):
            advice = "The first derivative is a constant, so the second is zero. Test `requires_grad` before this call."
            zeros = Intervention(call, "zeros for a constant")
            yield Change(
                call.stack, "zeros from {} for a constant", advice, call, intervention=zeros
            )
    elif call and call.kind == "grad" and "not have been used in the graph" in scene.message:
        unused = cuts.unused_input(scene, call)
        made = scene.trace.sites[unused.site].stack if unused else ()
        # In the user's own call, an unused input may be a typo. A library cannot know which are used.
        if any(not it.is_users for it in scene.blamed(made)[:1]):
            advice = "Pass `allow_unused=True`, if the caller's function need not use every input."
            test = Change(call.stack, "unused inputs allowed at {}", advice, call)
            yield from scene.edits(
                test, call.stack, edits.with_keywords("grad", allow_unused="True")
            )
    elif scene.forward and scene.forward.writes and "is not implemented" in scene.message:
        advice = (
            "That call has no derivative. Use another, or make it only where no gradient is needed."
        )
        skipped = Intervention(scene.forward, "skipped")
        yield Change(
            scene.forward.stack,
            "the call at {} left out",
            advice,
            scene.forward,
            intervention=skipped,
        )
