"""One reduction of each kind, for `make versions`. The usual run of the tests leaves this file out."""

import subprocess
import sys

import pytest
import torch
from helpers import ROOT, reduce_code, run_reduce, write
from test_failed_comparisons import POOLING
from test_ranks import RECORDER, STEP, job
from test_two_runs import BY_HAND, FUSED, TRAINING, changed

LOOP = """\
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(12):
    optimizer.zero_grad()
    y = model(torch.randn(3, 2)).exp()
    {}
    y.sum().backward()
    optimizer.step()
"""
WORKER = """\
import torch
class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return torch.ones(2) @ torch.ones(2 + (index == 3))
if __name__ == "__main__":
    list(torch.utils.data.DataLoader(Clips(), num_workers=1))
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [("y += 1", []), ("y = (y - 9).sqrt()", ["--check", "nan"]), ("y = y.detach().requires_grad_()", ["--check", "all"])],
)  # fmt: skip
def test_the_guilty_line(tmp_path, line, words):
    assert reduce_code(tmp_path, LOOP.format(line), *words).result["guilty"]["source"] == line


def test_a_wrong_gradient(tmp_path):
    code = (ROOT / "corpus/asserts/half_derivative/failing.py").read_text()
    assert reduce_code(tmp_path, code, "--max-time", "30").result["guilty"]


def test_an_error_in_a_data_worker(tmp_path):
    assert "DataLoader" not in reduce_code(tmp_path, WORKER).code


def test_a_recording(tmp_path):
    write(tmp_path, {"train.py": LOOP.format("y += 1")})
    subprocess.run([RECORDER, sys.executable, "train.py"], cwd=tmp_path, capture_output=True)
    assert "train.py:7" in run_reduce(tmp_path, "failure.rec").result["origins"]


def test_a_failed_comparison(tmp_path):
    done = reduce_code(tmp_path, POOLING + "torch.testing.assert_close(alone, padded)")
    assert done.result["guilty"]["origin"] == "failing.py:6"


def test_two_runs(tmp_path):
    slip = changed(FUSED, BY_HAND.replace("/ 4", "/ 16"))
    write(tmp_path, {"other.py": TRAINING})
    done = reduce_code(tmp_path, slip, "--against", "python other.py")
    assert done.result["guilty"]["source"] == "scores = scores / 16"


def test_replicas_that_drift(tmp_path):
    done = reduce_code(
        tmp_path, job(STEP.replace("model(x)", "model.module(x)")), "--check", "ranks"
    )
    assert "model.module(x)" in done.result["guilty"]["source"]


@pytest.mark.skipif(
    torch.__version__ < "2.5", reason="older releases do not show their collectives"
)
def test_ranks_that_part(tmp_path):
    assert (
        reduce_code(tmp_path, job(batches="range(3 - rank)")).result["guilty"]["origin"]
        == "failing.py:12"
    )
