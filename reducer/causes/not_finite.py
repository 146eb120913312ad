"""Follow a harmful NaN or Inf back to the call that made it."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Control, Diagnosis, Evidence, Step
from reducer.causes.values import advice_for, harmful
from reducer.probe.wire.trace import Call, Use

HIDING = ("where", "masked_fill", "nan_to_num", "getitem")


def _holds(uses: tuple[Use, ...], held: str) -> list[Use]:
    return sorted(
        (it for it in uses if held in it.tensor.holds), key=lambda it: not it.tensor.requires_grad
    )


def _first_maker(seen: Evidence, use: Use, held: str) -> Call | None:
    """The call that had no such value among its inputs."""
    call = None
    while sources := seen.trace.in_order(seen.trace.sources([replace(use, bridge=-1)])):
        call = sources[-1]
        inputs = _holds(call.uses, held)
        if not inputs or call.kind == "step":
            break
        use = inputs[0]
    return call


def _culprit(seen: Evidence) -> tuple[Call | None, bool]:
    """And whether its result is at fault, not only its derivative."""
    start = seen.forward.uses if seen.forward else tuple(seen.roots(seen.failing))
    for held in ("NaN", "infinity"):
        for use in _holds(start, held):
            return _first_maker(seen, use, held), True
    results = seen.forward.outputs if seen.forward else ()
    return seen.forward, bool(_holds(results, "NaN") or _holds(results, "infinity"))


def _range(use: Use | None) -> str:
    tensor = use.tensor if use else None
    if (
        tensor is None
        or tensor.lowest is None
        or tensor.highest is None
        or "float" in tensor.lowest + tensor.highest
    ):
        return ""
    return f"; its values run from {float(tensor.lowest):.4g} to {float(tensor.highest):.4g}"


def diagnose(seen: Evidence) -> Diagnosis:
    harm = replace(seen.raised(seen.message, "harmed"), weight="context")
    summary, (culprit, in_forward) = "A NaN or Inf harms training.", _culprit(seen)
    if culprit is None:
        return Diagnosis("nan", summary, (harm,), advice_for(None), missing="the call that made it")
    use, held = harmful(culprit)
    results = (*culprit.outputs, *culprit.writes)
    made = "NaN" if _holds(results, "NaN") else "Inf"
    is_overflow = (
        in_forward
        and made == "Inf"
        and culprit.name.strip("_") in ("exp", "expm1", "cosh", "sinh", "square", "mul")
    )
    if is_overflow or use is None:
        use, held = next((it for it in culprit.uses if not it.tensor.is_discrete), None), ""
    what = f"returns {made}" if in_forward else "has no finite derivative here"
    text = f"{seen.said(culprit)} {what}" + f", from an input that holds {held}" * bool(held)
    steps: list[Step] = []
    if held == "infinity" and use is not None:
        source = _first_maker(seen, use, held)
        steps.append(seen.at("input", source, f"{seen.said(source)} makes that infinity", "cause"))
    else:
        steps.append(seen.made("input", use, f"its input comes from here{_range(use)}", "context"))
    steps += seen.blame("forward", culprit, text, use)
    values = {it.value for it in results}
    takers = (it for it in seen.trace.since(culprit) if any(use.value in values for use in it.uses))
    hiding = (
        next((it for it in takers if it.name.strip("_") in HIDING), None) if in_forward else None
    )
    if hiding is not None and seen.finding.detail("harmed") == "gradient":
        text = f"{seen.said(hiding)} drops that value, but backward multiplies it by zero, which gives NaN"
        steps.append(seen.at("hidden", hiding, text, "cause"))
    traits = (culprit.name.strip("_"), held, *([hiding.name] if hiding and len(steps) > 2 else []))
    leaf = next((it for it in (use, *culprit.uses) if it and it.tensor.requires_grad), None)
    control = Control(culprit, "harmless values")
    return Diagnosis(
        "nan",
        summary,
        (*steps, harm),
        advice_for(culprit),
        traits=traits,
        subject=leaf,
        control=control,
        keeps_forward=False,
    )


CAUSES = [Cause("", diagnose, symptom="nan")]
