"""Two operands have the same values to pair up, and a reshape has made their shapes differ."""

from __future__ import annotations

import re
from collections.abc import Iterator

from reducer.experiments import edits
from reducer.experiments.scene import Scene, laid_also_at
from reducer.lab.change import Change
from reducer.lab.intervention import Intervention
from reducer.trace import forms

RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t")


def propose(scene: Scene) -> Iterator[Change]:
    call = scene.failing
    if (
        call is None
        or scene.finding.alarm
        or len(call.uses) != 2
        or not re.search(forms.SHAPES, scene.message)
    ):
        return
    for use, other, way in zip(
        call.uses, call.uses[::-1], ("as the first", "as the second"), strict=True
    ):
        maker = scene.trace.maker(forms.first_with(scene, use, lambda it: it.shape))
        if maker and maker.name in RESHAPES and maker.uses[0].tensor.shape == other.tensor.shape:
            advice = f"Keep the shape {tuple(other.tensor.shape)} there."
            change = f"the `{maker.name}` of {{}} left out"
            test = Change(scene.blamed(maker.stack), change, advice, maker)
            yield from scene.edits(test, test.blames, edits.without_method(maker.name))
            # If the other operand may be reshaped just as well, neither line is guilty.
            reshaped = Change(
                scene.blamed(call.stack),
                "the other operand of {} reshaped",
                "",
                call,
                intervention=Intervention(call, f"shaped {way}"),
            )
            yield from laid_also_at(reshaped, [scene.blamed(maker.stack)])
