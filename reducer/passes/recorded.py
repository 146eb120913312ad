"""Shrink tensors whose values are written out."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from reducer.passes.base import Change, View
from reducer.program.syntax import positional
from reducer.program.tree import Node

SPECIAL = re.compile(r'float\("(-?\w+)"\)')


def _literals(view: View) -> list[tuple[Node, Any]]:
    found = []
    for call in view.tree.of("Call"):
        if call["func"].code == "torch.tensor" and positional(call):
            node = positional(call)[0]["value"]
            try:
                data = ast.literal_eval(SPECIAL.sub(r'"\1"', node.code))
            except (ValueError, SyntaxError):
                continue
            if isinstance(data, list) and data:
                found.append((node, data))
    return found


def _shape(data: Any) -> list[int]:
    return [len(data), *_shape(data[0])] if isinstance(data, list) and data else []


def _leaves(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _leaves(item)] if isinstance(data, list) else [data]


def _source(data: Any) -> str:
    return re.sub(r"'(-?\w+)'", r'float("\1")', repr(data))


def _cut(data: Any, size: int, part: slice) -> Any:
    if not isinstance(data, list):
        return data
    return [_cut(item, size, part) for item in (data[part] if len(data) == size else data)]


def _mapped(data: Any, function: Any) -> Any:
    return [_mapped(item, function) for item in data] if isinstance(data, list) else function(data)


def shrink_recorded_values(view: View) -> Iterator[Change]:
    literals = _literals(view)
    for node, data in literals:
        yield from _as_factory(node, data)
    for size in sorted({size for _, data in literals for size in _shape(data)} - {1}, reverse=True):
        half = size // 2
        others = [
            node
            for node in view.tree.of("Integer")
            if node.code == str(size) and not any(it.holds(node) for it, _ in literals)
        ]
        for part in (slice(half), slice(half, size)):
            cut = [node.becomes(_source(_cut(data, size, part))) for node, data in literals]
            yield cut + [node.becomes(str(part.stop - (part.start or 0))) for node in others]
    for node, data in literals:
        for digits in (0, 2):
            rounded = _mapped(data, lambda it, n=digits: round(it, n) if type(it) is float else it)
            yield [node.becomes(_source(rounded))]
        if len(data) == 1:
            yield [node.becomes(_source(data[0]))]


def _as_factory(node: Node, data: Any) -> Iterator[Change]:
    call, leaves = node.parent.parent, _leaves(data)
    sizes = ", ".join(map(str, _shape(data)))
    if isinstance(leaves[0], (float, str)):
        for function in ("ones", "zeros"):
            yield [call["func"].becomes(f"torch.{function}"), node.becomes(sizes)]
    numbers = [leaf for leaf in leaves if type(leaf) in (int, float, bool)]
    odd = [leaf for leaf in leaves if isinstance(leaf, str)][:1]
    for value in [*odd, min(numbers), max(numbers)] if numbers else odd:
        full = f"{tuple(_shape(data))}, {_source(value)}"
        yield [call["func"].becomes("torch.full"), node.becomes(full)]
