"""A tensor that backward needs is overwritten first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from reducer.causes import edits, old_history
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, shape
from reducer.causes.fork import find_fork
from reducer.probe.wire.trace import Call, Use
from reducer.program.syntax import method_name
from reducer.program.text import Edit
from reducer.program.tree import Node

REFERENCE = "copy_saved"
ADVICE = "Write the result to a new tensor, or hand the write a `clone()` of what was saved."
STEP_ADVICE = (
    "Run every backward pass that needs these weights before the optimizer steps, or compute the "
    "loss again after the step."
)
NORM_ADVICE = "Use `weight.clone()` where the weight is read before a lookup with `max_norm`."


def _write(seen: Evidence, forward: Call) -> tuple[Use, Call] | None:
    """The saved tensor that best fits the message, and the first call to change it."""
    expected = re.search(r"expected version (\d+)", seen.message)
    sizes = re.search(r"\[[\w.]+ \[([\d, ]*)\]\]", seen.message)

    def likeness(use: Use) -> tuple[bool, bool]:
        told = sorted(map(int, re.findall(r"\d+", sizes[1]))) if sizes else None
        return bool(expected) and str(use.version) == expected[1], told == sorted(use.tensor.shape)  # type: ignore[index]

    inner = [it for it in seen.trace.calls if forward in seen.trace.enclosing(it)]
    saved = [use for it in (forward, *inner) for use in (*it.uses, *it.writes, *it.outputs)]
    for use in sorted(saved, key=likeness, reverse=True):
        for call in seen.trace.since(forward):
            before = {it.counter: it.version for it in call.uses}
            if any(
                it.counter == use.counter and it.version > before[it.counter] for it in call.writes
            ):
                return use, call
    return None


def _step_after_backward(failing_line: int) -> Callable[[Node], edits.Proposals]:
    def propose(statement: Node) -> edits.Proposals:
        line = statement.parent
        steps = statement.kind == "Expr" and statement["value"].kind == "Call"
        if steps and method_name(statement["value"]) == "step" and len(line.all("body")) == 1:
            at = line.tree.text.line_starts[failing_line - 1]
            for later in line.parent.body:
                if line.end <= later.start <= at < later.end:
                    moved = later.indent + statement.text + "\n"
                    yield [line.removed(), Edit(later.end, later.end, moved)]

    return propose


def _out_of_place(statement: Node) -> edits.Proposals:
    """Not where a function has no further use for the result: that write is meant for its caller."""
    function, target = statement.inside("FunctionDef"), statement.get("target")
    if function and target and target.kind == "Name" and not statement.inside("For", "While"):
        later = (it.code for it in function.walk("Name") if it.start >= statement.end)
        if target.code not in later:
            return
    yield from edits.out_of_place(statement)


def _remedies(seen: Evidence, write: Call, forward: Call, is_result: bool) -> Iterator[Remedy]:
    if write.kind == "step":
        users = [it for it in seen.finding.stack if it.is_users and it.path == write.stack[0].path]
        for frame in users[:2]:
            yield Remedy(
                "step after the backward pass",
                write.stack,
                _step_after_backward(frame.line),
                REFERENCE,
            )
        return
    if not write.mode.grad and any(use.tensor.requires_grad for use in write.writes):
        if "max_norm" not in write.kwargs:
            return  # A clone would run, on gradients of a model that no longer exists.
    if layer := seen.layer(write):
        yield Remedy(
            "turn `inplace` off", layer.built, edits.not_in_place, REFERENCE, ends_a_write=True
        )
    # A tensor outside the graph is most often a buffer, which has to receive the write.
    if any(use.tensor.requires_grad for use in write.writes):
        remedy = Remedy("write out of place", write.stack, _out_of_place, REFERENCE)
        yield replace(
            remedy, ends_a_write=write.name != "__setitem__"
        )  # That one is meant to last.
    clone = edits.on_result(".clone()") if is_result else edits.on_operands(".clone()")
    yield Remedy("clone what is saved", forward.stack, clone, REFERENCE)


def _with_old_history(seen: Evidence, forward: Call, found: Diagnosis) -> Diagnosis:
    """`retain_graph=True` in a training loop turns a second backward into this error."""
    fork = find_fork(seen, forward, seen.failing, was_retained=True) if seen.failing else None
    if fork is None or seen.failing is None or not seen.is_same_line(fork.freed, seen.failing):
        return found
    old = old_history.in_place_of_itself(seen, fork) or old_history.across_steps(seen, fork)
    if old is None or old.loop is None:
        return found
    told = {it.role: replace(it, weight="context") for it in old.steps}
    *before, write, needed = (replace(it, is_culprit=False) for it in found.steps)
    kept, carried = ([told[it]] if it in told else [] for it in ("kept", "carried"))
    return replace(
        found,
        summary="A graph from an earlier step is used again, after its weights have been updated.",
        steps=(*before, *kept, write, *carried, needed),
        advice=f"{old.advice} Keeping the graph from one step to the next only hides that.",
        traits=(*found.traits, *old.traits),
        also=old.also,
        loop=replace(old.loop, calls=old.loop.calls | {it for it in [write.call] if it}),
        remedies=tuple(replace(it, reference=it.reference and REFERENCE) for it in old.remedies),
    )


def diagnose(seen: Evidence) -> Diagnosis:
    summary, forward = "A tensor that backward needs is overwritten first.", seen.forward
    needed = seen.raised(f"{seen.node} needs the saved value here")
    found = _write(seen, forward) if forward else None
    if forward is None or found is None:
        saved = seen.in_forward("saved", f"{seen.said(forward)} saves a tensor for {seen.node}")
        return Diagnosis("in_place", summary, (saved, needed), ADVICE, missing="the write")
    use, write = found
    is_result = use not in forward.uses or bool(forward.writes)
    what = "its result" if is_result else seen.named(use, "an input")
    how, advice = f"{seen.said(write)} changes that tensor in place", ADVICE
    is_update = "max_norm" not in write.kwargs and (
        write.kind == "step" or (use.tensor.requires_grad and not write.mode.grad)
    )
    if "max_norm" in write.kwargs:
        how, advice = "`max_norm` makes this lookup rescale the weight in place", NORM_ADVICE
    elif is_update:
        how += "" if write.kind == "step" else ", with autograd off, as an optimizer step does"
        advice = STEP_ADVICE
    text = f"{seen.said(forward)} saves {what}, of shape {shape(use)}, for {seen.node}"
    steps = (
        *seen.context(),
        seen.in_forward("saved", text, use),
        *seen.blame("overwritten", write, how, use),
        needed,
    )
    # Any write would do for the error; the user's fix is to this kind of write.
    is_particular = write.kind == "step" or {"max_norm", "inplace"} & write.kwargs.keys()
    traits = (write.name.strip("_"),) if is_particular else ()
    remedies = tuple(_remedies(seen, write, forward, is_result))
    plain = Diagnosis("in_place", summary, steps, advice, traits=traits, remedies=remedies)
    return _with_old_history(seen, forward, plain) if is_update else plain


CAUSES = [Cause("modified by an inplace operation", diagnose)]
