"""Run us beside other reducers, and beside ourselves with a stage taken out."""

import argparse
from pathlib import Path

import peers
import yaml
from matplotlib.figure import Figure
from measure import ROOT, copy_of, peak_memory, run_reduce

CASES = ["deq_anderson", "cloud_motion_estimator", "road_crack_segmenter", "battery_life_regressor"]
NO_FLATTENING = "import reducer.search.flattening as f; f.try_flat = lambda *given: False"
STAGES = {
    "reduce, no warm forks": "import reducer.runner.runner as r; r.CAN_FORK = False",
    "reduce, no flattening": NO_FLATTENING,
    "reduce, no flattening or coverage": f"{NO_FLATTENING}; import reducer.passes.order as o; "
    "o.OPENING = o.OPENING[2:]",
}


def contestants(groups):
    """Each is a name and a function of the folder, the error and the options."""

    def ours(before):
        return lambda folder, error, it: run_reduce(
            folder, "failing.py", f"--error={error}", f"-j{it.jobs}", f"--max-time={it.limit}",
            before=before,
        )  # fmt: skip

    def theirs(name, is_warm):
        return lambda folder, error, it: peers.run_peer(
            name, folder, error, is_warm, it.jobs, it.limit
        )

    yield "reduce", ours("")
    for name, before in STAGES.items() if "stages" in groups else ():
        yield name, ours(before)
    for mode in ("warm", "cold"):
        for name in peers.commands("", 1) if mode in groups else ():
            yield f"{name}, {mode}", theirs(name, mode == "warm")


def plot(results, path):
    figure = Figure(figsize=(4 * len(results) + 2.5, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (case, runs) in zip(panels, results.items(), strict=True):
        for name, result in runs.items():
            points = [(it["seconds"], it["tokens"]) for it in result["history"]]
            points = [(0, points[0][1]), *points, (result["seconds"], points[-1][1])]
            panel.step(*zip(*points, strict=True), where="post", label=name)
        panel.set(title=case, xlabel="seconds", yscale="log")
    panels[0].set_ylabel("tokens")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES)
    groups = ["warm", "cold", "stages"]
    parser.add_argument("--groups", nargs="+", default=groups, choices=groups)
    parser.add_argument("--limit", type=float, default=300, help="seconds for each run")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--python312", default="python3.12", help="Shrink Ray needs it")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/size-over-time.png")
    options = parser.parse_args()
    if options.groups != ["stages"]:
        peers.install(options.python312)
    print("| script | reducer | tokens | executions | seconds | peak MB |\n" + "| --- " * 6 + "|")
    results = {case: {} for case in options.cases}
    for case, runs in results.items():
        home = ROOT / "corpus/scripts" / case
        error = yaml.safe_load((home / "case.yaml").read_text())["error"]
        for name, run in contestants(options.groups):
            with copy_of(home) as folder, peak_memory() as peak:
                result = runs[name] = run(folder, error, options)
            seconds = f"{result['seconds']:.0f}" + "+" * (not result["complete"])
            cells = (
                f"`{case}`",
                name,
                result["tokens"]["after"],
                result["executions"],
                seconds,
                peak[0],
            )
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        plot({case: runs for case, runs in results.items() if runs}, options.plot)


if __name__ == "__main__":
    main()
