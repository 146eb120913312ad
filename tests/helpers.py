"""Run the real command, or real forks of one warm torch where start-up is not the subject."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from reducer.failure.signature import Signature, Wanted
from reducer.program.normalise import normalise
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.run import Run
from reducer.runner.runner import Runner, Settings
from reducer.runner.target import Interpreter
from reducer.search.descent import Descent
from reducer.search.facts import facts_of
from reducer.search.judge import Judge
from reducer.search.observe import Observation
from reducer.search.progress import Progress
from reducer.search.search import Choices, Search

ROOT = Path(__file__).parent.parent
SCRIPTS = ROOT / "corpus" / "scripts"
REDUCE = str(Path(sys.executable).with_name("reduce"))

# Fails without torch, so that a whole reduction takes about a second.
PLAIN = """\
def share(total, parts):
    label = "each"
    return total // parts


sizes = [4, 2, 0]
for size in sizes:
    print(share(8, size))
"""


def source(code):
    return dedent(code).lstrip("\n")


def program_of(code, name="failing.py"):
    return Program.single(name, Text.of_file(source(code), name))


def write(folder, files):
    for name, code in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source(code))


def python_at(version):
    homes = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*")
    for path in [*(home / "bin" / "python" for home in homes), shutil.which(f"python{version}")]:
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return str(path)
    return pytest.skip(f"no Python {version}")


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def processes_marked(mark):
    """Live processes that were started with REDUCE_TEST=mark in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"REDUCE_TEST={mark}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


@dataclass
class Done:
    status: int
    code: str
    said: str
    result: dict | None

    @property
    def lines(self):
        return [bare for line in self.code.splitlines() if (bare := line.split("  # ")[0].strip())]


def run_reduce(folder, *words, fix=False, env=None, status=0):
    data = folder.parent / f"{folder.name}-result.json"
    data.unlink(missing_ok=True)
    command = [REDUCE, "--json", data, *["--no-fix"] * (not fix), *words]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env={**os.environ, **(env or {})}
    )
    assert done.returncode == status, done.stderr
    assert "internal error" not in done.stderr
    assert "dropped the pass" not in done.stderr
    result = json.loads(data.read_text()) if data.exists() else None
    return Done(done.returncode, done.stdout, done.stderr, result)


def reduce_code(folder, code, *words, **options):
    write(folder, {"failing.py": code})
    return run_reduce(folder, "failing.py", *words, **options)


def run_alone(code, folder, python=sys.executable):
    """Only for results that were already run, confined, by `reduce`."""
    folder.mkdir(exist_ok=True)
    (folder / "repro.py").write_text(code)
    return subprocess.run([python, "repro.py"], cwd=folder, capture_output=True, text=True)


class Bench:
    def __init__(self, folder):
        self.runner = Runner(Settings(Interpreter.find(None), 2), folder, program_of("pass"))
        self.runner.warm_up(["torch", "torch._dynamo"])

    def close(self):
        self.runner.close()

    def run(self, code, timeout=60, **options):
        return self.runner.run(Run(program_of(code), timeout, **options))

    def judge(self, program, error=None, match="site"):
        seen = self.runner.run(Run(program, 120, "calls", seed=0, coverage=True, trace=True))
        assert seen.failure is not None, seen.stderr
        assert "instrument_error" not in seen.report, seen.report["instrument_error"]
        self.runner.learn(seen.modules)
        observation = Observation(
            seen.failure, 0, "calls", seconds=seen.seconds, lines=seen.noted("line"),
            hits=seen.report.get("hits", []), trace=seen.report.get("trace"),
            modules=self.runner.modules,
        )  # fmt: skip
        signature = Signature.of(seen.failure, program, Wanted(error), match)
        return Judge(self.runner, observation, signature, program, "reduced.py")

    def descent(self, code):
        program = program_of(code)
        judge = self.judge(program)
        plain = program.with_source("failing.py", normalise(program.sources["failing.py"]))
        return Descent(judge, plain, facts_of(judge, program), Progress())

    def search(self, code, error=None, match="site", **choices):
        program, ui = program_of(code), Progress()
        judge = self.judge(program, error, match)
        facts = facts_of(judge, program)
        search = Search(judge, program, facts, Choices(**choices), ui, lambda *saved: None)
        search.run()
        assert not search.descent.broken, ui.notices
        return search

    def reduced(self, code, **options):
        search = self.search(code, **options)
        return search.judge.rendered(search.descent.best).code
