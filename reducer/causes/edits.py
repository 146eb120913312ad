"""The edits that remedies are made of. Each proposes changes to one statement of the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from reducer.program.normalise import LEAD
from reducer.program.syntax import ATOM, keyword, method_name, strength
from reducer.program.text import Edit, Text
from reducer.program.tree import Node, Tree

Proposals = Iterator[list[Edit]]
PLACES = ("Name", "Attribute")
MODULES = ("self", "torch", "F", "nn")
WITH_A_PURE_TWIN = (
    "add", "sub", "mul", "div", "pow", "relu", "sigmoid", "tanh", "exp", "log", "sqrt", "abs", "neg",
    "clamp", "clip", "clamp_min", "clamp_max", "masked_fill", "masked_scatter", "scatter",
    "scatter_add", "index_add", "index_fill", "index_copy", "index_put", "addcmul", "addcdiv",
    "addmm", "lerp", "tril", "triu", "squeeze", "unsqueeze", "transpose", "t", "elu", "leaky_relu",
)  # fmt: skip


def line_before(tree: Tree, at: int, code: str) -> Edit:
    """`at` is the first token of a line."""
    source = tree.text.string
    indent = source[source.rfind("\n", 0, at) + 1 : at]
    return Edit(at, at, Text.new(f"{code}\n{indent}", tree.text.origins[at]))


def before(statement: Node, code: str) -> Edit:
    parent = statement.parent
    is_inline = parent.kind == "SimpleStatementLine" and parent.children[0] is not statement
    if is_inline or parent.kind == "SimpleStatementSuite":
        return statement.preceded_by(f"{code}; ")
    lead = LEAD.match(statement.tree.text.string, statement.start)
    return line_before(statement.tree, lead.end() if lead else statement.start, code)


def followed_by(node: Node, code: str) -> list[Edit]:
    text = node.text if strength(node) >= ATOM else "(" + node.bare + ")"
    return [node.becomes(text + node.own(code))]


def operands(statement: Node) -> list[Node]:
    def is_operand(node: Node) -> bool:
        holder = node.parent
        if holder.kind == "Arg":
            return holder["value"] is node
        if holder.kind == "Attribute":
            return holder.parent.get("func") is holder and holder["value"] is node
        is_target = holder.parent.parent.kind == "AssignTarget" or holder.get("target") is node
        return holder.kind in ("BinaryOperation", "AugAssign", "Element") and not is_target

    found = statement.walk(*PLACES, "Subscript")
    return [
        it
        for it in found
        if is_operand(it) and it.code.partition(".")[0] not in MODULES[1:] and it.code != "self"
    ]


def on_operands(code: str) -> Callable[[Node], Proposals]:
    return lambda statement: (followed_by(it, code) for it in operands(statement))


def on_result(code: str) -> Callable[[Node], Proposals]:
    def propose(statement: Node) -> Proposals:
        if statement.kind in ("Assign", "AnnAssign", "Return") and (
            value := statement.get("value")
        ):
            yield followed_by(value, code)

    return propose


def with_keywords(function: str, **settings: str) -> Callable[[Node], Proposals]:
    def propose(statement: Node) -> Proposals:
        for call in statement.walk("Call"):
            if method_name(call) != function:
                continue
            given = {name: keyword(call, name) for name in settings}
            edits = [it["value"].becomes(settings[name]) for name, it in given.items() if it]
            added = [f"{name}={settings[name]}" for name, it in given.items() if not it]
            if added and (arguments := call.all("args")):
                last = arguments[-1]["value"]
                edits.append(Edit(last.end, last.end, last.own(", " + ", ".join(added))))
            elif added:
                edits.append(Edit(call.end - 1, call.end - 1, call.own(", ".join(added))))
            yield edits

    return propose


def not_in_place(statement: Node) -> Proposals:
    """`inplace=True`, by keyword or as a layer's last argument."""
    for call in statement.walk("Call"):
        flags = [keyword(call, "inplace")] if keyword(call, "inplace") else call.all("args")[-1:]
        if flags and flags[0] and flags[0]["value"].code == "True":
            if (
                keyword(call, "inplace")
                or "LU" in method_name(call)
                or "Dropout" in method_name(call)
            ):
                yield [flags[0]["value"].becomes("False")]


