"""An operand's part in a call asks for one kind of dtype: indices, a mask, or floats."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reducer.causes import edits
from reducer.causes.base import Cause, Diagnosis, Evidence, Remedy, dtype
from reducer.causes.dtype import is_target, ranks
from reducer.causes.no_graph import is_cut, loose_results
from reducer.probe.wire.trace import Call, Use

BRACKETS = ("__getitem__", "__setitem__")
MOVES = (
    "to", "cpu", "cuda", "view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "clone",
    "contiguous", "detach", "cat", "stack", "__getitem__",
)  # fmt: skip
TAKE_IT_FIRST = ("F.embedding", "F.embedding_bag", "F.one_hot", "torch.where")


@dataclass(frozen=True)
class Need:
    pattern: str
    what: str
    cast: str
    operands: Callable[[Call], Iterator[Use]]  # those that do not meet it
    keeps_meaning: Callable[[Call, Use], bool]  # whether the cast does

    def diagnose(self, seen: Evidence) -> Diagnosis | None:
        call = None if seen.finding.node else seen.failing
        odd = next(self.operands(call), None) if call else None
        if call is None or odd is None:
            return None
        source = _before_moves(seen, odd)
        typed = seen.made("typed", source, f"its values are made here, as {dtype(odd)}", "context")
        given = f"{seen.named(odd, 'the tensor that it gets')} is {dtype(odd)}"
        steps = (
            replace(typed, is_culprit=True),
            seen.raised(f"{seen.said(call)} needs {self.what}, and {given}"),
        )
        effect = f"A tensor of {dtype(odd)} is now converted."
        cast = Remedy(
            f"add `{self.cast}`", call.stack, edits.on_operands(self.cast), "", True, effect
        )
        return Diagnosis(
            "dtype",
            f"A call that needs {self.what} gets another dtype.",
            steps,
            self.advice(seen, call, odd, seen.trace.maker(source)),
            traits=ranks(call),
            remedies=(cast,) * self.keeps_meaning(call, odd),
        )

    def advice(self, seen: Evidence, call: Call, odd: Use, maker: Call | None) -> str:
        if odd.tensor.requires_grad:
            return "It needs a gradient, which converting it would cut off. Check the order of the arguments."
        if call.name in BRACKETS and _is_mask(call, odd):
            return "Convert it with `.bool()` if it is a mask, or with `.long()` if it holds positions."
        ends_graph = maker and (is_cut(maker) or loose_results(maker))
        if ends_graph and self.cast == ".float()" and not is_target(call, odd):
            return (
                f"{seen.said(maker)} passes no gradients. For a loss, use the scores that went "
                "into it. For a metric, convert with `.float()`."
            )
        return f"Convert it with `{self.cast}`, if that keeps what its values mean."


def _before_moves(seen: Evidence, use: Use) -> Use:
    while (maker := seen.trace.maker(use)) and maker.name in MOVES and maker.uses:
        if dtype(maker.uses[0]) != dtype(use) or not maker.uses[0].site:
            break
        use = maker.uses[0]
    return use


def _selectors(needed: str) -> Callable[[Call], Iterator[Use]]:
    def operands(call: Call) -> Iterator[Use]:
        is_first = (call.function or "").replace("torch.nn.functional", "F") in TAKE_IT_FIRST
        given = (it for it in call.uses[0 if is_first else 1 :] if dtype(it) != needed)
        return (it for it in given if not (call.name in BRACKETS and it.tensor.is_discrete))

    return operands


def _labels(call: Call) -> Iterator[Use]:
    return _selectors("int64")(call) if call.name in ("cross_entropy", "nll_loss") else iter(())


def _holds_only(number: str, use: Use) -> bool:
    values = re.findall(r"[^\[\], ]+", use.tensor.contents or "unknown")
    return not use.tensor.requires_grad and all(re.fullmatch(number, it) for it in values)


def _is_mask(call: Call, use: Use) -> bool:
    return _holds_only(r"[01](?:\.0)?", use)


def _is_index(call: Call, use: Use) -> bool:
    """In brackets, zeros and ones may as well be meant as a mask."""
    may_be_mask = call.name in BRACKETS and _is_mask(call, use)
    return _holds_only(r"-?\d+(?:\.0)?|True|False", use) and not may_be_mask


NEEDS = (
    Need(
        r"expected target dtype to be Long|expected scalar type Long but|nll_loss\w*\" not implemented",
        "labels of int64",
        ".long()",
        _labels,
        _is_index,
    ),
    Need(
        "'indices' to have one of|used as indices must be|Expected dtype .*int64 for index"
        "|only applicable to index tensor",
        "indices of int64",
        ".long()",
        _selectors("int64"),
        _is_index,
    ),
    Need(
        "only supports boolean masks|condition to be a boolean|expected BoolTensor for mask",
        "a mask of bool",
        ".bool()",
        _selectors("bool"),
        _is_mask,
    ),
    Need(
        r"not implemented for '(?:Long|Int|Short|Byte|Char)'|could not infer output dtype"
        r"|only support floating point|result type \w+ can't be cast to the desired output type (?:Long|Int|Byte|Bool)",
        "floats",
        ".float()",
        lambda call: (it for it in call.uses[:2] if it.tensor.is_discrete),
        is_target,
    ),
    Need(
        "target with class probabilities",  # It takes labels for those, if the scores have their shape.
        "scores that are floats",
        ".float()",
        lambda call: (it for it in call.uses[:1] if it.tensor.is_discrete),
        is_target,
    ),
)
CAUSES = [Cause(it.pattern, it.diagnose, rank=-1) for it in NEEDS]
