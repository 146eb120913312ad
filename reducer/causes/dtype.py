"""Tensors of different dtypes meet."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes import custom_function, edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, dtype
from reducer.probe.wire.trace import Call, Use

PATTERN = (
    r"Found dtype|same dtype|expected (?:scalar type|dtype)|Input type \([\w:. ]+\) and"
    r"|[Ee]xpected .*scalar type|does not match weight dtype|mixed dtype"
)
CASTS = {"float32": ".float()", "float64": ".double()"}
COMPLEX_ADVICE = (
    "A cast would drop the imaginary part. Pass `abs()` or `torch.view_as_real` of it, or give the "
    "layer a complex dtype."
)


def ranks(call: Call) -> tuple[str, ...]:
    """torch checks dtypes first, so any shapes would fail alike, and go on failing after a cast."""
    main = (f"{at}: rank {len(it.tensor.shape)}" for at, it in enumerate(call.uses[:2]))
    rest_are_flat = all(len(it.tensor.shape) == 1 for it in call.uses[2:])  # A bias may go.
    return (*main, *["the rest: rank 1"] * rest_are_flat)


def is_target(call: Call, use: Use) -> bool:
    """Of a loss that compares numbers. Other integers, such as pixels or tokens, need more than a cast."""
    compares = call.name.startswith(("mse_", "l1_", "smooth_l1_", "huber_", "binary_cross_"))
    return compares and use in call.uses[1:2]


def _source(seen: Evidence, odd: Use) -> Use:
    """Back to the first tensor of its dtype."""
    while maker := seen.trace.maker(odd):
        same = [use for use in maker.uses if use.tensor.dtype == odd.tensor.dtype]
        if not same:
            break
        odd = same[0]
    return odd


def diagnose(seen: Evidence) -> Diagnosis | None:
    if seen.forward and seen.forward.kind == "function" and seen.forward.mode.autocast:
        return custom_function.under_autocast(seen, seen.forward)
    meeting = seen.forward or seen.failing
    uses = meeting.uses if meeting else ()
    kinds = list(dict.fromkeys(map(dtype, uses)))
    if meeting and len(kinds) < 2:
        return None
    mix = " and ".join(kinds) or "two dtypes"
    # What the model's own weights have is taken to be meant.
    meant = next(
        (
            dtype(it)
            for it in sorted(uses, key=lambda it: not it.tensor.leaf)
            if it.tensor.requires_grad
        ),
        "float32",
    )
    others = [use for use in uses if dtype(use) != meant]
    odd = min(others, key=lambda it: it.tensor.is_discrete, default=None)  # Labels rightly differ.
    source = odd and _source(seen, odd)
    maker = seen.trace.maker(source) if source else None
    typed = replace(
        seen.made("typed", source, f"{odd and dtype(odd)} comes in here", "context"),
        is_culprit=True,
    )
    advice, traits = f"Convert it to {meant} where it comes in.", tuple[str, ...]()
    is_complex = odd is not None and "complex" in dtype(odd) and "complex" not in meant
    advice = COMPLEX_ADVICE if is_complex else advice
    if maker and custom_function.is_lowered(maker) and odd:
        typed = replace(
            seen.at("typed", maker, f"autocast makes this {dtype(odd)}", "cause"), is_culprit=True
        )
        advice, traits = (
            "Keep the later call inside the `autocast` block, or call `.float()` on leaving it.",
            ("autocast",),
        )
    steps = (
        seen.switched(maker if traits else None, "autocast is turned on here"),
        typed,
        seen.in_forward("mixed", f"{seen.said(seen.forward)} accepts {mix} together"),
        seen.raised(
            f"{seen.node} does not"
            if seen.finding.node
            else f"{seen.said(seen.failing)} gets {mix}"
        ),
    )
    remedies = []
    if meeting and odd and meant in CASTS and ("float" in dtype(odd) or is_target(meeting, odd)):
        effect = f"A tensor of {dtype(odd)} is now converted to {meant}."
        remedies = [
            Remedy(
                f"convert to {meant}",
                meeting.stack,
                edits.on_operands(CASTS[meant]),
                on_purpose=effect,
            )
        ]
    return Diagnosis(
        "dtype",
        "Tensors of different dtypes meet.",
        steps,
        advice,
        traits=(*traits, *(ranks(meeting) if meeting and not seen.forward else ())),
        remedies=tuple(remedies),
    )


CAUSES = [Cause(PATTERN, diagnose)]
