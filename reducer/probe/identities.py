"""Number objects without keeping them alive. Python gives a dead object's `id` to the next one."""

from __future__ import annotations

import itertools
import weakref

_numbers = itertools.count()
_living: dict[int, tuple[weakref.ref[object], int]] = {}


def identity_of(thing: object) -> int:
    """The same for as long as the object lives, and never that of another."""
    address = id(thing)
    known = _living.get(address)
    if known is None or known[0]() is not thing:
        reference = weakref.ref(thing, lambda _: _living.pop(address, None))
        known = _living[address] = (reference, next(_numbers))
    return known[1]
