"""The same bug, not only the same message."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from reducer.failure.message import masked
from reducer.failure.outcome import HANG, Failure, Stack
from reducer.program.program import Program
from reducer.program.text import Origin

Match = Literal["site", "node", "message"]
# The sites that identify a bug. The probe finds others too, which only explain it.
IDENTIFYING = (
    "raised",
    "forward",
    "overwritten",
    "freed",
    "carried",
    "view",
    "made",
    "diverged",
    "cut",
    "constant",
)


def origins_of(stack: Stack, program: Program) -> list[Origin]:
    """Where the innermost frame's line came from."""
    nearest = next((frame for frame in stack if frame.is_users), None)
    users = program.origins_at(nearest.path, nearest.line) if nearest else []
    if not stack or stack[0].is_users:
        return users
    return [Origin(stack[0].path, stack[0].line, via) for via in users or [None]]  # type: ignore[list-item]


@dataclass(frozen=True)
class Wanted:
    """What the user asked for."""

    error: str | None = None
    signal: str | None = None
    hang: float | None = None

    def is_shown_by(self, failure: Failure | None) -> bool:
        if failure is None or (failure.exception == HANG) != (self.hang is not None):
            return False
        if self.signal is not None and failure.exception != self.signal:
            return False
        return self.error is None or failure.contains(self.error)


@dataclass(frozen=True)
class Signature:
    wanted: Wanted
    exception: str
    message: str
    node: str | None
    sites: dict[str, frozenset[Origin]]
    diverging_call: str | None  # without it, any two runs that differ would pass for the bug
    level: str  # the least instrumentation that can check all this

    @staticmethod
    def of(failure: Failure, program: Program, wanted: Wanted, match: Match) -> Signature:
        sites = _sites(failure, program) if match == "site" else {}
        node = None if match == "message" else failure.node
        call = _diverging_call(failure) if "diverged" in sites else None
        # Only the recorder takes compiled or checkpointed code as one call.
        calls = failure.facts.get("calls", {})
        is_wrapped = calls.get("forward", "").startswith("torch.") or "checkpointed" in calls
        if sites.keys() - {"raised", "forward", "stuck"} or (is_wrapped and "forward" in sites):
            level = "calls"
        else:
            level = "nodes" if node else "bare"
        return Signature(wanted, failure.exception, failure.message, node, sites, call, level)

    @property
    def origins(self) -> frozenset[Origin]:
        found = [origin for site in self.sites.values() for origin in site]
        return frozenset([*found, *(origin.via for origin in found if origin.via)])

    def has_message_of(self, failure: Failure | None) -> bool:
        if failure is None or failure.exception != self.exception:
            return False
        if not self.wanted.is_shown_by(failure):
            return False
        if self.wanted.error is not None or not failure.is_exception:
            return True
        return masked(failure.message) == masked(self.message)

    def matches(self, failure: Failure | None, program: Program) -> bool:
        if failure is None or not self.has_message_of(failure):
            return False
        if self.node is not None and failure.node != self.node:
            return False
        if self.diverging_call not in (None, _diverging_call(failure)):
            return False
        found = _sites(failure, program)
        return all(site & found.get(role, frozenset()) for role, site in self.sites.items())

    def missing_sites(self, program: Program) -> set[str]:
        """The sites whose lines are gone from the program's text altogether."""
        present = program.origins
        return {
            role
            for role, site in self.sites.items()
            if not any(origin in present or origin.via in present for origin in site)
        }


def _diverging_call(failure: Failure) -> str | None:
    call: str | None = failure.facts.get("calls", {}).get("diverged")
    return call


def _sites(failure: Failure, program: Program) -> dict[str, frozenset[Origin]]:
    if failure.is_crash:  # Where a damaged heap is noticed changes from run to run.
        return {}
    if failure.exception == HANG:
        lines = [origins_of((frame,), program) for frame in failure.sites.get("stuck", ())]
        return {"stuck": frozenset(it for line in lines for it in line)} if lines else {}
    found = {role: origins_of(failure.sites.get(role, ()), program) for role in IDENTIFYING}
    return {role: frozenset(origins) for role, origins in found.items() if origins}
