"""Turn an observation into what passes may know."""

from reducer.passes.base import Facts
from reducer.program.orphans import WORD
from reducer.program.program import Program
from reducer.search.judge import Judge


def facts_of(judge: Judge, original: Program) -> Facts:
    observation, workspace = judge.observation, judge.runner.workspace
    frames = [it for it in observation.failure.sites.get("raised", ()) if it.is_users]
    lines = observation.lines
    ran = (origin for path, line in lines or () for origin in original.origins_at(path, line))
    return Facts(
        sites=judge.signature.origins,
        ran=None if lines is None else frozenset(ran),
        failing_stack=frozenset(o for it in frames for o in original.origins_at(it.path, it.line)),
        users_names=frozenset(WORD.findall(original.code)),
        late_modules=judge.late_modules,
        files_read=tuple(it for it in observation.files_read if it[0] != "/" and workspace.has(it)),
        files_visible=tuple(workspace.visible()),
        pytest_calls=observation.pytest_calls,
    )
