"""`--against-commit` runs the commit's own tree, or says that it cannot."""

import json
import subprocess
import sys
import sysconfig

import pytest
from helpers import commit, git, run_reduce, write

from reducer.compare.checkout import Checkout
from reducer.errors import NoAnswer
from reducer.program.settings import read_settings

TRAIN = """
    import json, subprocess, sys, torch
    rate = {}
    net = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(net.parameters(), rate)
    net(torch.ones(3)).backward()
    optimizer.step()
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def checkout_of(project, revision="HEAD"):
    return Checkout.of(project, revision, project.parent)


def test_only_what_differs_is_checked_out_and_the_repository_stays(project):
    commit(
        project,
        {
            "touched": "1",
            "edited": "1",
            "assumed": "1",
            "skipped": "1",
            "removed/file": "1",
            "moved": "1",
        },
    )
    git(project, "rm", "-rq", "removed", "moved")
    commit(project, {"added": "2", "moved/inside": "2"})
    git(project, "update-index", "--assume-unchanged", "assumed")
    git(project, "update-index", "--skip-worktree", "skipped")
    write(
        project,
        {"touched": "1", "edited": "22", "assumed": "22", "skipped": "22", "untracked": "2"},
    )
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    found = checkout_of(project, "HEAD~1")
    assert found.changed == {
        project / name for name in ("edited", "assumed", "skipped", "removed/file", "moved")
    }
    assert found.absent == {project / "added", project / "moved/inside"}
    assert {found.stored(path).read_text() for path in found.changed} == {"1"}
    assert {path: path.read_bytes() for path in project.rglob("*") if path.is_file()} == before


def test_links_lead_where_they_did(project):
    (project / "current").symlink_to("old")
    commit(project, {"old/rate": "1", "new/rate": "2"})
    (project / "current").unlink()
    (project / "current").symlink_to("new")
    write(project, {"old/rate": "33"})
    assert checkout_of(project).file_at(project / "current/rate").read_text() == "1"


def test_a_submodule_is_taken_from_the_commit_or_there_is_no_answer(project):
    commit(project.parent / "library", {"layers.py": "old"})
    commit(project, {"train.py": ""})
    git(project, "submodule", "add", "../library", "vendor")
    commit(project, {})
    commit(project / "vendor", {"layers.py": "newer"})
    commit(project, {})
    assert checkout_of(project, "HEAD~1").file_at(project / "vendor/layers.py").read_text() == "old"
    git(project, "submodule", "deinit", "vendor")
    with pytest.raises(NoAnswer, match="submodule vendor"):
        checkout_of(project, "HEAD~1")


@pytest.mark.parametrize(
    ("name", "text", "is_shown"),
    [
        ("a.yaml", "lr: 0.1\nlayers: [1, 2]\noptimizer:\n  name: adam\n", True),
        ("a.json", '{\n\t"lr": 0.1\n}', True),
        ("a.csv", "name,age\nA,1\n", False),
        ("a.json", '[{"name": "A"}]', False),
        ("a.json", '{"rows": [{"name": "A"}, {"name": "B"}, {"name": "C"}]}', False),
        ("a.json", '{"name": ["A", "B"], "age": [1, 2]}', False),
    ],
)
def test_data_is_not_taken_for_settings(tmp_path, name, text, is_shown):
    write(tmp_path, {name: text})
    assert (read_settings(tmp_path / name) is not None) == is_shown


def interpreter_with(folder, files):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    write(packages, {"torch.pth": sysconfig.get_path("purelib"), **files})
    return folder / "bin/python"


FINDER = """
    import importlib.util, sys
    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            return importlib.util.spec_from_file_location(name, {!r}) if name == "nets" else None
    sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("lacking", ["", "namespaces"])
@pytest.mark.slow
def test_an_editable_package_and_its_data_come_from_the_commit(project, lacking):
    package = "import json, pathlib\nRATE = json.loads(pathlib.Path(__file__).with_name('rate.json').read_text())['rate']\n"
    commit(
        project,
        {
            "scripts/train.py": TRAIN.format("__import__('nets').RATE"),
            "src/nets/__init__.py": package,
            "src/nets/rate.json": '{"rate": 0.1}',
        },
    )
    commit(project, {"src/nets/rate.json": '{"rate": 0.2}'})
    finder = {
        "nets.pth": "import editable_nets",
        "editable_nets.py": FINDER.format(str(project / "src/nets/__init__.py")),
    }
    python = interpreter_with(project.parent / "env", finder)
    words = ["train.py", "--python", python, "--against-commit", "HEAD~1"]
    done = run_reduce(project / "scripts", *words, lacking=lacking)
    assert done.result["guilty"]["origin"] == "../src/nets/rate.json:1"


