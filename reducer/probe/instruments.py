"""Switch on the instruments that a job asks for and this torch supports, and collect from them."""

from __future__ import annotations

import sys
from typing import Any, Callable

import torch

from . import nodes

CAN_NAME_NODES = hasattr(torch, "is_anomaly_check_nan_enabled")
CAN_RECORD = CAN_NAME_NODES and hasattr(torch.overrides, "TorchFunctionMode")
if CAN_RECORD:
    from . import blame, export, recorder, regions


def _stay_eager() -> None:
    def unchanged(target: Any = None, *args: Any, **kwargs: Any) -> Any:
        return unchanged if target is None else target

    torch.jit.script = torch.jit.trace = torch.compile = unchanged
    torch.nn.Module.compile = lambda *args, **kwargs: None


def _report_from_data_workers(report: Callable[[Any], None]) -> None:
    wrapper = getattr(sys.modules.get("torch._utils"), "ExceptionWrapper", None)
    if wrapper is None:
        return
    wrap = wrapper.__init__

    def report_then_wrap(self: Any, *args: Any, **kwargs: Any) -> None:
        if "DataLoader worker" in kwargs.get("where", ""):
            report(sys.exc_info()[1])
        wrap(self, *args, **kwargs)

    wrapper.__init__ = report_then_wrap


class Instruments:
    def __init__(
        self, job: dict[str, Any], report: Callable[[Any], None], stop: Callable[..., None]
    ) -> None:
        self.job = job
        self.nodes = self.recorder = None
        _report_from_data_workers(report)
        if job["eager"]:
            _stay_eager()
        if job["level"] != "bare" and CAN_NAME_NODES:
            self.nodes = nodes.NodeTracker(with_graph=job["trace"])
        if job["level"] == "calls" and self.nodes and CAN_RECORD:
            self.recorder = recorder.Recorder(job, self.nodes, stop)
            regions.install(self.recorder, rebind=job["trace"])
            self.recorder.__enter__()

    def add_findings(self, error: BaseException | None, found: dict[str, Any]) -> None:
        found["level"] = "calls" if self.recorder else "nodes" if self.nodes else "bare"
        found["torch"] = str(torch.__version__)
        found["cuda"] = bool(getattr(torch.cuda, "_initialized", False))
        if error is None:
            return
        node = getattr(error, nodes.ATTRIBUTE, None)
        if node is not None:
            found["node"], found["graph"] = node.name, node.graph
            found["sites"].update(node.sites())
        if self.recorder is None:
            return
        if self.recorder.doze.is_asleep:
            found["asleep_at"] = self.recorder.doze.passes
            return
        with self.recorder.paused():
            verdict = blame.Blame(self.recorder, error, node)
            found["sites"].update(verdict.sites)
            found["facts"] = verdict.facts
            found["slept_through"] = self.recorder.doze.has_slept and verdict.is_incomplete
            if self.job["trace"] and verdict.failing is not None:
                found["trace"] = export.export(self.recorder, verdict)
