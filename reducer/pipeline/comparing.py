"""The stages of `--against`, `--against-commit`, `--against-device` and `--check repeatable`."""

from __future__ import annotations

import os
import shlex
import time
from contextlib import ExitStack
from dataclasses import replace

from reducer import symptoms
from reducer.compare import recordings, repeatable, twins, whole
from reducer.compare.account import Account
from reducer.compare.across import Across, Half
from reducer.compare.agreement import Agreement
from reducer.compare.runs import Plan, Run, Runs, Subject
from reducer.compare.sources import Source
from reducer.errors import InputError, NoFailure, NothingFound
from reducer.pipeline import environment, ranked, setup_problems
from reducer.pipeline.inputs import Input, check_device, on_device
from reducer.pipeline.observe import Observer
from reducer.pipeline.outputs import Outputs
from reducer.pipeline.parted import Parted
from reducer.pipeline.request import Against, Request
from reducer.probe.wire.job import Job
from reducer.probe.wire.report import Report
from reducer.program import load
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.progress import Progress
from reducer.recording.file import read
from reducer.result import Result
from reducer.runner import machine
from reducer.runner.log import RunLog
from reducer.runner.outcome import Outcome
from reducer.symptoms.base import Finding

SLOWDOWN, GRACE_SECONDS = 5, 60  # for a later run, compared with the first
NAMES = ("the program", "the other side")
NOTHING = (
    "there is nothing to compare: the two runs have no backward pass in common, and print or save "
    "no tensor\nPrint the results that should agree, on both sides"
)


