"""Do without the files that the program does not need."""

from collections.abc import Iterator
from dataclasses import replace

from reducer.passes.source.base import Facts
from reducer.program.program import Program


def drop_data_files(program: Program, facts: Facts) -> Iterator[Program]:
    data = program.data
    yield replace(program, data=())
    if data is None:
        yield replace(program, data=facts.data_read(program))
        visible = tuple(filter(program.is_data, facts.files_visible))
        yield replace(program, data=tuple(it for it in visible if not it.startswith("../")))
        yield replace(program, data=visible)
        return
    size = len(data) // 2
    while size:
        for start in range(0, len(data), size):
            yield replace(program, data=data[:start] + data[start + size :])
        size //= 2


def stay_in_place(program: Program, facts: Facts) -> Iterator[Program]:
    """Without `--device`'s moving of tensors, once no line is left that needs it."""
    if program.device is not None:
        yield replace(program, device=None, moves_all=False)


def drop_modules(program: Program, facts: Facts) -> Iterator[Program]:
    for path in sorted(program.sources.keys() - set(program.argv)):
        others = {name: text for name, text in program.sources.items() if name != path}
        if others:
            yield program.with_only(others, program.argv)
