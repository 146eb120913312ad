"""Reduce one case. A task carries its files and returns its outputs, so it can run anywhere."""

from __future__ import annotations

import ast
import hashlib
import io
import json
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.corpus.case import NOT_INPUT, Case
from reducer.errors import InputError, Missing, NoFailure
from reducer.failure.message import masked
from reducer.runner.target import Interpreter

REDUCED, FIXED, DIFFERENT = "reduced", "no longer failing", "failing differently"
SKIPPED, ERROR = "skipped", "error"
OVERRUN = 180  # seconds past the budget for the cold check, after which a reduction is killed
ASK = """\
import importlib.util, json, os, sys
def has(name):
    try:
        from importlib import metadata
        return bool(metadata.version(name))
    except Exception:
        return importlib.util.find_spec(name.replace("-", "_")) is not None
spec, version = importlib.util.find_spec("torch"), {}
if spec:
    exec(open(os.path.join(os.path.dirname(spec.origin), "version.py")).read(), version)
print(json.dumps([version.get("__version__"), [name for name in sys.argv[1:] if not has(name)]]))
"""


@dataclass(frozen=True)
class Task:
    case: Case
    archive: bytes
    python: str | None
    other_pythons: tuple[str, ...]  # among which `passes_on_torch` is looked for
    device: str | None
    max_time: float
    jobs: int | None = None

    @property
    def key(self) -> str:
        """Names the task in the journal; a changed case is a new task."""
        parts = repr((self.case, self.python, self.device)).encode()
        return hashlib.sha256(parts + self.archive).hexdigest()[:20]


@dataclass
class Entry:
    case: str
    status: str
    detail: str = ""
    torch: str = "unknown"
    device: str = "default"
    flaky: bool = False
    input: str = ""  # a digest of the case's files
    complete: bool = False
    tokens_before: int | None = None
    tokens: int | None = None
    executions: int | None = None
    seconds: float = 0.0
    bug: str | None = None  # equal for cases that reduce to one signature and program
    files: dict[str, str] = field(default_factory=dict)

    @property
    def target(self) -> str:
        return f"torch {self.torch} on {self.device}"


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(folder.rglob("*")):
            relative = path.relative_to(folder)
            if path.is_file() and relative.parts[0] not in NOT_INPUT and path.suffix != ".pyc":
                archive.writestr(zipfile.ZipInfo(str(relative)), path.read_bytes())
    return buffer.getvalue()


def inspect(python: str | None, needs: tuple[str, ...] = ()) -> tuple[str | None, list[str]]:
    """An interpreter's torch version and the packages that it lacks, without importing torch."""
    command = [Interpreter.find(python).path, "-c", ASK, *needs]
    done = subprocess.run(
        command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, cwd="/"
    )
    version, lacking = json.loads(done.stdout.splitlines()[-1])
    return version, lacking


def is_release(version: str | None, wanted: str) -> bool:
    return bool(re.match(rf"{re.escape(wanted)}(?!\d)", version or ""))


def run_task(task: Task) -> Entry:
    """Never raises: one bad case must not stop the rest."""
    case, began = task.case, time.monotonic()
    entry = Entry(case.name, ERROR, device=task.device or "default", flaky=case.flaky)
    entry.input = hashlib.sha256(task.archive).hexdigest()[:16]
    try:
        with tempfile.TemporaryDirectory(prefix="case-") as scratch:
            _reduce(task, entry, Path(scratch))
    except Missing as error:
        entry.status, entry.detail = SKIPPED, str(error)
    except Exception as error:
        entry.status, entry.detail = (
            ERROR,
            str(error) if isinstance(error, InputError) else repr(error),
        )
    entry.seconds = round(time.monotonic() - began, 1)
    return entry


def _options(task: Task, entry: Entry) -> dict[str, Any]:
    case = task.case
    version, lacking = inspect(task.python, case.needs)
    entry.torch = version or "none"
    if version is None:
        raise Missing(f"{task.python or 'this Python'} has no torch")
    if case.torch and not is_release(version, case.torch):
        raise Missing(f"needs an interpreter with torch {case.torch}; add it with --python")
    if lacking:
        raise Missing(f"needs the package {', '.join(lacking)}")
    wanted = case.passes_on_torch
    passing = (it for it in task.other_pythons if wanted and is_release(inspect(it)[0], wanted))
    return {
        "--error": None if case.signal else case.error,
        "--signal": case.signal,
        "--hang": case.hang,
        "--python": task.python,
        "--passes-on": next(passing, None),
        "--device": case.device or task.device,
        "--jobs": task.jobs,
        "--max-time": task.max_time,
    }


def _reduce(task: Task, entry: Entry, scratch: Path) -> None:
    options = _options(task, entry)
    folder, run = scratch / "case", task.case.run
    folder.mkdir()
    zipfile.ZipFile(io.BytesIO(task.archive)).extractall(folder)
    options |= {"--output": scratch / "reduced.py", "--json": scratch / "result.json"}
    flags = [f"{flag}={value}" for flag, value in options.items() if value is not None]
    words = [*run[:2], "--", *run[2:]] if run[0] == "-m" else ["--", *run]
    command = [
        sys.executable,
        "-m",
        "reducer.corpus.worker",
        str(scratch),
        "--no-fix",
        "-q",
        *flags,
        *words,
    ]
    # A process of its own, so that not even a crash of the reducer ends the night.
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            process.wait(task.max_time + OVERRUN)
        finally:
            process.kill()
        said = process.stderr.read().strip().removeprefix("reduce: ") if process.stderr else ""
    if process.returncode == 0:
        _read_result(task.case, entry, scratch)
        return
    problem = (scratch / "problem").read_text() if (scratch / "problem").exists() else ""
    entry.detail = said.partition("\n")[0][:500] or f"reduce exited with {process.returncode}"
    statuses = {"Missing": SKIPPED, "passed": FIXED, "differs": DIFFERENT}
    entry.status = statuses.get(problem, ERROR)


def problem_name(error: BaseException) -> str:
    return error.ending if isinstance(error, NoFailure) else type(error).__name__


def _read_result(case: Case, entry: Entry, scratch: Path) -> None:
    names = ("reduced.py", "reduced.md", "result.json")
    entry.files = {name: (scratch / name).read_text(encoding="utf-8") for name in names}
    result = json.loads(entry.files["result.json"])
    signature, node = result["signature"], result["signature"]["backward_node"]
    entry.status, entry.complete = REDUCED, result["complete"]
    entry.tokens_before, entry.tokens = result["tokens"]["before"], result["tokens"]["after"]
    entry.executions = result["executions"]
    entry.detail = "" if entry.complete else "cut short by the time budget"
    if case.backward_node and node and node != case.backward_node:
        entry.status, entry.detail = DIFFERENT, f"fails in {node}, not {case.backward_node}"
    identity = (
        signature["exception"],
        masked(signature["message"]),
        node,
        _shape(result["program"]),
    )
    entry.bug = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def _shape(source: str) -> str:
    """A program without its comments and its choice of variable names."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return source
    nodes = list(ast.walk(tree))
    fields = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name", ast.ClassDef: "name"}
    named = [(node, fields[type(node)]) for node in nodes if type(node) in fields]
    own = [
        getattr(node, at)
        for node, at in named
        if not isinstance(getattr(node, "ctx", None), ast.Load)
    ]
    for node, at in named:
        if getattr(node, at) in own:
            setattr(node, at, f"v{list(dict.fromkeys(own)).index(getattr(node, at))}")
    return ast.dump(tree)
