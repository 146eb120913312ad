"""The `reduce` command as a task runs it: it ends with its parent, and says why it failed."""

import os
import shutil
import sys
import threading
from pathlib import Path

from reducer import cli
from reducer.corpus.task import problem_name


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent holds the pipe open, and never writes.
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(Path(sys.argv[1], "case"))
    try:
        cli.main(sys.argv[2:])
    except SystemExit as stop:
        if stop.code and stop.__context__ is not None:
            Path(sys.argv[1], "problem").write_text(problem_name(stop.__context__))
        raise
