"""Act after each call of one of torch's functions."""

from __future__ import annotations

import functools
from typing import Any, Callable


def after(owner: Any, name: str, action: Callable[..., None]) -> None:
    """`action` is given the call's positional arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def followed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        action(*args)
        return result

    setattr(owner, name, followed)
