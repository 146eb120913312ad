"""Compare two runs step by step, by what each step yields."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from reducer.compare.distance import allowed, count, distance, relative, rounding, total
from reducer.probe.wire.journal import Fingerprint, Step, Yield

KINDS = ("loss", "gradient", "parameter", "read")  # A cause shows in them in this order.
CHAOS = 0.1  # With more noise than this share, a run can no longer be told from any other.
MOST_POINTS = 400


@dataclass(frozen=True)
class Gap:
    """The first yields that differ. One side may have none."""

    step: int
    kind: str  # one of KINDS, or `end` where one run has no such step
    this: tuple[Yield, ...]
    other: tuple[Yield, ...]


@dataclass
class Comparison:
    gap: Gap | None = None
    steps: int = 0  # that agree
    values: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # compared, by kind
    first_inexact: int | None = None
    is_chaotic: bool = False
    series: list[tuple[int, float, float]] = field(default_factory=list)
    _every: int = 1

    def plot(self, step: int, size: float, noise: float) -> None:
        if step % self._every == 0 or self.gap:
            self.series.append((step, size, noise))
        if len(self.series) > MOST_POINTS and not self.gap:
            self.series, self._every = self.series[::2], self._every * 2


def _of(step: Step, kind: str) -> list[Yield]:
    return [it for it in step.yields if it.kind == kind]


class Noise:
    """How far rounding moves each yield of one side. It only grows, so one lucky step hides none."""

    def __init__(self, jittered: Iterator[Step] | None, of_this: bool) -> None:
        self.jittered, self.of_this = jittered, of_this
        self.shares: dict[tuple[str, int], float] = defaultdict(float)
        self.amounts: dict[tuple[str, int], float] = {}
        self._again: Step | None = None if jittered is None else Step(-1)
        self._last: dict[int, Fingerprint] = {}  # these three by parameter
        self._moved: dict[int, float] = {}
        self._flips: dict[int, float] = defaultdict(float)
        self.usual: dict[str, float] = defaultdict(float)

    def advance(self, step: Step) -> bool:
        """False once the run that measures it has ended."""
        while self.jittered is not None and self._again and self._again.number < step.number:
            self._again = next(self.jittered, None)
        again, self.amounts = self._again, {}
        for kind in KINDS if again and again.number == step.number else ():
            assert again is not None
            pairs = list(zip(_of(step, kind), _of(again, kind), strict=False))
            shares = [relative(a.fingerprint, b.fingerprint) for a, b in pairs]
            for (one, moved), share in zip(pairs, shares, strict=True):
                key = (kind, one.key)
                self.shares[key] = max(self.shares[key], share)
                gap = distance(one.fingerprint, moved.fingerprint)
                self.amounts[key] = max(self.amounts.get(key, 0), gap if gap < math.inf else 0)
            self.usual[kind] = max(self.usual[kind], statistics.median(shares or [0]))
        for it in (*_of(step, "initial"), *_of(step, "parameter")):
            gap = distance(self._last.get(it.key, it.fingerprint), it.fingerprint)
            self._last[it.key], self._moved[it.key] = it.fingerprint, gap if gap < math.inf else 0
        return again is not None or self.jittered is None

    def note_inexact_gradients(self) -> None:
        """Adam steps by a gradient's sign, and rounding flips that of a few that are nearly zero."""
        flipped = 2 * math.sqrt(self.usual["gradient"])
        for key, moved in self._moved.items():
            self._flips[key] = math.hypot(self._flips[key], flipped * moved)

    def allows(self, this: Yield, other: Yield, step: Step) -> float:
        own = this if self.of_this else other
        norm = max(this.fingerprint.norm, other.fingerprint.norm)
        if self.jittered is None:  # The runs' own drift so far is all there is to go by.
            if own.kind == "parameter" and len(own.fingerprint.shape) < 2:
                return (
                    math.inf
                )  # Adam makes a whole step of a bias's gradient that is all rounding.
            if own.kind == "gradient":
                norm = max(it.fingerprint.norm for it in _of(step, "gradient"))
            wide = own.fingerprint._replace(norm=norm)
            return max(allowed(wide, other.fingerprint, None), 30 * self.usual["drift"] * norm)
        usual = self.usual["parameter" if own.kind == "parameter" else "gradient"]
        share = max(self.shares[own.kind, own.key], usual)
        noise = max(share * norm, self.amounts.get((own.kind, own.key), 0))
        flips = 2 * self._flips[own.key] if own.kind == "parameter" else 0
        return max(allowed(this.fingerprint, other.fingerprint, noise), flips)


