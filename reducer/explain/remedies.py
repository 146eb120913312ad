"""Standard remedies, as edits to the user's own text. None of them only silences the error."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.failure.outcome import Failure
from reducer.program.program import Program
from reducer.program.syntax import ATOM, keyword, method_name, strength
from reducer.program.text import Edit
from reducer.program.tree import Node, Tree

Remedy = tuple[str, list[Edit]]
SMALL_STATEMENTS = ("Assign", "AugAssign", "AnnAssign", "Expr", "Return")
PLACES = ("Name", "Attribute")
WITH_A_PURE_TWIN = frozenset(
    [
        "add",
        "sub",
        "mul",
        "div",
        "pow",
        "relu",
        "sigmoid",
        "tanh",
        "exp",
        "log",
        "sqrt",
        "abs",
        "neg",
        "clamp",
        "clip",
        "clamp_min",
        "clamp_max",
        "masked_fill",
        "masked_scatter",
        "scatter",
        "scatter_add",
        "index_add",
        "index_fill",
        "index_copy",
        "index_put",
        "addcmul",
        "addcdiv",
        "addmm",
        "lerp",
        "tril",
        "triu",
        "squeeze",
        "unsqueeze",
        "transpose",
        "t",
    ]
)


def remedies(kind: str, failure: Failure, program: Program) -> Iterator[tuple[str, Program]]:
    sites = {
        "in_place": (("overwritten", _out_of_place), ("forward", _clone_what_is_saved)),
        "view_write": (("raised", _out_of_place),),
        "leaf_write": (("raised", _out_of_place_for_a_leaf),),
        "second_backward": (("carried", _detach_state),),
    }
    if kind == "in_place" and failure.facts.get("optimizer") and not failure.facts.get("max_norm"):
        return  # Cloning the weights would run, on gradients of a model that no longer exists.
    for site, propose in sites.get(kind, ()):
        frame = next(iter(failure.sites.get(site, ())), None)
        if frame is None or frame.path not in program.sources:
            continue
        text = program.sources[frame.path]
        start, end = text.line_starts[frame.line - 1 : frame.line + 1]
        statements = [
            it for it in Tree(text).of(*SMALL_STATEMENTS) if it.start < end and start < it.end
        ]
        for statement in statements:
            for name, edits in propose(statement, failure, program):
                yield name, program.with_source(frame.path, text.edited(edits))


def _before(statement: Node, code: str) -> Edit:
    starts_line = (
        statement.parent.children[0] is statement and statement.parent.kind == "SimpleStatementLine"
    )
    return statement.preceded_by(code + (f"\n{statement.indent}" if starts_line else "; "))


def _written_container(statement: Node) -> Node | None:
    target = (statement.all("targets") or [statement])[0].get("target")
    if target is None or target.kind != "Subscript":
        return None
    while target.kind == "Subscript":
        target = target["value"]
    return target if target.kind in PLACES else None


def _out_of_place(statement: Node, failure: Failure, program: Program) -> Iterator[Remedy]:
    name = "write out of place"
    if container := _written_container(statement):
        yield name, [_before(statement, f"{container.code} = {container.code}.clone()")]
    elif statement.kind == "AugAssign":
        target, value = statement["target"], statement["value"]
        operand = value.text if strength(value) >= ATOM - 1 else "(" + value.bare + ")"
        operator = statement["operator"].code.strip()[:-1]
        yield (
            name,
            [statement.becomes(target.text + " = " + target.text + f" {operator} " + operand)],
        )
    for call in statement.walk("Call"):
        method, flag = method_name(call), keyword(call, "inplace")
        receiver = call["func"].get("value")
        if flag is not None:
            yield name, [flag["value"].becomes("False")]
        elif receiver is not None and method.endswith("_") and not method.endswith("__"):
            is_alone = call.parent is statement and statement.kind == "Expr"
            if method[:-1] in WITH_A_PURE_TWIN and (not is_alone or receiver.kind in PLACES):
                rebind = [statement.preceded_by(f"{receiver.code} = ")] * is_alone
                yield name, [*rebind, call["func"]["attr"].becomes(method[:-1])]
            elif receiver.kind in PLACES and receiver.code not in ("torch", "F"):
                yield name, [_before(statement, f"{receiver.code} = {receiver.code}.clone()")]
    if failure.facts.get("calls", {}).get(
        "overwritten" if "overwritten" in failure.sites else "raised", ""
    ).strip("_") in ("relu", "leaky_relu", "silu", "elu", "dropout", "hardtanh", "hardswish"):
        flags = [it for call in statement.tree.of("Call") if (it := keyword(call, "inplace"))]
        if edits := [it["value"].becomes("False") for it in flags if it["value"].code == "True"]:
            yield name, edits


def _out_of_place_for_a_leaf(
    statement: Node, failure: Failure, program: Program
) -> Iterator[Remedy]:
    # A manual update must stay in place, or the parameter would be left behind.
    if ".grad" in statement.code and statement.parent.kind == "SimpleStatementLine":
        step = "\t" if "\t" in statement.indent else "    "
        yield (
            "update with autograd off",
            [statement.preceded_by(f"with torch.no_grad():\n{statement.indent}{step}")],
        )


def _operands(statement: Node) -> list[Node]:
    def is_operand(node: Node) -> bool:
        holder = node.parent
        is_receiver = holder.kind == "Attribute" and holder.parent.get("func") is holder
        if holder.kind == "Arg":
            return holder["value"] is node
        return (is_receiver and holder["value"] is node) or holder.kind in (
            "BinaryOperation",
            "AugAssign",
            "Element",
        )

    found = statement.walk(*PLACES, "Subscript")
    return [it for it in found if is_operand(it) and it.code not in ("self", "torch", "F", "nn")]


def _clone_what_is_saved(statement: Node, failure: Failure, program: Program) -> Iterator[Remedy]:
    def cloned(node: Node) -> list[Edit]:
        return [node.becomes(node.text + node.own(".clone()"))]

    if not failure.facts.get("saved_output"):
        yield from (("clone what is saved", cloned(it)) for it in _operands(statement))
    elif (value := statement.get("value")) and strength(value) == ATOM:
        yield "hand on a clone of what is saved", cloned(value)


def _detach_state(statement: Node, failure: Failure, program: Program) -> Iterator[Remedy]:
    kept = next(iter(failure.sites.get("kept", ())), None)
    if not failure.facts.get("is_state") or kept is None or kept.path not in program.sources:
        return
    # Only what the program itself stores is state; detaching anything else would stop training.
    stored = program.sources[kept.path].line(kept.line).string.partition("=")[0]
    names = [name.strip(" ()+-*/") for name in stored.split(",")]
    for place in dict.fromkeys(it.code for it in _operands(statement) if it.code in names):
        yield "detach carried state", [_before(statement, f"{place} = {place}.detach()")]
        pair = f"{place} = tuple(part.detach() for part in {place})"
        yield "detach carried state", [_before(statement, pair)]
