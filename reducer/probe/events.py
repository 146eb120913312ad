"""What the recorder keeps of a run. None of it holds one of the program's tensors alive."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import torch

from . import frames


class Meta(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    device: Any
    requires_grad: bool
    leaf: bool
    strides: tuple[int, ...] | None  # None where contiguous
    inference: bool
    sparse: bool
    version: int


def meta_of(tensor: Any) -> Meta:
    inference = hasattr(tensor, "is_inference") and tensor.is_inference()
    nested = getattr(tensor, "is_nested", False)
    dense = tensor.layout is torch.strided and not nested
    return Meta(
        () if nested else tuple(tensor.shape),
        tensor.dtype,
        tensor.device,
        tensor.requires_grad,
        tensor.is_leaf,
        tensor.stride() if dense and not tensor.is_contiguous() else None,
        inference,
        not dense,
        0 if inference else tensor._version,
    )


def describe(meta: Meta) -> dict[str, Any]:
    described = {**meta._asdict(), "dtype": str(meta.dtype), "device": meta.device.type}
    described["shape"] = [int(size) for size in meta.shape]
    del described["version"]
    return described


class Storage:
    """Memory that a tensor shares with its views."""

    __slots__ = ("last_write",)

    def __init__(self) -> None:
        self.last_write = -1


class Value:
    """One tensor object."""

    __slots__ = ("copied_at", "copy", "counter", "event", "storage", "watcher")

    def __init__(self, event: Event | None, shared: Value | None) -> None:
        self.event = event
        self.storage: Storage = shared.storage if shared else Storage()
        self.counter: object = shared.counter if shared else self.storage  # autograd's version
        self.copy: list[Any] = []  # emptied when the recorder needs the memory
        self.copied_at: Any = None
        self.watcher: Any = None


class Use(NamedTuple):
    """A tensor as it stood when a call took or returned it."""

    value: Value
    meta: Meta
    copy: list[Any]
    last_write: int


class Code(NamedTuple):
    """An argument kept as its source text; None where it has none."""

    text: str | None


class Invocation:
    """One run of a callback."""

    def __init__(self, callback: Any) -> None:
        self.callback = callback
        self.mode = autograd_mode()
        self.parameters: list[Value | None] = []
        self.returned: Any = None
        self.returned_uses: list[Use] = []


class Event:
    """One call."""

    __slots__ = (
        "after", "args", "callback", "function", "kind", "kwargs", "mode", "name", "outputs",
        "parent", "serial", "stack", "uses", "within", "writes",
    )  # fmt: skip

    def __init__(self, serial: int, function: Any, name: str, kind: str) -> None:
        self.serial, self.function, self.name, self.kind = serial, function, name, kind
        self.stack: frames.Stack = ()
        self.mode = autograd_mode()
        self.parent: Event | None = None  # the call that was running
        self.within: Invocation | None = None
        self.callback: Any = None
        self.after = -1  # a backward pass whose gradients it may depend on
        self.forget()

    def forget(self) -> None:
        """Drop the links to earlier calls, so that what leaves the window can be freed."""
        self.args: Any = ()
        self.kwargs: dict[str, Any] = {}
        self.uses: list[Use] = []
        self.outputs: list[tuple[tuple[Any, ...], Use]] = []
        self.writes: list[tuple[Use, int]] = []  # with the version after

    def needs(self) -> Iterator[int]:
        """The serials of the calls that this one takes tensors from."""
        for use in self.uses:
            if use.value.event is not None:
                yield use.value.event.serial
            yield use.last_write


def autograd_mode() -> tuple[bool, bool, tuple[str, str] | None]:
    autocast = None
    if torch._C._is_any_autocast_enabled():
        for device in ("cuda", "cpu", "mps") if hasattr(torch, "get_autocast_dtype") else ():
            if autocast is None and torch.is_autocast_enabled(device):
                autocast = (device, str(torch.get_autocast_dtype(device)))
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast


def tensors_in(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from tensors_in(item, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from tensors_in(item, (*path, key))
