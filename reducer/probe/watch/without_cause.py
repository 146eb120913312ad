"""A control run: take the cause out of one call. The program's check should then pass."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .. import imports, session
from ..wire.trace import READS
from . import alarms

LARGEST_DIFFERENCED = 5000  # elements, each of which costs two calls


def _tensors(arguments: Any) -> list[Any]:
    from ..record.events import tensors_in

    return [it for _, it in tensors_in(arguments)]


def _harmless_values(event: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    torch = sys.modules["torch"]

    def near_a_half(tensor: Any) -> Any:
        """Not all alike, or their spread would be a zero to divide by."""
        ramp = torch.linspace(0.5, 0.75, tensor.numel()).view(tensor.shape)
        return tensor.nan_to_num(0, 0, 0) * 0 + ramp.to(tensor.device, tensor.dtype)

    safe = [
        near_a_half(it) if torch.is_tensor(it) and it.is_floating_point() else it for it in args
    ]
    safe = [0.5 if type(it) is float else it for it in safe]
    result = call(*safe, **kwargs)
    if torch.is_tensor(result) and not result.isfinite().all():
        # No values would do, as for the mean of nothing. The sums keep the graph.
        result = torch.full_like(result, 0.5) + sum(it.sum() * 0 for it in _tensors(safe))
    return args[0].copy_(result) if result is safe[0] else result


def _direct(event: Any, call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    return function.function(*args)


def _connected(event: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    torch = sys.modules["torch"]
    if event.kind == "region":
        return _direct(event, call, *args)
    with torch.enable_grad():
        for tensor in (it for it in _tensors((args, kwargs)) if it.requires_grad):
            tensor.sum().backward(retain_graph=True)  # A later call may cut it off again.
    return args[0] if event.name in ("detach", "data") else call(*args, **kwargs)


def _skipped(event: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    return None if event.kind == "set" else args[0]


def _without_history(event: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    with sys.modules["torch"].no_grad():
        return call(*args, **kwargs)


def _differenced(event: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    """The same values, with a backward made of finite differences."""
    torch = sys.modules["torch"]

    def total(inputs: Any, weights: Any) -> Any:
        return sum(
            (it * weight).sum() for it, weight in zip(_tensors(call(*inputs, **kwargs)), weights)
        )

    class Differenced(torch.autograd.Function):  # type: ignore[misc,name-defined]
        @staticmethod
        def forward(context: Any, *inputs: Any) -> Any:
            context.inputs = [it.detach().clone() if torch.is_tensor(it) else it for it in inputs]
            return call(*inputs, **kwargs)

        @staticmethod
        def backward(context: Any, *weights: Any) -> Any:
            inputs = [
                it.double() if torch.is_tensor(it) and it.is_floating_point() else it
                for it in context.inputs
            ]
            gradients = [
                torch.zeros(it.shape).to(it) if wanted else None
                for it, wanted in zip(inputs, context.needs_input_grad)
            ]
            for at, gradient in enumerate(gradients):
                if gradient is None:
                    continue
                for index in range(min(gradient.numel(), LARGEST_DIFFERENCED)):
                    nudge = torch.zeros_like(gradient)
                    nudge.view(-1)[index] = 1e-6
                    ends = [
                        total([*inputs[:at], inputs[at] + it, *inputs[at + 1 :]], weights)
                        for it in (nudge, -nudge)
                    ]
                    gradient.view(-1)[index] = (ends[0] - ends[1]) / 2e-6
            return tuple(gradients)

    return Differenced.apply(*args)


WAYS = {
    "harmless values": _harmless_values,
    "connected": _connected,
    "called directly": _direct,
    "skipped": _skipped,
    "without history": _without_history,
    "differenced": _differenced,
}


def _stem(name: str) -> str:
    """A result may spell a call as an operator, or leave out its overload."""
    return name.partition(".")[0].strip("_")


def _intercept(event: Any, call: Any) -> Any:
    job, stack = session.request.job, event.site.stack
    if (
        not stack
        or _stem(event.name) != _stem(job.culprit)
        or f"{stack[0].path}:{stack[0].line}" not in job.culprit_lines
    ):
        return call

    @functools.wraps(call)
    def instead(*args: Any, **kwargs: Any) -> Any:
        with alarms.recorder().paused():
            return WAYS[job.culprit_is](event, call, *args, **kwargs)

    return instead


def _install(torch: Any) -> None:
    alarms.recorder().intercept = _intercept
    alarms.recorder().records_queries |= session.request.job.culprit in READS


def start() -> None:
    imports.when_imported("torch", _install)
