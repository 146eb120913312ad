"""Check that a program fails as the user will run it: as written out, and with no help."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from reducer.failure.outcome import Outcome
from reducer.program.program import Program
from reducer.program.render import Rendered
from reducer.program.text import INDENT, Text
from reducer.search.judge import Judge

COLD_RUNS_IN_A_RACE = 10
OTHER_SEEDS, OTHER_SEEDS_IF_FLAKY = 6, 20
DRAWS_AT_RANDOM = re.compile(r"rand|shuffle|[dD]ropout|normal|uniform|nn\.[A-Z]|sample|bernoulli")
REPEATS = (100, 1000)


@dataclass(frozen=True)
class Verified:
    program: Program
    rendered: Rendered
    runs: int
    reproduced: int
    traceback: str
    passed: int = 0


def seeded(program: Program, seed: int) -> Iterator[Program]:
    """The program with the seed under which every candidate has run written into it."""
    if program.script is None:
        return
    lines = f"import torch\ntorch.manual_seed({seed})\n"
    more = (
        "",
        f"import random\nrandom.seed({seed})\n",
        f"import numpy\nnumpy.random.seed({seed})\n",
    )
    text = program.sources[program.script]
    if text.string.startswith("import torch\n"):
        text = text[len("import torch\n") :]
    for extra in (*more, "".join(more)):
        yield program.with_source(program.script, text.with_first_statements(lines + extra))


def looped(program: Program) -> Iterator[Program]:
    """The program with its last statements in a loop, which gives a race more chances."""
    if not program.is_one_file:
        return
    text = program.sources[program.argv[0]]
    for count in REPEATS:
        if loop := re.search(r"(?m)^for \w+ in range\((\d+)\):$", text.string):
            if int(loop[1]) < count:
                yield program.with_source(
                    program.argv[0], text[: loop.start(1)] + str(count) + text[loop.end(1) :]
                )
            continue
        lines = text.lines()
        once = re.compile(
            r"import |from |def |class |@| |.*(?:load|load_inline|set_num_threads|_group)\("
        )
        start = max((at + 1 for at, it in enumerate(lines) if once.match(it.string)), default=0)
        if body := Text.join(lines[start:]):
            header = f"for _ in range({count}):\n"
            whole = Text.join(lines[:start]) + header + body.indented(INDENT)
            yield program.with_source(program.argv[0], whole)


def _shown(judge: Judge, outcome: Outcome, rendered: Rendered) -> bool:
    if rendered.is_bundle and outcome.failure is None:  # pytest reports through its output.
        wanted = judge.observation.failure.message.strip().partition("\n")[0][:60]
        return outcome.code != 0 and wanted in outcome.stdout + outcome.stderr
    return judge.signature.has_message_of(outcome.failure)


def dependable(judge: Judge, program: Program, seeds: int) -> Program | None:
    """The program, seeded if need be, where it fails in a bare fork whatever the random state."""
    seed = judge.observation.seed
    for variant in (program, *seeded(program, seed)):
        rendered = judge.rendered(variant)
        run = replace(judge.run_of(rendered.program, cold=True), cold=False)
        outcomes = judge.outcomes(replace(run, seed=seed + 1000 + it) for it in range(seeds))
        if all(_shown(judge, outcome, rendered) for outcome in outcomes):
            return variant
    return None


def _run_cold(judge: Judge, program: Program, runs: int) -> Verified:
    rendered = judge.rendered(program)
    run = replace(judge.run_of(rendered.program, cold=True), seed=None)
    outcomes = list(judge.outcomes([run] * runs))
    shown = [it for it in outcomes if _shown(judge, it, rendered)]
    failure = shown[0].failure if shown else None
    traceback = (failure.traceback if failure else "") or (shown[0].stderr if shown else "")
    passed = sum(it.passed for it in outcomes)
    return Verified(program, rendered, runs, len(shown), traceback, passed)


def verify(judge: Judge, program: Program, in_a_hurry: bool) -> Verified | None:
    """Run the file as it will be written: in a fresh interpreter, with only what it needs."""
    if judge.rate is not None:
        return _verify_race(judge, program, in_a_hurry)
    is_flaky = judge.observation.needs_luck
    if DRAWS_AT_RANDOM.search(program.code) and not judge.observation.is_cold:
        seeds = OTHER_SEEDS_IF_FLAKY if is_flaky else OTHER_SEEDS
        program = dependable(judge, program, 2 if in_a_hurry else seeds) or program
    # As many as run side by side, within reason. A crash depends on the heap, so it gets more.
    runs = 4 if judge.observation.failure.is_crash else min(3, max(2, judge.runner.settings.jobs))
    runs = 1 if in_a_hurry else runs
    for variant in (program, *list(seeded(program, judge.observation.seed))[-1:]):
        verified = _run_cold(judge, variant, runs)
        if verified.reproduced == runs:
            return verified
        if not DRAWS_AT_RANDOM.search(program.code):
            break
    if verified.reproduced:  # Flaky after all; say how much.
        return _run_cold(judge, program, COLD_RUNS_IN_A_RACE) if not in_a_hurry else verified
    return None


def _verify_race(judge: Judge, program: Program, in_a_hurry: bool) -> Verified | None:
    best = _run_cold(judge, program, 4 if in_a_hurry else COLD_RUNS_IN_A_RACE)
    for longer in looped(program) if not in_a_hurry else ():
        if best.passed <= 0.1 * best.runs:  # More rounds do nothing for a run that dies otherwise.
            break
        tried = _run_cold(judge, longer, COLD_RUNS_IN_A_RACE)
        best = tried if tried.reproduced > best.reproduced else best
    return best if best.reproduced else None
