"""Ask an interpreter what it has installed."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess

from reducer.errors import InputError
from reducer.runner.target import Interpreter

ASK = """\
import importlib.util, json, os, sys
def distribution(name):
    if sys.version_info < (3, 8):
        return importlib.import_module("pkg_resources").get_distribution(name)
    return importlib.import_module("importlib.metadata").version(name)
def has(name):
    for find in (distribution, lambda it: importlib.util.find_spec(it.replace("-", "_"))):
        try:
            if find(name):
                return True
        except Exception:
            pass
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


def torch_of(python: str | None) -> str | None:
    with contextlib.suppress(InputError):  # Its tasks say why; a cluster's workers may have it.
        return inspect(python)[0]
    return None


def is_release(version: str | None, wanted: str) -> bool:
    return bool(re.match(rf"{re.escape(wanted)}(?!\d)", version or ""))
