"""Give a call its operand in another form: of another dtype, contiguous, detached or copied."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from reducer.experiments import edits
from reducer.experiments.scene import Scene, users_part
from reducer.lab.change import Change
from reducer.probe.wire.trace import Call, Use
from reducer.trace import forms
from reducer.trace.seen import dtype

CASTS = {"float32": ".float()", "float64": ".double()"}
MIXED = r"Found dtype|same dtype|expected (?:scalar type|dtype)|Input type \(|[Ee]xpected .*scalar type|weight dtype|mixed dtype"
INDICES = r"to be Long|type Long but|nll_loss\w*\" not impl|'indices' to have|as indices must|int64 for index|to index tensor"
MASKS = "only supports boolean masks|condition to be a boolean|expected BoolTensor for mask"
FLOATS = r"not implemented for '(?:Long|Int|Short|Byte|Char)'|could not infer output dtype|only support floating"
FLOATS += "|can't be cast to the desired output type (?:Long|Int|Byte|Bool)"
COMPARING = ("mse_", "l1_", "smooth_l1_", "huber_", "binary_cross_")


@dataclass(frozen=True)
class Conversion:
    operand: Use
    source: Use  # the first tensor of that form
    code: str
    is_harmless: bool = True  # whether its values still mean the same


def _holds_only(number: str, use: Use) -> bool:
    found = re.findall(r"[^\[\], ]+", use.tensor.contents or "unknown")
    return not use.tensor.requires_grad and all(re.fullmatch(number, it) for it in found)


def _casts(scene: Scene, call: Call) -> Iterator[Conversion]:
    def cast(use: Use, code: str, is_harmless: bool) -> Conversion:
        return Conversion(use, forms.first_of_its_dtype(scene, use), code, is_harmless)

    # Integers such as pixels or tokens need more than a cast; a loss's target does not.
    targets = call.uses[1:2] if call.name.startswith(COMPARING) else ()
    fixed = [it for it in call.uses if not it.tensor.requires_grad]
    if re.search(INDICES, scene.message):
        for use in (it for it in reversed(fixed) if dtype(it) != "int64"):
            may_be_mask = call.name.endswith("item__") and _holds_only(r"[01](?:\.0)?", use)
            yield cast(
                use, ".long()", _holds_only(r"-?\d+(?:\.0)?|True|False", use) and not may_be_mask
            )
    elif re.search(MASKS, scene.message):
        yield from (cast(it, ".bool()", True) for it in fixed if _holds_only(r"[01](?:\.0)?", it))
    elif re.search(FLOATS, scene.message):
        yield from (cast(it, ".float()", it in targets) for it in fixed if it.tensor.is_discrete)
    elif re.search(MIXED, scene.message):
        odd, meant = forms.odd_operand(call)
        if odd and meant in CASTS and "complex" not in dtype(odd):
            yield cast(odd, CASTS[meant], not odd.tensor.is_discrete or odd in targets)


def _conversions(scene: Scene, call: Call) -> Iterator[Conversion]:
    yield from _casts(scene, call)
    for use in call.uses:
        if "view size is not compatible" in scene.message and use.tensor.strides:
            yield Conversion(use, forms.first_strided(scene, use), ".contiguous()")
        elif re.search("[Ii]nference tensor", scene.message) and use.tensor.inference:
            yield Conversion(use, use, ".clone()")
        elif "written-to tensor" in scene.message and use.tensor.strides:
            yield Conversion(use, use, ".clone()", is_harmless=False)
        elif (
            re.search(
                r"call numpy\(\)|out=\.\.\.|deepcopy protocol|serialize non-leaf", scene.message
            )
            and use.tensor.requires_grad
        ):
            # The gradient may be meant to pass, and only the author knows.
            yield Conversion(use, use, ".detach()", is_harmless=False)


def propose(scene: Scene) -> Iterator[Change]:
    call = scene.forward or scene.failing
    if call is None or call.is_backward or call.kind == "function" or scene.finding.alarm:
        return
    for it in list(_conversions(scene, call))[:2]:
        advice = (
            f"Apply `{it.code}` there."
            if it.is_harmless
            else f"Apply `{it.code}` there, if that keeps what the tensor is for."
        )
        remedy, effect = f"add `{it.code}`" * it.is_harmless, f"That tensor now gets `{it.code}`."
        change, maker = f"`{it.code}` added at {{}}", scene.trace.maker(it.source)
        made = scene.blamed(scene.trace.sites[it.source.site].stack)
        used = scene.blamed(call.stack) if made and not made[0].is_users else users_part(call.stack)
        # Where the form comes in is the place to mend it. `detach` belongs at the call that needs it.
        at_source = it.code != ".detach()" and not (
            it.code == ".contiguous()"
            and call.name == "view"
            and scene.statements(used)
            and any(".view(" in each.code for each in scene.statements(used))
        )
        if made and at_source:
            yield from scene.edits(
                Change(made, change, advice, maker, remedy=remedy, purpose=effect),
                made,
                edits.on_result(it.code),
            )
        last = Change(used, change, advice, call, remedy=remedy, purpose=effect)
        yield from scene.edits(last, used, edits.on_operands(it.code))
