"""What is known about the user's program once it has failed."""

from __future__ import annotations

from dataclasses import dataclass, field

from reducer.symptoms.base import Finding


@dataclass
class Observation:
    finding: Finding
    seed: int
    level: str = "bare"  # the most instrumentation under which the failure stays the same
    is_racy: bool = False  # it comes and goes under one seed
    needs_luck: bool = False  # some seeds pass
    needs_port: bool = False
    redirects: bool = False  # it writes into its project by absolute paths
    seconds: float = 0.0
    memory: int = 0
    disk: int = 0
    modules: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    progress: int = 0  # recorded calls begun, where it crashed or hung
