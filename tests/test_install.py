import shutil
import subprocess
import sys

from helpers import PLAIN, ROOT


def test_installed_elsewhere_it_reduces_a_program(tmp_path):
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
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *words, cwd=copy)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    run(*pip, "install", "-q", "--no-compile", f"git+{copy.as_uri()}")  # by way of a wheel
    shutil.rmtree(copy)
    (tmp_path / "failing.py").write_text(PLAIN)
    code = run(
        "env/bin/reduce", "failing.py", "--python", sys.executable, "--no-fix", "--html", "a.html"
    )
    assert code == "1 // 0  # failing.py:3\n"
    assert list(tmp_path.glob("env/lib/*/site-packages/reducer/py.typed"))
