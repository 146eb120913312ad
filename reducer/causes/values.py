"""Which of its operands' values a call cannot take, and what to do about each such call."""

from __future__ import annotations

from reducer.probe.wire.trace import Call, Tensor, Use

ROOTS = ("sqrt", "rsqrt", "log", "log2", "log10", "pow", "xlogy")
DIVISIONS = ("div", "truediv", "true_divide", "rtruediv", "rdiv", "reciprocal", "itruediv")
SPECTRAL = ("svd", "linalg_svd", "linalg_eigh", "linalg_eig")
LARGE = 10  # Smaller values give an Inf at a pole, as `logit(1)` does, and not by overflowing.
ADVICE = (
    (
        ("kl_div",),
        "Give it log-probabilities, and a target of probabilities; or pass `log_target=True`.",
    ),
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
    (
        ("ctc_loss",),
        "Give each input more steps than its target has labels and repeats, or pass `zero_infinity=True`.",
    ),
    (
        SPECTRAL,
        "The vectors have no derivative where two values coincide. Use only the values, or add a little noise.",
    ),
)


USUALLY_IGNORED = "-100"
SPREADS = ("std", "var", "std_mean", "var_mean")
NOTHING_COUNTED = {
    "one element": "Skip batches of one element, or pass `correction=0`.",
    "no elements": "Skip that term when the selection is empty, or divide a sum by a clamped count.",
    "only ignored labels": "Skip batches in which every label is ignored.",
}


def nothing_counted(call: Call) -> str:
    """Why a reduction of finite values returns NaN, where the number of them is the reason."""
    results, first = call.outputs[:1], call.uses[0].tensor if call.uses else None
    if first is None or not results or "NaN" not in results[0].tensor.holds:
        return ""
    if any({"NaN", "infinity"} & set(it.tensor.holds) for it in call.uses):
        return ""
    if not first.size:
        return "no elements"
    if call.name in SPREADS and first.size == results[0].tensor.size:
        return "one element"
    if call.name in ("cross_entropy", "nll_loss") and len(call.uses) > 1:
        labels, ignored = call.uses[1].tensor, call.kwargs.get("ignore_index")
        if labels.lowest == labels.highest == (ignored.text if ignored else USUALLY_IGNORED):
            return "only ignored labels"
    return ""


def harmful(call: Call) -> tuple[Use | None, str]:
    """The operand and the class of value that matter: `sqrt(0)` is not `sqrt(-1)`."""
    name, floats = call.name.strip("_"), [it for it in call.uses if not it.tensor.is_discrete]
    if counted := nothing_counted(call):
        return call.uses[1 if counted == "only ignored labels" else 0], counted
    classes = ["NaN", "infinity", *["negative values"] * (name in ROOTS)]
    classes += ["zeros"] * (name not in SPECTRAL)
    for held in classes:
        for use in reversed(floats) if name in DIVISIONS else floats:
            if held in use.tensor.holds:
                return use, held
    return None, ""


def range_of(use: Use | None) -> str:
    tensor = use.tensor if use else None
    if (
        tensor is None
        or tensor.lowest is None
        or tensor.highest is None
        or "float" in tensor.lowest + tensor.highest
    ):
        return ""
    if tensor.lowest == tensor.highest:
        return f"; it holds only {float(tensor.lowest):.4g}"
    ends = (float(tensor.lowest), float(tensor.highest))
    # A value just past 1 is often the whole cause.
    lowest, highest = (f"{it:.{8 if f'{abs(it):.4g}' == '1' else 4}g}" for it in ends)
    return f"; its values run from {lowest} to {highest}"


def _may_be_large(tensor: Tensor) -> bool:
    ends = (tensor.lowest, tensor.highest)
    return any(it is None or "float" in it or abs(float(it)) >= LARGE for it in ends)


def advice_for(call: Call | None, overflows: bool = False) -> str:
    if call and (counted := nothing_counted(call)):
        return NOTHING_COUNTED[counted]
    name = call.name.strip("_") if call else ""
    general = "Keep its inputs inside the range where it and its derivative are finite."
    tensors = [it.tensor for it in call.uses if not it.tensor.is_discrete] if call else []
    if name == "step" and any(it.dtype == "torch.float16" for it in tensors):
        return "The optimizer's epsilon and squares round to zero in float16. Keep the parameters in float32, and use `autocast`."
    if name == "mul" and any("infinity" in it.holds for it in tensors):
        return "Zero times infinity is NaN. Mask with a large finite number, or replace the infinity before multiplying."
    if overflows and any(map(_may_be_large, tensors)):
        general = (
            "The values are too large for their dtype. If they grew from step to step, lower the "
            "learning rate or clip the gradients; otherwise scale the inputs, or use a wider dtype."
        )
    return next((text for names, text in ADVICE if name in names), general)
