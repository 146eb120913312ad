"""Whose mistake a failure looks like, so that it is reported in the right place."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from reducer.explain.steps import Explanation
from reducer.program.program import Program
from reducer.search.judge import Judge

COMPILED = re.compile(r"jit\.(?:script|trace)|\bcompile\(")
SPOILING = ("overwritten", "carried", "cut", "diverged", "defined", "view", "made")


@dataclass(frozen=True)
class Verdict:
    party: str  # program, library, pytorch or unknown
    evidence: str


def verdict_on(judge: Judge, result: Program, explanation: Explanation, may_run: bool) -> Verdict:
    failure = judge.observation.failure
    has_extension = "cpp_extension" in result.code or "ctypes" in result.code
    if "INTERNAL ASSERT FAILED" in failure.message or failure.is_crash:
        what = (
            f"it crashes with {failure.exception}"
            if failure.is_crash
            else "an internal assertion of PyTorch's fails"
        )
        if has_extension:
            return Verdict("unknown", f"{what}, but the program's own native code takes part")
        if "torch." in result.code:
            return Verdict("pytorch", f"{what}, which no Python input should bring about")
    if judge.passing is not None:
        return Verdict("pytorch", "the same program passes on the other interpreter")
    if may_run and COMPILED.search(result.code):
        eager = replace(judge.run_of(result), level="bare", eager=True)
        if judge.outcome_of(eager).passed:
            return Verdict("pytorch", "the reduced program passes in eager mode and fails compiled")
    if explanation.kind == "missing_derivative":
        return Verdict("pytorch", "a derivative is missing: a gap in PyTorch, not a misuse")
    if explanation.kind == "unknown":
        return Verdict("unknown", "this kind of failure is not one that can be placed")
    for step in explanation.steps:
        if step.role in SPOILING and step.library:
            return Verdict("library", f"the harm is done inside a library, at {step.library}")
    return Verdict("program", "autograd rightly refuses what the program's own lines ask for")
