"""What a reduction returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reducer.explain.fix import Fix
from reducer.explain.steps import Step
from reducer.explain.verdict import Verdict
from reducer.failure.outcome import Failure
from reducer.program.program import Program

FORMAT = 1


@dataclass(frozen=True)
class _Details:
    """For the reports."""

    original: Program
    failure: Failure
    history: list[tuple[float, int, int]]


@dataclass(frozen=True, kw_only=True)
class Result:
    """A reduced program that was run alone and still fails. See docs/api.md."""

    source: str
    output: Path | None
    complete: bool
    executions: int
    seconds: float
    tokens_before: int
    tokens_after: int
    exception: str
    message: str
    backward_node: str | None
    origins: tuple[str, ...]
    kind: str
    summary: str
    explanation: tuple[Step, ...]
    verdict: Verdict
    fix: Fix | None
    runs: int
    reproduced: int
    traceback: str
    needs: tuple[str, ...]
    needs_device: bool | None
    torch_version: str
    environment: str
    notices: tuple[str, ...]
    _details: _Details = field(repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "complete": self.complete,
            "executions": self.executions,
            "seconds": round(self.seconds, 2),
            "tokens": {"before": self.tokens_before, "after": self.tokens_after},
            "signature": {
                "exception": self.exception,
                "message": self.message,
                "backward_node": self.backward_node,
            },
            "origins": list(self.origins),
            "kind": self.kind,
            "summary": self.summary,
            "explanation": [{**asdict(it), "calls": list(it.calls)} for it in self.explanation],
            "verdict": asdict(self.verdict),
            "fix": self.fix and asdict(self.fix),
            "verified": {"runs": self.runs, "reproduced": self.reproduced},
            "needs": list(self.needs),
            "needs_device": self.needs_device,
            "torch": self.torch_version,
            "notices": list(self.notices),
            "program": self.source,
            "history": [
                {"seconds": round(seconds, 3), "executions": executions, "tokens": tokens}
                for seconds, executions, tokens in self._details.history
            ],
        }
