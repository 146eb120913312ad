"""Whose mistake a failure is. People paste this into trackers, so others are accused on evidence."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.experiments.scene import package_of
from reducer.program.program import Program
from reducer.program.size import IMPORTED
from reducer.program.text import CHECK
from reducer.result import Conviction, Verdict
from reducer.search.oracle import Oracle

# With these, a program makes promises of its own, or relies on what torch does not promise.
OUTSIDE_DOCUMENTED_USE = re.compile(
    r"\b(?:cpp_extension|library|ops|Function|distributed|as_strided\w*|\w*storage|set_|sparse_\w+_tensor)\b|\._[a-zA-Z]"
)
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
    is_torch_alone &= not OUTSIDE_DOCUMENTED_USE.search(result.code)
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
        is_clear = is_torch_alone and diagnosis.kind == "unknown"
        return Verdict(
            "pytorch" if is_clear else "unknown", "the same program passes on the other interpreter"
        )
    if (
        finding.symptom == "compile"
        and diagnosis.kind == "miscompiled"
        and CHECK in result.origins
        and is_torch_alone
    ):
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
        return Verdict("unknown", "torch lacks this derivative, which may be by design")
    return Verdict("unknown", "no run shows which side is at fault")


def verdict_with(
    conviction: Conviction, verdict: Verdict, symptom: str, versions: dict[str, str]
) -> Verdict:
    """A guilty line settles it, unless that line only meets a fault of torch's."""
    guilty = conviction.guilty
    if guilty is None or verdict.party == "pytorch" or symptom == "compile":
        return verdict
    if conviction.stack[0].is_users:
        return Verdict("program", f"the guilty line, {guilty.origin}, is its own")
    package = package_of(conviction.stack[0])
    version = versions.get(package)
    way = f", which {guilty.called_from} leads to" if guilty.called_from else ""
    return Verdict("library", f"the guilty line is {guilty.origin}{way}", package, version)
