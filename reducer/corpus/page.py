"""One run of the corpus as a page, with each case's trends of size and time."""

from __future__ import annotations

from html import escape
from urllib.parse import quote

from reducer.corpus.entry import ERROR, REDUCED, SKIPPED, Entry
from reducer.corpus.history import History
from reducer.corpus.summary import Summary
from reducer.program.render import printable
from reducer.report import drawing, html

TREND_RUNS, TREND_WIDTH, TREND_HEIGHT = 60, 130, 26
HEADS = ("case", "status", "tokens", "size trend", "seconds", "time trend")
STYLES = {REDUCED: "good", SKIPPED: "faint", ERROR: "bad"}


def page(summary: Summary, history: History) -> str:
    body = [f'<p class="faint">{_text(summary.headline)}</p>']
    for change in summary.regressions + summary.news:
        style = "bad" if change.is_regression else "good"
        body.append(
            f'<p class="{style}">{_text(f"{change.case} with {change.target} {change.text}")}</p>'
        )
    body += [f"<p>Duplicates: {_text(', '.join(group))}</p>" for group in summary.duplicates]
    for target in dict.fromkeys(entry.target for entry in summary.entries):
        body.append(f'<h2>{_text(target)}</h2><div class="wide"><table>')
        body.append(f"<tr>{''.join(f'<th>{it}</th>' for it in HEADS)}</tr>")
        for entry in (it for it in summary.entries if it.target == target):
            past = [it for it in history.before(entry, summary.entries) if it.status == REDUCED]
            body.append(f"<tr>{''.join(f'<td>{it}</td>' for it in _cells(entry, past))}</tr>")
        body.append("</table></div>")
    return html.document(f"Corpus run of {summary.started}", "".join(body))


def _text(text: str) -> str:
    return escape(printable(text))


def _cells(entry: Entry, past: list[Entry]) -> list[str]:
    name = _text(entry.case)
    if entry.tokens:
        name = f'<a href="{quote(entry.folder, errors="surrogateescape")}/reduced.py">{name}</a>'
    status = f'<span class="{STYLES.get(entry.status, "")}">{_text(entry.status)}</span>'
    return [
        name,
        f"{status} {_text(entry.detail)}",
        f"{entry.tokens_before}&nbsp;→&nbsp;{entry.tokens}" if entry.tokens else "",
        _trend([it.tokens or 0 for it in past]),
        "" if entry.status == SKIPPED else f"{entry.seconds:.0f}",
        _trend([it.seconds for it in past]),
    ]


def _trend(values: list[float]) -> str:
    """From zero to the highest value, oldest first."""
    if not (values := values[-TREND_RUNS:]):
        return ""
    step, scale = (
        (TREND_WIDTH - 8) / max(len(values) - 1, 1),
        (TREND_HEIGHT - 8) / (max(values) or 1),
    )
    points = [(4 + at * step, TREND_HEIGHT - 4 - value * scale) for at, value in enumerate(values)]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    marks = [
        f'<polyline points="{path}"/>',
        '<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>'.format(*points[-1]),
    ]
    return drawing.svg(TREND_WIDTH, TREND_HEIGHT, ", ".join(f"{it:g}" for it in values), marks)