@pytest.mark.slow
def test_a_copy_of_the_project_that_is_installed_is_no_agreement(project):
    commit(
        project,
        {"train.py": TRAIN.format("__import__('nets').RATE"), "src/nets/__init__.py": "RATE = 0.1"},
    )
    commit(project, {"src/nets/__init__.py": "RATE = 0.2"})
    python = interpreter_with(project.parent / "env", {"nets/__init__.py": "RATE = 0.2"})
    done = run_reduce(
        project, "train.py", "--python", python, "--against-commit", "HEAD~1", status=4
    )
    assert "both sides import an installed copy" in done.result["no_answer"]


@pytest.mark.parametrize(
    ("reading", "status"),
    [("open(sys.argv[1]).read()", 0), ("subprocess.check_output(['cat', sys.argv[1]])", 4)],
    ids=["by Python", "by another program"],
)
@pytest.mark.slow
def test_without_namespaces_a_whole_path_is_redirected_or_there_is_no_answer(
    project, reading, status
):
    commit(project, {"train.py": TRAIN.format(f"float({reading})"), "rate": "0.1"})
    commit(project, {"rate": "0.2"})
    words = ["train.py", "--against-commit", "HEAD~1", "--", project / "rate"]
    done = run_reduce(project, *words, lacking="namespaces", status=status)
    assert ("has opened today's rate" in done.said) == (status == 4)


@pytest.mark.slow
def test_a_notebook_comes_from_the_commit(project):
    for rate in (0.1, 0.2):
        code = TRAIN.format(rate).replace("\n    ", "\n")
        cell = {
            "cell_type": "code",
            "execution_count": None,
            "metadata": {},
            "outputs": [],
            "source": code,
        }
        commit(
            project,
            {
                "train.ipynb": json.dumps(
                    {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
                )
            },
        )
    done = run_reduce(project, "train.ipynb", "--against-commit", "HEAD~1")
    assert done.result["guilty"]["source"] == "rate = 0.2"


def test_no_output_holds_a_row_of_data_or_a_secret_of_the_settings(project):
    code = TRAIN.format(
        "float(open('a.yaml').read().split()[-1]) + 0 * len(open('rows.csv').read())"
    )
    settings = "password: FAKE anchor muffin\nwandb:\n  token: FAKE77abc99def\nrate: {}\n"
    commit(project, {"train.py": code, "a.yaml": settings.format(0.1), "rows.csv": "FAKEone,61\n"})
    commit(project, {"a.yaml": settings.format(0.2), "rows.csv": "FAKEtwo,47\n"})
    done = run_reduce(
        project, "train.py", "--against-commit", "HEAD~1", "--html", "page.html", fix=True
    )
    page = (project / "page.html").read_text()
    assert "FAKE" not in "".join(
        [page, (project / "train.reduced.md").read_text(), done.said, str(done.result)]
    )
    assert "<code>SGD</code>" in page and "&lt;code&gt;" not in page
    assert "<b>other side</b> at train.py:6" in page
    subprocess.run(
        ["patch", "-p1"], cwd=project, input=done.result["fix"]["diff"].encode(), check=True
    )
    assert (project / "a.yaml").read_text() == settings.format(0.1)


@pytest.mark.slow
def test_a_result_that_runs_both_commits_has_the_untracked_files(project):
    commit(project, {"score.py": "def score(rows):\n    return sum(rows)\n"})
    commit(project, {"score.py": "def score(rows):\n    return max(rows)\n"})
    driver = "import torch, score\ntorch.save(1, 'a.pt')\ntorch.load('a.pt')\nprint(score.score(eval(open('rows').read())))\n"
    write(project, {"train.py": driver, "rows": "[1, 2]"})
    done = run_reduce(project, "train.py", "--against-commit", "HEAD~1")
    assert (done.result["guilty"]["origin"], done.result["verified"]["reproduced"]) == (
        "score.py:2",
        1,
    )
    assert "is not as it was" not in done.said
