"""Kill reductions at random moments. Each must leave a whole result or none, and resume."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import yaml
from measure import REDUCE, ROOT, copy_of


def survivors(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process.pid] * (process.environ().get("KILLS_MARK") == mark)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", default="cloud_motion_estimator")
    parser.add_argument("--count", type=int, default=20)
    options, chance = parser.parse_args(), random.Random(0)
    case = ROOT / "corpus/scripts" / options.case
    error = yaml.safe_load((case / "case.yaml").read_text())["error"]
    command = [REDUCE, "failing.py", "-q", "--no-fix", "-o", "../out.py", "--json", "../out.json"]
    quiet = {"stdout": subprocess.DEVNULL}
    with copy_of(case) as folder:
        began = time.monotonic()
        subprocess.run(command, cwd=folder, check=True, **quiet)
        whole = time.monotonic() - began
    bad = 0
    for _ in range(options.count):
        with copy_of(case) as folder:
            mark, moment = uuid.uuid4().hex, chance.uniform(0, whole)
            process = subprocess.Popen(
                command, cwd=folder, env=os.environ | {"KILLS_MARK": mark}, **quiet
            )
            time.sleep(moment)
            process.kill()
            process.wait()
            deadline = time.monotonic() + 2
            while (left := survivors(mark)) and time.monotonic() < deadline:
                time.sleep(0.1)
            output, state = folder.parent / "out.py", "none"
            if output.exists():
                alone = subprocess.run(
                    [sys.executable, output], cwd=folder, capture_output=True, text=True
                )
                state = "reproduces" if error in alone.stderr else "BROKEN"
            subprocess.run([*command, "--resume"], cwd=folder, check=True, **quiet)
            result = json.loads((folder.parent / "out.json").read_text())
        is_verified = (
            result["complete"] and result["verified"]["reproduced"] == result["verified"]["runs"]
        )
        bad += state == "BROKEN" or bool(left) or not is_verified
        print(
            f"killed at {moment:.1f} s: file {state}, {len(left)} processes, resumed {is_verified}",
            flush=True,
        )
    print(f"{options.count - bad} of {options.count} hold")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()
