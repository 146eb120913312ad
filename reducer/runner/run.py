"""A request to run a program, and the reading of what the run left behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reducer.failure.outcome import Outcome, read_failure
from reducer.program.program import Program

LONGEST_NOTES = 64 << 20  # bytes
READ_BY_THE_PROBE = (
    "timeout", "level", "seed", "coverage", "trace", "values", "eager", "dump_stack", "stir_heap",
    "sleep_after", "wake_at", "stop_at", "stop_after",
)  # fmt: skip


@dataclass(frozen=True)
class Run:
    program: Program
    timeout: float | None
    level: str = "bare"  # bare; nodes: name the failing node; calls: record torch calls too
    cold: bool = False
    seed: int | None = None  # for the random state that the program does not set itself
    coverage: bool = False
    trace: bool = False
    values: bool = False
    eager: bool = False  # torch.compile and TorchScript do nothing
    dump_stack: bool = False  # on a crash or a timeout
    stir_heap: int = 0  # a seed for a different heap layout
    sleep_after: int | None = None  # past this many calls, only count backward passes
    wake_at: int | None = None  # record only the steps just before this backward pass
    stop_at: int | None = None  # report instead of making this recorded call
    stop_after: float | None = None  # report and end after this many seconds
    is_original: bool = False  # not mutated: it may build extensions and use most of the machine
    adopt: bool = False  # later runs start from the folder that this one leaves


def read_outcome(answer: dict[str, Any], folder: Path, cwd: Path, root: Path) -> Outcome:
    outcome = Outcome(**answer)
    reports = []
    for name in os.listdir(folder):
        with contextlib.suppress(OSError, ValueError, struct.error):
            if re.fullmatch(r"report-\d+\.json", name):
                reports.append(json.loads((folder / name).read_bytes()))
            elif name == "progress":
                (outcome.progress,) = struct.unpack("q", (folder / name).read_bytes())
            elif name == "notes.jsonl":
                with (folder / name).open("rb") as notes:
                    for kind, *entry in map(json.loads, notes.readlines(LONGEST_NOTES)):
                        outcome.notes.setdefault(kind, []).append(entry)
    outcome.notes["read"] = [
        os.path.relpath(path, cwd) if path.startswith(f"{root}{os.sep}") else path
        for (path,) in outcome.noted("read")
    ]
    read_failure(outcome, reports, str(cwd), str(root))
    if outcome.failure is not None:
        outcome.failure = outcome.failure.relative_to(f"{cwd}{os.sep}")
    outcome.stderr = outcome.stderr.replace(f"{cwd}{os.sep}", "")
    return outcome
