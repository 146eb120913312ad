"""Point a program's text at another kind of device."""

from __future__ import annotations

import re
from dataclasses import replace

from reducer.program.program import Program
from reducer.program.text import Text

ACCELERATOR = r"(?:cuda|mps)(?::(?:\d+|\{[^{}]*\}))?"
NEEDS_ACCELERATOR = r"torch\.cuda\.(?:set_device|synchronize|reset_peak_memory_stats)\([^()]*\)"


def mentions_accelerator(program: Program) -> bool:
    return bool(re.search(r"cuda|\bmps\b", program.code + " ".join(program.argv)))


def retarget(program: Program, kind: str) -> Program:
    """`kind` is cpu, cuda or mps. Which GPU is used is set through the environment."""
    sources = {path: _retarget_text(text, kind) for path, text in program.sources.items()}
    args = (re.sub(rf"(^|=){ACCELERATOR}$", rf"\1{kind}", arg) for arg in program.argv[1:])
    moved = replace(program, sources=sources, argv=(program.argv[0], *args))
    if kind == "cpu" or mentions_accelerator(program) or program.script is None:
        return moved
    default = f'import torch; torch.set_default_device("{kind}")\n'
    return moved.with_source(program.script, sources[program.script].with_first_statements(default))


def _retarget_text(text: Text, kind: str) -> Text:
    if kind == "cuda":
        return text.substituted(r"""(["'])mps\1""", r"\1cuda\1")
    # A comparison such as `device.type == "cuda"` must stay false.
    text = text.substituted(rf"""(?<![=!]= )(["']){ACCELERATOR}\1""", rf"\1{kind}\1")
    call = ".cpu()" if kind == "cpu" else f'.to("{kind}")'
    text = text.substituted(r"\.cuda\((?:[^()]|\([^()]*\))*\)", call)
    text = text.substituted(r"torch\.cuda\.(\w+Tensor)\b", r"torch.\1")
    text = text.substituted(r"""(["'])nccl\1""", r"\1gloo\1")
    return text.substituted(NEEDS_ACCELERATOR, "None")
