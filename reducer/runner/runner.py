"""Run programs side by side, each confined to a fresh scratch folder."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.errors import ReduceError
from reducer.failure.message import squeezed
from reducer.failure.outcome import Outcome
from reducer.program.program import Program
from reducer.runner import target
from reducer.runner.run import READ_BY_THE_PROBE, Run, read_outcome
from reducer.runner.server import Server, ServerLost, start_servers
from reducer.runner.workspace import Workspace, remove_tree

GIGABYTE = 1 << 30
HEADROOM = 3  # times what the original used, for memory and disk
SERVER_RESTARTS = 2  # for one run
LONGEST_SCRATCH = 30  # characters: DataLoader workers put a socket under it
USES_A_PORT = re.compile(r"init_process_group|distributed\.(run|launch)|init_rpc|TCPStore|\.bind\(")
CAN_FORK = sys.platform.startswith("linux")  # macOS frameworks abort in a forked child.


@dataclass(frozen=True)
class Settings:
    interpreter: target.Interpreter
    jobs: int = 1
    device: target.Device | None = None
    allow_write: tuple[str, ...] = ()
    allow_network: bool = False
    error: str = ""
    seed: int = 0


@dataclass
class Ticket:
    future: Future[Outcome] = field(default_factory=Future)
    server: Server | None = None
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True
        if (server := self.server) is not None:
            server.send({"cancel": True})


class Runner:
    def __init__(self, settings: Settings, folder: Path, program: Program) -> None:
        self.settings = settings
        self.scratch = _make_scratch()
        self.caches = self.scratch / "caches"
        self.caches.mkdir()
        self.workspace = Workspace(folder, program, self.scratch)
        self.executions = 0
        self.cannot_fork = None if CAN_FORK else "this platform cannot fork safely"
        self.modules: list[str] = []
        self.implied_modules: frozenset[str] = frozenset()
        self.memory_limit = self.disk_limit = 2 * GIGABYTE
        self._environment = target.base_environment(
            settings.interpreter, self.caches, settings.allow_network
        )
        self._servers: dict[tuple[int, bool], Server] = {}
        self._started: list[Server] = []
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for job in range(settings.jobs):
            self._free.put(job)
        self._pool = ThreadPoolExecutor(settings.jobs)
        self._numbers = itertools.count()
        self._lock, self._port, self._gathering = (threading.Lock() for _ in range(3))
        self._tickets: dict[int, Ticket] = {}
        self._closed = False

    def warm_up(self, modules: list[str]) -> None:
        self.learn(modules)
        if not self.cannot_fork:
            servers = self._start(self.settings.jobs, cold=False)
            self._servers.update({(job, False): server for job, server in enumerate(servers)})

    def learn(self, modules: list[str]) -> None:
        """Have the servers import these before their next run."""
        known = set(self.modules)
        self.modules += [name for name in dict.fromkeys(modules) if name not in known]

    def allow_as_much_as(self, outcome: Outcome) -> None:
        self.memory_limit = max(self.memory_limit, HEADROOM * outcome.memory)
        self.disk_limit = max(self.disk_limit, HEADROOM * outcome.disk)

    def submit(self, run: Run) -> Ticket:
        ticket = Ticket()
        self._tickets[id(ticket)] = ticket
        ticket.future = self._pool.submit(self._run_with_retries, run, ticket)
        ticket.future.add_done_callback(lambda _: self._tickets.pop(id(ticket), None))
        return ticket

    def run(self, run: Run) -> Outcome:
        return self.submit(run).future.result()

    def cancel_all(self) -> None:
        for ticket in list(self._tickets.values()):
            ticket.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for server in self._started:
            server.close()
        self._pool.shutdown(cancel_futures=True)
        for server in self._started:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.process.wait(5)
        remove_tree(self.scratch)

    def _start(self, count: int, cold: bool) -> list[Server]:
        environment = dict(self._environment)
        environment.pop("PYTHONPATH", None)
        if outside := self._outside_python_path():
            environment["PYTHONPATH"] = outside
        if not cold:
            threads = max(1, target.cores() // self.settings.jobs)
            environment.setdefault("OMP_NUM_THREADS", str(threads))
            environment.setdefault("PYTHONHASHSEED", str(self.settings.seed % 2**32))
        config = {
            "preload": [] if cold else self.modules[:200],
            "writable": [str(self.scratch), *self.settings.allow_write],
        }
        python = self.settings.interpreter.path
        with self._lock:
            if self._closed:
                raise ReduceError("the runner is closed")
            servers = start_servers(count, python, config, environment, self.scratch)
            self._started += servers
        return servers

    def _outside_python_path(self) -> str:
        entries = self.workspace.python_path(self.scratch)
        return os.pathsep.join(it for it in entries if not it.startswith(str(self.scratch)))

    @contextlib.contextmanager
    def _slots(self, count: int) -> Iterator[int]:
        with self._gathering:
            jobs = [self._free.get() for _ in range(count)]
        try:
            yield jobs[0]
        finally:
            for job in jobs:
                self._free.put(job)

    def _run_with_retries(self, run: Run, ticket: Ticket) -> Outcome:
        text = run.program.code + " ".join(run.program.argv)
        needs_port = bool(USES_A_PORT.search(text)) and "HashStore" not in text
        with self._port if needs_port else contextlib.nullcontext(), self._slots(1) as job:
            outcome = self._run_on(job, run, ticket)
        failure, wanted = outcome.failure, self.settings.error
        if outcome.is_no_verdict and not (wanted and failure and failure.contains(wanted)):
            with self._port, self._slots(self.settings.jobs) as job:
                time.sleep(0.2)
                outcome = self._run_on(job, run, ticket)
        return outcome

    def _run_on(self, job: int, run: Run, ticket: Ticket) -> Outcome:
        for _ in range(1 + SERVER_RESTARTS):
            if ticket.cancelled or self._closed:
                return Outcome("cancelled")
            cold = run.cold or bool(self.cannot_fork)
            if (job, cold) not in self._servers:
                self._servers[job, cold] = self._start(1, cold)[0]
            server = self._servers[job, cold]
            try:
                if outcome := self._run_once(server, job, run, cold, ticket):
                    return outcome
            except ServerLost:
                del self._servers[job, cold]
                if server.greeting is None and cold and not self._closed:
                    log = (self.scratch / "servers.log").read_text(errors="replace")
                    raise ReduceError(f"the probe did not start:\n{log[-2000:]}") from None
                if server.greeting is None:
                    self.cannot_fork = "the fork server died while importing"
            except OSError as error:
                message = f"cannot use the scratch folder {self.scratch}: {error.strerror}"
                raise ReduceError(message) from None
        return Outcome("lost")

    def _run_once(
        self, server: Server, job: int, run: Run, cold: bool, ticket: Ticket
    ) -> Outcome | None:
        folder = self.scratch / str(next(self._numbers))
        root = folder / "w"
        try:
            (folder / "t").mkdir(parents=True)
            cwd = self.workspace.lay_out(run.program, root)
            greeting = server.wait_until_ready()
            request = self._request(job, run, folder, cwd, root)
            request.update(cold=cold, preload=[])
            if not cold:
                self.implied_modules = self.implied_modules or frozenset(greeting["implied"])
                request["preload"] = self.modules[server.modules_sent :]
                server.modules_sent += len(request["preload"])
            with self._lock:
                self.executions += 1
            server.send(request)
            ticket.server = server
            if ticket.cancelled:
                ticket.cancel()
            answer = server.receive()
            if "unforkable" in answer:
                self.cannot_fork = answer["unforkable"]
                return None
            if run.adopt:
                self.workspace.adopt(root)
            return read_outcome(answer, folder, cwd, root)
        finally:
            ticket.server = None
            if not run.adopt:
                remove_tree(folder)

    def _request(self, job: int, run: Run, folder: Path, cwd: Path, root: Path) -> dict[str, Any]:
        settings = self.settings
        python_path = self.workspace.python_path(root)
        environment = {
            "TMPDIR": str(folder / "t"),
            "PWD": str(cwd),
            "PYTHONPATH": os.pathsep.join([str(target.BOOT), *python_path]),
            **(settings.device.environment(job) if settings.device else {}),
        }
        most_memory = int(0.9 * target.physical_memory())
        most_disk = int(0.9 * shutil.disk_usage(folder).free)
        return {
            **{name: getattr(run, name) for name in READ_BY_THE_PROBE},
            "argv": run.program.argv,
            "folder": str(folder),
            "root": str(root),
            "cwd": str(cwd),
            "project": str(self.workspace.project),
            "users_root": str(self.workspace.users_root),
            "caches": str(self.caches),
            "environment": environment,
            "python_path": python_path,
            "writable": [str(folder), str(self.caches), *settings.allow_write],
            "network": settings.allow_network,
            "error": squeezed(settings.error),
            "may_build": run.is_original,
            "memory": most_memory if run.is_original else min(most_memory, self.memory_limit),
            "disk": most_disk if run.is_original else min(most_disk, self.disk_limit),
        }


def _make_scratch() -> Path:
    home = tempfile.gettempdir()
    if len(home) > LONGEST_SCRATCH and os.access("/tmp", os.W_OK):
        home = "/tmp"
    try:
        return Path(tempfile.mkdtemp(prefix="reduce-", dir=home)).resolve()
    except OSError as error:
        raise ReduceError(f"cannot make a scratch folder in {home}: {error.strerror}") from None
