"""Write hooks, checkpointed functions and compiled functions as functions with flat bodies."""

from __future__ import annotations

import re
from dataclasses import dataclass

from reducer.passes.flatten import spelling
from reducer.passes.flatten.plans import Plan
from reducer.passes.flatten.recompute import Recomputation
from reducer.passes.flatten.script import Block, Line, Variable
from reducer.passes.flatten.sources import Sources
from reducer.passes.flatten.trace import Event, Invocation, Mode, Trace
from reducer.passes.flatten.writer import Writer
from reducer.program.text import INDENT, Text

CLOSED = ("torch.jit.script", "torch.jit.trace")  # These cannot read tensors from outside.
# Their functions take whatever they are called with, so unused arguments can go.
FREE_FORM = (*CLOSED, "torch.compile", "torch.utils.checkpoint.checkpoint")
CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "determinism_check")


@dataclass
class Function:
    name: str
    positions: list[int]  # of the recorded arguments that it takes
    borrowed: list[Variable]
    takes_borrowed: bool
    result: Variable | None  # set where it returns something other than it did
    reaches_failure: bool


def flatten(trace: Trace, plan: Plan, sources: Sources) -> Text:
    writer, top = CallbackWriter(trace, plan, sources), Block()
    inner = {inner for event in writer.events for inner in trace.body_of(event)}
    for event in writer.events:
        if event not in inner:
            writer.write(top, event)
    return writer.finish(top)


