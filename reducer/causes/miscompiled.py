"""Why compiled code differs from eager mode: a backend's mistake, or code that has gone stale."""

from __future__ import annotations

from dataclasses import replace

from reducer.causes.base import Cause, Diagnosis, Evidence, Step
from reducer.program.text import ADDED, CHECK, Text

CHANGES = {
    "register_forward_hook": "lambda *_: x * 2",
    "register_forward_pre_hook": "lambda *_: x * 2",
}


def _stale(seen: Evidence, harm: Step) -> Diagnosis:
    hook, stack = seen.finding.detail("hook"), seen.finding.stack
    summary = "Compiled code has not noticed a change to the model; compiled afresh, it is right."
    advice = (
        "Make the change before the first compiled call, or call `torch.compiler.reset()` after it."
    )
    if hook not in CHANGES:
        return Diagnosis(
            "stale_compilation", summary, (harm,), advice, "unknown", missing="what changed"
        )
    late = Step(
        "hook",
        stack,
        "this hook is added after the first call, and compiled code never runs it",
        is_culprit=True,
    )
    origin = next(iter(seen.program.origins_of(stack)), None)
    script = Text.join([
        "import torch\n",
        Text.new("net = torch.nn.Sequential(torch.nn.ReLU())\nx = torch.ones(1)\n", ADDED),
        Text.new(f"compiled = torch.compile(net, backend={seen.finding.detail('backend')!r})\ncompiled(x)\n", ADDED),
        Text.new(f"net[0].{hook}({CHANGES[hook]})\n", origin),
        Text.new("torch.testing.assert_close(compiled(x), net(x))\n", CHECK),
    ])  # fmt: skip
    return Diagnosis("stale_compilation", summary, (late, harm), advice, "unknown", script=script)


def diagnose(seen: Evidence) -> Diagnosis:
    backend, culprit = seen.finding.detail("first_backend"), seen.trace.marked("culprit")
    text = seen.message + f"; the first backend to show it is `{backend}`" * bool(backend)
    harm = seen.at("harmed", seen.failing, text, "context")
    if not backend:
        return _stale(seen, harm)
    body = [it for it in seen.trace.calls if seen.failing and it.parent == seen.failing.serial]
    blamed = seen.blame(
        "forward", culprit, f"{seen.said(culprit)} differs when it is compiled alone"
    )
    return Diagnosis(
        "miscompiled",
        "Compiled code computes something else than eager mode.",
        (*blamed, replace(harm, call=None)),
        "Write that call another way, or leave it out with `torch.compiler.disable`, and report the result below.",
        "pytorch",
        core=(culprit,) if culprit else tuple(body[-1:]),
    )


CAUSES = [Cause("", diagnose, symptom="compile")]
