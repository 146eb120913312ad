"""Write one recorded call as a person would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from reducer.passes.flatten.trace import Event

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "true_divide": "/",
    "floordiv": "//", "remainder": "%", "mod": "%", "pow": "**", "matmul": "@", "and": "&",
    "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
UNARY = {"neg": "-", "__neg__": "-", "__invert__": "~"}
BUILTINS = ("len", "bool", "int", "float", "abs", "iter", "reversed", "repr")
PUBLIC = {"torch._C._nn.": "F.", "torch.nn.functional.": "F."}

Namer = Callable[[int], str]  # from the index of a tensor argument to its variable


def argument(value: Any, name: Namer, callback: str = "") -> str:
    if value is None or isinstance(value, str):
        return _double_quoted(value or "None")
    kind, content = value
    if kind == "tensor":
        return name(content)
    if kind == "callback":
        return callback
    if kind == "dict":
        return "{" + ", ".join(f"{key}: {argument(item, name)}" for key, item in content) + "}"
    items = [argument(item, name) for item in content]
    if kind == "tuple":
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    return f"[{', '.join(items)}]" if kind == "list" else f"slice({', '.join(items)})"


def _double_quoted(code: str) -> str:
    is_plain = code.startswith("'") and '"' not in code and "\\" not in code
    return f'"{code[1:-1]}"' if is_plain else code


def argument_list(
    args: list[Any], kwargs: dict[str, Any], name: Namer, callback: str = ""
) -> list[str]:
    named = [f"{key}={argument(value, name)}" for key, value in kwargs.items()]
    return [argument(value, name, callback) for value in args] + named


def _index(value: Any, name: Namer) -> str:
    if isinstance(value, list) and value[0] == "slice":
        start, stop, step = ("" if it == "None" else argument(it, name) for it in value[1])
        return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"
    if isinstance(value, list) and value[0] == "tuple" and len(value[1]) > 1:
        return ", ".join(_index(item, name) for item in value[1])
    return argument(value, name)


def _operator(method: str, left: str, right: str, may_rebind: bool) -> str | None:
    bare = method.strip("_")
    right = f"({right})" if right.startswith("-") and "pow" in bare else right
    in_place = bare if method == f"{bare}_" else bare[1:] if method == f"__i{bare[1:]}__" else ""
    if in_place in OPERATORS:
        if may_rebind or method.startswith("__"):
            return f"{left} {OPERATORS[in_place]}= {right}"
    elif method in (bare, f"__{bare}__") and bare in OPERATORS | COMPARISONS:
        return f"{left} {(OPERATORS | COMPARISONS)[bare]} {right}"
    elif method == f"__{bare}__" and bare[0] == "r" and bare[1:] in OPERATORS:
        return f"{right} {OPERATORS[bare[1:]]} {left}"
    return None


def call(event: Event, name: Namer, callback: str = "", may_rebind: bool = True) -> str:
    """An expression, or a statement where the call returns nothing new."""
    function, args, kwargs = event.function or "None", event.args, event.kwargs
    if event.is_backward:
        args = [it[1][0] if _is_single(it) else it for it in args]
        kwargs = {key: value for key, value in kwargs.items() if value != "False"}
    if event.kind in ("get", "set"):
        attribute = f"{argument(args[0], name)}.{function}"
        return attribute if event.kind == "get" else f"{attribute} = {argument(args[1], name)}"
    if function in (".__getitem__", ".__setitem__"):
        item = f"{argument(args[0], name)}[{_index(args[1], name)}]"
        return item if len(args) == 2 else f"{item} = {argument(args[2], name)}"
    listed = argument_list(args, kwargs, name, callback)
    if not function.startswith("."):
        for private, public in PUBLIC.items():
            function = function.replace(private, public)
        return f"{function}({', '.join(listed)})"
    method, (receiver, *rest) = function[1:], listed
    if len(rest) == 1 and not kwargs and (code := _operator(method, receiver, rest[0], may_rebind)):
        return code
    if method == "__array__":
        return f"{receiver}.numpy()"
    if method in UNARY and not rest:
        return UNARY[method] + receiver
    if method.startswith("__") and method.strip("_") in BUILTINS:
        return f"{method.strip('_')}({receiver})"
    return f"{receiver}.{method}({', '.join(rest)})"


def _is_single(value: Any) -> bool:
    return isinstance(value, list) and value[0] in ("tuple", "list") and len(value[1]) == 1
