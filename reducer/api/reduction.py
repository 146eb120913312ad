"""The stages of one reduction."""

from __future__ import annotations

import os
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from reducer.api.inputs import Input, check_device
from reducer.api.outputs import Outputs
from reducer.api.request import FIRST_RUN_OVERRUN, Request
from reducer.errors import NoFailure
from reducer.explain import environment
from reducer.explain.fix import Fixer
from reducer.explain.steps import explain
from reducer.explain.verdict import verdict_on
from reducer.failure.outcome import Outcome
from reducer.failure.signature import Signature
from reducer.program.program import Program
from reducer.program.size import tokens
from reducer.result import Result, _Details
from reducer.runner.run import Run
from reducer.runner.runner import Runner
from reducer.search import state
from reducer.search.facts import facts_of
from reducer.search.judge import Judge, OutOfTime
from reducer.search.observe import Observation, Observer
from reducer.search.progress import Progress
from reducer.search.search import Search
from reducer.search.state import State

TENSOR_LITERAL = re.compile(r"torch\.(?:tensor\(|full\(\([^()]*\), )([-\[\]\d.e+, ]+)")
SYSTEM_FILES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib")


class Reduction:
    state: State
    search: Search
    judge: Judge

    def __init__(
        self, request: Request, outputs: Outputs, ui: Progress, cleanup: ExitStack
    ) -> None:
        self.request, self.outputs, self.ui, self.cleanup = request, outputs, ui, cleanup
        outputs.refuse_inputs([request.file] if request.file else [])
        self.input = Input(request, ui)
        self.runners: list[Runner] = []
        self.earlier = (0, 0.0)  # the executions and seconds before --resume
        ui.executions = lambda: self.earlier[0] + sum(it.executions for it in self.runners)

    @property
    def seconds(self) -> float:
        return self.earlier[1] + time.monotonic() - self.request.began

    def observe(self, resume: bool) -> None:
        request, saved = self.request, self.outputs.state
        resumed = None
        if resume and saved is not None and saved.exists():
            resumed = state.load(saved, request.identity(), request.folder)
            self.earlier = (resumed.executions, resumed.seconds)
        elif resume:
            self.ui.notice("there is no saved state to resume from, so this starts afresh")
        self.ui.stage("running the program")
        runner = self.input.runner(request.settings, self.cleanup)
        self.runners.append(runner)
        if request.settings.device is not None:
            check_device(runner, request.settings.device)
        self.state = resumed or self._first_state(runner)
        original, observation = self.state.original, self.state.observation
        named = (it.rpartition("=")[2] for it in request.args)
        self.outputs.refuse_inputs([*self.state.digests, *observation.files_read, *named])
        runner.learn(observation.modules)
        runner.allow_as_much_as(Outcome("exit", memory=observation.memory, disk=observation.disk))
        if observation.is_cold:
            runner.cannot_fork = runner.cannot_fork or "a fork does not fail as a cold run does"
        if resumed is not None:  # Rebuilds extensions, and has the servers say what they hold.
            runner.run(Run(resumed.best, request.wanted.hang or request.timeout, is_original=True))
        signature = Signature.of(observation.failure, original, request.wanted, request.match)
        judge = self.judge = Judge(runner, observation, signature, original, self.outputs.name)
        judge.timeout, judge.deadline = request.timeout, request.deadline
        judge.passing = self._passing_runner()
        self.versions = environment.start_collecting(runner, "torch" in runner.modules)
        facts = facts_of(judge, original)
        self.search = Search(judge, self.state.best, facts, request.choices, self.ui, self._save)
        self.search.descent.began = request.began - self.earlier[1]
        self._save_state(self.state.best)

    def _first_state(self, runner: Runner) -> State:
        request = self.request
        overrun = request.max_time and request.max_time + FIRST_RUN_OVERRUN
        limits = [it for it in (request.timeout, overrun) if it]

        def observed(program: Program) -> Observation:
            observer = Observer(runner, program, request.wanted, min(limits, default=None), self.ui)
            return observer.observe(request.settings.seed)

        program = self.input.program
        if request.settings.device is not None:
            # Modules must be retargeted before they have run, so take all that could be imported.
            program = self.input.on_device(
                self.input.with_modules(program, runner.workspace.modules())
            )
        observation = observed(program)
        frames = (frame for stack in observation.failure.sites.values() for frame in stack)
        ran = [it[0] for it in observation.lines or ()] + [it.path for it in frames if it.is_users]
        ran += [it for it in observation.files_read if it.endswith("__init__.py") and it[0] != "/"]
        program = self.input.with_modules(program, list(dict.fromkeys(ran)))
        if observation.lines is not None:
            used = {*ran, *self.input.program.sources}
            program = replace(
                program, sources={k: v for k, v in program.sources.items() if k in used}
            )
        if not program.sources:
            raise NoFailure(
                f"none of the code under {request.folder} ran, so there is nothing to reduce"
            )
        read = [
            it
            for it in observation.files_read
            if it[0] != "/" or it.startswith(f"{request.folder}/")
        ]
        inputs = [os.fspath(request.file or ""), *program.sources, *read]
        existing = [it for it in dict.fromkeys(inputs) if (request.folder / it).is_file()]
        digests = state.digests_of(existing[:2000], request.folder)
        return State(request.identity(), digests, program, observation, program)

    def _passing_runner(self) -> Runner | None:
        request = self.request
        if request.passes_on is None:
            return None
        runner = self.input.runner(
            replace(request.settings, interpreter=request.passes_on), self.cleanup
        )
        self.runners.append(runner)
        outcome = runner.run(
            Run(
                self.state.best, request.timeout, seed=self.state.observation.seed, is_original=True
            )
        )
        if not outcome.passed:
            raise NoFailure(
                f"the program does not pass on {request.passes_on.path}: {outcome.describe()}"
            )
        runner.learn(outcome.modules)
        return runner

    def _save_state(self, best: Program) -> None:
        if self.outputs.state is not None:
            now = replace(
                self.state, best=best, executions=self.ui.executions(), seconds=self.seconds
            )
            state.save(now, self.outputs.state)

    def _save(self, best: Program, written: Program) -> None:
        self.outputs.write_program(self.judge.rendered(written).code)
        self._save_state(best)

    def shrink(self) -> None:
        self.search.run()

    def conclude(self, complete: bool) -> Result:
        self.ui.stage("verifying")
        if not complete:
            self.versions.future.cancel()
            for runner in self.runners:
                runner.cancel_all()
        verified = self.search.keeper.finish(in_a_hurry=not complete)
        original, observation = self.state.original, self.state.observation
        failure, code = observation.failure, verified.rendered.code
        self.outputs.write_program(code)
        if not complete:
            self._save_state(verified.program)
        # Last come the lines that operate; before them, those that made their inputs.
        operating = verified.rendered.origins
        survivors = [*sorted(verified.program.origins.difference(operating), key=str), *operating]
        explanation = explain(failure, original, survivors)
        verdict = verdict_on(self.judge, verified.program, explanation, may_run=complete)
        needs = self._needs(verified.program)
        if needs:
            self.ui.notice(f"the result still needs these files: {', '.join(needs)}")
        if made := [it for it in needs if not (self.request.folder / it).exists()]:
            self.ui.notice(f"run the notebook's shell lines to make {', '.join(made)}")
        literals = (it.strip(", ") for it in TENSOR_LITERAL.findall(code))
        if any(re.search(r"[2-9]|1\d", it) and it not in original.code for it in literals):
            self.ui.notice(
                "the result holds values recorded from the run; check that they are not private"
            )
        result = Result(
            source=code,
            output=self.outputs.program,
            complete=complete,
            executions=self.ui.executions(),
            seconds=self.seconds,
            tokens_before=sum(tokens(text.string) for text in original.sources.values()),
            tokens_after=tokens(code),
            exception=failure.exception,
            message=failure.message,
            backward_node=failure.node,
            origins=tuple(map(str, verified.rendered.origins)),
            kind=explanation.kind,
            summary=explanation.summary,
            explanation=explanation.steps,
            verdict=verdict,
            fix=None,
            runs=verified.runs,
            reproduced=verified.reproduced,
            traceback=verified.traceback,
            needs=needs,
            needs_device=self.search.needs_device,
            torch_version=observation.torch,
            environment=""
            if self.versions.future.cancelled()
            else environment.collected(self.versions),
            notices=tuple(self.ui.notices),
            _details=_Details(original, failure, self.search.descent.history),
        )
        self.outputs.write(result)
        self.ui.written(result)
        return result

    def _needs(self, program: Program) -> tuple[str, ...]:
        beside = self.search.descent.facts.files_visible if program.data is None else program.data
        read = self.state.observation.files_read
        # Named by an absolute path, so still reachable from an empty folder.
        elsewhere = [
            path
            for path in read
            if path[0] == "/" and not path.startswith(SYSTEM_FILES)
            and any(it in program.code for it in (path, f'"{os.path.dirname(path)}', f"'{os.path.dirname(path)}"))
        ]  # fmt: skip
        return tuple(filter(program.is_data, [*beside, *elsewhere]))

    def with_fix(self, result: Result) -> Result:
        self.ui.stage("trying a fix")
        self.judge.deadline = self.request.deadline
        with suppress(OutOfTime):
            fix = Fixer(self.judge, self.state.original, result.kind).find()
            result = replace(result, fix=fix, executions=self.ui.executions(), seconds=self.seconds)
            self.outputs.write(result)
        return result
