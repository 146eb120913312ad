"""Progress and the summary, on standard error. Standard output gets the program alone."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from reducer.program.render import printable
from reducer.report import wording
from reducer.result import Result
from reducer.search.progress import Progress

SHOWN_LINES = 14
HEARTBEAT_SECONDS = 15
DIFF_STYLES = {"+": "green", "-": "red"}


class Terminal(Progress):
    def __init__(self, quiet: bool, verbose: bool) -> None:
        super().__init__()
        self.console = Console(
            stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False, soft_wrap=True
        )
        self.verbose = verbose
        self.began = time.monotonic()
        self.stage_name = self.pass_name = ""
        self.tokens: int | None = None
        self.program: RenderableType = Text()
        self.spinner = Spinner("dots")
        self.done = threading.Event()
        self.live: Live | None = None
        if self.console.is_terminal and not self.console.is_dumb_terminal and not quiet:
            self.live = Live(
                console=self.console,
                get_renderable=self.render,
                refresh_per_second=4,
                transient=True,
                redirect_stdout=False,
            )

    def __enter__(self) -> Terminal:
        if self.live is not None:
            self.live.start()
        else:
            threading.Thread(target=self.beat, daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        self.done.set()
        if self.live is not None:
            self.live.stop()

    def beat(self) -> None:
        while not self.done.wait(HEARTBEAT_SECONDS):
            self.say(self.status())

    def say(self, text: str, style: str = "") -> None:
        # Control characters in the user's text must not reach the terminal as commands.
        self.console.print(Text(printable(text), style))

    def status(self) -> str:
        elapsed, executions = time.monotonic() - self.began, self.executions()
        parts = [f"{self.stage_name}: {self.pass_name}" if self.pass_name else self.stage_name]
        if self.tokens is not None:
            parts += [
                f"{self.tokens:,} tokens",
                f"{executions:,} executions ({executions / elapsed:.1f}/s)",
            ]
        return ", ".join([*parts, f"{elapsed:.0f} s"])

    def render(self) -> RenderableType:
        self.spinner.update(text=Text(self.status()))
        return Group(self.spinner, self.program)

    def stage(self, name: str) -> None:
        self.stage_name, self.pass_name = name, ""
        if self.live is None:
            self.say(self.status())

    def trying(self, name: str) -> None:
        self.pass_name = name

    def improved(self, code: str, tokens: int) -> None:
        self.tokens = tokens
        if self.live is not None:
            lines = [printable(line[:200]) for line in code.split("\n", SHOWN_LINES)[:SHOWN_LINES]]
            self.program = Syntax(
                "\n".join(lines).rstrip(), "python", theme="ansi_dark", padding=(0, 2)
            )
        if self.verbose:
            self.say(self.status(), "dim")

    def show_notice(self, text: str) -> None:
        self.say(f"note: {text}", "yellow")

    def written(self, result: Any) -> None:
        self.program = Text()
        if self.live is not None:
            self.live.stop()
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), result.source.encode(errors="backslashreplace"))
        self.summarise(result)
        if self.live is not None:
            self.live.start()

    def summarise(self, result: Result) -> None:
        self.say("")
        self.say(result.summary, "bold")
        for step in result.explanation:
            self.say(f"  {step.role:<12} {step.origin}  {step.source}", "cyan")
            details = [step.text, step.library and f"inside {step.library}  {step.library_source}"]
            details.append((step.calls and "called from " + ", ".join(step.calls[:3])) or None)
            for detail in filter(None, details):
                self.say(f"  {'':<12} {detail}", "" if detail is step.text else "dim")
        self.say(wording.verdict(result))
        for warning in wording.warnings(result):
            self.say(f"warning: {warning}", "yellow")
        self.say("")
        self.say(f"Reduced {wording.size(result)}. {wording.reproduction(result)}", "green")
        if result.output is not None and result.output.is_file():
            path = os.path.relpath(result.output)
            path = str(result.output) if path.startswith("..") else path
            self.say(f"Wrote {path}, and the report {os.path.splitext(path)[0]}.md")

    def show_fix(self, result: Result) -> None:
        if result.fix is None:
            return
        self.say("")
        self.say(f"A fix that was run: {result.fix.remedy}", "bold")
        for line in result.fix.diff.splitlines():
            self.say(line.expandtabs(), DIFF_STYLES.get(line[0], ""))
        self.say(result.fix.checked)
        if result.fix.later_failure:
            self.say(
                f"A separate failure comes later, at {result.fix.later_failure[:300]}", "yellow"
            )
