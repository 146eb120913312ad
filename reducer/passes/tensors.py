"""Write a tensor as source, as simply as its use allows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

CASTS = {"torch.float64": ".double()", "torch.float16": ".half()", "torch.bfloat16": ".bfloat16()"}
SPELLED_OUT = 2  # elements: `torch.tensor([0, 0])` is shorter than a factory with a dtype


@dataclass(frozen=True)
class Tensor:
    shape: list[int]
    dtype: str
    device: str
    requires_grad: bool
    leaf: bool
    strides: list[int] | None
    inference: bool
    sparse: bool
    contents: str | None = None
    extremes: dict[str, str] = field(default_factory=dict)

    @property
    def is_discrete(self) -> bool:
        return "float" not in self.dtype and "complex" not in self.dtype

    def source(self, fill: str, non_leaf: bool = False, strided: bool = False) -> str:
        """`fill` is ones, zeros, labels, random, recorded, or one of the extremes."""
        function, arguments, implied = self._factory(fill)
        reshaping = self._striding() if strided and self.strides else ""
        reshaping += ".to_sparse()" if self.sparse else ""
        cast = CASTS.get(self.dtype, "") if function != "tensor" and not self.requires_grad else ""
        if self.dtype != implied and not cast:
            arguments.append(f"dtype={self.dtype}")
        if self.device != "cpu":
            arguments.append(f'device="{self.device}"')
        if self.requires_grad and not reshaping:
            arguments.append("requires_grad=True")
        code = f"torch.{function}({', '.join(arguments)}){cast}{reshaping}"
        code += ".requires_grad_()" if self.requires_grad and reshaping else ""
        return code + ".clone()" if non_leaf and not self.leaf else code

    def _factory(self, fill: str) -> tuple[str, list[str], str]:
        """The function, its arguments, and the dtype that it gives unasked."""
        sizes = [str(size) for size in self.shape] or ["()"]
        implied = "torch.float32"
        if self.is_discrete:
            implied = "torch.bool" if self.dtype == "torch.bool" else "torch.int64"
        elif "complex" in self.dtype:
            implied = "torch.complex64"
        is_real = fill == "recorded" or (self.is_discrete and fill not in ("ones", "zeros"))
        count = math.prod(self.shape)
        if is_real and self.contents is not None and count:
            return "tensor", [self.contents], implied
        extreme = self.extremes.get("lowest" if is_real else fill)
        if extreme is not None and (self.is_discrete or not is_real):
            return "full", [repr(tuple(self.shape)), extreme], implied
        # Zero is the one index that every table has.
        is_zero = fill == "zeros" or implied == "torch.int64"
        if implied != "torch.float32" and 0 < count <= SPELLED_OUT and len(self.shape) < 3:
            one = {"torch.bool": not is_zero, "torch.int64": 0}.get(implied, 0j if is_zero else 1j)
            return "tensor", [repr(_filled(self.shape, one))], implied
        if fill in ("random", "recorded") and not self.is_discrete:
            return "randn", sizes, "torch.float32"
        return "zeros" if is_zero else "ones", sizes, "torch.float32"

    def _striding(self) -> str:
        order = sorted(range(len(self.shape)), key=lambda axis: -(self.strides or [])[axis])
        if order == sorted(order):  # Rows with gaps between them.
            return f".repeat_interleave(2, -1)[..., :{self.shape[-1]}]"
        back = [order.index(axis) for axis in range(len(order))]
        return f".permute{tuple(order)}.contiguous().permute{tuple(back)}"


def _filled(shape: list[int], value: Any) -> Any:
    return [_filled(shape[1:], value) for _ in range(shape[0])] if shape else value
