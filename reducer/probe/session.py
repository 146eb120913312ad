"""One process's part in a run: guard it, instrument it as the job asks, and report its end."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
import time
import traceback
from typing import Any, Iterator

from . import coverage, extensions, frames, guard, imports, notes

JOB_VARIABLE, PID_VARIABLE = "REDUCE_JOB", "REDUCE_PID"
MESSAGE_KEPT = 20_000

job: dict[str, Any] = {}
extras: dict[str, Any] = {}  # what a plug-in adds to the report
_instruments: list[Any] = []
_known_modules: set[str] = set()
_reported_by: set[int] = set()


def start(description: dict[str, Any], is_main: bool) -> None:
    job.update(description)
    frames.root, frames.cwd = job["root"], job["cwd"]
    _known_modules.update(sys.modules)
    notes.open_log(job["folder"])
    guard.install(job)
    if job["dump_stack"]:
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR2, all_threads=True)
    if job["stir_heap"]:
        _stir_heap(job["stir_heap"])
    if job["seed"] is not None:
        _seed(job["seed"])
    imports.when_imported("torch.utils.cpp_extension", lambda it: extensions.build_once(it, job))
    imports.when_imported("torch", _instrument)
    if is_main and job["argv"][:2] == ["-m", "pytest"]:
        plugins = [os.environ.get("PYTEST_PLUGINS"), __package__ + ".pytest_plugin"]
        os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
    if job["values"]:
        from . import values

        values.install()
    if job["stop_after"]:
        signal.signal(signal.SIGALRM, lambda *_: stop({"stopped": True}))
        signal.setitimer(signal.ITIMER_REAL, job["stop_after"])
    if job["coverage"]:
        coverage.start()


def start_from_environment() -> None:
    """The entry for an interpreter that starts the program by itself."""
    if JOB_VARIABLE in os.environ:
        with open(os.environ[JOB_VARIABLE]) as file:
            start(json.load(file), is_main=os.environ[PID_VARIABLE] == str(os.getpid()))
        _report_on_the_way_out()
    _run_hidden_sitecustomize()


def _report_on_the_way_out() -> None:
    print_error, leave = sys.excepthook, sys.exit

    def on_error(kind: Any, error: BaseException, trace: Any) -> None:
        report(error)
        print_error(kind, error, trace)

    def on_exit(code: Any = None) -> Any:
        if code and sys.exc_info()[1] is not None:
            report(sys.exc_info()[1])
        leave(code)

    sys.excepthook, sys.exit = on_error, on_exit
    atexit.register(report, None)


def _run_hidden_sitecustomize() -> None:
    boot = os.path.join(frames.PROBE, "boot")
    others = [entry for entry in sys.path if os.path.abspath(entry) != boot]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _seed(seed: int) -> None:
    """Forks inherit their parent's random state, which would freeze a flaky failure."""

    def seed_torch(torch: Any) -> None:
        torch.default_generator.manual_seed(seed)
        if getattr(torch.version, "cuda", None):
            torch.cuda.manual_seed_all(seed)  # Lazy: it does not start CUDA.

    imports.when_imported("random", lambda module: module.seed(seed))
    imports.when_imported("numpy.random", lambda module: module.seed(seed))
    imports.when_imported("torch", seed_torch)


def _stir_heap(seed: int) -> None:
    """Forks share one heap layout, on which a crash may depend. This gives each its own."""
    import ctypes
    import random

    chance, libc = random.Random(seed), ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    blocks = [libc.malloc(int(2 ** chance.uniform(4, 13))) for _ in range(20_000)]
    for block in chance.sample(blocks, chance.randrange(2000)):
        libc.free(ctypes.c_void_p(block))


def _instrument(torch: Any) -> None:
    from . import instruments

    _instruments.append(instruments.Instruments(job, report, stop))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # Chains can be cyclic.
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def message_of(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        return ""
    half = MESSAGE_KEPT // 2
    return message if len(message) <= MESSAGE_KEPT else message[:half] + "\n" + message[-half:]


def wanted(error: BaseException | None) -> BaseException | None:
    """The exception in the chain that the user asked about."""
    for link in _chain(error):
        if job["error"] in "".join(f"{type(link).__name__}:{message_of(link)}".split()):
            return link
    return None


def report(error: BaseException | None) -> None:
    """Write this process's report. Only its first one counts."""
    if os.getpid() in _reported_by:
        return
    _reported_by.add(os.getpid())
    signal.setitimer(signal.ITIMER_REAL, 0)
    found: dict[str, Any] = {"main": os.environ[PID_VARIABLE] == str(os.getpid()), **extras}
    found["time"] = time.time()
    found["modules"] = imports.library_modules(_known_modules, os.path.dirname(job["folder"]))
    found["hits"] = [[*line, count] for line, count in coverage.hits.items()]
    error = wanted(error) or error
    if error is not None:
        found["exception"], found["message"] = type(error).__name__, message_of(error)
        found["sites"] = {"raised": frames.raised_stack(error.__traceback__)}
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        found["traceback"] = "".join(line for line in lines if frames.PROBE not in line)
    for instruments in _instruments:
        try:
            instruments.add_findings(error, found)
        except Exception:
            found["instrument_error"] = traceback.format_exc()
    if job["values"]:
        from . import values

        values.flush()
    found["libraries"] = frames.libraries
    path = os.path.join(job["folder"], f"report-{os.getpid()}")
    with contextlib.suppress(OSError):
        with open(path, "w") as file:
            file.write(json.dumps(found))
        os.rename(path, path + ".json")


def stop(findings: dict[str, Any], error: BaseException | None = None) -> None:
    """End the program here: the run has shown what it was for."""
    extras.update(findings)
    report(error)
    os._exit(0 if error is None else 1)
