"""Turn an observation into what passes may know."""

from reducer.passes.source.base import Facts
from reducer.program.orphans import WORD
from reducer.search.oracle import Oracle


def facts_of(oracle: Oracle) -> Facts:
    observation, original, workspace = oracle.observation, oracle.original, oracle.runner.workspace
    frames = [
        it for it in (*observation.finding.stack, *observation.finding.root.stack) if it.is_users
    ]
    return Facts(
        sites=oracle.signature.origins,
        failing_stack=frozenset(o for it in frames for o in original.origins_at(it.path, it.line)),
        users_names=frozenset(WORD.findall(original.code)),
        late_modules=oracle.late_modules,
        files_read=tuple(it for it in observation.files_read if it[0] != "/" and workspace.has(it)),
        files_visible=tuple(workspace.visible()),
        pytest_calls=observation.finding.report.pytest_calls,
    )
