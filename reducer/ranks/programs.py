"""Write one file that starts two gloo ranks, and makes the calls at which the job's ranks part."""

from __future__ import annotations

from collections.abc import Callable

from reducer.probe.wire.ranks import parts_of
from reducer.probe.wire.trace import Stack
from reducer.ranks.branches import Fork
from reducer.ranks.journal import Event
from reducer.ranks.replicas import Cause
from reducer.ranks.verdict import Verdict

LARGEST = 1 << 16  # elements; larger tensors keep only the difference of their sizes
FRAME = """\
import datetime
import tempfile

import torch
import torch.distributed as dist


def run(rank, store):
    dist.init_process_group("gloo", f"file://{{store}}", datetime.timedelta(seconds=5), 2, rank)
{body}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run, (f"{{folder}}/store",), 2, start_method="fork")
"""
CALLS = {
    "all_reduce": "dist.all_reduce({x})",
    "broadcast": "dist.broadcast({x}, {root})",
    "reduce": "dist.reduce({x}, {root})",
    "all_gather": "dist.all_gather([{x}, {x}], {x})",
    "reduce_scatter": "dist.reduce_scatter({x}, [{x}, {x}])",
    "gather": "dist.gather({x}, [{x}, {x}] if rank == {root} else None, {root})",
    "scatter": "dist.scatter({x}, [{x}, {x}] if rank == {root} else None, {root})",
    "all_to_all": "dist.all_to_all_single(torch.zeros(2), torch.zeros(2))",
    "barrier": "dist.barrier()",
}
Origin = Callable[[Stack], str]


def _framed(lines: list[str]) -> str:
    return FRAME.format(body="".join(f"    {it}\n" for it in lines))


def _commented(code: str, stack: Stack, origin: Origin, more: str = "") -> str:
    return f"{code}  # {origin(stack)}{more}" if stack else code


def _call(event: Event, verdict: Verdict, origin: Origin) -> str:
    kind, dtype, root, elements = parts_of(event.signature)
    sizes = sorted({parts_of(it.parted.signature)[3] for it in verdict.views[:2] if it.parted})
    if kind in ("all_gather", "reduce_scatter"):  # The journal has the size of all ranks' parts.
        elements = max(1, elements // sum(len(it.ranks) for it in verdict.views))
    if sizes[-1] > LARGEST:
        elements = min(elements, LARGEST + sizes.index(parts_of(event.signature)[3]))
    typed = f", dtype=torch.{dtype}" * (dtype not in ("float32", "other"))
    code = CALLS[kind].format(
        x=f"torch.zeros({max(elements, 1)}{typed})", root=int(root not in verdict.views[0].ranks)
    )
    return _commented(code, event.stack, origin, f", by {event.issuer}" * bool(event.issuer))


def _side_inside(verdict: Verdict, fork: Fork) -> int | None:
    """The side that makes its call only because of the choice, while the other goes on."""
    parted, choice = [it.parted for it in verdict.views[:2]], fork.choice
    if choice.kind in ("loop", "rows"):
        longer = fork.decisions.index(max(fork.decisions))
        return longer if parted[longer] else None
    held = [bool(it and choice.holds(it.stack)) for it in parted]
    return held.index(True) if held.count(True) == 1 else None


def of_parting(verdict: Verdict, fork: Fork | None, origin: Origin) -> list[str]:
    """Rank 0 stands for the first side. The second program has torch compare the calls."""
    calls = [[_call(it.parted, verdict, origin)] if it.parted else [] for it in verdict.views[:2]]
    branch = (fork.choice.frame,) if fork else ()
    inside = _side_inside(verdict, fork) if fork else None
    if fork and inside is not None:
        head = f"if rank == {inside}:"
        if fork.choice.kind in ("loop", "rows"):
            head = f"for _ in range({[1 + (at == inside) for at in (0, 1)]}[rank]):"
        lines = [_commented(head, branch, origin), f"    {calls[inside][0]}", *calls[1 - inside]]
    else:
        lines = [_commented("if rank == 0:", branch, origin), f"    {calls[0][0]}"]
        lines += ["else:", f"    {calls[1][0]}"] if calls[1] else []
    strict = ["dist.set_debug_level(dist.DebugLevel.DETAIL)\n    dist.init_process_group"]
    code = _framed(lines)
    return [code, code.replace("dist.init_process_group", strict[0])]


def of_drift(verdict: Verdict, cause: Cause, origin: Origin) -> list[str]:
    """One small layer stands for the model."""
    if cause.kind == "step":  # No run has shown how the optimizers differ.
        return []
    events = {it.kind: it.stack for it in verdict.views[0].events}
    is_wrapped = bool(verdict.wrapped_at)

    def blamed(code: str, *kinds: str) -> str:
        return _commented(code, cause.stack if cause.kind in kinds else (), origin)

    lines = ["torch.manual_seed(0)", "layer = torch.nn.Linear(2, 1)"]
    if is_wrapped:
        lines.append(
            _commented(
                "model = torch.nn.parallel.DistributedDataParallel(layer)",
                verdict.wrapped_at,
                origin,
            )
        )
    model = "model.module" if cause.kind == "unwrapped" else "model" if is_wrapped else "layer"
    forward = [
        blamed(f"loss = {model}(torch.full((2,), 1.0 + rank)).sum()", "unwrapped"),
        _commented("loss.backward()", events.get("backward", ()), origin),
    ]
    if cause.kind == "no_sync":
        forward = [blamed("with model.no_sync():", "no_sync"), *(f"    {it}" for it in forward)]
    lines += forward
    if cause.kind in ("gradient", "write"):
        held = "layer.weight.grad" if cause.kind == "gradient" else "layer.weight.data"
        lines.append(blamed(f"{held}.mul_(1 + rank)", cause.kind))
    lines += [
        _commented(
            "torch.optim.SGD(layer.parameters(), 0.1).step()", events.get("step", ()), origin
        ),
        "replicas = [torch.empty(1, 2), torch.empty(1, 2)]",
        "dist.all_gather(replicas, layer.weight.detach())",
        'torch.testing.assert_close(*replicas, msg="the replicas differ")',
    ]
    return [_framed(lines)]
