"""A log that every process of a run appends to at once, so that it survives a crash."""

from __future__ import annotations

import contextlib
import os

from .wire import dumps
from .wire.report import Note
from .wire.trace import Value

_descriptor = -1


def open_log(folder: str) -> None:
    global _descriptor
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    _descriptor = os.open(os.path.join(folder, "notes.jsonl"), flags, 0o600)


def note(kind: str, text: str = "", number: int = 0, value: Value | None = None) -> None:
    with contextlib.suppress(OSError):
        os.write(_descriptor, dumps(Note(kind, text, number, value)).encode() + b"\n")
