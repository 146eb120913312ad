"""The few steps that make a failure, told from the original run."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from reducer.failure.outcome import Failure, Frame
from reducer.program.program import Program
from reducer.program.text import Origin

MOST_STEPS = 8
# role shown, the probe's site, what happens there
Telling = Iterator[tuple[str, str, str]]


@dataclass(frozen=True)
class Step:
    role: str
    origin: str
    source: str
    text: str
    calls: tuple[str, ...] = ()  # the user's calls that led there, innermost first
    library: str | None = None  # the line inside a library, where it happens in one
    library_source: str | None = None


@dataclass(frozen=True)
class Explanation:
    kind: str
    summary: str
    steps: tuple[Step, ...]


def _call(facts: dict[str, Any], role: str) -> str:
    name = facts.get("calls", {}).get(role, "")
    return {"__setitem__": "item assignment", "__getitem__": "indexing", "": "this line"}.get(
        name, f"`{name}`"
    )


def _in_place(node: str, facts: dict[str, Any]) -> Telling:
    yield "context", "hook", "this hook runs the code below inside a backward pass"
    yield (
        "context",
        "create_graph",
        "`create_graph=True` leaves autograd on inside that pass, so what runs there is recorded too",
    )
    what = "its result" if facts.get("saved_output") else "an input"
    shape = f" of shape {tuple(facts['shape'])}" if "shape" in facts else ""
    yield "saved", "forward", f"{_call(facts, 'forward')} saves {what}{shape} for {node}"
    how = f"{_call(facts, 'overwritten')} changes that tensor in place"
    if facts.get("max_norm"):
        how = "`max_norm` makes this lookup rescale the weight in place"
    elif facts.get("optimizer"):
        how += ", with autograd off, as an optimizer step does"
    yield "overwritten", "overwritten", how
    yield "needed", "raised", f"{node} needs the saved value here"


def _second_backward(node: str, facts: dict[str, Any]) -> Telling:
    yield "saved", "forward", f"{_call(facts, 'forward')} saves tensors for {node}"
    yield "kept", "kept", "this tensor outlives the step, and its history with it"
    yield "freed", "freed", "an earlier backward pass frees what was saved"
    yield (
        "carried",
        "carried",
        f"{_call(facts, 'carried')} ties that old history into the next graph",
    )
    yield "needed", "raised", f"this backward pass comes to {node} again"


def _unused(node: str, facts: dict[str, Any]) -> Telling:
    yield "unused", "made", "this tensor takes no part in computing the output"
    yield "needed", "raised", "its gradient is asked for here"


def _no_graph(node: str, facts: dict[str, Any]) -> Telling:
    how = "runs with autograd off" if facts.get("no_grad") else "does not pass gradients"
    yield "cut", "cut", f"{_call(facts, 'cut')} {how}, so the graph ends here"
    yield (
        "cut",
        "constant",
        f"the value starts from {_call(facts, 'constant')}, which has no history, and nothing that needs a gradient is mixed in",
    )
    yield "needed", "raised", "backward is asked to start from that value"


def _leaf(node: str, facts: dict[str, Any]) -> Telling:
    yield "leaf", "leaf", "this makes a leaf tensor that needs a gradient"
    yield "overwritten", "raised", f"{_call(facts, 'raised')} writes to it with autograd on"


def _view(node: str, facts: dict[str, Any]) -> Telling:
    yield "view", "view", f"{_call(facts, 'view')} returns a view that autograd cannot rewrite"
    yield "overwritten", "raised", f"{_call(facts, 'raised')} needs to, because of a write in place"


def _inference(node: str, facts: dict[str, Any]) -> Telling:
    yield "made", "made", "this tensor is made under `inference_mode`, and is kept"
    yield "needed", "raised", f"{_call(facts, 'raised')} uses it later, outside that mode"


def _nan(node: str, facts: dict[str, Any]) -> Telling:
    odd = " and ".join(facts.get("odd_values", ()))
    yield "input", "odd_input", f"what comes from here holds {odd}"
    given = f", from inputs that hold {odd}" if odd else ""
    yield (
        "forward",
        "forward",
        f"the derivative of {_call(facts, 'forward')} comes out as NaN{given}",
    )
    yield "needed", "raised", f"anomaly mode stops this backward pass at {node}"


def _dtype(node: str, facts: dict[str, Any]) -> Telling:
    mix = " and ".join(facts.get("dtypes", ())) or "two dtypes"
    yield "typed", "typed", f"{facts.get('odd_dtype')} comes in here"
    yield "mixed", "forward", f"{_call(facts, 'forward')} accepts {mix} together"
    yield "needed", "raised", f"{node} does not" if node else f"{_call(facts, 'raised')} gets {mix}"


def _derivative(node: str, facts: dict[str, Any]) -> Telling:
    yield "forward", "forward", f"{_call(facts, 'forward')} runs a kernel that lacks the derivative"
    yield (
        "differentiated",
        "differentiated",
        "its backward is recorded here, to be differentiated in turn",
    )
    yield "needed", "raised", "the missing derivative is needed here"


def _function(node: str, facts: dict[str, Any]) -> Telling:
    yield "applied", "forward", f"the custom Function {_call(facts, 'forward')} is applied here"
    yield (
        "defined",
        "backward_definition",
        "its backward must return one gradient, or None, for each input, in that input's shape",
    )
    yield "needed", "raised", f"{node} runs and fails"


def _checkpoint(node: str, facts: dict[str, Any]) -> Telling:
    yield "checkpointed", "forward", "this function is run again during backward"
    yield (
        "diverged",
        "diverged",
        f"the second run first differs here, at {_call(facts, 'diverged')}",
    )
    yield "needed", "raised", "what is recomputed no longer matches what was saved"


def _unknown(node: str, facts: dict[str, Any]) -> Telling:
    yield "forward", "forward", f"this makes {node}"
    yield "raised", "raised", "the failure shows here"


KINDS: tuple[tuple[str, str, Callable[[str, dict[str, Any]], Telling], str], ...] = (
    ("in_place", "modified by an inplace operation", _in_place,
     "A tensor that backward needs is overwritten first."),
    ("second_backward", "through the graph a second time", _second_backward,
     "Backward goes through a graph that an earlier backward has freed."),
    ("unused_input", "not have been used in the graph", _unused,
     "A gradient is asked for a tensor that the output does not depend on."),
    ("no_grad_fn", "does not require grad", _no_graph,
     "The value to differentiate is not connected to anything that needs a gradient."),
    ("leaf_write", "leaf Variable that requires grad", _leaf,
     "A leaf tensor is changed in place while autograd is recording."),
    ("view_write", "is a view and|view was created in", _view,
     "A view that autograd cannot follow is changed in place."),
    ("inference_tensor", "[Ii]nference tensor", _inference,
     "A tensor made in inference mode is used outside it."),
    ("checkpoint", "^torch.utils.checkpoint: ", _checkpoint,
     "A checkpointed function does something else when it is run again."),
    ("nan", "returned nan values", _nan, "A derivative is NaN."),
    ("missing_derivative", "derivative for .* is not implemented", _derivative,
     "PyTorch has no formula for a derivative that is needed."),
    ("dtype", r"Found dtype|same dtype|expected (?:scalar type|dtype)|Input type", _dtype,
     "Tensors of different dtypes meet."),
)  # fmt: skip
CUSTOM = ("custom_function", "", _function, "A custom Function's backward fails.")
UNKNOWN = (
    "unknown",
    "",
    _unknown,
    "These lines are left when all that the failure can do without is gone.",
)


def source_lines(program: Program) -> dict[Origin, str]:
    lines = (line for text in program.sources.values() for line in text.lines())
    return {line.origin: line.string.strip() for line in lines if line.origin}


def explain(failure: Failure, original: Program, survivors: Iterable[Origin]) -> Explanation:
    known = (kind for kind in KINDS if re.search(kind[1], failure.message))
    kind, _, tell, summary = next(
        known, CUSTOM if "backward_definition" in failure.sites else UNKNOWN
    )
    lines = source_lines(original)

    def place(frame: Frame) -> Origin:
        return next(
            iter(original.origins_at(frame.path, frame.line)), Origin(frame.path, frame.line)
        )

    steps = []
    for role, site, text in tell(failure.node or "", failure.facts):
        stack = failure.sites.get(site, ())
        if not (users := [frame for frame in stack if frame.is_users]):
            continue
        if site == "raised" and not failure.is_exception:
            text = "the program was here at the time; for a crash that is only a hint"
        elif site == "raised" and failure.in_child:
            text += ", in a child process"
        inner = None if stack[0].is_users else stack[0]
        inner_source = inner and linecache.getline(
            failure.libraries.get(inner.path, ""), inner.line
        )
        callers = tuple(f"{frame.function} ({place(frame)})" for frame in users[1:])
        origin, library = place(users[0]), inner and f"{inner.path}:{inner.line}"
        steps.append(
            Step(
                role,
                str(origin),
                lines.get(origin, ""),
                text,
                callers,
                library,
                inner_source and inner_source.strip(),
            )
        )
    if kind == "unknown" or len(steps) < 2:
        named = {step.origin for step in steps}
        others = [it for it in survivors if str(it) not in named and it in lines]
        others = [it for it in others if not lines[it].startswith(("import ", "from "))]
        chosen = sorted(others[len(steps) - MOST_STEPS :], key=lambda it: it[:2])
        steps = [Step("involved", str(it), lines[it], "") for it in chosen] + steps
    return Explanation(kind, summary, tuple(steps))
