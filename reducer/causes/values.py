"""Which of its operands' values a call cannot take, and what to do about each such call."""

from __future__ import annotations

from reducer.probe.wire.trace import Call, Use

ROOTS = ("sqrt", "rsqrt", "log", "log2", "log10", "pow", "xlogy")
DIVISIONS = ("div", "truediv", "true_divide", "rtruediv", "rdiv", "reciprocal", "itruediv")
ADVICE = (
    (
        ("sqrt", "rsqrt", "pow", "norm", "std"),
        "Keep the input above zero: add a small epsilon, or `clamp(min=...)` it first.",
    ),
    (
        ("log", "log2", "log10"),
        "Keep the input above zero, or use `log_softmax`, `logsigmoid` or `log1p`.",
    ),
    (
        DIVISIONS,
        "Keep the divisor away from zero before dividing; masking the result afterwards is too late.",
    ),
    (
        ("exp", "expm1", "cosh", "sinh"),
        "Clamp the input first, also in a branch that `where` does not select.",
    ),
    (
        ("softmax", "log_softmax", "logsumexp", "scaled_dot_product_attention"),
        "Leave at least one position of each row unmasked, or mask with a large finite number.",
    ),
    (("acos", "asin", "atanh", "arccos", "arcsin"), "Clamp the input to just inside -1 and 1."),
)


def harmful(call: Call) -> tuple[Use | None, str]:
    """The operand and the class of value that matter: `sqrt(0)` is not `sqrt(-1)`."""
    name, floats = call.name.strip("_"), [it for it in call.uses if not it.tensor.is_discrete]
    classes = ["NaN", "infinity", *["negative values"] * (name in ROOTS), "zeros"]
    for held in classes:
        for use in reversed(floats) if name in DIVISIONS else floats:
            if held in use.tensor.holds:
                return use, held
    return None, ""


def advice_for(call: Call | None) -> str:
    name = call.name.strip("_") if call else ""
    general = "Keep its inputs inside the range where it and its derivative are finite."
    return next((text for names, text in ADVICE if name in names), general)
