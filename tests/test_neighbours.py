"""What torch, CUDA, IPython and multiprocessing do, and `reduce` has to agree with."""

import json
import os
import subprocess
import sys

import pytest
from failures import HEAD
from helpers import REDUCE, program_of, reduce_code, run_reduce, write
from nbformat.v4 import new_code_cell, new_notebook

from reducer.passes.source.base import Facts
from reducer.passes.source.processes import load_data_in_process
from reducer.symptoms.message import masked


@pytest.mark.parametrize("dtype", ["BFloat16", "ComplexFloat"])
def test_a_type_has_another_name_on_a_gpu(dtype):
    said = "modified by an inplace operation: [{}Type [3, 4]]"
    assert masked(said.format(f"CUDA{dtype}")) == masked(said.format(f"CPU{dtype}"))


def test_a_loader_without_workers_loses_the_options_that_need_them():
    code = "DataLoader(rows, num_workers=2, prefetch_factor=4, multiprocessing_context='spawn')\n"
    alone = next(load_data_in_process(program_of(code), Facts()))
    assert alone.sources["failing.py"].string == "DataLoader(rows, num_workers=0, )\n"


def test_a_child_reads_what_the_program_pipes_to_it(tmp_path):
    code = """
        import subprocess, sys
        helper = [sys.executable, "-c", "print(len(input()))"]
        count = int(subprocess.run(helper, input="abc", capture_output=True, text=True).stdout)
        [1, 2][count]
    """
    assert "IndexError" in json.dumps(reduce_code(tmp_path, code).result)


def test_a_cell_can_be_a_magic_without_its_sign(tmp_path):
    cells = list(map(new_code_cell, ("pwd", "pip list", "1 // 0")))
    write(tmp_path, {"a.IPYNB": json.dumps(new_notebook(cells=cells))})
    assert run_reduce(tmp_path, "a.IPYNB").lines == ["1 // 0"]


def test_the_recorder_works_with_the_guards_of_torch_2_0(tmp_path):
    code = HEAD + "torch._C._DisableFuncTorch = type('Guard', (), {})\n"
    code += "torch.ones(2, requires_grad=True).exp().mul_(2).sum().backward()\n"
    assert "overwritten" in reduce_code(tmp_path, code).said


def test_a_worker_without_the_programs_stack_is_replaced_by_its_calls(bench):
    code = """
        import torch
        rows = [torch.ones(3), torch.ones(4)]
        if __name__ == "__main__":
            list(torch.utils.data.DataLoader(rows, 2, num_workers=1, multiprocessing_context="forkserver"))
    """
    oracle = bench.oracle(code)
    assert oracle.first([next(load_data_in_process(oracle.original, Facts()))]) is not None


@pytest.mark.slow
def test_tests_that_xdist_shares_out_are_recorded(tmp_path):
    test = "import torch\ndef test_it():\n    torch.ones(2, requires_grad=True).exp().mul_(2).sum().backward()\n"
    write(tmp_path, {"test_it.py": test})
    words = ["-m", "pytest", "--max-time", "15", "--", "-n1", "-p", "no:hypothesispytest"]
    assert run_reduce(tmp_path, *words).result["kind"] == "in_place"


def test_a_task_with_a_temporary_folder_of_its_own_leaves_a_recording(tmp_path):
    """As under `srun`: our temporary folder is not there for it."""
    write(tmp_path, {"train.py": HEAD + "torch.ones(2) @ torch.ones(3)\n", "tmp/.keep": ""})
    elsewhere = (
        f"mv tmp away; {sys.executable} train.py; status=$?; rm -rf tmp; mv away tmp; exit $status"
    )
    variables = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    subprocess.run([f"{REDUCE}-record", "sh", "-c", elsewhere], cwd=tmp_path, env=variables)
    assert (tmp_path / "failure.rec").is_file()


def test_autocast_on_mps_is_recorded(bench):
    code = """
        import torch
        from _reduce_probe.record import events
        events.HAS_MPS = True
        torch.set_autocast_enabled("mps", True)
        print(events.autograd_mode().autocast[0])
    """
    assert bench.run(code).stdout == "mps\n"
