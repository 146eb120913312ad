"""A gradient disagrees with finite differences."""

from reducer.symptoms.base import Finding
from reducer.symptoms.checks import Check, Parts


class WrongGradient(Check):
    name, watch, looked_for = (
        "wrong-grad",
        ("wrong_grad",),
        "gradient that disagrees with finite differences",
    )
    form, in_float64, unit = "function", True, "sampled step"

    def check(self, finding: Finding, parts: Parts) -> str:
        return f"torch.autograd.gradcheck({parts.function}, {parts.leaf})\n"


SYMPTOM = WrongGradient()
