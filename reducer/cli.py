"""The `reduce` command."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import click

from reducer.command import clear_errors

CHECKS = [
    "nan",
    "wrong-grad",
    "no-grad",
    "update",
    "ranks",
    "compile",
    "leak",
    "warning",
    "all",
    "repeatable",
]


def _default_output(name: str) -> Path:
    file = f"{name}.reduced.py"
    return (
        Path(file) if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="reduced-"), file)
    )


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.argument("words", nargs=-1, metavar="FILE [-- PROGRAM ARGS]")
@click.option("-m", "module", metavar="MODULE", help="Run a module, such as pytest, not a file.")
@click.option("--error", metavar="TEXT", help="Text that the error message must contain.")
@click.option("--signal", metavar="NAME", help="The failure is a crash, such as SIGSEGV.")
@click.option("--hang", type=float, metavar="SECONDS", help="The failure is running this long.")
@click.option(
    "--check",
    type=click.Choice(CHECKS),
    multiple=True,
    help="The failure raises nothing; look for this kind. May be repeated.",
)
@click.option(
    "--against", metavar="COMMAND", help="The failure is to differ from this command's run."
)
@click.option("--against-commit", metavar="REV", help="Likewise, from the program at this commit.")
@click.option(
    "--against-device", metavar="DEVICE", help="Likewise, from the program on this device."
)
@click.option(
    "--steps", type=int, help="How far to look. Default: 1000 for --check, all for --against."
)
@click.option("--match", type=click.Choice(["cause", "site", "node", "message"]),
              help="How much of the bug a result must keep. Default: cause.")  # fmt: skip
@click.option("-o", "--output", metavar="FILE", help="The result. Default: STEM.reduced.py.")
@click.option("--json", metavar="FILE", help="Also write the result for programs.")
@click.option("--html", metavar="FILE", help="Also write one self-contained page.")
@click.option("--python", metavar="EXE", help="The interpreter that fails. Default: this one.")
@click.option("--passes-on", metavar="EXE", help="An interpreter on which the result must pass.")
@click.option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N, mps, or cuda:0,cuda:1.")
@click.option("-j", "--jobs", type=int, help="Candidates run at once. Default: the cores, up to 8.")
@click.option("--timeout", type=float, metavar="SECONDS", help="The limit for any one run.")
@click.option("--max-time", type=float, metavar="SECONDS", help="Stop with the best result so far.")
@click.option("--seed", type=int, default=0, help="For random state that the program leaves unset.")
@click.option("--keep", multiple=True, metavar="MODULE", help="Leave calls into it as calls.")
@click.option("--no-flatten", is_flag=True, help="Keep the program's own functions and classes.")
@click.option("--no-fix", is_flag=True, help="Offer no fix, and run no slow program again.")
@click.option("--resume", is_flag=True, help="Go on from an interrupted reduction.")
@click.option("--allow-write", multiple=True, metavar="PATH", help="Let the first run write there.")
@click.option("--allow-network", is_flag=True, help="Let the first run connect past loopback.")
@click.option("--trust-copies", is_flag=True, help="Let changed copies reach all that it does.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the program and errors.")
@click.option("-v", "--verbose", is_flag=True, help="Also print each pass and each step down.")
@click.version_option(package_name="autograd-reducer")
def main(
    words: tuple[str, ...],
    no_flatten: bool,
    no_fix: bool,
    quiet: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Shrink a failing PyTorch program to the few lines that still show the same bug.

    FILE is a script, a notebook or a recording. The reduced program goes to standard output and to a file, with
    a bug report beside it.
    """
    module = options["module"]
    if not words and not module:
        raise click.UsageError("name a file to reduce, or a module with -m")
    file, args = (None, words) if module else (words[0], words[1:])
    with clear_errors("reduce", "--resume goes on from here", with_traceback=verbose):
        from reducer.api import reduce
        from reducer.report.terminal import Terminal

        options["output"] = options["output"] or _default_output(module or Path(words[0]).stem)
        with Terminal(quiet, verbose) as terminal:
            options.update(flatten=not no_flatten, fix=not no_fix)
            terminal.finish(reduce(file, args=args, _progress=terminal, **options))
