"""Name the backward node that fails, and the forward call that made it.

Anomaly mode knows both. It is kept on with its NaN check off, its slow stack formatting is
swapped for a token, and the program goes on seeing the setting that it chose itself.
"""

from __future__ import annotations

import collections
import contextlib
import re
import sys
import warnings
from typing import Any, Callable, ContextManager, NamedTuple

from . import frames

ATTRIBUTE = "_reduce_node"
TOKEN = re.compile(r"<made (\d+) (-?\d+) ([01])>")
NODE_NAME = re.compile(r"Error detected in (.+?)\. (?:Traceback|No forward)")
GRAPH_SEARCHED, GRAPH_ENDS = 200_000, 7  # nodes; the drawn path keeps both of its ends


class Birth(NamedTuple):
    stack: frames.Stack
    serial: int  # of the recorded call, or -1
    by_engine: bool  # made by a derivative formula under create_graph=True


class FailedNode(NamedTuple):
    name: str
    births: list[Birth]  # its own, then those of the nodes whose backward made it
    graph: Any

    @property
    def forward(self) -> Birth | None:
        return next((birth for birth in self.births if not birth.by_engine), None)

    def sites(self) -> dict[str, frames.Stack]:
        found = {"forward": self.forward.stack} if self.forward else {}
        if self.births and self.births[0].by_engine:
            found["differentiated"] = self.births[0].stack
        return found


def is_engine(caller: Any) -> bool:
    """Whether a call comes straight from the C++ engine. Its GPU threads have no Python frame."""
    return caller is None or caller.f_code is NodeTracker.run_backward.__code__


class NodeTracker:
    def __init__(self, with_graph: bool) -> None:
        import torch.fx.traceback

        self.with_graph = with_graph
        self.stacks: dict[frames.Stack, int] = {}
        self.running_call: Callable[[], Any] = lambda: None
        self.around_backward: Callable[[], ContextManager[Any]] = contextlib.nullcontext
        self.chosen = (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
        self.switch = torch.set_anomaly_enabled
        self.choose(*self.chosen)
        torch.set_anomaly_enabled = self.choose
        torch.is_anomaly_enabled = lambda: self.chosen[0]
        torch.is_anomaly_check_nan_enabled = lambda: self.chosen[1]
        torch.fx.traceback.format_stack = self.token
        self.engine = torch.autograd.Variable._execution_engine
        torch.autograd.Variable._execution_engine = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def choose(self, enabled: bool, check_nan: bool = True) -> None:
        self.chosen = (enabled, check_nan)
        self.switch(True, enabled and check_nan)

    def token(self) -> list[str]:
        caller, call = sys._getframe().f_back, self.running_call()
        stack = call.stack if call else frames.current_stack(caller)
        number = self.stacks.setdefault(stack, len(self.stacks))
        return [f"<made {number} {call.serial if call else -1} {is_engine(caller):d}>\n"]

    def births(self, text: str) -> list[Birth]:
        stacks = list(self.stacks)
        return [
            Birth(stacks[int(number)], int(serial), by_engine == "1")
            for number, serial, by_engine in TOKEN.findall(text)
        ]

    def run_backward(self, roots: Any, *args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", r"\s*(Error detected in|Previous calculation was)")
            try:
                with self.around_backward():
                    return self.engine.run_backward(roots, *args, **kwargs)
            except Exception as error:
                text = "".join(str(warning.message) for warning in caught or ())
                name = NODE_NAME.search(text)
                if name and not hasattr(error, ATTRIBUTE):
                    graph = self.graph(roots, name.group(1), text) if self.with_graph else None
                    setattr(error, ATTRIBUTE, FailedNode(name.group(1), self.births(text), graph))
                raise

    def graph(self, roots: Any, name: str, warning: str) -> list[dict[str, Any]]:
        """The nodes on a shortest path from a root to the failing one, with their other inputs."""
        own_token = TOKEN.search(warning)

        def token_of(node: Any) -> str:
            return "".join(node.metadata.get("traceback_", ()))

        def inputs(node: Any) -> list[Any]:
            return [child for child, _ in node.next_functions if child is not None]

        parents = {root.grad_fn: None for root in roots if getattr(root, "grad_fn", None)}
        queue = collections.deque(parents)
        while queue and len(parents) < GRAPH_SEARCHED:
            node = queue.popleft()
            if node.name() == name and (not own_token or own_token.group() in token_of(node)):
                break
            for child in inputs(node):
                if child not in parents:
                    parents[child] = node
                    queue.append(child)
        else:
            return []
        path = [node]
        while parents[path[0]] is not None:
            path.insert(0, parents[path[0]])
        drawn: list[dict[str, Any]] = []
        for node in path[:GRAPH_ENDS] + path[GRAPH_ENDS:][-GRAPH_ENDS:]:
            births = self.births(token_of(node))
            others = [child.name() for child in inputs(node) if child not in path]
            stack = births[0].stack if births else ()
            drawn.append({"name": node.name(), "stack": stack, "others": others[:3], "skipped": 0})
        if len(path) > len(drawn):
            drawn[GRAPH_ENDS]["skipped"] = len(path) - len(drawn)
        return drawn
