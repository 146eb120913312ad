"""The journals that a recorded job's ranks leave beside the output, on one machine or many."""

from __future__ import annotations

import contextlib
import linecache
import shlex
import time
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.compare.sources import Source
from reducer.errors import InputError
from reducer.pipeline import ranked
from reducer.probe.wire.report import Report
from reducer.program import load
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.ranks import choices, reading
from reducer.ranks.journal import Journal
from reducer.ranks.verdict import Verdict
from reducer.recording import no_values
from reducer.recording.file import Recording
from reducer.report.secrets import Secrets
from reducer.symptoms.base import Finding

STILL_RUNNING, PATIENCE = 1.0, 10  # seconds; another machine's ranks end a little later


@dataclass
class JobJournals:
    folder: Path
    owner: str  # of those that this machine's command has left; empty: the latest job's
    began: float = 0.0

    def _found(self) -> list[Journal]:
        every = [it for it in Journal.all_in(self.folder) if it.last_seen >= self.began]
        owner = self.owner or (max(every, key=lambda it: it.last_seen).owner if every else "")
        jobs = {it.job for it in every if it.owner == owner} - {""}
        return [it for it in every if it.owner == owner or (it.job in jobs and it.world > 1)]

    def verdict(self, has_failed: bool, minds_drift: bool) -> Verdict | None:
        deadline = time.monotonic() + PATIENCE * has_failed
        while time.monotonic() < deadline and any(
            it.owner != self.owner
            and it.ending is None
            and it.last_seen > time.time() - STILL_RUNNING
            for it in self._found()
        ):
            time.sleep(STILL_RUNNING / 4)
        journals = reading.latest_of(self._found())
        failure = reading.of_failure(journals) if journals and has_failed else None
        is_open = minds_drift and (failure is None or not failure.key)
        return (reading.of_drift(journals) if is_open else None) or failure

    def claim(self) -> bool:
        """Of a job's machines, the first to take its lowest rank's journal makes the recording."""
        try:
            first = self._found()[0].path
            first.with_suffix(".taken").open("x").close()
        except (IndexError, OSError):
            return False
        return True

    def remove(self, of_all_machines: bool) -> None:
        for journal in self._found():
            if of_all_machines or (
                journal.owner == self.owner and not any(self.folder.glob("*.taken"))
            ):
                for suffix in (".rank", ".crash", ".taken"):
                    journal.path.with_suffix(suffix).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()


def recording_of(verdict: Verdict, command: str, values: bool = True) -> Recording:
    """With the lines that it names, and no more of the source."""
    for view in verdict.views if not values else ():
        view.events = [replace(it, value=None) for it in view.events]
        view.state = no_values.in_text(view.state)
    verdict = verdict if values else replace(verdict, summary=no_values.in_text(verdict.summary))
    frames = {frame for it in verdict.stacks() for frame in it}
    texts = {}
    for path in {it.path for it in frames if it.is_users} & verdict.paths.keys():
        with contextlib.suppress(InputError):
            code = load.read_source(Path(verdict.paths[path]))
            load.check_source(code, path, False)
            texts[path] = Text.of_file(code, path)
    program = Program(texts, ("recording",))
    quoted = {
        f"{it.path}:{it.line}": linecache.getline(verdict.paths.get(it.path, ""), it.line).rstrip(
            "\n"
        )
        for it in frames
    }
    suspects = ranked.suspects_in(
        verdict, Source(program, Report(quoted=quoted)), choices.by_source(program, verdict)
    ).suspects
    finding = Finding("ranks", "ranks", verdict.summary, report=Report(quoted=quoted))
    secrets = Secrets(program.code, shlex.split(command))
    recording = secrets.hide_within(
        Recording(finding, command, ranks=replace(verdict, paths={}), suspects=suspects)
    )
    return replace(recording, has_placeholders=secrets.has_hidden)
