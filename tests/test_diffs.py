"""A fix's diff applies to the file as people save it."""

import difflib
import subprocess

import pytest

from reducer.program.load import read_source
from reducer.program.text import split_lines
from reducer.report import patch

LINES = [f"x{number} = {number}" for number in range(9)]
FORMS = {
    "plain": lambda lines: "".join(f"{line}\n" for line in lines),
    "Windows": lambda lines: "".join(f"{line}\r\n" for line in lines),
    "no last newline": lambda lines: "\n".join(lines),
    "Windows, and no last newline": lambda lines: "\r\n".join(lines),
    "byte order mark": lambda lines: "\ufeff" + "".join(f"{line}\n" for line in lines),
}
EDITS = {
    "first": ["new = 1", *LINES[1:]],
    "last": [*LINES[:-1], "new = 1"],
    "before all": ["new = 1", *LINES],
    "after all": [*LINES, "new = 1"],
    "near each other": [*LINES[:2], "new = 1", *LINES[3:5], *LINES[6:]],
    "far apart": [LINES[0], "new = 1", "more = 2", *LINES[2:8], "last = 3"],
}
GIT, PATCH = ["git", "apply"], ["patch", "-p1", "--binary"]


def fitted(path, lines, has_secret=lambda line: False):
    new = [f"{line}\n" for line in lines]
    plain = difflib.unified_diff(
        split_lines(read_source(path)), new, f"a/{path.name}", f"b/{path.name}", n=2
    )
    return patch.fitted("".join(plain), lambda name: path.read_bytes(), has_secret)


def applied(path, diff, command):
    before = path.read_bytes()
    subprocess.run(command, cwd=path.parent, input=diff.encode(), check=True)
    after = path.read_bytes().decode()
    path.write_bytes(before)
    return after


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("edit", EDITS)
def test_the_file_keeps_its_form(tmp_path, form, edit):
    path = tmp_path / "my model.py"
    path.write_bytes(FORMS[form](LINES).encode())
    diff = fitted(path, EDITS[edit]).diff
    assert applied(path, diff, GIT) == applied(path, diff, PATCH) == FORMS[form](EDITS[edit])


@pytest.mark.parametrize("secret", [2, 3, 5, 6])
def test_a_secret_beside_the_change_is_left_out(tmp_path, secret):
    path, lines = tmp_path / "a.py", [*LINES[:4], "new = 1", *LINES[5:]]
    path.write_text(FORMS["plain"](LINES))
    found = fitted(path, lines, lambda line: LINES[secret] in line)
    assert LINES[secret] not in found.diff
    assert found.lacks_context == (secret == 5)
    git = [*GIT, "--unidiff-zero"] if found.lacks_context else GIT
    assert (
        applied(path, found.diff, git) == applied(path, found.diff, PATCH) == FORMS["plain"](lines)
    )


def test_a_line_with_a_secret_is_never_in_a_diff(tmp_path):
    (tmp_path / "a.py").write_text(FORMS["plain"](LINES))
    with pytest.raises(patch.Unshowable):
        fitted(tmp_path / "a.py", EDITS["last"], lambda line: LINES[-1] in line)
