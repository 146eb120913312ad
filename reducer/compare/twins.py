"""The other side of a comparison, from `--against`, `--against-commit` or `--against-device`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from pathlib import Path

from reducer.errors import InputError
from reducer.program import load
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.target import BOOT

SHELL_SYNTAX = re.compile(r"[|&;<>$`*?(){}~\n]")
THROUGH_THE_SHELL = "import os, sys; os.execv('/bin/sh', ['sh', '-c', sys.argv[1]])"
LARGEST_CHANGES = 200_000_000  # bytes that differ from a commit


def of_command(line: str, folder: Path, reach: Path, python: str) -> tuple[Program, bool]:
    """The program, and whether it needs a shell and so a fresh interpreter. Only what is under `reach` has a copy."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"--against is no shell line: {error}") from None
    if not words:
        raise InputError("--against is empty; give the command to compare with")
    scripts = [it for it in words if it.endswith(".py")]
    is_python = words[0] in ("python", "python3", python) and len(words) > 1
    if len(words) == 1 and scripts:
        raise InputError(f'--against takes a command, such as "python {words[0]}"')
    if is_python and not SHELL_SYNTAX.search(line) and words[1] in (*scripts[:1], "-m"):
        if words[1] == "-m":
            return Program({}, tuple(words[1:])), False
        program = load.load_script(Path(words[1]), tuple(words[2:]), folder, False)
        if all(Path(os.path.normpath(folder / it)).is_relative_to(reach) for it in program.sources):
            return program, False
        line = shlex.join([python, str((folder / words[1]).resolve()), *words[2:]])
    # The probe is started through PYTHONPATH, which the line may set.
    started = re.sub(r"\bPYTHONPATH=", f"PYTHONPATH={shlex.quote(str(BOOT))}:", line)
    return Program({}, ("-c", THROUGH_THE_SHELL, started)), True


def _git(folder: Path, *words: str) -> bytes:
    """None of these commands refreshes the index."""
    try:
        done = subprocess.run(
            ["git", *words], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
        )
    except OSError as error:
        raise InputError(f"--against-commit needs git: {error.strerror}") from None
    if done.returncode:
        raise InputError(
            f"--against-commit: {done.stderr.decode(errors='replace').strip().removeprefix('fatal: ')}"
        )
    return done.stdout


def at_commit(program: Program, revision: str, folder: Path, reach: Path) -> Program:
    """With that commit's version of each tracked file under `reach`. Untracked files stay."""
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel")).rstrip("\n"))
    try:
        commit = (
            _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
            .decode()
            .strip()
        )
    except InputError:
        raise InputError(f"--against-commit: {top} has no commit {revision}") from None
    listed = _git(top, "diff-index", "--no-renames", "--ignore-submodules", "-z", commit).split(
        b"\0"
    )
    sources, patches, hidden, room = (
        dict(program.sources),
        dict[str, Text](),
        set[str](),
        LARGEST_CHANGES,
    )
    for status, name in zip(listed[::2], listed[1::2], strict=False):
        mode, blob, real = status.split()[0], status.split()[2].decode(), top / os.fsdecode(name)
        path = os.path.relpath(real, folder)
        if mode == b":000000":
            hidden.update([path] * real.is_relative_to(reach))
            sources.pop(path, None)
        elif mode != b":120000":
            data = _git(top, "cat-file", "--filters", f"--path={os.fsdecode(name)}", blob)
            if (room := room - len(data)) < 0:
                raise InputError(
                    f"--against-commit: over {LARGEST_CHANGES:,} bytes have changed since {revision}"
                )
            text = Text.of_file(
                data.decode(errors="surrogateescape").replace("\r\n", "\n")
                if path.endswith(".py")
                else data.decode(errors="surrogateescape"),
                path,
            )
            if real.is_relative_to(reach):
                sources[path] = text
            if path.endswith(".py"):  # An editable install imports it from the work tree itself.
                patches[str(real).lstrip("/")] = text
    if program.script is not None and program.script in hidden:
        raise InputError(f"--against-commit: {program.script} does not exist at {revision}")
    return Program(
        sources, program.argv, None, frozenset(hidden), program.device, program.moves_all, patches
    )
