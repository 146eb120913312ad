"""The `reduce-record` command."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from reducer.command import clear_errors
from reducer.errors import InputError

CHEAP = ("nan", "no-grad", "leak", "warning")
PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGINT", "SIGQUIT")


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
@click.version_option(package_name="autograd-reducer")
def main(
    command: tuple[str, ...],
    output: Path,
    checks: tuple[str, ...],
    from_step: int | None,
    no_values: bool,
) -> None:
    """Run COMMAND as it is, and leave a recording if it fails. `reduce FILE.rec` reduces that."""
    with (
        clear_errors("reduce-record", "nothing was recorded"),
        tempfile.TemporaryDirectory(prefix="record-") as folder,
    ):
        if not output.absolute().parent.is_dir() or output.is_dir() or output.suffix != ".rec":
            raise InputError(f"cannot write {output}: name a .rec file in a folder that exists")
        began = time.time()
        status = _run(
            command, _environment(folder, CHEAP if "all" in checks else checks, from_step)
        )
        try:
            _keep(Path(folder), status, output, shlex.join(command), began, not no_values)
        except Exception as error:  # The command's own status is what a scheduler must see.
            click.echo(f"reduce-record: no recording was left: {error}", err=True)
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _environment(folder: str, checks: tuple[str, ...], from_step: int | None) -> dict[str, str]:
    from reducer.probe.wire import dumps
    from reducer.probe.wire.job import Job, Place, Request
    from reducer.runner.target import BOOT

    watch = tuple(it.replace("-", "_") for it in checks)
    job = Job(level="calls", contents=True, is_bystander=True, watch=watch, record_from=from_step)
    path = Path(folder, "job.json")
    path.write_text(dumps(Request(job, Place.anywhere(folder))))
    python_path = os.pathsep.join(filter(None, (str(BOOT), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": python_path, "REDUCE_JOB": str(path), "REDUCE_PID": "0"}


def _run(command: tuple[str, ...], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None

    def pass_on(number: int, frame: object) -> None:
        # A terminal sends these two to the whole group itself.
        if number not in (signal.SIGINT, signal.SIGQUIT) or not os.isatty(0):
            process.send_signal(number)

    for name in PASSED_ON:
        signal.signal(getattr(signal, name), pass_on)
    return process.wait()


def _keep(
    folder: Path, status: int, output: Path, command: str, began: float, values: bool
) -> None:
    paths = list(folder.glob("report-*.json"))
    if not paths:
        if status:
            click.echo(
                "reduce-record: nothing was recorded: no process that uses torch raised an error",
                err=True,
            )
        return
    from reducer.causes import diagnose
    from reducer.files import parse
    from reducer.pipeline.explanation import explain
    from reducer.probe.wire.report import Report
    from reducer.recording import making
    from reducer.report.terminal import Terminal

    finding = making.first_failure([parse(it.read_bytes(), Report) for it in paths])
    if finding is None or (status == 0 and finding.alarm is None):
        return
    recording = making.recording_of(finding, command, values)
    saved, program = making.save(recording, output, began), recording.quoted_program()
    terminal = Terminal(quiet=False, verbose=False)
    diagnosis = diagnose(recording.finding, program)
    if diagnosis.missing:
        terminal.notice(diagnosis.gap)
    terminal.explained(explain(recording.finding, diagnosis, program))
    terminal.say("Recorded. To reduce it, here or on another machine:")
    terminal.say(f"  reduce {shlex.quote(str(saved))}")