def out_of_place(statement: Node) -> Proposals:
    target = (statement.all("targets") or [statement])[0].get("target")
    if target is not None and target.kind == "Subscript":
        while target.kind == "Subscript":
            target = target["value"]
        if target.kind in PLACES:
            yield [before(statement, f"{target.code} = {target.code}.clone()")]
    elif target is not None and statement.kind == "AugAssign":
        value, operator = statement["value"], statement["operator"].code.strip()[:-1]
        binds = strength(value) >= ATOM - 1 or (operator in "+-" and _is_product(value))
        operand = value.text if binds else "(" + value.bare + ")"
        yield [_assigned(statement, target.text, f" {operator} " + operand)]
    yield from not_in_place(statement)
    for call in statement.walk("Call"):
        method, receiver = method_name(call), call["func"].get("value")
        if receiver is not None and method.endswith("_") and not method.endswith("__"):
            is_alone = call.parent is statement and statement.kind == "Expr"
            if method[:-1] in WITH_A_PURE_TWIN and (not is_alone or receiver.kind in PLACES):
                rebind = [statement.preceded_by(f"{receiver.code} = ")] * is_alone
                yield [*rebind, call["func"]["attr"].becomes(method[:-1])]
            elif receiver.kind in PLACES and receiver.code not in MODULES:
                yield [before(statement, f"{receiver.code} = {receiver.code}.clone()")]


def _assigned(update: Node, name: Text, rest: Text) -> Edit:
    """A statement's own span holds the semicolon after it, which has to stay."""
    return Edit(update.start, update["value"].end, name + " = " + name + rest)


def _is_product(node: Node) -> bool:
    return node.kind == "BinaryOperation" and node["operator"].code.strip() in ("*", "/", "@", "**")


def without_autograd(statement: Node) -> Proposals:
    if statement.parent.kind == "SimpleStatementLine":
        step = "\t" if "\t" in statement.indent else "    "
        yield [statement.preceded_by(f"with torch.no_grad():\n{statement.indent}{step}")]


def without_cut(statement: Node) -> Proposals:
    for node in statement.walk("Attribute"):
        is_call = node.parent.get("func") is node
        if node["attr"].code in (("detach", "item") if is_call else ("data",)):
            yield [(node.parent if is_call else node).becomes(node["value"].text)]
    for call in statement.walk("Call"):
        if call["func"].code == "float" and call.all("args"):
            value = call.all("args")[0]["value"]
            yield [call.becomes(value.text if strength(value) >= ATOM else "(" + value.bare + ")")]


def data_write_out_of_place(statement: Node) -> Proposals:
    target = statement.get("target")
    if statement.kind == "AugAssign" and target is not None and target.code.endswith(".data"):
        name, operator = target["value"].text, statement["operator"].code.strip()[:-1]
        value = statement["value"]
        operand = value.text if strength(value) >= ATOM - 1 else "(" + value.bare + ")"
        yield [_assigned(statement, name, f" {operator} " + operand)]


def detached_update(statement: Node) -> Proposals:
    if statement.kind in ("Assign", "AugAssign"):
        yield followed_by(statement["value"], ".detach()")


def anywhere(name: str, value: str) -> Callable[[Node], Proposals]:
    """A keyword may be given far from the call, through `functools.partial`."""

    def propose(statement: Node) -> Proposals:
        calls = [*statement.walk("Call"), *statement.tree.of("Call")]
        yield from ([it["value"].becomes(value)] for call in calls if (it := keyword(call, name)))

    return propose
