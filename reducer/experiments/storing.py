"""Follow a call's result through the source, to the statement that keeps it."""

from __future__ import annotations

from reducer.experiments.base import Scene
from reducer.probe.wire.trace import Call, Stack
from reducer.program.syntax import method_name, parameters
from reducer.program.tree import Node

ADDING = (
    "append",
    "appendleft",
    "extend",
    "add",
    "setdefault",
    "register_buffer",
    "put",
    "setattr",
)


def targets(statement: Node) -> list[Node]:
    """The names, attributes and items that it assigns to."""
    whole = [it.get("target") for it in statement.all("targets") or [statement]]
    found: list[Node] = []
    for target in filter(None, whole):
        parts = [it["value"] for it in target.all("elements")]
        found += parts or [target]
    return found


def stores(statement: Node) -> bool:
    """Whether it puts a value where that outlives the function."""
    if statement.kind == "Expr":
        return statement["value"].kind == "Call" and method_name(statement["value"]) in ADDING
    return any(it.kind in ("Attribute", "Subscript") for it in targets(statement))


def _later_store(statement: Node) -> Node | None:
    """In the same function, by way of its variables."""
    names = {it.code for it in targets(statement)}
    scope = statement.inside("FunctionDef") or statement.tree.root
    for later in scope.walk("Assign", "AugAssign", "Expr"):
        value = later.get("value")
        if (
            later.start > statement.start
            and value
            and later.inside("FunctionDef") is statement.inside("FunctionDef")
        ):
            taken = (
                it
                for it in value.walk("Name")
                if it.code in names and it.parent.kind != "Attribute"
            )
            is_whole = any(
                it.parent.kind in ("Assign", "Element", "Arg", "DictElement")
                and not (it.parent.kind == "Arg" and later.kind != "Expr")
                for it in taken
            )
            if is_whole and stores(later):
                return later
    return None


def line_that_writes(scene: Scene, write: Call) -> Stack:
    """A helper that writes to its argument only does as its caller says."""
    stack = write.stack
    while len(stack) > 1 and (statements := scene.statements(stack)):
        function, names = statements[0].inside("FunctionDef"), list(statements[0].walk("Name"))
        given = {it["name"].code for it in parameters(function)} - {"self"} if function else set()
        if not names or names[0].code not in given:
            break
        stack = stack[1:]
    return stack


def line_that_keeps(scene: Scene, call: Call) -> Stack:
    """The innermost store of its result. Without one, the outermost assignment on its stack."""
    assigned = call.stack
    later_calls = {
        it.stack[-depth:]
        for it in scene.trace.since(call)
        if it.is_backward
        for depth in range(1, len(it.stack) + 1)
    }
    for stack in (call.stack[at:] for at in range(len(call.stack))):
        if stack in later_calls:  # This line is still running in the next step.
            break
        for statement in scene.statements(stack):
            if stores(statement):
                return stack
            if later := _later_store(statement):
                return scene.frame_of(later, stack)
            assigned = stack if targets(statement) else assigned
        if any(it[0][::2] == stack[0][::2] for it in later_calls):  # The training loop is here.
            break
    return assigned
