"""What an experiment on the failing step costs, in plain steps, and how much memory it takes."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import peak_memory

import reducer
from reducer.runner.stayed import Stayed

PROGRAM = """\
import time
import torch
from torch import nn
time.sleep(21)
torch.manual_seed(0)
layers = [nn.TransformerEncoderLayer({width}, 4, 4 * {width}, 0.0, batch_first=True) for _ in range({layers})]
model = nn.Sequential(nn.Embedding({words}, {width}), *layers, nn.Linear({width}, {words}))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for step in range({steps} + 1):
    began = time.monotonic()
    ids = torch.randint(0, {words}, (4, 32))
    chances = model(ids).flatten(0, 1).softmax(1)
    if step == {steps}:
        chances += 1e-6
    loss = nn.functional.nll_loss(chances.log(), ids.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(time.monotonic() - began)
"""
CASES = {
    "0.2 million parameters": {"width": 64, "layers": 2, "words": 500, "steps": 100},
    "100 million parameters": {"width": 768, "layers": 12, "words": 10_000, "steps": 8},
}


def timing_each_try(seconds):
    ask = Stayed.ask

    def timed(stayed, order, limit):
        began = time.monotonic()
        answer = ask(stayed, order, limit)
        if order.sources:
            seconds.append(time.monotonic() - began)
            for _ in range(4):  # The first one also finds the functions of the edited file.
                began = time.monotonic()
                ask(stayed, order, limit)
                seconds.append(time.monotonic() - began)
        return answer

    Stayed.ask = timed


def median(numbers):
    return sorted(numbers)[len(numbers) // 2]


def main():
    tries = []
    timing_each_try(tries)
    for name, sizes in CASES.items():
        tries.clear()
        with TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(PROGRAM.format(**sizes))
            with peak_memory() as plain_peak:
                plain = subprocess.run(
                    [sys.executable, "train.py"], cwd=folder, capture_output=True
                )
            with peak_memory() as peak:
                result = reducer.reduce("train.py", cwd=folder, error="inplace")
        step, experiment = median(list(map(float, plain.stdout.split()))), median(tries)
        print(
            f"{name}: {1 / experiment:.1f} experiments a second, each {experiment / step:.1f} plain steps; "
            f"{peak[0]:,} MB = {peak[0] / plain_peak[0]:.1f} times a plain run's; {result.guilty.source}"
        )


if __name__ == "__main__":
    main()
