"""`reduce-record` under a scheduler: signals, kills, and one job after another."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import REDUCE, wait_for, write

RECORD = [f"{REDUCE}-record", "--"]
COUNTING = """
    import os, pathlib, signal, time
    seen = []
    signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
    pathlib.Path("ready").write_text(str(os.getpid()))
    while not seen:
        time.sleep(0.01)
    time.sleep(1.5)
    print(len(seen))
"""


@pytest.mark.parametrize("to", ["each", "the group", "the recorder"])
def test_the_program_gets_one_signal(tmp_path, to):
    write(tmp_path, {"job.py": COUNTING})
    command, ready = [*RECORD, sys.executable, "job.py"], tmp_path / "ready"
    job = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True)
    wait_for(lambda: ready.exists() and ready.read_text())
    targets = {"each": [job.pid, int(ready.read_text())], "the group": [-job.pid]}
    for target in targets.get(to, [job.pid]):
        os.kill(target, signal.SIGTERM)
    assert (job.communicate()[0], job.returncode) == (b"1\n", 0)


def test_odd_optimizers_and_a_forks_handler_work_as_they_do_alone(tmp_path):
    code = """
        import os, signal, torch
        class Searching(torch.optim.SGD):
            def step(self, closure):
                print(closure(backward=False))
        class Whole(torch.optim.SGD):
            def step(self, model):
                print(model.in_features)
        net = torch.nn.Linear(2, 1)
        net(torch.ones(2)).backward()
        Searching(net.parameters()).step(lambda backward: backward)
        Whole(net.parameters()).step(net)
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        if not os.fork():
            signal.raise_signal(signal.SIGTERM)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    write(tmp_path, {"job.py": code})
    done = subprocess.run(
        [*RECORD, sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["False", "2", "7"], done.stderr


def test_an_announced_finding_survives_a_kill_and_replaces_no_recording(tmp_path):
    code = (
        "import time, torch\ntorch.zeros(1, requires_grad=True).log().backward()\ntime.sleep(99)\n"
    )
    write(tmp_path, {"job.py": code, "failure.rec": "earlier"})
    command = [RECORD[0], "--check", "nan", "--", sys.executable, "job.py"]
    job = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    announced = job.stderr.readline()
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    assert b"nan: the loss is -inf" in announced
    assert (tmp_path / "failure.rec").read_text() == "earlier"
    assert (tmp_path / "failure.2.rec").read_bytes().startswith(b"reduce recording")
