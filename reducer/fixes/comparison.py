"""Compare what a patched program computes with what the original did, and say what was compared."""

from __future__ import annotations

import math
from dataclasses import dataclass

from reducer.causes.base import Remedy
from reducer.probe.wire.report import Numbers

TOLERANCE, FLOOR = 1e-3, 1e-7  # Kernels differ in their last digits between in and out of place.


def _close(one: str, other: str) -> bool:
    return one == other or (
        "none" not in (one, other)
        and math.isclose(float(one), float(other), rel_tol=TOLERANCE, abs_tol=FLOOR)
    )


def _same(one: list[str], other: list[str]) -> bool:
    return len(one) == len(other) and all(map(_close, one, other))


def keeps_first_gradients(original: Numbers, patched: Numbers) -> bool:
    """Whether each parameter that got a gradient in the first step still gets that one."""
    before, after = (next(iter(it.gradients), []) for it in (original, patched))
    return all(it in ("none", "0.0") or any(_close(it, new) for new in after) for it in before)


def changes_a_loss(original: Numbers, patched: Numbers) -> bool:
    return not all(map(_close, original.losses, patched.losses))


def _counted(count: int, noun: str, plural: str) -> str:
    return f"its first {noun}" if count == 1 else f"its first {count:,} {plural}"


@dataclass(frozen=True)
class Baseline:
    """The numbers that a fix must leave alone, and those that it should give the failing step."""

    original: Numbers
    reference: Numbers | None  # from the original, helped past its failure
    fails_in_backward: bool

    def _gradients(self, of: Numbers, patched: Numbers) -> list[list[str]]:
        """Before an optimizer's first step, the gradients noted are not the applied ones."""
        return of.gradients if of.has_optimizer == patched.has_optimizer else []

    def unchanged_in(self, patched: Numbers) -> str | None:
        """In plain words; None where a number differs, or one that is needed is missing."""
        losses, gradients = self.original.losses, self._gradients(self.original, patched)
        if not _same(losses, patched.losses[: len(losses)]) or len(patched.gradients) < len(
            gradients
        ):
            return None
        if not all(map(_same, gradients, patched.gradients)):
            return None
        parts = [_counted(len(losses), "loss", "losses")] * bool(losses)
        parts += ["the gradient norms of " + _counted(len(gradients), "step", "steps")] * bool(
            gradients
        )
        return f"Unchanged from the original: {' and '.join(parts)}." if parts else ""

    def compared(self, patched: Numbers, remedy: Remedy) -> str | None:
        """Likewise, with the failing step."""
        unchanged = self.unchanged_in(patched)
        if unchanged is None or (remedy.is_for_one_optimizer and patched.has_several_optimizers):
            return None
        losses, steps = len(self.original.losses), len(self._gradients(self.original, patched))
        later = {norm for step in patched.gradients[steps:] for norm in step}
        if later and later <= {"0.0", "none"}:
            return None  # The error is gone, but nothing learns.
        said = [unchanged]
        reference = self.reference
        if reference is None or reference.passes <= self.original.passes:
            if remedy.reference and not self.fails_in_backward:
                return None  # Nothing shows that the failing step still computes the same loss.
            said.append("There is no reference for the gradients of the failing step.")
            return " ".join([*said, remedy.on_purpose]).strip()
        if not self.fails_in_backward:
            if not _same(
                reference.losses[losses : losses + 1], patched.losses[losses : losses + 1]
            ):
                return None
            said.append(
                "The failing step's loss equals that of a run in which the write was forced."
            )
        wanted, got = self._gradients(reference, patched)[steps:], patched.gradients[steps:]
        if wanted and not got:
            return None
        if remedy.has_right_gradients and (wanted or reference.losses[losses:]):
            # A write that no longer reaches a buffer shows only in the steps that follow.
            pairs = list(zip(reference.losses[losses:], patched.losses[losses:], strict=False))
            if not all(map(_same, wanted, got)) or not all(_close(*it) for it in pairs):
                return None
            count = min(len(wanted), len(got))
            what = "gradient norms" if count else "losses"
            said.append(
                f"From the failing step on, its {what} equal those of a reference run, in which "
                f"the original was helped past its failure ({count or len(pairs)} compared)."
            )
        elif (
            wanted
            and patched.has_optimizer
            and any(b == "none" != a for a, b in zip(wanted[0], got[0], strict=False))
        ):
            return None  # A parameter has stopped learning.
        return " ".join([*said, remedy.on_purpose]).strip()