class Comparer:
    """With `is_exact`, rounding is a difference too."""

    def __init__(self, noise: Noise, is_exact: bool) -> None:
        self.noise, self.is_exact, self.found = noise, is_exact, Comparison()
        self.reshaped: tuple[set[int], set[int]] = (set(), set())  # parameters without a twin
        self.sizes: list[float] = []

    def _agree(self, this: Yield, other: Yield, step: Step) -> bool:
        gap = distance(this.fingerprint, other.fingerprint)
        return gap == 0 or (
            not self.is_exact and gap <= self.noise.allows(this, other, step) and gap < math.inf
        )

    def _unpaired(
        self, this: list[Yield], other: list[Yield], step: Step
    ) -> tuple[list[Yield], list[Yield]]:
        """Values are paired by what they are, so names and order do not matter."""
        left, waiting = [], defaultdict(list)
        for it in other:
            waiting[count(it.fingerprint)].append(it)
        for one in this:
            alike = waiting[count(one.fingerprint)]
            is_next = alike and alike[0].fingerprint == one.fingerprint
            nearest = (
                alike[0]
                if is_next
                else min(
                    alike, key=lambda it: distance(one.fingerprint, it.fingerprint), default=None
                )
            )
            if nearest is not None:
                self.sizes.append(relative(one.fingerprint, nearest.fingerprint))
            if nearest is not None and self._agree(one, nearest, step):
                alike.remove(nearest)
            else:
                left.append(one)
        return left, [it for it in other if it in waiting[count(it.fingerprint)]]

    def _add_up(self, parts: list[Yield], whole: list[Yield], step: Step, is_this: bool) -> bool:
        """Micro-batches have several losses where a batch has one."""
        if len({it.fingerprint.shape for it in (*parts, *whole)}) != 1:
            return False
        for scale, own_scale in ((1, 1), (1 / len(parts), 1 / len(whole))):
            summed = parts[0]._replace(fingerprint=total([it.fingerprint for it in parts], scale))
            own = whole[0]._replace(fingerprint=total([it.fingerprint for it in whole], own_scale))
            if self._agree(*((summed, own) if is_this else (own, summed)), step):
                return True
        return False

    def _pooled(self, yields: list[Yield]) -> Yield:
        norm = math.hypot(*(it.fingerprint.norm for it in yields))
        odd = int(any(it.fingerprint.odd for it in yields))
        pooled = Fingerprint((2,), yields[0].fingerprint.dtype, norm, (norm,), odd)
        noise = self.noise.amounts
        noise[yields[0].kind, -1] = max(
            noise.get((yields[0].kind, -1), 0),
            math.hypot(*(noise.get((it.kind, it.key), 0) for it in yields)),
        )
        return Yield(yields[0].kind, -1, pooled)

    def _differing(self, kind: str, this: Step, other: Step) -> tuple[list[Yield], list[Yield]]:
        own, theirs = _of(this, kind), _of(other, kind)
        if kind in ("gradient", "parameter"):
            fused = [it for it in own if it.key in self.reshaped[0]]
            split = [it for it in theirs if it.key in self.reshaped[1]]
            if fused and split and self._agree(self._pooled(fused), self._pooled(split), this):
                own = [it for it in own if it not in fused]
                theirs = [it for it in theirs if it not in split]
        self.found.values[kind] += min(len(_of(this, kind)), len(_of(other, kind)))
        if kind in ("loss", "read") and len(_of(this, "loss")) != len(_of(other, "loss")):
            if kind == "read" or not own or not theirs or _of(this, "gradient"):
                return [], []  # They are scaled in ways of their own, and the gradients decide.
            return ([], []) if self._add_up(own, theirs, this, True) else (own, theirs)
        left, right = self._unpaired(own, theirs, this)
        if kind == "gradient":  # No gradient and one of zeros come to the same.
            is_nothing = lambda it: not it.fingerprint.norm and not it.fingerprint.odd  # noqa: E731
            if not (left and right) and all(map(is_nothing, (*left, *right))):
                return [], []
        elif not (left and right):  # One side logs more, or holds more.
            return [], []
        return left, right

    def _learn_parameters(self, this: Step, other: Step) -> None:
        """Those that are fused, split or transposed on one side are compared by their joint norm."""
        own, theirs = _of(this, "initial"), _of(other, "initial")
        for reshaped, one, rest in (
            (self.reshaped[0], own, theirs),
            (self.reshaped[1], theirs, own),
        ):
            for it in one:
                near = (
                    relative(it.fingerprint, twin.fingerprint)
                    <= 8 * rounding(it.fingerprint, twin.fingerprint)
                    for twin in rest
                )
                if not it.fingerprint.norm or not any(near):
                    is_paired = not it.fingerprint.norm and _shapes(one, it) == _shapes(rest, it)
                    reshaped.update([] if is_paired else [it.key])

    def step(self, this: Step, other: Step) -> Gap | None:
        self.sizes = []
        if not self.is_exact:
            self._learn_parameters(this, other)
        if sorted(it.fingerprint for it in this.yields) != sorted(
            it.fingerprint for it in other.yields
        ):
            if self.found.first_inexact is None:
                self.found.first_inexact = this.number
        if bool(_of(this, "loss")) != bool(_of(other, "loss")):
            return Gap(this.number, "end", tuple(_of(this, "loss")), tuple(_of(other, "loss")))
        for kind in KINDS:
            if kind == "parameter" and any(self.sizes):
                self.noise.note_inexact_gradients()
            left, right = self._differing(kind, this, other)
            if left or right:
                return Gap(this.number, kind, tuple(left), tuple(right))
        return None


