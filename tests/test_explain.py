import pytest
from failures import FAILURES, HEAD
from helpers import SCRIPTS, program_of, source

from reducer.explain.fix import Fixer
from reducer.explain.steps import explain
from reducer.explain.verdict import verdict_on
from reducer.program.text import Origin

KINDS = {"optimizer_step": "in_place", "max_norm": "in_place"}


def explained(bench, code):
    program = program_of(code)
    judge = bench.judge(program)
    return judge, program, explain(judge.observation.failure, program, ())


def fix_of(bench, code):
    judge, program, explanation = explained(bench, code)
    return Fixer(judge, program, explanation.kind).find()


def added(fix):
    return [line[1:].strip() for line in fix.diff.splitlines()[2:] if line.startswith("+")]


@pytest.mark.parametrize("name", FAILURES)
def test_each_step_points_at_its_line(bench, name):
    lines = FAILURES[name].splitlines()
    marked = {
        (role, f"failing.py:{number}", line.strip())
        for number, line in enumerate(lines, 1)
        for role in line.partition("  # ")[2].split()
    }
    explanation = explained(bench, FAILURES[name])[2]
    assert explanation.kind == KINDS.get(name, name)
    assert {(step.role, step.origin, step.source) for step in explanation.steps} == marked


def test_hidden_writes_are_named(bench):
    assert "max_norm" in explained(bench, FAILURES["max_norm"])[2].steps[1].text
    assert "optimizer step" in explained(bench, FAILURES["optimizer_step"])[2].steps[1].text


def test_deq_shows_the_hook_and_create_graph(bench):
    steps = explained(bench, (SCRIPTS / "deq_anderson/failing.py").read_text())[2].steps
    assert [(step.role, step.origin[11:]) for step in steps] == [
        ("context", "92"), ("context", "99"), ("saved", "35"), ("overwritten", "36"), ("needed", "128"),
    ]  # fmt: skip
    assert "create_graph=True" in steps[1].text
    assert steps[3].calls[0] == "implicit_gradient (failing.py:87)"


def test_an_unknown_failure_gets_origins_and_no_guess(bench):
    judge, program, _ = explained(bench, HEAD + "x = torch.ones(2)\nx[5]\n")
    explanation = explain(judge.observation.failure, program, [Origin("failing.py", 4)])
    assert [(step.role, step.origin) for step in explanation.steps] == [
        ("involved", "failing.py:4"), ("raised", "failing.py:5"),
    ]  # fmt: skip
    assert verdict_on(judge, program, explanation, may_run=True).party == "unknown"


@pytest.mark.parametrize(
    ("code", "party", "evidence"),
    [
        (FAILURES["in_place"], "program", "rightly refuses"),
        (FAILURES["missing_derivative"], "pytorch", "derivative is missing"),
        ((SCRIPTS / "fno_scripted/reference.py").read_text(), "pytorch", "passes in eager"),
        (HEAD + "torch._assert(False, 'x INTERNAL ASSERT FAILED')\n", "pytorch", "assertion"),
    ],
    ids=["program", "derivative", "compiled", "assert"],
)
def test_verdict(bench, code, party, evidence):
    verdict = verdict_on(*explained(bench, code), may_run=True)
    assert verdict.party == party
    assert evidence in verdict.evidence


@pytest.mark.parametrize(
    ("case", "lines", "later"),
    [
        ("deq_anderson", ["points = points.clone()", "images = images.clone()"], None),
        ("road_crack_segmenter", ["y = y + x"], None),
        (
            "cloud_motion_estimator",
            ["east = east * (size[1] / w)", "south = south * (size[0] / h)"],
            None,
        ),
        ("spiking_keyword_spotter", ["self.potential = self.potential.detach()"], "failing.py:131"),
    ],
)
def test_a_fix_is_found_and_run(bench, case, lines, later):
    fix = fix_of(bench, (SCRIPTS / case / "failing.py").read_text())
    assert added(fix) == lines
    assert (fix.later_failure and fix.later_failure.partition(": ")[0]) == later
    assert "without the error" in fix.checked


def test_a_manual_update_stays_in_place(bench):
    assert added(fix_of(bench, FAILURES["leaf_write"]))[0] == "with torch.no_grad():"


def test_nothing_that_hides_a_bug_is_offered(bench):
    made_once = source("""
        raw = torch.zeros(1, requires_grad=True)
        scale = raw.sigmoid()
        other = torch.ones(1, requires_grad=True)
        for _ in range(2):
            (other * scale).backward()
    """)
    for code in (HEAD + made_once, FAILURES["no_grad_fn"], FAILURES["optimizer_step"]):
        assert fix_of(bench, code) is None


def test_a_remedy_that_fails_before_the_same_iteration_is_not_shown(bench):
    code = source("""
        for step in range(3):
            y = alias = torch.ones(1, requires_grad=True).exp()
            if step == 2:
                y += 1
            assert y is alias
            y.backward()
    """)
    assert "y = y + 1" not in added(fix_of(bench, HEAD + code))
