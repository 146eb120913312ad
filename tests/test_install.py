import shutil
import subprocess
import sys

import pytest
from helpers import PLAIN, ROOT


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_elsewhere_it_reduces_a_program(tmp_path, route):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy = tmp_path / "source"
    shutil.copytree(
        ROOT / "reducer", copy / "reducer", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-q", copy)
        package = next(tmp_path.glob("*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            run("git", *words, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "-q",
        "--no-compile",
        package,
    )
    shutil.rmtree(copy)
    (tmp_path / "failing.py").write_text(PLAIN)
    code = run(
        "env/bin/reduce", "failing.py", "--python", sys.executable, "--no-fix", "--html", "a.html"
    )
    assert code == "1 // 0  # failing.py:3\n"
    assert list(tmp_path.glob("env/lib/*/site-packages/reducer/py.typed"))
