"""Write the calls that a plan keeps."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.failure.outcome import stack_from
from reducer.passes.flatten import spelling
from reducer.passes.flatten.plans import Plan
from reducer.passes.flatten.script import Block, Line, Names, Variable
from reducer.passes.flatten.sources import Sources
from reducer.passes.flatten.trace import Event, Mode, Trace, Use
from reducer.program.text import Text

UNPACKED = 4  # outputs of one call; more are picked by index
MODULE_HOOK = "BackwardHookFunction"
NONE: frozenset[str] = frozenset()


class Writer:
    """Straight-line code. `CallbackWriter` adds the calls that take a function."""

    def __init__(self, trace: Trace, plan: Plan, sources: Sources) -> None:
        self.trace, self.plan, self.sources = trace, plan, sources
        self.names = Names()
        self.preamble: dict[str, Text] = {}
        self.roles = {event: role for role, event in reversed(trace.roles.items())}
        self.forward = trace.roles.get("forward")
        kept = trace.in_order(plan.kept)
        classes = {event.serial for event in kept if event.kind == "function"}
        self.events = [
            event
            for event in kept
            if not any(it.serial in classes for it in trace.enclosing(event))
        ]
        self.written = {it for event in self.events if event.mode.grad for it in event.writes}
        self.used = {use.value for event in self.events for use in event.uses}
        for event in self.events:
            if event.kind == "function":
                self.define_class(event)

    def finish(self, block: Block) -> Text:
        settings = [*self.trace.settings]
        body = block.text()
        if "torch.randn(" in body.string or "dropout(" in body.string:
            settings.append("torch.manual_seed(0)")
        imports = ["import torch\n"]
        if re.search(r"\bF\.", body.string):
            imports.append("import torch.nn.functional as F\n")
        for event in self.events:
            module = (event.function or "").rpartition(".")[0]
            if module in self.sources.facts.late_modules or module.partition(".")[0] not in (
                "torch",
                "",
            ):
                imports.append(f"import {module}\n")
        kept = (text for code, text in self.preamble.items() if code not in imports)
        head = "".join(dict.fromkeys(imports)) + Text.join(kept)
        return head + "".join(f"{setting}\n" for setting in settings) + body

    def add(self, block: Block, code: str, event: Event, with_mode: bool = True) -> None:
        origin = self.sources.origin(event.stack, self.roles.get(event, ""))
        mode = event.mode
        if not any(use.tensor.requires_grad for use in event.uses) and not mode.inference:
            mode = mode._replace(grad=block.mode.grad)
        block.lines.append(Line(Text.new(code + "\n", origin), mode if with_mode else None))

    def variable(self, block: Block, use: Use) -> Variable:
        """The variable that holds a tensor; a fresh one if the call that made it was cut."""
        if found := block.find(use.value):
            return found
        tensor, exact = use.tensor, self.plan.exact
        maker = self.trace.events.get(use.maker)
        is_temporary = maker is not None and any(
            it.stack == use.stack
            and it.serial > use.maker
            and use.value in (u.value for u in it.uses)
            for it in self.events
        )
        name = self.names.new("x" if is_temporary else self.sources.name(use.stack))
        code = tensor.source(self.plan.fill, exact or use.storage in self.written, exact)
        origin = self.sources.origin(use.stack, "made" if use.value == self.trace.subject else "")
        mode = Mode(grad=False, inference=True) if tensor.inference else None
        block.top.lines.append(Line(Text.new(f"{name} = {code}\n", origin), mode))
        leaves = frozenset([name] if tensor.requires_grad else [])
        block.top.variables[use.value] = Variable(name, tensor.requires_grad, leaves)
        return self.variable(block, use)

    def write(self, block: Block, event: Event) -> None:
        if event.is_backward and self.write_rerooted(block, event):
            return
        if (
            event.kind == "grad"
            and self.trace.subject is not None
            and self.roles.get(event) == "raised"
        ):
            places = [it for it, use in enumerate(event.uses) if use.value == self.trace.subject]
            if places and places[0]:
                event = self.alike(event, args=[event.args[0], ["tensor", places[0]]], outputs=[])
        self.bind(block, event, self.expression(block, event))

    def alike(self, event: Event, **changes: object) -> Event:
        changed = replace(event, **changes)  # type: ignore[arg-type]
        self.roles[changed] = self.roles.get(event, "")
        self.forward = changed if self.forward is event else self.forward
        return changed

    def expression(self, block: Block, event: Event, callback: str = "") -> str:
        def name(index: int) -> str:
            return self.variable(block, event.uses[index]).name

        if event.kind == "function":
            return self.apply_function(event, name)
        # `x += 1` would make an outer `x` local.
        is_local = block.outer is None or not event.uses or event.uses[0].value in block.variables
        return spelling.call(event, name, callback, may_rebind=is_local)

    def derived(self, block: Block, event: Event, more: list[Variable]) -> Variable:
        """What the results of a call inherit from its inputs."""
        inputs = [it for use in event.uses if (it := block.find(use.value))] + more
        leaves = frozenset().union(*(it.leaves for it in inputs))
        reaches = event is self.forward or any(it.reaches_failure for it in inputs)
        return Variable("", bool(leaves), leaves, reaches)

    def bind(
        self, block: Block, event: Event, code: str, more: list[Variable] | None = None
    ) -> None:
        derived = self.derived(block, event, more or [])
        base = self.sources.name(event.stack, "y")
        if event.writes and not event.outputs and event.mode.grad:
            written = next(use for use in event.uses if use.storage in event.writes)
            if found := block.find(written.value):
                block.bind(written.value, derived._replace(name=found.name))
        wanted = [it for it in event.outputs if it[1].value in self.used] or sorted(
            event.outputs, key=lambda output: not output[1].tensor.requires_grad
        )[:1]
        names = {}
        for path, use in wanted:
            name = names[tuple(path)] = self.names.new(base)
            grad = use.tensor.requires_grad
            leaves = frozenset([name] if use.tensor.leaf else derived.leaves) if grad else NONE
            block.bind(use.value, Variable(name, grad, leaves, grad and derived.reaches_failure))
        paths = [tuple(path) for path, _ in event.outputs]
        if (
            len(names) > 1
            and paths == [(it,) for it in range(len(paths))]
            and len(paths) <= UNPACKED
        ):
            self.add(block, f"{', '.join(names.get(path, '_') for path in paths)} = {code}", event)
            return
        if len(names) != 1:
            whole = self.names.new("parts") if names else ""
            self.add(block, f"{whole} = {code}" if whole else code, event)
            code = whole
        for place, name in names.items():
            self.add(block, f"{name} = {code}{''.join(f'[{key!r}]' for key in place)}", event)

    def write_rerooted(self, block: Block, event: Event) -> bool:
        """Start a backward pass nearer to the failure, where the way to its root was cut."""
        recorded = block.find(event.uses[0].value) if event.uses else None
        root = block.best_root()
        if root is None or (self.forward is None and self.roles.get(event) and recorded):
            return False
        if recorded is not None and (recorded.reaches_failure or not root.reaches_failure):
            is_whole = event.kind == "backward" or all(block.find(it.value) for it in event.uses)
            if is_whole:
                return False
        flags = {
            flag: event.kwargs.get(flag) == "True" for flag in ("create_graph", "retain_graph")
        }
        if flags["create_graph"] and event.kind == "grad" and root.leaves:
            name = self.names.new(self.sources.name(event.stack))
            call = f"torch.autograd.grad({root.name}.sum(), {min(root.leaves)}, create_graph=True)"
            self.add(block, f"{name} = {call}[0]", event)
            block.latest.append(root._replace(name=name))
        else:
            listed = ", ".join(f"{flag}=True" for flag, is_set in flags.items() if is_set)
            self.add(block, f"{root.name}.sum().backward({listed})", event)
        return True

    def define_class(self, event: Event) -> None:
        name, definition = event.function or "", stack_from(event.definition)
        if name == MODULE_HOOK:
            texts = [
                Text.new(
                    "hooked = torch.nn.Identity()\nhooked.register_full_backward_hook(print)\n"
                )
            ]
        elif definition and definition[0].path in self.sources.program.sources:
            texts = self.sources.class_with_needs(name, definition[0])
        else:
            texts = [Text.new(f"from {event.module} import {name}\n")]
        for text in texts:
            self.preamble.setdefault(text.string, text)
            self.names.taken.update(re.findall(r"(?m)^(?:def |class )?(\w+)", text.string))

    def apply_function(self, event: Event, name: spelling.Namer) -> str:
        listed = ", ".join(spelling.argument_list(event.args, event.kwargs, name))
        if event.function == MODULE_HOOK:
            return (
                f"[hooked(x) for x in [{listed}]]" if len(event.args) > 1 else f"[hooked({listed})]"
            )
        return f"{event.function}.apply({listed})"
