"""The source text of plain values."""

from __future__ import annotations

import math
from typing import Any


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return "..." if value is Ellipsis else repr(value)
