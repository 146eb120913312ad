"""The result where no smaller program shows the difference: it runs both commands as they are."""

from __future__ import annotations

PROGRAM = """\
# No smaller program showed the difference. Run this in the folder of the two commands.
import os
import subprocess
import tempfile

import torch

WATCH = '''
import atexit, os, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
seen, steps, item = [], [], torch.Tensor.item
def save():
    if steps or seen:
        torch.save(torch.tensor(steps[-1] if steps else seen), os.environ["NUMBERS"])
def after_step(optimizer, *_):
    trained = [it for group in optimizer.param_groups for it in group["params"] if it.grad is not None]
    squares = lambda tensors: sum(item(it.detach().double().square().sum()) for it in tensors)
    steps.append([squares(trained), squares(it.grad for it in trained)])
    if len(steps) > {step} + 1:
        save()
        os._exit(0)
torch.Tensor.item = lambda it: (seen.append(float(item(it))), item(it))[1]
register_optimizer_step_post_hook(after_step)
atexit.register(save)
'''


def numbers(command):
    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
        file.write(WATCH)
    path = os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])
    variables = {{**os.environ, "PYTHONPATH": path, "NUMBERS": os.path.join(folder, "numbers.pt")}}
    variables.pop("PYTHONHASHSEED", None)
    subprocess.run(command.replace("PYTHONPATH=", f"PYTHONPATH={{folder}}:"), shell=True, env=variables, check=True)
    return torch.load(variables["NUMBERS"])


torch.testing.assert_close(numbers({this!r}), numbers({other!r}))
"""


def both_commands(this: str, other: str, step: int) -> str:
    return PROGRAM.format(this=this, other=other, step=step)
