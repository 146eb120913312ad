"""Turn a notebook into a script whose lines point back at their cells."""

from __future__ import annotations

import ast
import itertools
import json
import os
import re
import shlex
import textwrap
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from reducer.errors import InputError
from reducer.program import load
from reducer.program.program import Program
from reducer.program.text import EMPTY, Origin, Text, split_lines

LARGEST_NOTEBOOK = 200_000_000  # bytes: stale outputs hold images
IPYTHON_CALL = re.compile(r"^(\s*)(.*?= *)?get_ipython\(\)\.(\w+)(\(.*\))\s*$")
INSTALL = re.compile(
    r"\b(?:pip3?|conda|mamba|micromamba|uv|apt(?:-get)?|brew)\b.*\b(?:install|uninstall|add|update)\b"
)
FUTURE = r"^from __future__ import .*\n"
RUNS_ITS_BODY = ("time", "timeit", "capture", "prun")
SHELLS = ("bash", "sh", "system", "sx")
SHELL_ALIASES = ("mkdir", "cp", "mv", "rm", "rmdir", "ls", "cat")
# Runs the shell lines once; its folder is what every candidate then sees.
SETUP = """\
import json, os, subprocess, sys
outputs = []
for kind, *details in json.loads({steps!r}):
    if kind == "env":
        os.environ[details[0]] = details[1]
    elif kind == "cd":
        os.chdir(details[0])
    elif kind == "write":
        os.makedirs(os.path.dirname(details[0]) or ".", exist_ok=True)
        with open(details[0], details[1], encoding="utf-8") as file:
            file.write(details[2])
    else:
        done = subprocess.run(["bash", "-c", details[0]], capture_output=True, text=True)
        outputs.append(done.stdout[:2000].splitlines())
print(json.dumps(outputs))
"""


