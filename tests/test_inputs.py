"""Files as people save them, text as they paste it, and input that cannot be used."""

import os
import subprocess
import sys

import pytest
from helpers import PLAIN, REDUCE, python_at, reduce_code, run_reduce, write

import reducer
from reducer.program.size import tokens
from reducer.runner import machine
from reducer.symptoms.message import from_terminal, masked

RESULT = "1 // 0  # failing.py:3\n"
LATIN = PLAIN.replace("def share(total, parts):\n", "# coding: latin-1\ndef share(total, parts):\n")
SAVED = {
    "clean": PLAIN.encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "form feed": PLAIN.replace("\n\n\n", "\n\f\n\n").encode(),
    "no final newline": PLAIN.rstrip().encode(),
    "names": PLAIN.replace("parts", "größe").replace("each", "a\u2028b").encode(),
    "latin-1": LATIN.replace('    label = "each"\n', "").replace("parts", "é").encode("latin-1"),
    "shebang": ("#!/usr/bin/env python\n" + PLAIN.replace('    label = "each"\n', "")).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_gives_the_result_of_a_clean_file(tmp_path, form):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "failing.py").write_bytes(SAVED[form])
    assert reducer.reduce("failing.py", cwd=folder).source == RESULT
    assert os.listdir(folder) == ["failing.py"]
    assert (folder / "failing.py").read_bytes() == SAVED[form]


def test_a_link_imports_from_beside_its_target(tmp_path):
    write(
        tmp_path, {"real/main.py": "import sizes\n\n8 // sizes.ZERO\n", "real/sizes.py": "ZERO = 0"}
    )
    (tmp_path / "failing.py").symlink_to("real/main.py")
    assert run_reduce(tmp_path, "failing.py").code == RESULT


def test_a_read_only_folder(tmp_path):
    write(tmp_path, {"failing.py": PLAIN})
    drop = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    tmp_path.chmod(0o555)
    done = subprocess.run(
        [*drop, REDUCE, "failing.py"], cwd=tmp_path, capture_output=True, text=True
    )
    tmp_path.chmod(0o755)
    assert (done.stdout, os.listdir(tmp_path)) == (RESULT, ["failing.py"])
    assert "Wrote /" in done.stderr


def test_syntax_newer_than_this_pythons(tmp_path):
    code = """
        type Size = int
        def share[T = int](total: T, parts):
            return total // parts
        try:
            match {"n": 0}:
                case {"n": n} if (m := n) == 0:
                    print(f"{ {"a": 1}["a"] }", share(8, m))
        except* KeyError:
            pass
    """
    assert (
        reduce_code(tmp_path, code, "--python", python_at("3.13"), "--error", "by zero").code
        == RESULT
    )


@pytest.mark.parametrize(
    "pasted",
    [
        "RuntimeError: Found dtype Double",
        "\x1b[1;31mRuntimeError\x1b[0m: Found dtype Double",
        "E       RuntimeError: Found dtype Double",
        "[rank0]: torch.utils.checkpoint.CheckpointError: Found dtype Double",
        'Traceback (most recent call last):\n  File "a.py", line 1\nRuntimeError: Found dtype Double',
    ],
)
def test_pasted_errors(pasted):
    assert from_terminal(pasted) == "Found dtype Double"


def test_a_pasted_cuda_error_loses_its_advice():
    pasted = """RuntimeError: CUDA error: device-side assert triggered
    CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace
    below might be incorrect.
    For debugging consider passing CUDA_LAUNCH_BLOCKING=1"""
    assert from_terminal(pasted) == "CUDA error: device-side assert triggered"


def test_token_counts_do_not_depend_on_the_version_of_python():
    assert tokens('print(f"{a} and {b}")') == 4


def test_windows_is_refused_before_any_import_fails():
    code = "import os, sys\nsys.modules['fcntl'] = None\nfrom reducer.cli import main\nos.name = 'java'\nmain(['a.py'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "reduce: reduce needs Linux or macOS; on Windows, run it under WSL\n",
    )


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": "4096"}),
        ("2:cpu,cpuacct:/job\n1:memory:/job", {
            "cpu,cpuacct/job/cpu.cfs_quota_us": "50000", "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "4096",
        }),
    ],
)  # fmt: skip
def test_a_containers_limits_are_respected(tmp_path, monkeypatch, own, files):
    write(tmp_path, files | {"own": own})
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    assert (machine.cores(), machine.memory.__wrapped__()) == (1, 4096)


def test_wrapped_lines_match(tmp_path):
    assert (
        reduce_code(tmp_path, PLAIN, "--error", "ZeroDivisionError: integer divi\nsion  or").code
        == RESULT
    )


def test_accidents_of_a_message_are_masked():
    one = "changed: [torch.FloatTensor [8, 4]], which is output 0 of Exp, is at version 2. Hint: a"
    assert masked(one) == masked("changed: [torch.FloatTensor [1]] is at version 10. Hint: b")
    assert masked("expected Float") != masked("expected Double")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = (1,\ny = 2 2\n", "failing.py:1: syntax error"),
        (
            b"import not_installed_here\n",
            "not_installed_here, which this Python does not have; name the interpreter that runs it with --python",
        ),
        (b"# nothing\n", "is empty"),
        (b"\x7fELF\0\0", "binary file"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (b"x = '\xe9'\n", "not UTF-8"),
        (b"x = " + b"(" * 3000 + b"1" + b")" * 3000, "nested too deeply"),
        (b"x = " + b"1 + " * 20_000 + b"1", "nested too deeply"),
        (b"if 1: pass\n" + b"elif 1: pass\n" * 3000, "nested too deeply"),
        (b"x = 1\n" * 400_000, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_input_names_its_cause(tmp_path, data, cause):
    (tmp_path / "failing.py").write_bytes(data)
    done = run_reduce(tmp_path, "failing.py", status=2)
    assert cause in done.said
    assert "Traceback" not in done.said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "failing.py"], "is an input"),
        (["-o", "link.py"], "is an input"),
        (["-o", "helper.py"], "is an input"),
        (["--html", "failing.py"], "is an input"),
        (["-o", "NOTES.py"], "would overwrite"),
        (["-o", "nowhere/out.py"], "no folder"),
        (["--python", "/no/python"], "no Python interpreter"),
        (["--signal", "SIGNOPE"], "not a signal"),
        (["--device", "tpu"], "not one of cpu"),
        (["--jobs", "0"], "above zero"),
    ],
)
def test_bad_usage_changes_nothing(tmp_path, words, cause):
    write(
        tmp_path,
        {"failing.py": "import helper\n" + PLAIN, "helper.py": "A = 1", "NOTES.md": "mine"},
    )
    (tmp_path / "link.py").symlink_to("failing.py")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run_reduce(tmp_path, "failing.py", *words, status=2).said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_what_did_happen_is_shown(tmp_path):
    assert "ran to its end" in reduce_code(tmp_path, "print(1)\n", status=1).said
    assert "ZeroDivisionError" in reduce_code(tmp_path, PLAIN, "--error", "inplace", status=1).said
    with pytest.raises(reducer.NoFailure):
        reducer.reduce("failing.py", cwd=tmp_path, error="inplace")


def test_the_controller_never_imports_torch():
    code = "import sys, reducer.cli, reducer.api, reducer.corpus.nightly; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    assert "--no-flatten" in subprocess.check_output([REDUCE, "--help"], text=True)
