"""A program must find around it, in its scratch folder, what it finds at home."""

import json
import sys

import nbformat
import pytest
from helpers import PLAIN, reduce_code, run_alone, run_reduce, write


def test_a_large_data_set_can_be_walked(tmp_path):
    write(tmp_path, {f"data/cats/{number}.jpg": "" for number in range(600)})
    code = "import pathlib\n[*pathlib.Path('data').rglob('*.jpg')][599]\n1 // 0\n"
    assert reduce_code(tmp_path, code).lines == ["1 // 0"]


def test_files_above_the_working_folder(tmp_path):
    write(tmp_path, {"data/v": "0", "a/b/where": "../../data/v"})
    done = reduce_code(tmp_path / "a/b", "1 // int(open(open('where').read()).read())\n")
    assert done.lines == ["1 // 0"]


def test_modules_imported_by_an_absolute_path_are_reduced(tmp_path):
    write(tmp_path, {"src/sharing.py": PLAIN})
    code = f"import sys\nsys.path.insert(0, {str(tmp_path / 'src')!r})\nimport sharing\n"
    assert reduce_code(tmp_path, code).code == "1 // 0  # src/sharing.py:3\n"


def test_an_input_named_by_an_absolute_path_is_no_output(tmp_path):
    write(tmp_path, {"conf.html": "0"})
    code = f"1 // int(open({str(tmp_path / 'conf.html')!r}).read())\n"
    assert "is an input" in reduce_code(tmp_path, code, "--html", "conf.html", status=2).said
    assert (tmp_path / "conf.html").read_text() == "0"


def test_an_early_stop_in_a_subfolder_still_finds_its_data(tmp_path):
    write(tmp_path, {"sub/a.py": "import os\n1 / (len(os.listdir('sub/x')) - 1)\n", "sub/x/1": ""})
    assert run_reduce(tmp_path, "sub/a.py", "--max-time", "0.01").result["verified"]["reproduced"]


def test_asking_an_interpreter_its_version_runs_none_of_the_users_code(tmp_path):
    write(tmp_path, {"json.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n"})
    run_reduce(tmp_path, "missing.py", "--python", sys.executable, status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "cells",
    [
        ["%run -i t.py 0"],
        ["%%writefile n.txt\n0", "1 // int(open('n.txt').read())"],
        ["if False:\n    !rm t.py", "open('t.py')\n1 // 0"],
        ["name = 'x'\n!rm t.py$name", "open('t.py')\n1 // 0"],
        ["display(1)\n%cd -q .", "from __future__ import annotations\n1 // 0"],
        ["%%writefile m.py\n1 // 0", "import m", "%%writefile m.py\npass"],
    ],
    ids=["run", "data", "block", "variable", "future", "rewritten"],
)
def test_a_notebook_fails_as_it_does_in_jupyter(tmp_path, cells):
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    write(
        tmp_path / "in",
        {"a.ipynb": json.dumps(book), "t.py": "import sys\n1 // int(sys.argv[1])\n"},
    )
    done = run_reduce(tmp_path / "in", "a.ipynb")
    assert "ZeroDivisionError" in run_alone(done.code, tmp_path / "alone").stderr
