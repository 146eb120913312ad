"""What the benchmarks share."""

import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).resolve().parent.parent
REDUCE = str(Path(sys.executable).with_name("reduce"))


@contextmanager
def copy_of(case):
    with TemporaryDirectory() as scratch:
        ignored = shutil.ignore_patterns("case.yaml", "reference.py", "fixed.py")
        yield Path(shutil.copytree(case, Path(scratch, "case"), ignore=ignored))


@contextmanager
def peak_memory():
    """Yields a list whose one item becomes the peak MB of all child processes together."""
    peak, done = [0], threading.Event()

    def sample():
        while not done.wait(1):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += child.memory_full_info().pss  # Forks share most of their pages.
            peak[0] = max(peak[0], total >> 20)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def run_reduce(folder, *words, before=""):
    """Run the command after the Python in `before`. Adds the controller's own CPU and memory."""
    code = (
        f"import atexit, resource\n{before}\nfrom reducer.cli import main\n"
        "own = lambda: resource.getrusage(resource.RUSAGE_SELF)\n"
        "atexit.register(lambda: print('\\n', own().ru_utime + own().ru_stime, own().ru_maxrss))\n"
        "main()"
    )
    flags = ["-q", "--no-fix", "-o", folder.parent / "out.py", "--json", folder.parent / "out.json"]
    began, busy = time.monotonic(), _busy_seconds()
    done = subprocess.run(
        [sys.executable, "-c", code, *flags, *words], cwd=folder, stdout=subprocess.PIPE, check=True
    )
    cpu, memory = map(float, done.stdout.split()[-2:])
    return json.loads((folder.parent / "out.json").read_text()) | {
        "seconds": time.monotonic() - began,
        "controller_share": cpu / (_busy_seconds() - busy),
        "controller_mb": memory / 1024,
    }


def _busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.system
