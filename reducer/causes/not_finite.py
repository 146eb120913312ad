"""Follow a harmful NaN or Inf back to the call that made it."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Control, Diagnosis, Evidence, Step
from reducer.causes.values import advice_for, harmful, range_of
from reducer.probe.wire.trace import Call, Use

HIDING = ("where", "masked_fill", "nan_to_num", "getitem")


def _holds(uses: tuple[Use, ...], held: str) -> list[Use]:
    return sorted(
        (it for it in uses if held in it.tensor.holds), key=lambda it: not it.tensor.requires_grad
    )


def _harmed_inputs(seen: Evidence) -> tuple[Use, ...]:
    """Those of the call whose derivative is not finite, or else the loss."""
    return seen.forward.uses if seen.forward else tuple(seen.roots(seen.failing))


def _way_back(seen: Evidence, use: Use, held: str) -> list[tuple[Call, Use | None]]:
    """The calls that handed such a value on, latest first, each with the input that held it."""
    way: list[tuple[Call, Use | None]] = []
    while sources := seen.trace.in_order(seen.trace.sources([replace(use, bridge=-1)])):
        call = sources[-1]
        inputs = _holds(call.uses, held) if call.kind != "step" else []
        way.append((call, inputs[0] if inputs else None))
        if not inputs:
            break
        use = inputs[0]
    return way


def _first_maker(seen: Evidence, use: Use, held: str) -> Call | None:
    """The call that had no such value among its inputs."""
    return next((call for call, _ in reversed(_way_back(seen, use, held))), None)


def _in_the_data(seen: Evidence, harm: Step) -> Diagnosis | None:
    """No call made the NaN: it came in from NumPy, a file or a DataLoader's worker."""
    start = _holds(_harmed_inputs(seen), "NaN")
    way = _way_back(seen, start[0], "NaN") if start else []
    if not way or (way[-1][1] is None and way[-1][0].uses):
        return None
    takers = [(call, use) for call, use in way if use is not None]
    trained = [it for it in takers if it[0].carries_graph]
    if not trained or takers[-1][1].tensor.requires_grad:
        return None
    (taker, taken), entering = trained[-1], takers[-1][1]
    text = f"{seen.named(entering, 'the data')} already holds NaN here"
    steps = (
        replace(seen.made("input", entering, text, "context"), is_culprit=True),
        seen.at("forward", taker, f"{seen.said(taker)} takes it into the graph", use=taken),
        harm,
    )
    return Diagnosis(
        "nan",
        "A NaN in the data harms training.",
        steps,
        "Drop or fill those values before they are used; masking the result afterwards is too late.",
        traits=("in the data",),
        subject=next((it for it in taker.uses if it.tensor.requires_grad), None),
        control=Control(taker, "harmless values"),
        keeps_forward=False,
    )


def _culprit(seen: Evidence) -> tuple[Call | None, bool]:
    """And whether its result is at fault, not only its derivative."""
    start = _harmed_inputs(seen)
    for held in ("NaN", "infinity"):
        for use in _holds(start, held):
            return _first_maker(seen, use, held), True
    results = seen.forward.outputs if seen.forward else ()
    return seen.forward, bool(_holds(results, "NaN") or _holds(results, "infinity"))


def diagnose(seen: Evidence) -> Diagnosis:
    harm = replace(seen.raised(seen.message, "harmed"), weight="context")
    if found := _in_the_data(seen, harm):
        return found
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
        steps.append(
            seen.made("input", use, f"its input comes from here{range_of(use)}", "context")
        )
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
        advice_for(culprit, overflows=in_forward and made == "Inf" and not held),
        traits=traits,
        subject=leaf,
        control=control,
        keeps_forward=False,
    )


CAUSES = [Cause("", diagnose, symptom="nan")]
