"""Which of the user's lines ran, and how often."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

from . import frames
from .notes import note

hits: dict[tuple[str, int], int] = {}
_tracers: dict[str, Any] = {}


def _line_tracer(path: str) -> Any:
    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            key = (path, frame.f_lineno)
            hits[key] = hits.get(key, 0) + 1
            if hits[key] == 1:
                note("line", *key)
        return on_line

    return on_line


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    filename = frame.f_code.co_filename
    if filename not in _tracers:
        where = frames.place(filename)
        _tracers[filename] = _line_tracer(where[0]) if where and where[1] else None
    return _tracers[filename]


def start() -> None:
    threading.settrace(_on_call)
    sys.settrace(_on_call)
