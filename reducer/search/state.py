"""Saved state, from which `--resume` goes on without running the original again."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from reducer.errors import InputError
from reducer.failure.outcome import Failure
from reducer.files import write_atomically
from reducer.program.program import Program
from reducer.search.observe import Observation

FORMAT = 1


@dataclass(frozen=True)
class State:
    request: dict[str, Any]  # the options that decide what counts as the failure
    digests: dict[str, str]  # of the user's files, by path
    original: Program
    observation: Observation
    best: Program
    executions: int = 0
    seconds: float = 0.0


def path_for(output: Path) -> Path:
    return output.with_name(f".{output.name}.state.json")


def digests_of(paths: list[str], folder: Path) -> dict[str, str]:
    def digest(path: Path) -> str:
        try:
            status = path.stat()
            if status.st_size > 1 << 26:  # Reading a data set again would take longer than a run.
                return f"{status.st_size} bytes at {status.st_mtime_ns}"
            return hashlib.sha256(path.read_bytes()).hexdigest()
        except OSError:
            return "missing"

    return {path: digest(folder / path) for path in paths}


def save(state: State, path: Path) -> None:
    saved = {
        **vars(state),
        "format": FORMAT,
        "original": state.original.to_json(),
        "observation": asdict(replace(state.observation, trace=None)),
        "best": state.best.to_json(),
    }
    write_atomically(path, json.dumps(saved))


def load(path: Path, request: dict[str, Any], folder: Path) -> State:
    try:
        saved = json.loads(path.read_bytes())
        version = saved.pop("format")
        if version != FORMAT:
            raise InputError(f"{path} has format {version}, which needs a newer release")
        observed = saved["observation"]
        saved["observation"] = Observation(
            **{**observed, "failure": Failure.from_json(observed["failure"])}
        )
        programs = {key: Program.from_json(saved[key]) for key in ("original", "best")}
        state = State(**{**saved, **programs})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"cannot resume: {path} is damaged ({error!r}); run without --resume"
        ) from None
    changed = [key for key, value in state.request.items() if request.get(key, value) != value]
    now = digests_of(list(state.digests), folder)
    changed += [name for name, digest in state.digests.items() if now[name] != digest]
    if changed:
        raise InputError(
            f"cannot resume: {', '.join(changed)} changed since the state was saved; "
            "run without --resume to start again"
        )
    return state
