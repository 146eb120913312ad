"""Each kind of size, at one and ten times: the time of a reduction over that of a plain run."""

import subprocess
import sys
import time

from measure import ROOT, copy_of, peak_memory, run_reduce

# A case, and its argument at the larger size.
KINDS = {"slow_start": 60, "late_failure": 8000, "wide_model": 150, "unrolled_rnn": 6000}


def main():
    print("| case | size | plain s | plain runs | plain MB | MB | executions | tokens |")
    print("|" + " --- |" * 8)
    for name in sys.argv[1:] or KINDS:
        for size in map(str, (KINDS[name] // 10, KINDS[name])):
            with copy_of(ROOT / "corpus/large" / name) as folder:
                began = time.monotonic()
                with peak_memory() as plain_memory:
                    subprocess.run(
                        [sys.executable, "failing.py", size], cwd=folder, capture_output=True
                    )
                plain = time.monotonic() - began
                with peak_memory() as memory:
                    result = run_reduce(folder, "failing.py", "--", size)
            figures = [
                name,
                size,
                f"{plain:.0f}",
                f"{result['seconds'] / plain:.1f}",
                plain_memory[0],
            ]
            figures += [memory[0], result["executions"], result["tokens"]["after"]]
            print("|", " | ".join(map(str, figures)), "|", flush=True)


if __name__ == "__main__":
    main()
