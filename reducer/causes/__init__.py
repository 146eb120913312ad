"""Private. Why a finding came about. There is one module for each cause, with a `CAUSES` list.

A diagnosis is a pure function of a finding and its trace: it runs nothing.
"""

from __future__ import annotations

import pkgutil
import re
from dataclasses import replace
from functools import cache
from importlib import import_module

from reducer.causes.base import Cause, Diagnosis, Evidence, Step
from reducer.program.program import Program
from reducer.symptoms.base import Finding


@cache
def known() -> list[Cause]:
    modules = (import_module(f"{__name__}.{it.name}") for it in pkgutil.iter_modules(__path__))
    causes = [cause for module in modules for cause in getattr(module, "CAUSES", ())]
    return sorted(causes, key=lambda cause: cause.rank)


def diagnose(finding: Finding, program: Program) -> Diagnosis:
    """`program` is the one that ran; its lines say which of the original's they stand for."""
    root = replace(finding.root, report=finding.report)
    evidence = Evidence(root, program)
    fitting = (it for it in known() if it.symptom in ("", root.symptom))
    tried = (it.diagnose(evidence) for it in fitting if re.search(it.pattern, root.message))
    diagnosis = next(filter(None, tried))  # The last cause takes anything.
    steps = [step for step in diagnosis.steps if step.stack]
    if root.own_check and root.symptom != "raises":
        steps.append(
            Step("check", root.own_check[:1], "the program's own check notices it here", "context")
        )
    return replace(diagnosis, steps=tuple(steps))
