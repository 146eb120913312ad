"""Compare the arrays in two saved files, such as checkpoints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from reducer.compare.blame import fingerprint_in_words
from reducer.compare.distance import allowed, count, distance
from reducer.compare.pairing import paired
from reducer.compare.printed import Compared, Mismatch
from reducer.probe.wire.journal import Fingerprint, Yield

Arrays = Mapping[str, Fingerprint]
MARGIN = 3  # One run's noise is a poorer estimate than that of all steps so far.


def noise_in(arrays: Arrays, again: Arrays, is_jittered: bool) -> dict[Fingerprint, float]:
    """From two runs of one side. An array that a plain repeat changes may be anything."""
    gaps = {
        array: distance(array, again[name]) if name in again else math.inf
        for name, array in arrays.items()
    }
    return {array: gap if is_jittered else math.inf for array, gap in gaps.items() if gap}


def _pooled(arrays: list[Fingerprint]) -> Fingerprint:
    norm = math.hypot(*(array.norm for array in arrays))
    return Fingerprint((2,), arrays[0].dtype, norm, (norm,), sum(array.odd for array in arrays))


def compare(
    this: Arrays,
    other: Arrays,
    noise: Mapping[Fingerprint, float],
    share: float,
    is_exact: bool,
    settled: tuple[set[Fingerprint], set[Fingerprint]],
) -> Compared:
    """`settled` are each side's last weights, which the journals have shown to agree."""

    def agree(own: Fingerprint, theirs: Fingerprint) -> bool:
        moved = max(noise.get(own, 0), noise.get(theirs, 0), share * own.norm)
        if is_exact and moved < math.inf:
            return own == theirs
        most = max(allowed(own, theirs, None), allowed(own, theirs, MARGIN * moved))
        return distance(own, theirs) <= most

    found, left, right = Compared(), dict(this), dict(other)
    for name in this.keys() & other.keys():
        are_settled = this[name] in settled[0] and other[name] in settled[1]
        if (are_settled and this[name].shape == other[name].shape) or agree(
            this[name], other[name]
        ):
            del left[name], right[name]
    own, theirs = (
        [Yield("saved", place, array) for place, array in enumerate(side.values())]
        for side in (left, right)
    )
    pairing = paired(own, theirs, lambda one, twin: agree(one.fingerprint, twin.fingerprint))
    for side, unpaired, facing, known in zip(
        (left, right), (pairing.this, pairing.other), (other, this), settled, strict=True
    ):
        wanted = {value.fingerprint for value in unpaired} - set(facing.values()) - known
        for name in [name for name, array in side.items() if array not in wanted]:
            del side[name]
    found.numbers = len(this) - len(left)
    shapes = [Counter(array.shape for array in side.values()) for side in (this, other)]
    if left and right and shapes[0] != shapes[1]:  # Layers may be fused or transposed on one side.
        sizes = [sum(map(count, side.values())) for side in (left, right)]
        if sizes[0] == sizes[1] and agree(
            *(_pooled(list(side.values())) for side in (left, right))
        ):
            return Compared(len(this))
    names = [name for name in this if name in other and (name in left or name in right)]
    if names or (left and right):
        pair = (names[0], names[0]) if names else (next(iter(left)), next(iter(right)))
        own_words, their_words = (
            f"{name or 'the array'}: {fingerprint_in_words(side[name])}"
            for name, side in zip(pair, (this, other), strict=True)
        )
        found.mismatches.append(Mismatch(own_words, their_words, shapes[0] == shapes[1]))
    else:
        found.lone_lines = len(left) + len(right)
    return found
