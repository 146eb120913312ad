"""From a request to a program and a runner that is ready for it."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from reducer.api.request import Request
from reducer.errors import InputError, Missing
from reducer.program import device, load, notebook
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.run import Run
from reducer.runner.runner import Runner, Settings
from reducer.runner.target import Device
from reducer.search.observe import likely_modules
from reducer.search.progress import Progress

DEVICE_CHECK = "import torch\ntorch.ones(1, device={kind!r}).sum().item()\n"


class Input:
    def __init__(self, request: Request, ui: Progress) -> None:
        self.request, self.ui = request, ui
        self.setup: str | None = None
        self.with_shell_output: Callable[[list[list[str]]], Program] | None = None
        file, newer = request.file, request.settings.interpreter.version > sys.version_info[:2]
        if file is None:
            self.program = Program({}, ("-m", request.module or "", *request.args))
        elif file.suffix == ".ipynb":
            name = os.path.relpath(request.folder / file, request.folder)
            book = notebook.read_notebook(request.folder / file, name)
            self.program, self.setup, self.with_shell_output = (
                book.program([]),
                book.setup,
                book.program,
            )
            notebook.check_cells(self.program, newer)
            for text in book.notices:
                ui.notice(text)
        else:
            self.program = load.load_script(file, request.args, request.folder, newer)

    def runner(self, settings: Settings, cleanup: ExitStack) -> Runner:
        runner = Runner(settings, self.request.folder, self.program)
        cleanup.enter_context(closing(runner))
        runner.warm_up(likely_modules(self.program, runner))
        if self.setup is not None and self.with_shell_output is not None:
            once = Program({".setup.py": Text.new(self.setup)}, (".setup.py",))
            done = runner.run(
                Run(once, self.request.timeout, cold=True, is_original=True, adopt=True)
            )
            if not done.passed:
                raise InputError(f"the notebook's shell lines cannot be run: {done.describe()}")
            self.program = self.with_shell_output(json.loads(done.stdout))
        return runner

    def on_device(self, program: Program) -> Program:
        chosen = self.request.settings.device
        return device.retarget(program, chosen.kind) if chosen else program

    def with_modules(self, program: Program, paths: list[str]) -> Program:
        program, problems = load.with_modules(program, paths, self.request.folder)
        for problem in problems:
            self.ui.notice(problem)
        return program


def check_device(runner: Runner, chosen: Device) -> None:
    if chosen.kind == "cpu":
        return
    for single in [replace(chosen, indices=(it,)) for it in chosen.indices] or [chosen]:
        choose = f"import os\nos.environ.update({single.environment(0)!r})\n"
        check = Program.single(
            "device.py", Text.new(choose + DEVICE_CHECK.format(kind=chosen.kind))
        )
        outcome = runner.run(Run(check, timeout=120, is_original=True))
        if not outcome.passed:
            reason = outcome.failure or outcome.describe()
            raise Missing(f"the device {single} is not available to this interpreter ({reason})")
