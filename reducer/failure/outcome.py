"""What one run showed."""

from __future__ import annotations

import os
import re
import signal
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from reducer.failure import message as messages

DUMPED_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
SCRIPT_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
CHILD_SIGNAL = re.compile(
    r"terminated with signal (SIG\w+)|killed by signal: ([\w ]+)|Signal \d+ \((SIG\w+)\) received"
)
NO_VERDICT = re.compile(r"CUDA (?:error: )?out of memory|[Aa]ddress already in use|EADDRINUSE")
HANG = "hang"


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    is_users: bool


Stack = tuple[Frame, ...]


def stack_from(frames: list[Any]) -> Stack:
    return tuple(Frame(*frame) for frame in frames)


@dataclass(frozen=True)
class Failure:
    exception: str  # a type's name, a signal's, or HANG
    message: str
    node: str | None = None
    sites: dict[str, Stack] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    graph: list[dict[str, Any]] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)
    traceback: str = ""
    wrapper: str = ""  # the whole outer error, where this one was raised again
    in_child: bool = False

    @property
    def is_crash(self) -> bool:
        return self.exception in signal.Signals.__members__

    @property
    def is_exception(self) -> bool:
        return not self.is_crash and self.exception != HANG

    def contains(self, text: str) -> bool:
        whole = f"{self.exception}:{self.message}\n{self.wrapper}"
        return messages.squeezed(text) in messages.squeezed(whole)

    def relative_to(self, folder: str) -> Failure:
        texts = {name: getattr(self, name) for name in ("message", "traceback", "wrapper")}
        return replace(self, **{name: text.replace(folder, "") for name, text in texts.items()})

    def __str__(self) -> str:
        first_line = self.message.strip().partition("\n")[0]
        return f"{self.exception}: {first_line}" if first_line else self.exception

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Failure:
        sites = {role: stack_from(frames) for role, frames in data["sites"].items()}
        return Failure(**{**data, "sites": sites})


@dataclass
class Outcome:
    ended: str  # exit, timeout, memory, disk, cancelled or lost
    code: int = 0
    seconds: float = 0.0
    memory: int = 0
    disk: int = 0
    stdout: str = ""
    stderr: str = ""
    failure: Failure | None = None
    report: dict[str, Any] = field(default_factory=dict)  # of the process that failed
    modules: list[str] = field(default_factory=list)
    notes: dict[str, list[Any]] = field(default_factory=dict)
    progress: int = 0  # recorded calls begun, where the run crashed or hung

    @property
    def passed(self) -> bool:
        return self.ended == "exit" and self.code == 0

    @property
    def is_no_verdict(self) -> bool:
        """Whether a neighbour may be to blame: one that took the GPU's memory, or the port."""
        return not self.passed and bool(NO_VERDICT.search(self.stderr))

    def noted(self, kind: str) -> list[Any]:
        return self.notes.get(kind, [])

    def describe(self) -> str:
        if self.ended in ("memory", "disk"):
            return f"it was stopped for using too much {self.ended}"
        if self.ended == "timeout":
            return f"it was still running after {self.seconds:.0f} s"
        if self.failure is not None:
            return f"it failed with {self.failure}"
        return "it ran to its end" if self.passed else f"it exited with status {self.code}"


def read_failure(outcome: Outcome, reports: list[dict[str, Any]], cwd: str, root: str) -> None:
    """Fill in the failure from the reports of the run's processes and from its output."""

    def users_frames(pattern: re.Pattern[str], text: str) -> Stack:
        return tuple(
            Frame(os.path.relpath(path, cwd), int(line), function, True)
            for path, line, function in pattern.findall(text)
            if path.startswith(root + os.sep)
        )

    main = next((report for report in reports if report["main"]), {})
    outcome.report = main
    outcome.modules = [name for report in reports for name in report["modules"]]
    if outcome.ended == "timeout":
        samples = re.split(r"(?m)^(?:Current thread|Thread|Stack) .*$", outcome.stderr)
        stacks = [stack for part in samples if (stack := users_frames(DUMPED_FRAME, part))]
        sites = {"raised": stacks[0], "stuck": tuple(it[0] for it in stacks)} if stacks else {}
        outcome.failure = Failure(HANG, "", sites=sites)
        return
    if outcome.ended != "exit" or outcome.code == 0:
        return
    if name := _signal_name(outcome.code, main.get("message", "")):
        said, _, dump = outcome.stderr.partition("Fatal Python error")
        last_words = said.strip().splitlines()[-1:] if name == "SIGABRT" else []
        outcome.failure = Failure(
            name,
            "".join(last_words),
            sites={"raised": users_frames(DUMPED_FRAME, dump)},
            traceback=outcome.stderr[-4000:],
            wrapper=said,
            in_child=outcome.code > 0,
        )
        return
    report = outcome.report = _innermost(main, reports)
    if "exception" not in report:
        return
    exception, message = messages.unwrapped(report["exception"], report["message"])
    sites = {role: stack_from(frames) for role, frames in report["sites"].items()}
    if "TorchScript" in report["message"] and not report.get("node"):
        sites["raised"] = users_frames(SCRIPT_FRAME, report["message"])[::-1] + sites["raised"]
    outer = f"{main.get('exception')}: {main.get('message')}"
    outcome.failure = Failure(
        exception,
        message,
        report.get("node"),
        sites,
        report.get("facts", {}),
        report.get("graph") or [],
        report["libraries"],
        main.get("traceback", report["traceback"]),
        wrapper="" if report is main and message == report["message"] else outer,
        in_child=report is not main,
    )


def _signal_name(code: int, message: str) -> str | None:
    if code < 0:
        return signal.Signals(-code).name if -code in set(signal.Signals) else None
    for found in CHILD_SIGNAL.finditer(message):
        for each in signal.Signals:
            named = each.name in (found[1], found[3]) or signal.strsignal(each) == found[2]
            if named and each is not signal.SIGTERM:  # A launcher ends the other ranks so.
                return each.name
    return None


def _innermost(main: dict[str, Any], reports: list[dict[str, Any]]) -> dict[str, Any]:
    """The report of the child whose error the main process passed on, else the main one's."""
    outer = main.get("message")
    children = [it for it in reports if it is not main and "exception" in it]
    for child in sorted(children, key=lambda report: report["time"]):
        quoted = messages.squeezed(child["message"][:200]) in messages.squeezed(outer or "")
        if outer is None or quoted or main["exception"] == "ChildFailedError":
            return child
    return main