class CallbackWriter(Writer):
    def __init__(self, trace: Trace, plan: Plan, sources: Sources) -> None:
        super().__init__(trace, plan, sources)
        self.kept = set(self.events)
        self.functions: dict[int | None, Function] = {}

    def write(self, block: Block, event: Event) -> None:
        if event.callback is None:
            super().write(block, event)
        elif event.kind == "call":
            self.bind(block, event, self.expression(block, event, self.define(block, event).name))
        else:
            if event.callback not in self.functions:
                self.functions[event.callback] = self.define(block, event)
            self.call(block, event, self.functions[event.callback])

    def chosen_invocation(self, event: Event) -> Invocation:
        invocations = self.trace.invocations_of(event)
        if not invocations:
            return Invocation(-1, "hook", -1, Mode(), [-1], "None", [])
        if event.kind == "region":
            return invocations[0]
        return max(
            reversed(invocations),
            key=lambda it: self.roles.keys() & set(self.trace.bodies[it.number]) != set(),
        )

    def define(self, outer: Block, event: Event) -> Function:
        invocation = self.chosen_invocation(event)
        block = Block(outer, invocation.mode)
        given = event.args[1:] if event.kind == "region" else event.args
        names = []
        for position, value in enumerate(invocation.parameters):
            names.append(self.names.new("grad" if event.kind == "call" else "x"))
            argument = given[position] if position < len(given) and event.kind != "call" else None
            if value is not None:
                is_tensor = isinstance(argument, list) and argument[0] == "tensor"
                grad = not is_tensor or event.uses[argument[1]].tensor.requires_grad  # type: ignore[index]
                block.variables[value] = Variable(names[-1], grad, frozenset(names[-1:] * grad))
        self.used.update(use.value for use in invocation.uses)
        self.write_body(block, event, invocation)
        result = self.write_return(block, event, invocation)
        body = block.text()
        positions = [
            position
            for position, value in enumerate(invocation.parameters)
            if event.function not in FREE_FORM
            or (
                value is not None
                and (event.kind == "region" or re.search(rf"\b{names[position]}\b", body.string))
            )
        ]
        borrowed, closed = list(block.borrowed.values()), event.function in CLOSED
        listed = [names[it] for it in positions] + [it.name for it in borrowed if closed]
        name = self.names.new(invocation.name if invocation.name.isidentifier() else "function")
        text = f"def {name}({', '.join(listed)}):\n" + body.indented(INDENT)
        reaches = any(variable.reaches_failure for variable in block.latest)
        function = Function(name, positions, borrowed, closed, result, reaches)
        if event.kind == "wrapped":
            text = self.wrapped(outer, event, function, text)
        outer.lines.append(Line(text))
        return function

    def write_body(self, block: Block, event: Event, invocation: Invocation) -> None:
        invocations = self.trace.invocations_of(event)
        if self.trace.roles.get("checkpointed") is event and len(invocations) == 2:
            self.write_both_runs(block, Recomputation(self.trace, *invocations))
            return
        for inner in self.trace.bodies[invocation.number]:
            if inner in self.kept:
                self.write(block, inner)

    def write_return(self, block: Block, event: Event, invocation: Invocation) -> Variable | None:
        found = [block.find(use.value) for use in invocation.uses]
        root = block.best_root()
        is_cut = not found or not all(found)
        is_off_path = (
            root and root.reaches_failure and not any(it and it.reaches_failure for it in found)
        )
        result = root if event.kind != "call" and (is_cut or is_off_path) else None
        if result is not None:
            code = result.name + (".sum()" if "func.grad" in (event.function or "") else "")
        else:
            uses = invocation.uses
            code = spelling.argument(
                invocation.returned, lambda it: self.variable(block, uses[it]).name
            )
        block.lines.append(Line(Text.new(f"return {code}\n")))
        return result

    def write_both_runs(self, block: Block, runs: Recomputation) -> None:
        """One body for both runs. A list holds what the first run leaves for the second."""
        state, carried = self.names.new("earlier"), list[int]()
        block.top.lines.append(Line(Text.new(f"{state} = []\n")))

        def recomputed(event: Event, first: Event | None) -> str:
            def name(index: int) -> str:
                use = event.uses[index]
                if use.value in runs.first_values and use.value in block.variables:
                    carried.extend({use.value} - set(carried))
                    return f"{state}[{carried.index(use.value)}]"
                twin = runs.twins.get(use.value)
                if found := block.find(use.value if twin is None else twin):
                    return found.name
                is_paired = first is not None and index < len(first.uses)
                return self.variable(block, first.uses[index] if first and is_paired else use).name

            return spelling.call(event, name)

        for event in (it for it in runs.events if it in self.kept):
            if event in runs.only_again:
                stand_in = runs.stand_ins.get(event.outputs[0][1].value) if event.outputs else None
                other = self.variable(block, stand_in).name if stand_in else "None"
                self.used.update(use.value for _, use in event.outputs[:1])
                more = [self.variable(block, stand_in)] if stand_in else []
                self.bind(block, event, f"{recomputed(event, None)} if {state} else {other}", more)
                if stand_in:
                    block.variables[stand_in.value] = block.variables[event.outputs[0][1].value]
                continue
            code = self.expression(block, event)
            again = recomputed(runs.repeats[event], event) if event in runs.repeats else code
            differs = again != code and len(event.outputs) == 1
            self.bind(block, event, f"{again} if {state} else {code}" if differs else code)
        for name in [block.variables[value].name for value in carried] or ["None"]:
            block.lines.append(Line(Text.new(f"{state}.append({name})\n")))

    def arguments(self, block: Block, event: Event, function: Function) -> list[str]:
        given = event.args[1:] if event.kind == "region" else event.args
        chosen = [given[position] for position in function.positions if position < len(given)]
        listed = spelling.argument_list(
            chosen, {}, lambda it: self.variable(block, event.uses[it]).name
        )
        return listed + [it.name for it in function.borrowed if function.takes_borrowed]

    def wrapped(self, block: Block, event: Event, function: Function, definition: Text) -> Text:
        options = spelling.argument_list(event.options["args"], event.options["kwargs"], str)
        if event.function in ("torch.jit.script", "torch.compile"):
            listed = f"({', '.join(options)})" if options else ""
            return f"@{event.function}{listed}\n" + definition
        if event.function == "torch.jit.trace":
            options = [f"[{', '.join(self.arguments(block, event, function))}]"]
        inner, function.name = function.name, self.names.new("model")
        return definition + f"{function.name} = {event.function}({', '.join([inner, *options])})\n"

    def call(self, block: Block, event: Event, function: Function) -> None:
        listed = self.arguments(block, event, function)
        if event.kind == "region":
            options = {key: it for key, it in event.kwargs.items() if key in CHECKPOINT_OPTIONS}
            listed = [function.name, *listed, *spelling.argument_list([], options, str)]
        code = f"{event.function if event.kind == 'region' else function.name}({', '.join(listed)})"
        inside = Variable("", reaches_failure=function.reaches_failure)
        more = [*function.borrowed, inside]
        if function.result is None:
            self.bind(block, event, code, more)
            return
        name = self.names.new(self.sources.name(event.stack))
        derived = self.derived(block, event, more)
        self.add(block, f"{name} = {code}", event)
        if event.mode.grad:
            block.latest.append(derived._replace(name=name, differentiable=True))
