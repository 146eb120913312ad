"""Record what a torch function mode cannot see: calls that take, wrap or compile user code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from typing import Any, Callable

import torch
import torch.utils.checkpoint

from . import coverage, frames
from .callback import Callback
from .recorder import Recorder

TRANSFORMS = ("vmap", "grad", "grad_and_value", "jacrev", "jacfwd", "hessian")
DIRECT_TRANSFORMS = ("jvp",)


class Wrapper:
    """A function made by `torch.compile(f)`, `vmap(f)` or the like."""

    def __init__(self, recorder: Recorder, maker: str, function: Any, options: Any) -> None:
        self.maker = maker
        self.options = recorder.ledger.encode(options, [], [])
        self.callback = Callback(recorder, function)
        # Scripted instances of one class share their compiled code, and so its warm-up.
        self.identity: Any = type(function) if maker == "torch.jit.script" else self
        if inspect.isroutine(function) and maker == "torch.jit.script":
            self.identity = function
        self.last_call: Any = None

    def run_eagerly(self) -> None:
        """After the failure: record what the compiled code would have called."""
        if self.last_call is None:
            return
        recorder, (args, kwargs, mode) = self.callback.recorder, self.last_call
        pauses, recorder.pauses, recorder.running = recorder.pauses, 0, None
        recorder.invocation, self.last_call = None, None
        coverage.start()
        try:
            with contextlib.suppress(Exception), torch.set_grad_enabled(mode), recorder:
                self.callback(*args, **kwargs)
        finally:
            sys.settrace(None)
            recorder.pauses = pauses


class Regions:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.replaced: dict[int, Any] = {}
        self.scripted: dict[int, tuple[Any, Wrapper]] = {}

    def patch(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if self.recorder.pauses:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        self.replaced[id(original)] = patched
        setattr(owner, name, patched)

    def opaque(self, wrapper: Wrapper, compiled: Any, *args: Any, **kwargs: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.recorder.paused():
                return compiled(*args, **kwargs)

        if self.recorder.pauses:
            return compiled(*args, **kwargs)
        if self.recorder.ledger.copying:
            wrapper.last_call = (args, kwargs, torch.is_grad_enabled())
        return self.recorder.record(wrapper, wrapper.maker, "wrapped", args, kwargs, call)

    def compile(self, original: Any, model: Any = None, **options: Any) -> Any:
        if model is None:
            return lambda model: self.compile(original, model, **options)
        self.recorder.compiling = True
        with self.recorder.paused():
            compiled = original(model, **options)
        wrapper = Wrapper(self.recorder, "torch.compile", model, ((), options))
        is_module = isinstance(compiled, torch.nn.Module)
        target = compiled.forward if is_module else compiled

        @functools.wraps(target)
        def call(*args: Any, **kwargs: Any) -> Any:
            return self.opaque(wrapper, target, *args, **kwargs)

        if not is_module:
            return call
        compiled.forward = call
        return compiled

    def script(self, maker: str, original: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        if inspect.isclass(target):
            kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 2
        tracer = sys.gettrace()
        with self.recorder.paused():
            if maker == "torch.jit.trace":
                sys.settrace(tracer)  # Tracing runs the user's lines.
            scripted = original(target, *args, **kwargs)
        entry = scripted
        if isinstance(scripted, torch.nn.Module):
            entry = getattr(scripted, "forward", None)
        self.scripted[id(entry)] = (entry, Wrapper(self.recorder, maker, target, ((), {})))
        return scripted

    def call_scripted(self, original: Any, scripted: Any, *args: Any, **kwargs: Any) -> Any:
        if id(scripted) not in self.scripted:
            return original(scripted, *args, **kwargs)
        wrapper = self.scripted[id(scripted)][1]
        return self.opaque(wrapper, functools.partial(original, scripted), *args, **kwargs)

    def transform(self, maker: str, original: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        wrapper = Wrapper(self.recorder, maker, func, (args, kwargs))
        transformed = original(wrapper.callback, *args, **kwargs)

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.recorder.pauses:
                return transformed(*args, **kwargs)
            wrapper.callback.owner = self.recorder.count + 1
            return self.recorder.record(wrapper, maker, "wrapped", args, kwargs, transformed)

        return call

    def with_callback(self, name: str, original: Any, function: Any, *args: Any, **kw: Any) -> Any:
        args = (Callback(self.recorder, function), *args)
        return self.recorder.record(name, name.rpartition(".")[2], "region", args, kw, original)

    def parameter(self, original: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        make = functools.partial(original, kind)
        return self.recorder.record("torch.nn.Parameter", "Parameter", "call", args, kwargs, make)

    def from_numpy(self, original: Any, array: Any) -> Any:
        return self.recorder.record(None, "from_numpy", "call", (), {}, lambda: original(array))

    def record_custom_functions(self) -> None:
        recorder, apply = self.recorder, torch.autograd.Function.__dict__.get("apply")

        def recorded(kind: Any, *args: Any, **kwargs: Any) -> Any:
            call = apply.__get__(None, kind)
            if recorder.pauses or kind.__module__ == "torch.utils.checkpoint":
                return call(*args, **kwargs)
            return recorder.record(kind, kind.__name__, "function", args, kwargs, call)

        if apply is not None:
            torch.autograd.Function.apply = classmethod(recorded)

    def rebind(self) -> None:
        """Preloaded libraries took their own references before the patches were made."""
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if name.split(".")[0] != "torch" and not name.startswith(__package__):
                for key in ("checkpoint", *TRANSFORMS):
                    if id(names.get(key)) in self.replaced:
                        names[key] = self.replaced[id(names[key])]


def definition_of(function: Any) -> frames.Stack:
    code = getattr(function, "__code__", None)
    return frames.stack_of([(code.co_filename, code.co_firstlineno, code.co_name)] if code else [])


def install(recorder: Recorder, rebind: bool) -> None:
    regions, partial = Regions(recorder), functools.partial
    regions.patch(torch, "compile", regions.compile)
    for name in ("script", "trace"):
        regions.patch(torch.jit, name, partial(regions.script, f"torch.jit.{name}"))
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        regions.patch(kind, "__call__", regions.call_scripted)
    name = "torch.utils.checkpoint.checkpoint"
    regions.patch(torch.utils.checkpoint, "checkpoint", partial(regions.with_callback, name))
    regions.patch(torch, "vmap", partial(regions.transform, "torch.vmap"))
    func = getattr(torch, "func", None)
    for name in TRANSFORMS:
        regions.patch(func, name, partial(regions.transform, f"torch.func.{name}"))
    for name in DIRECT_TRANSFORMS:
        regions.patch(func, name, partial(regions.with_callback, f"torch.func.{name}"))
    regions.patch(torch.nn.Parameter, "__new__", regions.parameter)
    regions.patch(torch, "from_numpy", regions.from_numpy)
    regions.record_custom_functions()
    if rebind:
        regions.rebind()
