"""What a cause is given, and what it gives back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from reducer.probe.wire.job import Job
from reducer.probe.wire.trace import NESTED, Call, Frame, Module, Stack, Use
from reducer.program.program import Program
from reducer.program.text import Edit, Origin, Text
from reducer.program.tree import Node
from reducer.symptoms.base import Finding

# The loosest `--match` under which a candidate must keep a step. Context only explains.
Weight = Literal["site", "cause", "context"]
SPOKEN = {
    "__setitem__": "item assignment",
    "__getitem__": "indexing",
    "__float__": "`float`",
    "__bool__": "the test for truth",
    "step": "the optimizer's step",
}


@dataclass(frozen=True)
class Step:
    role: str
    stack: Stack
    text: str
    weight: Weight = "site"
    call: Call | None = None  # what a flat program must hold for it
    module: str | None = None
    tensor: str | None = None
    is_culprit: bool = False  # the step to change


@dataclass(frozen=True)
class Remedy:
    """An edit to the user's text. It is offered only if a run bears it out."""

    name: str
    stack: Stack
    propose: Callable[[Node], Iterable[list[Edit]]]  # from a statement on that line
    reference: str = ""  # the watcher under which the original gets past its failure
    has_right_gradients: bool = True  # whether that run's gradients are right, or only its values
    on_purpose: str = ""  # what it changes about the gradients
    changes_loss: bool = False  # of the failing step, which was computed from stale values
    only_adds_gradients: bool = False  # if it changes others too, the cut was there for them
    ends_a_write: bool = False  # if the loss then differs, other code reads what was written
    is_for_one_optimizer: bool = False  # with several, each loss may be meant for only one of them


@dataclass(frozen=True)
class Loop:
    """One round of calls that, repeated, makes the failure."""

    calls: frozenset[Call]
    carried: dict[int, int]  # a value that the round makes: the one that it takes the place of
    before: frozenset[Call] = frozenset()


@dataclass(frozen=True)
class Control:
    """How to take the cause out of a running program, after which its check must pass."""

    call: Call
    way: str  # one of `probe.watch.without_cause.WAYS`

    def job(self, job: Job, original: Program, candidate: Program) -> Job:
        origins, frame = set(original.origins_of(self.call.stack)), self.call.stack[0]
        every = (
            (path, at, line)
            for path, text in candidate.sources.items()
            for at, line in enumerate(text.lines(), 1)
        )
        lines = [f"{path}:{at}" for path, at, line in every if origins.intersection(line.origins)]
        lines += [] if frame.is_users else [f"{frame.path}:{frame.line}"]
        return replace(
            job,
            level="calls",
            watch=("without_cause",),
            culprit=self.call.name,
            culprit_is=self.way,
            culprit_lines=tuple(lines),
        )


@dataclass(frozen=True)
class Diagnosis:
    """Why a finding came about, what a candidate must keep of that, and what to do."""

    kind: str
    summary: str
    steps: tuple[Step, ...]
    advice: str = ""
    party: str = "program"  # or pytorch, or unknown
    traits: tuple[str, ...] = ()  # what else `--match cause` keeps
    remedies: tuple[Remedy, ...] = ()
    also: tuple[Call, ...] = ()  # calls that a flat program needs, though no step names them
    subject: Use | None = None  # the tensor that it is all about
    loop: Loop | None = None
    core: tuple[Call, ...] = ()  # where given, all the calls that a flat program starts from
    script: Text | None = None  # a whole program, for a cause that lies in no call
    control: Control | None = None
    missing: str = ""  # a step that the trace does not hold
    needs_source: bool = False  # whether the recorded calls alone cannot show the failure as it is
    keeps_forward: bool = True  # whether the call that made the failing node is part of the bug

    @property
    def gap(self) -> str:
        return f"the recorded calls do not show {self.missing}, so the explanation lacks it"


@dataclass(frozen=True)
class Cause:
    pattern: str  # in the message
    diagnose: Callable[[Evidence], Diagnosis | None]
    rank: int = 0  # a cause that takes many messages goes after the particular ones
    symptom: str = "raises"


