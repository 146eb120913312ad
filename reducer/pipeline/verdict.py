"""Whose mistake a failure is. People paste this into trackers, so others are accused on evidence."""

from __future__ import annotations

from dataclasses import replace

from reducer.program.program import Program
from reducer.program.size import IMPORTED
from reducer.program.text import CHECK
from reducer.result import Verdict
from reducer.search.oracle import Oracle

COMPILER_FAULTS = (
    "BackendCompilerFailed",
    "InternalTorchDynamoError",
    "InductorError",
    "CppCompileError",
)


def verdict_on(oracle: Oracle, result: Program, may_run: bool) -> Verdict:
    finding, diagnosis = oracle.signature.finding.root, oracle.signature.diagnosis
    behaviour = oracle.answer_for(result).behaviour
    is_torch_alone = (
        set(IMPORTED.findall(result.code)) == {"torch"} and not behaviour.loads_native_code
    )
    is_torch_alone &= not any(
        "cpp_extension" in it for it in oracle.observation.modules if it in result.code
    )
    failing = finding.trace.marked("raised")
    if oracle.symptom.depends_on_heap or ("INTERNAL ASSERT FAILED" in finding.message and failing):
        what = (
            f"it crashes with {finding.exception}"
            if failing is None
            else "an internal assertion of PyTorch's fails"
        )
        if is_torch_alone:
            return Verdict(
                "pytorch", f"{what}, in a program that uses nothing but torch's Python interface"
            )
        return Verdict("unknown", f"{what}, but code other than torch's takes part")
    if oracle.passing is not None:
        is_clear = is_torch_alone and diagnosis.party != "program"
        return Verdict(
            "pytorch" if is_clear else "unknown", "the same program passes on the other interpreter"
        )
    if finding.symptom == "compile" and diagnosis.party == "pytorch" and CHECK in result.origins:
        return Verdict(
            "pytorch", "the reduced program gives other numbers compiled than in eager mode"
        )
    if may_run and behaviour.compiles and finding.alarm is None:
        eager = replace(oracle.plain_job(cold=False), watch=("eager",))
        if oracle.outcome_of(result, eager, "control").passed:
            # A compiler may refuse a program. Having accepted it, it must compute its gradients.
            is_accepted = (
                failing is not None and failing.is_backward and diagnosis.kind == "unknown"
            )
            if is_torch_alone and (is_accepted or finding.exception in COMPILER_FAULTS):
                return Verdict(
                    "pytorch", "the reduced program passes in eager mode and fails compiled"
                )
            return Verdict(
                "unknown", "it passes in eager mode, but compiled code has rules of its own"
            )
    if diagnosis.kind == "missing_derivative":
        return Verdict("pytorch", "torch itself says that the derivative is missing")
    if diagnosis.party != "program" or diagnosis.missing:
        return Verdict("unknown", "no run shows which side is at fault")
    for step in diagnosis.steps:
        if step.is_culprit and not step.stack[0].is_users:
            where = f"{step.stack[0].path}:{step.stack[0].line}"
            return Verdict(
                "unknown",
                f"the step to change is inside a library, at {where}, but your settings may ask for it",
            )
    if finding.alarm is not None or diagnosis.kind == "none_gradient":
        return Verdict("program", "it comes from the program's own lines")
    return Verdict("program", "torch rightly refuses what the program's own lines ask for")