class Comparing:
    def __init__(
        self, request: Request, outputs: Outputs, ui: Progress, cleanup: ExitStack
    ) -> None:
        self.request, self.outputs, self.ui = request, outputs, ui
        self.against = request.against or Against()
        outputs.refuse_inputs([request.file] if request.file else [])
        self.log = RunLog()
        self.input = Input(request, self.log, ui)
        settings = request.settings
        self.runner = self.input.runner(settings, cleanup)
        # Both sides get the same seeds and threads, whether they are forked or not.
        variables = {
            "PYTHONHASHSEED": str(settings.seed),
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")
            or str(max(1, machine.cores() // settings.jobs)),
        }
        self.job = Job(request.timeout, seed=settings.seed, is_original=True, variables=variables)
        self.observer = Observer(self.runner, request.wanted, self.job, None, ui)
        self.runs = Runs(self._run, self.runner.caches, self.runner.width)
        self.shares_libraries = self.against.commit is None  # If so, they are imported once.
        self.order = {"last_step": request.most_steps - 1} if request.most_steps else {}

    def _run(self, program: Program, job: Job, purpose: str) -> Outcome:
        """Past --max-time, experiments end at once, and what is known by then is written."""
        deadline = self.request.deadline
        if deadline is not None and purpose != "verify":
            left = max(deadline - time.monotonic(), 0.1)
            job = replace(job, timeout=min(job.timeout or left, left))
        try:
            return (self.observer.run if purpose == "original" else self.runner.run)(
                program, job, purpose
            )
        except ranked.RanksPart as parting:
            said = [
                "each side must run to its end, but in one the ranks part",
                *ranked.in_brief(parting.verdict),
            ]
            raise NoFailure("\n".join(said), "differs") from None

    def run(self) -> Result:
        self.ui.executions = lambda: self.log.count
        self.outputs.secrets.learn_program(self.input.program)
        found = self._of_recordings() if self.input.recording else self._of_programs()
        if isinstance(found, Agreement):
            if not found.compared:
                raise NoFailure(NOTHING)
            raise NothingFound(str(found), found.to_json())
        versions = environment.start_collecting(self.runner, True)
        return found.written(self.request, self.outputs, self.ui, versions)

    def _parted(
        self, account: Account | Agreement, source: Source, commands: tuple[str, str] | None
    ) -> Parted | Agreement:
        if isinstance(account, Agreement):
            return account
        step = account.difference.step if account.difference else 0
        finding = Finding("differs", "differs", account.summary, report=source.report)
        return Parted(
            account,
            source,
            self.runs,
            self.log,
            finding,
            whole.both_commands(*commands, step) if commands else "",
        )

    def _of_recordings(self) -> Parted | Agreement:
        name = self.against.command or ""
        if not name.endswith(".rec"):
            raise InputError("a recording can only be compared with another: --against OTHER.rec")
        assert self.input.recording is not None
        self.outputs.refuse_inputs([name])
        halves = []
        for path, recording in (
            (self.request.file, self.input.recording),
            (name, read(self.request.folder / name)),
        ):
            if recording.journal is None:
                raise InputError(
                    f"{path} holds no fingerprints; record it with reduce-record --fingerprints"
                )
            halves.append(
                (recording.journal, Source(recording.quoted_program(), recording.finding.report))
            )
        return self._parted(
            recordings.compared(halves[0], halves[1], self.runs), halves[0][1], None
        )

    def _other(self, this: Subject) -> tuple[Subject, str | None]:
        """With a shell line that runs it, if there is one."""
        against, request = self.against, self.request
        if against.command is not None:
            if against.command.endswith(".rec") and " " not in against.command:
                raise InputError("a recording can only be compared with another recording")
            program, is_cold = twins.of_command(
                against.command,
                request.folder,
                self.runner.workspace.users_root,
                request.settings.interpreter.path,
            )
            self.shares_libraries = not is_cold
            program = replace(program, device=this.program.device, moves_all=this.program.moves_all)
            return Subject(
                program, against.command, replace(self.job, cold=is_cold)
            ), against.command
        if against.commit is not None:
            program = twins.at_commit(
                this.program, against.commit, request.folder, self.runner.workspace.users_root
            )
            unpacked = f'd=$(mktemp -d) && git archive {shlex.quote(against.commit)} | tar -x -C "$d" && cd "$d" && '
            return Subject(
                program, f"{this.command} at {against.commit}", self.job
            ), unpacked + this.command
        assert against.device is not None
        check_device(self.runner, against.device)
        variables = {**(self.job.variables or {}), **against.device.environment(0)}
        program = on_device(self.input.program, against.device, self.observer)
        return Subject(
            program, f"{this.command} on {against.device}", replace(self.job, variables=variables)
        ), None

    def _first_runs(self, plans: list[Plan]) -> list[Half]:
        self.ui.stage("running both sides")

        def first(at: int, subject: Subject) -> Plan:
            # Old code may write what today's would not. Only a command that the user has typed is trusted.
            job = replace(subject.job, is_first=at == 0 or self.against.command is not None)
            return replace(plans[at], subject=replace(subject, job=job))

        halves = []
        for at, run in enumerate(
            self.runs.all(first(at, it.subject) for at, it in enumerate(plans))
        ):
            subject = plans[at].subject
            if not run.outcome.passed and not subject.job.cold and run.outcome.ended == "exit":
                # A fork may not suit it.
                subject = replace(subject, job=replace(subject.job, cold=True))
                run = self.runs.one(first(at, subject))
            self._refuse_failure(subject, run.outcome, NAMES[at])
            halves.append((subject, run, NAMES[at]))
        return [self._half(*it) for it in halves]

    def _half(self, subject: Subject, run: Run, name: str) -> Half:
        outcome = run.outcome
        if run.journal is None:
            raise NoFailure(
                f"{name}, `{subject.command}`, does not use torch 2.0 or newer, so there is nothing to compare"
            )
        reports = [it for it in outcome.reports if it.torch]
        for problem in (
            it.probe_error.strip().splitlines()[-1] for it in reports if it.probe_error
        ):
            raise NoFailure(f"the journal of {name} could not be kept ({problem})")
        report = Report(torch=reports[0].torch, behaviour=reports[0].behaviour)
        for it in reports:
            report.libraries |= it.libraries
            report.versions |= it.versions
        self.runner.learn(
            [
                it
                for it in outcome.modules
                if not subject.job.cold
                and (self.shares_libraries or not self.runner.is_library(it))
            ]
        )
        ran = [frame.path for it in run.journal.details.sites for frame in it if frame.is_users]
        ran += [it for it in outcome.files_read() if it[0] != "/" and "-packages/" not in it]
        self.outputs.refuse_inputs(ran)
        program = load.with_modules(subject.program, list(dict.fromkeys(ran)), self.request.folder)[
            0
        ]
        limit = subject.job.timeout or SLOWDOWN * outcome.seconds + GRACE_SECONDS
        self.runs.seconds = max(self.runs.seconds, 2 * limit)
        subject = replace(subject, program=program, job=replace(subject.job, timeout=limit))
        return Half(subject, Source(program, report), run.journal, run.journal, ran)

    def _refuse_failure(self, subject: Subject, outcome: Outcome, name: str) -> None:
        if outcome.passed:
            return
        setup_problems.raise_any(outcome, None, self.request.wanted, self.runner)
        last = "".join(f"\n  {it[:300]}" for it in outcome.stderr.strip().splitlines()[-6:])
        if outcome.code in (126, 127):
            raise InputError(f"{name}, `{subject.command}`, cannot start{last}")
        raise NoFailure(
            f"{name}, `{subject.command}`, must run to its end, but {symptoms.describe(outcome)}{last}",
            "differs",
        )

    def _of_programs(self) -> Parted | Agreement:
        request = self.request
        if request.settings.device is not None:
            check_device(self.runner, request.settings.device)
        program = on_device(self.input.program, request.settings.device, self.observer)
        subject = Subject(program, request.command(), self.job)
        if self.against == Against():
            plans = [
                repeatable.plan_for(subject, it, "original", **self.order)
                for it in ((), repeatable.ALL)
            ]
            this, again = self._first_runs(plans)
            account = repeatable.Repeating(self.runs, this.subject, this.source, self.ui).run(
                this.journal, again.journal
            )
            return self._parted(account, this.source, (subject.command, subject.command))
        twin, line = self._other(subject)
        this, other = self._first_runs([Plan(it, "original", self.order) for it in (subject, twin)])
        for path in (
            it
            for it in this.files
            if it in twin.program.sources and it not in this.subject.program.sources
        ):
            self._add_changed_file(this, path)
        account = Across(self.runs, this, other, self.ui).run(request.most_steps)
        return self._parted(account, this.source, (subject.command, line) if line else None)

    def _add_changed_file(self, half: Half, path: str) -> None:
        """A file of settings that a commit has changed may hold the guilty line."""
        try:
            text = Text.of_file(load.read_source(self.request.folder / path), path)
        except InputError:
            return
        half.source.program = half.source.program.with_source(path, text)
