"""Ask an interpreter what it has installed."""

from __future__ import annotations

import json
import re
import subprocess

from reducer.errors import InputError
from reducer.runner.target import Interpreter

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


def inspect(python: str | None, needs: tuple[str, ...] = ()) -> tuple[str | None, list[str]]:
    """An interpreter's torch version and the packages that it lacks, without importing torch."""
    command = [Interpreter.find(python).path, "-c", ASK, *needs]
    done = subprocess.run(
        command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, cwd="/"
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"cannot tell which torch {command[0]} has: {said}")
    version, lacking = json.loads(done.stdout.splitlines()[-1])
    return version, lacking


def is_release(version: str | None, wanted: str) -> bool:
    return bool(re.match(rf"{re.escape(wanted)}(?!\d)", version or ""))
