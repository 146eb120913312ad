"""What `reduce-record` costs: time on a step of 300 calls, and memory over many steps."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import REDUCE

PROGRAM = """\
import resource, statistics, sys, time, torch
torch.set_num_threads(1)
layers, width, steps = map(int, sys.argv[1:])
net = torch.nn.Sequential(*(it for _ in range(layers) for it in (torch.nn.Linear(width, width), torch.nn.Tanh())))
optimizer, x, times, memory = torch.optim.SGD(net.parameters(), 1e-4), torch.randn(width, width), [], []
for step in range(steps):
    began = time.process_time()
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()
    times.append(time.process_time() - began)
    if step + 1 in (steps // 2, steps):
        memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
print(1000 * statistics.mean(times[3:]), *memory)
"""


def measured(folder, recorder, *sizes):
    command = [*recorder, sys.executable, "train.py", *map(str, sizes)]
    return [float(it) for it in subprocess.check_output(command, cwd=folder).split()]


def main():
    recorder = [REDUCE + "-record"]
    with TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        plain = measured(folder, [], 150, 192, 100)[0]
        for options in ([], ["--check", "all"]):
            step = measured(folder, [*recorder, *options, "--"], 150, 192, 100)[0]
            print(
                f"{options or 'recorded'}: {step:.0f} ms a step against {plain:.0f} ms, {step / plain - 1:+.0%}"
            )
        _, half, whole = measured(folder, recorder, 1, 4, 50_000)
        print(f"peak memory: {half:.0f} MB after 25,000 steps, {whole:.0f} MB after 50,000")


if __name__ == "__main__":
    main()
