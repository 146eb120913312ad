"""The `reduce-record` command."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reducer.command import clear_errors
from reducer.errors import InputError
from reducer.probe.wire import dumps
from reducer.probe.wire.job import Job, Place, Request
from reducer.probe.wire.journal import Order
from reducer.recording.signals import Relay

if TYPE_CHECKING:
    from reducer.recording.file import Recording

CHEAP = ("nan", "no-grad", "update", "leak", "warning")
POLL_SECONDS = 0.2


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "allow_interspersed_args": False}
)
@click.argument("command", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="failure.rec",
    help="Default: failure.rec.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    type=click.Choice([*CHEAP, "all"]),
    help="Also watch for this.",
)
@click.option(
    "--from-step", type=click.IntRange(0), metavar="N", help="Record from this backward pass on."
)
@click.option("--no-values", is_flag=True, help="Leave the values of tensors out.")
@click.option(
    "--fingerprints", is_flag=True, help="Record any run, to compare it with another's recording."
)
@click.version_option(package_name="autograd-reducer")
def main(
    command: tuple[str, ...],
    output: Path,
    checks: tuple[str, ...],
    from_step: int | None,
    no_values: bool,
    fingerprints: bool,
) -> None:
    """Run COMMAND as it is, and leave a recording if it fails. `reduce FILE.rec` reduces that."""
    with (
        clear_errors("reduce-record", "nothing was recorded"),
        tempfile.TemporaryDirectory(prefix="record-") as folder,
    ):
        if not output.absolute().parent.is_dir() or output.is_dir() or output.suffix != ".rec":
            raise InputError(f"cannot write {output}: name a .rec file in a folder that exists")
        if fingerprints and (checks or no_values):
            raise InputError("--fingerprints cannot be combined with --check or --no-values")
        # Other machines share the output's folder, and not this one's temporary files.
        reports = output.absolute().with_name(f".{output.name}.{Path(folder).name}")
        keeper = _Keeper(reports, output, shlex.join(command), not no_values)
        place = replace(Place.anywhere(str(reports)), caches=folder)
        watch = tuple(it.replace("-", "_") for it in (CHEAP if "all" in checks else checks))
        job = Job(level="calls", contents=True, watch=watch, record_from=from_step)
        if fingerprints:
            steps = None if from_step is None else (from_step - 1, from_step)
            job = Job(watch=("journal",), journal=dumps(Order(str(reports), steps)))
        status = _run(command, _environment(place, job), keeper, Path(folder))
        if fingerprints:
            keeper.keep_journal(max((from_step or 0) - 1, 0))
        else:
            keeper.keep(status)
        shutil.rmtree(reports, ignore_errors=True)
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _environment(place: Place, job: Job) -> dict[str, str]:
    from reducer.runner.target import BOOT

    request = dumps(Request(replace(job, is_bystander=True), place))
    python_path = os.pathsep.join(filter(None, (str(BOOT), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": python_path, "REDUCE_JOB": request, "REDUCE_PID": "0"}


def _run(
    command: tuple[str, ...], environment: dict[str, str], keeper: _Keeper, local: Path
) -> int:
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    with contextlib.closing(Relay(process, local)) as relay:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
            relay.poll()
            keeper.keep(None)


class _Keeper:
    """Saves what the command's processes report. A finding is on disk before it is announced."""

    def __init__(self, folder: Path, output: Path, command: str, values: bool) -> None:
        self.folder, self.output, self.command, self.values = folder, output, command, values
        self.kept: set[str] = set()  # symptoms

    def keep(self, status: int | None) -> None:
        """`status` is None while the command runs."""
        marks = set(self.folder.glob("alarm-*"))
        if status is None and not marks:
            return
        for mark in marks:
            mark.unlink()
        try:
            self._keep_new(status)
        except Exception as error:  # The command's own status is what a scheduler must see.
            click.echo(f"reduce-record: no recording was left: {error}", err=True)

    def keep_journal(self, first_step: int) -> None:
        from reducer.files import parse
        from reducer.probe.wire.report import Report
        from reducer.recording import making
        from reducer.symptoms.base import Finding

        journal = making.journal_in(self.folder, first_step)
        reports = [parse(it.read_bytes(), Report) for it in self.folder.glob("report-*.json")]
        if journal is None or not reports:
            click.echo("reduce-record: nothing was recorded: no process has used torch", err=True)
            return
        report = max(reports, key=lambda it: len(it.libraries))
        finding = next(iter(making.failures(reports)), Finding("differs", "", "", report=report))
        saved = making.save(making.recording_of(finding, self.command, True, journal), self.output)
        click.echo("Recorded. To compare it with another, here or on another machine:", err=True)
        click.echo(f"  reduce {shlex.quote(str(saved))} --against OTHER.rec", err=True)

    def _keep_new(self, status: int | None) -> None:
        paths = list(self.folder.glob("report-*.json"))
        if not paths:
            if status:
                why = "no process that uses torch raised an error"
                click.echo(f"reduce-record: nothing was recorded: {why}", err=True)
            return
        from reducer.files import parse
        from reducer.probe.wire.report import Report
        from reducer.recording import making

        for finding in making.failures([parse(it.read_bytes(), Report) for it in paths]):
            if finding.symptom not in self.kept and (status or finding.alarm):
                self.kept.add(finding.symptom)
                recording = making.recording_of(finding, self.command, self.values)
                _announce(recording, making.save(recording, self.output))


def _announce(recording: Recording, saved: Path) -> None:
    from reducer.causes import diagnose
    from reducer.pipeline.explanation import explain
    from reducer.report import wording
    from reducer.report.terminal import Terminal

    finding, program = recording.finding, recording.quoted_program()
    terminal, diagnosis = Terminal(quiet=False, verbose=False), diagnose(finding, program)
    if finding.alarm:
        terminal.say(f"reduce-record: {finding.symptom}: {finding.message}")
    if diagnosis.missing:
        terminal.notice(diagnosis.gap)
    if recording.has_placeholders:
        terminal.notice(wording.PLACEHOLDERS)
    terminal.explained(explain(finding, diagnosis, program))
    terminal.say("Recorded. To reduce it, here or on another machine:")
    terminal.say(f"  reduce {shlex.quote(str(saved))}")
