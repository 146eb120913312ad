"""Where two parts of a program do not fit, a change to either would do. No run can choose."""

from __future__ import annotations

import re
from collections.abc import Iterator

from reducer.experiments.base import Scene, users_part
from reducer.probe.wire.trace import Call, Stack
from reducer.trace import cuts, forms, values

EITHER = "No run can tell which side is meant."


def _index_and_table(scene: Scene, call: Call) -> Iterator[tuple[Stack, str]]:
    for use in (it for it in call.uses if it.tensor.is_discrete and it.tensor.highest):
        value = str(use.tensor.highest)
        if made := users_part(scene.trace.sites[values.entry_of(scene, use).site].stack):
            yield (
                made,
                f"The highest index, {value} in {values.place_in_data(scene, use, value)}, comes from here. {EITHER}",
            )
    for use in [it for it in call.uses if not it.tensor.is_discrete][:1]:
        maker = scene.trace.maker(use)
        if made := users_part(scene.built(maker) if maker else ()):
            yield made, f"This gives what is indexed its shape, {tuple(use.tensor.shape)}. {EITHER}"


def two_sides(scene: Scene) -> Iterator[tuple[Stack, str]]:
    call = scene.failing
    if call is None or scene.finding.alarm or not users_part(call.stack):
        return
    if "not have been used in the graph" in scene.message and (
        use := cuts.unused_input(scene, call)
    ):
        made = users_part(scene.trace.sites[use.site].stack)
        yield from [
            (made, f"This makes {scene.named(use)}, which the output does not use. {EITHER}")
        ] * bool(made)
        yield users_part(call.stack), f"This asks for its gradient. {EITHER}"
    elif re.search("out of (?:range|bounds)", scene.message) and not re.search(
        "Dimension", scene.message
    ):
        yield from _index_and_table(scene, call)
    elif call.kind in ("call", "layer") and re.search(forms.SHAPES, scene.message):
        for use in call.uses[:2]:
            first = forms.first_with(scene, use, forms.size)
            maker = scene.trace.maker(first)
            made = scene.blamed(scene.built(maker) if maker else ())
            said = (
                f"This gives {scene.named(use, 'an operand')} its shape, {tuple(use.tensor.shape)}."
            )
            yield from [(made, f"{said} {EITHER}")] * bool(made)
        yield scene.blamed(call.stack), f"Here {scene.said(call)} refuses its operands. {EITHER}"
