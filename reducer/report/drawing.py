"""Inline SVG: the way to the failing node, and size over time."""

from __future__ import annotations

import math
from html import escape

from reducer.probe.wire.report import GraphNode

ROW, BOX_HEIGHT, CHARACTER = 56, 40, 7.5  # pixels
WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN = 560, 240, 56, 36, 12


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{style}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}"/>'


def svg(width: int, height: int, label: str, parts: list[str]) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg role="img" aria-label="{escape(label)}" {size}>{"".join(parts)}</svg>'


def graph(nodes: tuple[GraphNode, ...], origins: list[str]) -> str:
    """Top to bottom as backward runs; the last node is the one that fails."""
    labels = [*(f"{it.name} fails" for it in nodes), *origins]
    box = 20 + round(CHARACTER * max(map(len, labels)))
    others = [", ".join(name.rpartition("::")[2] for name in it.others) for it in nodes]
    parts = []
    for row, (node, origin) in enumerate(zip(nodes, origins, strict=True)):
        top, middle = 4 + row * ROW, 4 + box / 2
        is_failing = row == len(nodes) - 1
        if row:
            parts.append(_line(middle, top - ROW + BOX_HEIGHT, middle, top))
        if node.skipped:
            parts.append(_text(middle + 8, top - 4, f"{node.skipped} more nodes", style="faint"))
        style = "failing" if is_failing else ""
        parts.append(
            f'<rect class="{style}" x="4" y="{top}" width="{box}" height="{BOX_HEIGHT}" rx="6"/>'
        )
        parts.append(_text(middle, top + 17, node.name + " fails" * is_failing, "middle"))
        parts.append(_text(middle, top + 32, origin, "middle", "faint"))
        if node.others:
            parts.append(_line(box + 4, top + 20, box + 24, top + 20))
            parts.append(_text(box + 30, top + 24, others[row], style="faint"))
    return svg(
        box + 40 + round(CHARACTER * max(map(len, others))),
        len(nodes) * ROW - 8,
        "autograd graph",
        parts,
    )


def size_over_time(history: list[tuple[float, int, int]], seconds: float) -> str:
    decades = max(1, math.ceil(math.log10(max(tokens for *_, tokens in history) + 1)))
    end, floor = max(seconds, history[-1][0], 0.1), HEIGHT - BOTTOM

    def x_of(time: float) -> float:
        return LEFT + (WIDTH - LEFT - 3 * MARGIN) * time / end

    def y_of(tokens: float) -> float:
        return floor - (floor - MARGIN) * math.log10(max(tokens, 1)) / decades

    parts = []
    for tokens in (10**decade for decade in range(decades + 1)):
        parts.append(_line(LEFT, y_of(tokens), WIDTH - MARGIN, y_of(tokens)))
        parts.append(_text(LEFT - 6, y_of(tokens) + 4, f"{tokens:,}", "end", "faint"))
    for time in (end * quarter / 4 for quarter in range(5)):
        parts.append(_text(x_of(time), floor + 18, f"{time:.1f} s", "middle", "faint"))
    level, points = history[0][2], [(0.0, history[0][2])]
    for time, _, tokens in [*history, (end, 0, history[-1][2])]:
        points += [(time, level), (time, level := tokens)]
    path = " ".join(f"{x_of(time):.1f},{y_of(tokens):.1f}" for time, tokens in points)
    return svg(WIDTH, HEIGHT, "tokens over time", [*parts, f'<polyline points="{path}"/>'])
