"""How far two runs that agree were compared."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.compare.yields import Comparison
from reducer.result import FORMAT

NAMES = {
    "loss": "losses",
    "gradient": "gradients",
    "parameter": "parameters",
    "read": "printed or saved values",
}


@dataclass(frozen=True)
class Agreement:
    comparison: Comparison
    lengths: tuple[int, int]  # in steps
    has_drifted: bool = False
    held: range | None = None  # the steps that both journals hold, where some may lack

    @property
    def compared(self) -> dict[str, int]:
        return {NAMES[kind]: it for kind, it in self.comparison.values.items() if it}

    @property
    def limit(self) -> str:
        """Why later steps were not compared, if there are any."""
        steps = self.comparison.steps
        if self.has_drifted:
            return (
                f"In step {steps:,} the rounding of earlier calls is magnified, as by a ReLU near zero, "
                "so later steps were not compared."
            )
        if self.comparison.is_chaotic:
            return f"From step {steps:,} on, rounding alone changes the run too much to compare it."
        if self.held is not None and self.held.stop < min(self.lengths):
            return f"The recordings have no room for the steps from {self.held.stop:,} on. Record those with --from-step."
        if self.held is not None and self.held.start:
            return f"The steps before {self.held.start:,} were not recorded."
        if self.lengths[0] != self.lengths[1]:
            more = self.lengths[0] - self.lengths[1]
            return f"{'This' if more > 0 else 'The other'} side goes on for {abs(more):,} more steps, which were not compared."
        return ""

    def __str__(self) -> str:
        found = self.comparison
        how = (
            "to the last bit"
            if found.first_inexact is None or (found.first_inexact >= found.steps > 0 and found.gap)
            else "but for rounding"
        )
        steps = f" in {found.steps:,} step{'s' * (found.steps != 1)}" * bool(found.steps)
        counts = ", ".join(f"{it:,} {name}" for name, it in self.compared.items())
        return "\n".join(
            filter(
                None,
                [
                    f"the two runs agree {how}{steps}",
                    f"  compared: {counts}",
                    self.limit and f"  {self.limit}",
                ],
            )
        )

    def to_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "program": None,
            "guilty": None,
            "suspects": [],
            "difference": None,
            "checked": {"steps": self.comparison.steps, **self.compared},
            "not_checked": {"steps": [self.limit]} if self.limit else {},
            "complete": not self.limit,
        }