def _shapes(yields: list[Yield], like: Yield) -> int:
    """How many are all zero, and have its shape."""
    return sum(it.fingerprint[:3] == like.fingerprint[:3] for it in yields)


def _in_step(this: Iterator[Step], other: Iterator[Step]) -> Iterator[tuple[Step, Step]]:
    """The steps that both journals hold."""
    own, theirs = next(this, None), next(other, None)
    while own is not None and theirs is not None:
        if own.number == theirs.number:
            yield own, theirs
        numbers = own.number, theirs.number
        own = next(this, None) if numbers[0] <= numbers[1] else own
        theirs = next(other, None) if numbers[1] <= numbers[0] else theirs


def compare(
    this: Iterable[Step], other: Iterable[Step], noise: Noise | None = None, is_exact: bool = False
) -> Comparison:
    noise = noise or Noise(None, False)
    comparer = Comparer(noise, is_exact)
    found = comparer.found
    for own, theirs in _in_step(iter(this), iter(other)):
        if not noise.advance(own if noise.of_this else theirs):
            break
        if max(noise.usual["gradient"], noise.usual["loss"]) > CHAOS and own.number:
            found.is_chaotic = True
            break
        found.gap = comparer.step(own, theirs)
        size = statistics.median(comparer.sizes or [0])
        found.plot(
            own.number,
            max(comparer.sizes, default=1) if found.gap else size,
            max(noise.usual[it] for it in KINDS),
        )
        if found.gap:
            break
        noise.usual["drift"] = max(noise.usual["drift"], size)
        found.steps += bool(_of(own, "loss"))
    return found