@dataclass
class Evidence:
    """A finding and its trace, with the questions and phrases that causes share."""

    finding: Finding
    program: Program
    node: str = field(init=False)

    def __post_init__(self) -> None:
        alarm, self.trace = self.finding.alarm, self.finding.trace
        self.message = alarm.message if alarm else self.finding.message
        self.failing, self.forward = self.trace.marked("raised"), self.trace.marked("forward")
        self.node = self.finding.node_name or "backward"

    def origin(self, call: Call) -> Origin | None:
        return next(iter(self.program.origins_of(call.stack)), None)

    def is_same_line(self, one: Call, other: Call) -> bool:
        first, second = (set(self.program.origins_of(it.stack)) for it in (one, other))
        return bool(first & second) and one.name == other.name

    def module(self, call: Call | None) -> Module | None:
        return self.trace.modules[call.module] if call and call.module >= 0 else None

    def layer(self, call: Call | None) -> Module | None:
        """The layer of torch's own that made the call."""
        module = self.module(call)
        return module if module and module.is_torchs and module.kind != "Sequential" else None

    def said(self, call: Call | None) -> str:
        """A call as its author knows it."""
        if call is None:
            return "this line"
        if layer := self.layer(call):
            article = "an" if re.match(r"[AEIO]|[LMNR][A-Z1][A-Z]", layer.kind) else "a"
            name = layer.name.replace("._orig_mod", "")  # what `torch.compile` wraps it in
            is_named = name not in ("", layer.kind)
            return f"`{name}` ({article} `{layer.kind}`)" if is_named else f"the `{layer.kind}`"
        through = self.trace.sites[call.site].through.removesuffix(".__init__")
        return f"`{through}`" if through else SPOKEN.get(call.name, f"`{call.name}`")

    def name(self, use: Use | None) -> str | None:
        """The program's name for a tensor, or for the one that it is a view of."""
        while use is not None and use.value not in self.trace.names:
            maker, storage = self.trace.maker(use), use.storage
            use = next((it for it in maker.uses if it.storage == storage), None) if maker else None
        return self.trace.names[use.value] if use else None

    def named(self, use: Use | None, otherwise: str = "this tensor") -> str:
        return f"`{name}`" if (name := self.name(use)) else otherwise

    def assigned(self, use: Use, maker: Call) -> str:
        """Like `named`, for a tensor that outlives its line, and so is that line's result."""
        path, line = maker.stack[0][:2] if maker.stack else ("", 0)
        text = self.program.sources[path].line(line).string if path in self.program.sources else ""
        target = re.match(r"\s*([\w.]+) *[-+*/]?=[^=]", text)
        return self.named(use, f"`{target[1]}`" if target else "this tensor")

    def at(
        self,
        role: str,
        call: Call | None,
        text: str,
        weight: Weight = "site",
        use: Use | None = None,
    ) -> Step:
        """A step at a call. It is dropped if the call is unknown."""
        module = self.module(call)
        stack = call.stack if call else ()
        return Step(
            role, stack, text, weight, call, (module and module.name) or None, self.name(use)
        )

    def blame(
        self, role: str, call: Call | None, text: str, use: Use | None = None
    ) -> Iterator[Step]:
        """The step to change. In a layer of torch's, the line to change is where that was built."""
        layer = self.layer(call)
        if layer is not None and call is not None and layer.built[:1] != call.stack[:1]:
            yield Step(
                "built",
                layer.built,
                f"{self.said(call)} is built here",
                "context",
                module=layer.name or None,
            )
        yield replace(self.at(role, call, text, use=use), is_culprit=True)

    def made(self, role: str, use: Use | None, text: str, weight: Weight = "site") -> Step:
        """A step at the making of a tensor, which a fresh one may stand for."""
        stack = self.trace.sites[use.site].stack if use else ()
        return Step(role, stack, text, weight, tensor=self.name(use))

    def switched(self, call: Call | None, text: str) -> Step:
        """A step at the `with` or decorator that set the mode of a call."""
        return Step("mode", self.trace.sites[call.switched].stack if call else (), text, "context")

    def in_forward(self, role: str, text: str, use: Use | None = None) -> Step:
        stack = self.finding.node.forward if self.finding.node else ()
        return replace(self.at(role, self.forward, text, use=use), stack=stack)

    def raised(self, text: str, role: str = "needed") -> Step:
        text += ", in a child process" * self.finding.in_child
        return replace(self.at(role, self.failing, text), stack=self.finding.stack)

    def context(self) -> Iterator[Step]:
        """Why autograd was on at all, where the failing node was made inside a backward pass."""
        outer = self.trace.enclosing(self.forward) if self.forward else ()
        backward = next((it for it in outer if it.is_backward), None)
        if self.forward and backward and backward.flag("create_graph"):
            hook = self.trace.owners.get(self.forward.within)
            text = "this hook runs the code below inside a backward pass"
            yield Step("context", hook.stack if hook else (), text, "context")
            text = "`create_graph=True` leaves autograd on inside that pass, so what runs there is recorded too"
            yield Step("context", backward.stack, text, "context")

    def line_with(self, pattern: str, near: Stack = ()) -> Stack:
        """For a step that no call stands on: the only line that matches, or the one in `near`."""
        files = self.program.sources.items()
        lines = (
            (path, at, line) for path, text in files for at, line in enumerate(text.lines(), 1)
        )
        found = [
            Frame(path, at, "", True) for path, at, line in lines if re.search(pattern, line.string)
        ]
        found = [it for it in found if any(it[:2] == own[:2] for own in near)] or found
        return tuple(found) if len(found) == 1 else ()

    def subject(self) -> Use | None:
        """The tensor that an alarm names."""
        value = self.finding.alarm.subject if self.finding.alarm else -1
        return next(
            (it for call in self.trace.calls for it in call.uses if it.value == value), None
        )

    def roots(self, backward: Call | None) -> list[Use]:
        return backward.tensors(0, "outputs") if backward else []

    def graph_of(self, uses: Iterable[Use]) -> list[Call]:
        """The calls that backward from these tensors goes through."""
        return self.trace.ancestry(uses, lambda use: use.tensor.requires_grad)

    def takers(self, backward: Call | None) -> dict[int, tuple[Call, Use]]:
        """By value: the tensors that go into a pass's graph, each with a call that takes it."""
        graph = self.graph_of(self.roots(backward))
        return {use.value: (call, use) for call in graph for use in call.uses}


def shape(use: Use) -> str:
    return "ragged" if use.tensor.layout == NESTED else str(tuple(use.tensor.shape))


def dtype(use: Use) -> str:
    return use.tensor.dtype.removeprefix("torch.")
