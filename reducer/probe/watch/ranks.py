"""Keep this rank's journal, as `Job.ranks` orders it. It makes no collective of its own."""

from __future__ import annotations

import builtins
import functools
import os
import sys
import time
from typing import TYPE_CHECKING, Any

from .. import imports, session
from ..following import after
from ..wire import ranks as layout
from ..wire.report import Report
from . import steps

if TYPE_CHECKING:
    from ..ranks.file import File

SHARE_FOR_NORMS = 0.004  # of the time; the gradients' norm is left out where it would take more
PATIENCE = 1.0  # seconds for the other ranks to get as far, before an experiment ends
LONGEST_MESSAGE = 500


class Rank:
    def __init__(self, order: layout.Order) -> None:
        import torch

        from ..ranks.later import Later
        from ..ranks.replicas import Replicas

        self.order, self.torch, self.later = order, torch, Later()
        self.replicas = Replicas(self.later)
        self._file: File | None = None
        self.collectives: Any = None
        self.closely: Any = None
        self.is_ranked, self.next_norm, self.depth = False, 0.0, 0
        steps.start()
        steps.before_backward.append(self.before_backward)
        steps.after_backward.append(self.after_backward)
        steps.before_step.append(self.before_step)
        steps.after_step.append(self.after_step)
        if torch.distributed.is_available():
            # Every way to start a process group ends in this call.
            after(torch.distributed.distributed_c10d, "_update_default_pg", self.on_group)
            after(torch.nn.parallel.DistributedDataParallel, "__init__", self.on_wrapper)

    def file(self) -> File | None:
        """A fork starts a file of its own, and only if it trains."""
        if self._file is None or self._file.pid != os.getpid():
            from ..ranks.file import File

            self._file = File(self.order) if self.is_ranked or self.order.is_always else None
            if self._file is not None and branches is not None:
                self._file.on_beat.append(functools.partial(branches.save, self._file.path))
        return self._file

    def on_group(self, group: Any) -> None:
        from ..ranks import collectives

        if group is None:
            return
        self.is_ranked = True
        try:
            file = self.file()
        except OSError as error:
            self.is_ranked = False
            print(f"reduce: this rank keeps no journal: {error.strerror}", file=sys.stderr)
            return
        assert file is not None
        file.note("rank", group.rank(), group.size(), collectives.can_be_seen())
        if self.collectives is None and collectives.can_be_seen():
            self.collectives = collectives.Collectives(self.file, self.on_collective)
        if self.order.is_close and self.closely is None:
            from ..ranks.closely import Closely

            self.closely = Closely(self.file, self.replicas, self.order.undoes)

    def on_wrapper(self, wrapper: Any, *_: Any) -> None:
        file = self.file() if self.is_ranked else None
        if file is not None:
            site = file.site(sys._getframe())
            steps.tell(self.torch, [self.replicas.add_wrapper], file, wrapper, site)
            if self.closely is not None:
                self.closely.watch(wrapper)

    def on_collective(self, key: int, kind: str, tensors: list[Any]) -> None:
        if kind == "broadcast" and not steps.passes and tensors[0].layout is self.torch.strided:
            self.replicas.shared.add(tensors[0].data_ptr())
        if key == self.order.last_key:
            self.stop()

    def stop(self) -> None:
        time.sleep(PATIENCE)
        session.stop()

    def before_backward(self, roots: steps.Roots) -> None:
        from ..journal.fingerprints import has_values

        file = self.file()
        if file is not None:
            self.later.collect()
            site = file.site(sys._getframe())
            event = file.add(layout.BACKWARD, site, steps.passes)
            if self.collectives is not None:
                self.collectives.backward_site = site
            if (
                isinstance(roots[0], self.torch.Tensor)
                and has_values(roots[0])
                and roots[0].numel() == 1
            ):
                self.later.read(roots[0].real.reshape(()), functools.partial(file.set_value, event))

    def after_backward(self, roots: steps.Roots, fills_grad: bool) -> None:
        if self.collectives is not None:
            self.collectives.backward_site = 0
        if self.order.is_close and self._file is not None:
            self.replicas.sample(self._file, "backward")

    def before_step(self, optimizer: Any) -> None:
        from ..ranks.replicas import is_due

        file = self.file()
        if file is None:
            return
        site = file.site(sys._getframe())
        event = file.add(layout.STEP, site)
        if time.monotonic() > self.next_norm:
            self._note_norm(file, optimizer, event)
        if self.is_ranked and (self.order.is_dense or is_due(file.step)):
            self.replicas.add_optimizer(file, optimizer, site)
            self.replicas.sample(file, "value")
        if self.order.is_close:
            self.replicas.sample(file, "applied")
        if file.step == self.order.last_step:
            self.stop()

    def _note_norm(self, file: File, optimizer: Any, event: int) -> None:
        """Of this rank's own shards."""
        began = time.monotonic()
        grads = [it.grad for it in steps.parameters_of(optimizer) if it.grad is not None]
        grads = [getattr(it, "_local_tensor", it) for it in grads]
        grads = [
            it
            for it in grads
            if type(it) is self.torch.Tensor and not it.is_sparse and it.device == grads[0].device
        ]
        if grads:
            norm = self.torch.stack(self.torch._foreach_norm(grads)).float().norm()
            self.later.read(norm, functools.partial(file.set_value, event))
        self.next_norm = began + (time.monotonic() - began) / SHARE_FOR_NORMS

    def after_step(self, optimizer: Any) -> None:
        if self._file is not None:
            self._file.step += 1

    def end(self, error: BaseException | None) -> None:
        from .. import frames

        file = self._file
        if file is None or file.pid != os.getpid():
            return
        if branches is not None:
            file.on_beat.clear()
            branches.save(file.path)
        if error is None and self.order.is_dense and self.is_ranked:
            steps.tell(self.torch, [self.replicas.sample], file, "value")
        said = "" if error is None else f"{type(error).__name__}: {error}"[:LONGEST_MESSAGE]
        stack = frames.raised_stack(error.__traceback__)[:8] if error is not None else ()
        file.note(
            "end",
            time.time(),
            said,
            file.site_of(stack, "") if stack else 0,
            session.findings.was_stopped,
        )


rank: Rank | None = None
branches: Any = None


def start() -> None:
    global branches
    order = layout.Order.parse(session.request.job.ranks)
    if order.last_key is not None:
        from ..ranks.branches import Branches

        branches = Branches(order.follows)
        vars(builtins).update(
            _reduce_branch=branches.branch,
            _reduce_loop=branches.loop,
            _reduce_rows=branches.rows,
            _reduce_undecorated=lambda: lambda function: function,
        )

    def begin(torch: Any) -> None:
        global rank
        if hasattr(torch, "_foreach_norm") and hasattr(torch, "compile"):  # From torch 2.0.
            rank = Rank(order)

    def end_with_process(module: Any) -> None:
        """A fork of `multiprocessing` leaves without the exit handlers."""
        after(module.BaseProcess, "run", lambda _: rank.end(None) if rank else None)

    imports.when_imported("torch", begin)
    imports.when_imported("multiprocessing.process", end_with_process)


def finish(report: Report) -> None:
    if rank is not None:
        rank.end(session.ending_error)
