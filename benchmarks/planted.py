"""Plant one mistake in a working program on a real library, and see what `reduce` makes of it.

A plant is kept only if a run without the reducer's instruments shows the harm. The cases are left
in FOLDER as a corpus, for `reduce-corpus`.
"""

import argparse
import importlib.util
import json
import random
import subprocess
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import yaml
from measure import REDUCE
from planting.plants import plants
from planting.programs import PROGRAMS

from reducer.probe.wire.job import Job
from reducer.program.program import Program
from reducer.program.text import Text
from reducer.runner.log import RunLog
from reducer.runner.runner import Runner, Settings
from reducer.runner.target import Interpreter
from reducer.symptoms import failure_of

TRIES = 12
MEASURE = """
    if step == 0:
        first = [loss.item(), *(it.grad is not None and it.grad.norm().item() for it in model.parameters())]
print(__import__("json").dumps([first, bool(loss.isfinite()), getattr(average, "requires_grad", False)]))
"""


def run(runner, files, watch=()):
    measured = files | {"failing.py": files["failing.py"] + MEASURE}
    outcome = runner.run(Program(measured, ("failing.py",), ()), Job(120, watch=watch), "plant")
    runner.learn([it for it in outcome.modules if ".models." not in it])
    return outcome, json.loads(outcome.stdout.splitlines()[-1]) if outcome.passed else None


def harm(kind, outcome, numbers, clean):
    """What `case.yaml` should ask for; None if the plant does no harm of its kind."""
    if numbers is None:
        failure = failure_of(outcome)
        is_autograds = failure and any(
            it in failure.message for it in ("inplace", "in-place", "second time")
        )
        return {"error": failure.message[:40]} if is_autograds else None
    (first, is_finite, has_history), pairs = numbers, list(zip(numbers[0], clean[0], strict=True))
    if not is_finite or has_history:
        return {"check": "leak" if has_history else "nan"}
    if any(now is False and before is not False for now, before in pairs):
        return {"check": "no-grad"}
    is_wrong = first[0] == clean[0][0] and any(abs(a - b) > 0.1 * b > 1e-6 for a, b in pairs)
    return {"check": "wrong-grad"} if kind == "slip in backward" and is_wrong else None


def plant(runner, name, chance, folder):
    """Writes the clean program and one planted case. Returns the plant's kind, if there is one."""
    package = Path(importlib.util.find_spec("transformers").origin).parent
    codes = {
        "failing.py": PROGRAMS[name],
        "model.py": (package / f"models/{name}/modeling_{name}.py").read_text(),
    }
    files = {path: Text.of_file(code, path) for path, code in codes.items()}
    outcome, clean = run(runner, files, ("coverage",))
    if clean is None:
        raise SystemExit(f"{name} does not train: {outcome.stderr[-600:]}")
    write(folder / "clean" / name, files, {"check": "all"})
    by_kind = defaultdict(list)
    for path, text in files.items():
        for kind, line, edited in plants(
            text, {it.number for it in outcome.noted("line") if it.text == path}
        ):
            by_kind[kind].append((f"{path}:{line}", files | {path: edited}))
    for kind in chance.sample(sorted(by_kind), len(by_kind)):
        for culprit, planted in chance.sample(by_kind[kind], min(TRIES, len(by_kind[kind]))):
            if asked := harm(kind, *run(runner, planted), clean):
                write(
                    folder / "planted" / name,
                    planted,
                    asked | {"culprit": [culprit], "cause": kind},
                )
                return


def write(folder, files, case):
    folder.mkdir(parents=True)
    for path, text in files.items():
        (folder / path).write_text(text.string)
    (folder / "case.yaml").write_text(yaml.safe_dump(case))


def reduced(folder):
    case = yaml.safe_load((folder / "case.yaml").read_text())
    asked = [f"--{key}={case[key]}" for key in ("error", "check") if key in case]
    command = [
        REDUCE,
        "failing.py",
        *asked,
        "--json",
        "result.json",
        "--max-time",
        "300",
        "--no-fix",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    (folder / "said.txt").write_text(done.stderr)
    return case, json.loads((folder / "result.json").read_text()) if done.returncode == 0 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("architectures", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir()
    settings, nothing = Settings(Interpreter.find(None)), Program({}, ("none",))
    with closing(Runner(settings, options.folder.resolve(), nothing, RunLog())) as runner:
        runner.warm_up(["torch"])
        for name in options.architectures:
            plant(runner, name, random.Random(f"{options.seed} {name}"), options.folder)
    print("| architecture | plant | tokens | names the line | seconds | alarm when clean |")
    for folder in sorted((options.folder / "planted").iterdir()):
        case, result = reduced(folder)
        alarm = reduced(options.folder / "clean" / folder.name)[1]
        is_reduced = result and result["complete"] and result["verified"]["reproduced"]
        is_named = bool(result) and case["culprit"][0] in {
            it["origin"] for it in result["explanation"]
        }
        row = [
            folder.name,
            case["cause"],
            result["tokens"]["after"] if is_reduced else "not reduced",
        ]
        row += [is_named, result and round(result["seconds"]), alarm and alarm["symptom"]]
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