@dataclass
class Notebook:
    name: str
    lines: list[Text] = field(default_factory=list)
    modules: dict[str, Text] = field(default_factory=dict)
    steps: list[list[str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def setup(self) -> str | None:
        needed = any(step[0] == "shell" for step in self.steps)
        return SETUP.format(steps=json.dumps(self.steps)) if needed else None

    def program(self, shell_outputs: list[list[str]]) -> Program:
        text = Text.join(self.lines)
        for number, output in enumerate(shell_outputs):
            text = text.substituted(rf"_shell_{number}_", repr(output).replace("\\", "\\\\"))
        futures = dict.fromkeys(re.findall(FUTURE, text.string, re.MULTILINE))
        text = text.substituted(FUTURE, "")
        if re.search(r"(?<![\w.])display\(", text.string):
            text = "display = print\n" + text
        path = Path(self.name)
        script = f"{path.stem}_cells.py"
        if path.parent != Path():  # A kernel starts in the notebook's folder.
            move = f"os.chdir({str(path.parent)!r})\nsys.path.insert(0, os.getcwd())\n"
            text = "import os, sys\n" + move + text
        return Program({script: "".join(futures) + text, **self.modules}, (script,))

    def add_cell(self, source: str, label: str, first_line: int = 1) -> None:
        from IPython.core.inputtransformer2 import TransformerManager

        lines = split_lines(source.replace("\r\n", "\n").rstrip() + "\n")
        while lines and not lines[0].strip():
            lines, first_line = lines[1:], first_line + 1
        if not lines:
            return
        if lines[0].startswith("%%"):
            self.add_cell_magic(lines[0][2:].strip(), "".join(lines[1:]), label, first_line)
            return
        plain = split_lines(TransformerManager().transform_cell("".join(lines)))  # type: ignore[no-untyped-call, unused-ignore]
        index = 0
        for line in plain:
            origin, call = Origin(label, first_line + index), IPYTHON_CALL.match(line)
            self.lines.append(Text.new(self.translate(call, origin) if call else line, origin))
            while call and index < len(lines) - 1 and lines[index].endswith("\\\n"):
                index += 1  # IPython joins a continued magic into one line.
            index += 1

    def add_cell_magic(self, header: str, body: str, label: str, line: int) -> None:
        magic, _, rest = header.partition(" ")
        if magic in RUNS_ITS_BODY:
            self.add_cell(body, label, line + 1)
        elif magic in ("writefile", "file") and rest.strip():
            *options, name = shlex.split(rest)
            append = bool({"-a", "--append"} & set(options))
            path = str(Path(self.name).parent / name)
            self.steps.append(["write", name, "a" if append else "w", body])
            if name.endswith(".py") and (append or path not in self.modules):
                numbered = enumerate(split_lines(body), line + 1)
                text = Text.join(Text.new(code, Origin(label, at)) for at, code in numbered)
                self.modules[path] = self.modules.get(path, EMPTY) + text
            else:
                code = f"open({name!r}, {'a' if append else 'w'!r}).write({body!r})\n"
                self.lines.append(Text.new(code, Origin(label, line)))
        elif magic in SHELLS:
            commands = (command for command in split_lines(body) if not INSTALL.search(command))
            self.steps.append(["shell", "".join(commands)])
        else:
            self.notices.append(f"{label} is left out: %%{magic} is not Python")

    def translate(self, call: re.Match[str], origin: Origin) -> str:
        indent, target, method = call[1], call[2] or "", call[3]
        try:
            arguments = ast.literal_eval(call[4][:-1] + ",)")
        except (ValueError, SyntaxError):
            return call[0]
        if indent and (method in ("system", "getoutput") or arguments[0] in SHELL_ALIASES):
            self.notices.append(f"{origin} is not run: it is a shell line inside a block")
            code = None
        elif method in ("system", "getoutput"):
            code = self.shell(arguments[0], origin)
        else:
            code = self.line_magic(arguments[0], arguments[1].strip(), origin)
        if code is None or (not target and code.startswith("_shell_")):
            code = "None" if target else "pass"
        return textwrap.indent(f"{target}{code}\n", indent)

    def shell(self, command: str, origin: Origin) -> str | None:
        # IPython fills in $name from Python. Left to the shell, `rm -r $name/*` would mean `/*`.
        known = {*os.environ, *(step[1] for step in self.steps if step[0] == "env")}
        has_variable = not known.issuperset(re.findall(r"\$\{?([A-Za-z_]\w*)", command))
        if INSTALL.search(command):
            self.notices.append(f"{origin} is not run: it installs packages")
        elif has_variable or re.search(r"(?<![$'{])\{[A-Za-z_][^{}]*\}", command):
            self.notices.append(f"{origin} is not run: it is a shell line with Python values")
        else:
            self.steps.append(["shell", command])
            return f"_shell_{sum(step[0] == 'shell' for step in self.steps) - 1}_"
        return None

    def line_magic(self, magic: str, rest: str, origin: Origin) -> str | None:
        if magic in RUNS_ITS_BODY:
            return re.sub(r"^(?:-[nrp] ?\d+ +|-[a-z] +)*", "", rest) or None
        if magic in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)[= ]\s*(.*)", rest)):
            self.steps.append(["env", pair[1], pair[2]])
            return f"import os; os.environ[{pair[1]!r}] = {pair[2]!r}"
        words = shlex.split(rest) if magic in ("cd", "run") else []
        words = list(itertools.dropwhile(lambda word: word.startswith("-"), words))
        if magic == "cd" and words:
            folder = os.path.expanduser(" ".join(words))
            self.steps.append(["cd", folder])
            return f"import os, sys; os.chdir({folder!r}); sys.path.insert(0, os.getcwd())"
        if magic == "run" and words:
            run = f"runpy.run_path({words[0]!r}, None, '__main__')"
            return f"import runpy, sys; sys.argv = {words!r}; globals().update({run})"
        if magic in (*SHELL_ALIASES, "pip", "conda"):
            return self.shell(f"{magic} {rest}", origin)
        return None


def read_notebook(path: Path, name: str) -> Notebook:
    import nbformat

    data = load.read_bytes(path, LARGEST_NOTEBOOK)
    if not data.strip():
        raise InputError(f"{name} is empty: it holds no code")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cells = nbformat.convert(nbformat.reader.reads(data.decode("utf-8-sig")), 4).cells
        sources = [
            (number, "".join(cell["source"]))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except Exception as error:  # nbformat raises whatever a malformed document leads to.
        raise InputError(f"{name} is not a readable notebook: {str(error)[:200]}") from None
    notebook = Notebook(name)
    if Path(name).parent != Path():
        notebook.steps.append(["cd", str(Path(name).parent)])
    for number, source in sources:
        notebook.add_cell(source, f"{name}#cell{number}")
    if not notebook.lines:
        raise InputError(f"{name} is empty: it has no code cells")
    return notebook


def check_cells(program: Program, target_is_newer: bool) -> None:
    for path, text in program.sources.items():
        try:
            load.check_source(text.string, path, target_is_newer)
        except InputError as error:
            line, _, problem = re.split(r"(\b)(?=[: ])", str(error)[len(path) + 1 :], maxsplit=1)
            raise InputError(f"{text.line(int(line)).origin}{problem}") from None
