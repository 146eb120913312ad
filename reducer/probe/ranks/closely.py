"""Note the lines that may set replicas apart; in an experiment, undo what one of them does."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Callable

import torch

from ..record import sites
from ..record.events import tensors_in
from ..watch import steps
from .file import File
from .replicas import Replicas


class Closely(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """As a mode, it sees writes to parameters and gradients outside the optimizer."""

    def __init__(self, journal: Callable[[], File | None], replicas: Replicas, undoes: str) -> None:
        super().__init__()
        self.journal, self.replicas, self.undoes = journal, replicas, undoes
        self.depth, self.is_stepping = 0, False  # of wrappers' and modules' forward calls
        wrapper = torch.nn.parallel.DistributedDataParallel
        forward, no_sync = wrapper.forward, wrapper.no_sync

        @functools.wraps(forward)
        def through_wrapper(*args: Any, **kwargs: Any) -> Any:
            self.depth += 1
            try:
                return forward(*args, **kwargs)
            finally:
                self.depth -= 1

        def unsynced(replica: Any) -> Any:
            return contextlib.nullcontext() if self._is_undone("no_sync") else no_sync(replica)

        wrapper.forward, wrapper.no_sync = through_wrapper, unsynced
        steps.before_step.append(lambda _: setattr(self, "is_stepping", True))
        steps.after_step.append(lambda _: setattr(self, "is_stepping", False))
        self.__enter__()

    def _is_undone(self, kind: str) -> bool:
        file, frame = self.journal(), sys._getframe(1)
        stack = sites.at(frame).site.stack
        if file is None or not stack:
            return False
        file.number_of("suspect", kind, file.site(frame))
        return self.undoes == f"{stack[0].path}:{stack[0].line}"

    def watch(self, wrapper: Any) -> None:
        def before(*_: Any) -> None:
            self.depth += 1

        def after(module: Any, given: Any, result: Any) -> None:
            self.depth -= 1
            is_direct = (
                not self.depth and torch.is_grad_enabled() and torch._C._current_graph_task_id() < 0
            )
            if is_direct and self._is_undone("unwrapped") and wrapper.require_backward_grad_sync:
                outputs = [it for _, it in tensors_in(result)]
                wrapper.reducer.prepare_for_backward(outputs * wrapper.find_unused_parameters)

        for module in wrapper.module.modules():
            module.register_forward_pre_hook(before)
            module.register_forward_hook(after)

    def _holds(self, given: Any) -> str:
        with torch._C.DisableTorchFunction():
            written = {it.data_ptr() for _, it in tensors_in(given) if it.layout is torch.strided}
            for parameter in filter(
                lambda it: it is not None, (it() for it, _ in self.replicas.known.values())
            ):
                if parameter.data_ptr() in written:
                    return "write"
                if (
                    parameter.grad is not None
                    and not parameter.grad.is_sparse
                    and parameter.grad.data_ptr() in written
                ):
                    return "gradient"
        return ""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_write = (name.endswith("_") and name[-2:] != "__" and name != "zero_") or name in (
            "__setitem__",
            "__set__",
        )
        if is_write and not self.is_stepping and not (name == "__set__" and args[1] is None):
            written = args[0] if args else kwargs.get("tensor")
            kind = self._holds(written)
            kind = (
                "gradient"
                if kind
                and name == "__set__"
                and getattr(function.__self__, "__name__", "") == "grad"
                else kind
            )
            if kind and self._is_undone(kind):
                return written
        return function(*args, **kwargs)
