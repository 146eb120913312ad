"""From the cures that runs have shown to one guilty line, or to a few suspects."""

from __future__ import annotations

import difflib
import linecache
from dataclasses import replace

from reducer import symptoms
from reducer.experiments import numbers
from reducer.experiments.base import Experiment, Scene, users_part
from reducer.experiments.proposals import experiments_for
from reducer.experiments.sides import two_sides
from reducer.experiments.trial import Cure, Trial
from reducer.probe.wire.job import Job
from reducer.probe.wire.trace import Stack
from reducer.program.text import Origin, split_lines
from reducer.result import Conviction, Fix, Line
from reducer.runner.outcome import Outcome

MOST_SUSPECTS = 3
UNTESTED = "The trace points here. The program is too slow to run again for each experiment."
SHARED_WRITE = (
    "Out of place, the loss changes, so other code reads the changed tensor. If that is not meant, "
    "write out of place. If it is, clone what is saved."
)


def line_of(scene: Scene, stack: Stack, evidence: str = "") -> Line:
    """`{}` in the evidence stands for the line's number."""
    frame, program = stack[0], scene.program
    text = program.sources.get(frame.path)
    origin = (text and text.line(frame.line).origin) or Origin(frame.path, frame.line)
    path = scene.finding.report.libraries.get(frame.path, "")
    source = text.line(frame.line).string if text else linecache.getline(path, frame.line)
    caller = () if frame.is_users else users_part(stack)
    return Line(
        str(origin),
        source.strip(),
        evidence.replace("{}", f"line {origin.line}"),
        line_of(scene, caller).origin if caller else None,
    )


def _evidence(trial: Trial, cure: Cure) -> str:
    experiment, disturbance = cure.first, trial.disturbance(cure)
    if experiment.shown:
        return experiment.shown
    more = len({it.blames[0][:2] for it in cure.experiments}) - 1
    change = experiment.change + f", and likewise {more} more line{'s' * (more > 1)}" * bool(more)
    gone = (
        "the error is gone"
        if trial.finding.alarm is None or trial.finding.symptom == "raises"
        else f"`--check {trial.finding.symptom}` finds nothing"
    )
    if experiment.is_crude and experiment.patched is None:  # It is no way to train.
        return f"With {change}, {gone}."
    if disturbance.untrained:
        return f"With {change}, {gone}, but a parameter stops learning."
    if disturbance.changes_earlier or disturbance.departs:
        return f"With {change}, {gone}, but other losses or gradients change."
    kept = trial.kept(cure)
    is_whole = experiment.keeps not in ("first loss", "none") and (kept.losses or kept.gradients)
    return f"With {change}, {gone}" + (
        ", and every earlier loss and gradient is unchanged." if is_whole else "."
    )


def _diff(scene: Scene, cure: Cure) -> str:
    patched, parts = cure.experiments[-1].patched, list[str]()
    assert patched is not None
    for path, text in {**patched.sources, **patched.patches}.items():
        own = scene.program.sources.get(path)
        before = (
            split_lines(own.string)
            if own
            else linecache.getlines(scene.finding.report.libraries[path])
        )
        parts += difflib.unified_diff(
            before, split_lines(text.string), f"a/{path}", f"b/{path}", n=2
        )
    return "".join(parts)


def _fix(trial: Trial, scene: Scene, cure: Cure) -> Fix | None:
    experiment, outcome, agreement = cure.first, cure.outcome, trial.agreement(cure)
    if not experiment.remedy or experiment.patched is None or any(trial.disturbance(cure)):
        return None
    # With several optimizers, a step that is moved may apply another loss's gradients too.
    if len(cure.experiments) > 1 and experiment.call and experiment.call.kind == "step":
        return None
    # Nothing else shows that a refused write, made another way, still gives the same loss.
    if trial.is_shared_write or (
        experiment.agrees_in == "loss" and not agreement and trial.is_quick
    ):
        return None
    # Out of place it ran too, and trained otherwise. Either may be what is meant.
    if trial.has_written_out_of_place and experiment.remedy == "clone what is saved":
        return None
    failure, more = symptoms.failure_of(outcome), cure.numbers.passes - trial.original.passes
    later, ending = (
        None,
        "was then stopped" if any(it.was_stopped for it in outcome.reports) else "ran to its end",
    )
    if failure is not None:
        places = experiment.patched.origins_of(users_part(failure.stack))
        later, ending = f"{next(iter(places), '')}: {failure}", "then failed elsewhere"
    passes = f"{more:,} more backward pass{'es' * (more != 1)}"
    checked = (
        f"With this change a copy of the program got past the failure, made {passes}, and {ending}."
    )
    if trial.finding.alarm is not None and trial.finding.symptom != "raises":
        span = f" in {cure.numbers.passes:,} backward passes" if cure.numbers.passes else ""
        checked = f"With this change, --check {trial.finding.symptom} finds nothing{span}."
    same = numbers.compared(trial.kept(cure), cure.numbers)
    unreferenced = "There is no reference for the gradients of the failing step." * (
        not experiment.effect
    )
    said = [
        f"Unchanged from the original: {same}." * bool(same),
        agreement or unreferenced,
        experiment.effect,
    ]
    return Fix(experiment.remedy, _diff(scene, cure), checked, later, " ".join(filter(None, said)))


def _suspects(scene: Scene, lines: list[tuple[Stack, str]]) -> tuple[Line, ...]:
    found: dict[str, Line] = {}
    for line in (line_of(scene, *it) for it in lines):
        found.setdefault(line.origin, line)
    return tuple(found.values())[:MOST_SUSPECTS]


def _ranked(trial: Trial, scene: Scene) -> Conviction:
    def rank(cure: Cure) -> tuple[object, ...]:
        return *trial.disturbance(cure), cure.first.is_crude

    best = min(trial.cures, key=rank)
    lines = [
        (it.first.blames, _evidence(trial, it)) for it in trial.cures if rank(it) == rank(best)
    ]
    cause = f"The cure at {line_of(scene, best.first.blames).origin} speaks against this line just as much."
    suspects = _suspects(scene, [*lines, *((it, cause) for it in best.first.rivals)])
    if len(suspects) > 1:
        return Conviction(suspects=suspects)
    advice = SHARED_WRITE if trial.is_shared_write else best.first.advice
    call = best.first.call.serial if best.first.call else -1
    return Conviction(
        suspects[0], (), advice, _fix(trial, scene, best), stack=best.first.blames, call=call
    )


def convict(trial: Trial, may_run: bool) -> Conviction:
    """Without `may_run`, only what the first run has shown counts."""
    scene = trial.scene(trial.finding, trial.program)
    looks: list[Job] = []  # Some experiments are proposed only after a closer look.

    def put_off(job: Job) -> Outcome:
        looks.append(job)
        return Outcome("cancelled")

    experiments: list[Experiment] = list(experiments_for(replace(scene, run=put_off)))
    if (looks or any(not it.shown for it in experiments)) and may_run:
        if not trial.shows_failure():
            return Conviction()
        experiments = list(experiments_for(scene))
    else:
        trial.runs_left = 0
    trial.search(experiments)
    if trial.cures:
        return replace(_ranked(trial, scene), has_tried_a_fix=trial.has_tried_a_fix)
    untested = [(it.blames, UNTESTED) for it in experiments] * (not may_run or not trial.is_quick)
    untested = untested or list(two_sides(scene))
    return Conviction(suspects=_suspects(scene, untested), has_tried_a_fix=trial.has_tried_a_fix)
