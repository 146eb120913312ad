"""The target's versions, as PyTorch's issue form asks for them."""

from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.run import Run
from reducer.runner.runner import Runner, Ticket

PROGRAM = """\
import sys, torch
print("PyTorch version:", torch.__version__, "\\nPython version:", sys.version, flush=True)
from torch.utils import collect_env
print("\\f" + collect_env.get_pretty_env_info())
"""


def start_collecting(runner: Runner, uses_torch: bool) -> Ticket:
    code = PROGRAM if uses_torch else 'import sys\nprint("Python version:", sys.version)\n'
    return runner.submit(Run(Program.single("versions.py", Text.new(code)), timeout=60))


def collected(ticket: Ticket) -> str:
    # Old releases fail to read a new system; the first two lines are there regardless.
    return ticket.future.result().stdout.rpartition("\f")[2].strip()
