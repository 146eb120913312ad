"""One self-contained page about a result."""

from __future__ import annotations

import base64
import hashlib
import re
from html import escape
from pathlib import Path

from reducer.failure.outcome import stack_from
from reducer.failure.signature import origins_of
from reducer.report import drawing, wording
from reducer.report.privacy import anonymous
from reducer.result import Result

# The page's only script opens the original at its first marked line.
SCRIPT = 'const k=document.querySelector(".kept");if(k)k.parentNode.scrollTop=k.offsetTop-120'
POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'"


def document(title: str, body: str) -> str:
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    style = Path(__file__).with_name("page.css").read_text()
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY.format(digest)}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head>"
        f"<body><h1>{escape(title)}</h1>{body}<script>{SCRIPT}</script></body></html>\n"
    )


class _Page:
    def __init__(self, result: Result, folder: Path) -> None:
        self.result, self.folder = result, folder
        self.marked = {*result.origins, *(step.origin for step in result.explanation)}
        self.anchors = {origin: f"line-{at}" for at, origin in enumerate(sorted(self.marked))}

    def text(self, text: str, is_code: bool = False) -> str:
        return escape(anonymous(text, self.folder, is_code))

    def sentence(self, text: str) -> str:
        return re.sub(r"`([^`]*)`", r"<code>\1</code>", self.text(text))

    def steps(self) -> str:
        items = []
        for step in self.result.explanation:
            link = f'<a href="#{self.anchors[step.origin]}">{self.text(step.origin)}</a>'
            lines = [f"<b>{step.role}</b> at {link} <code>{self.text(step.source, True)}</code>"]
            lines += [self.sentence(step.text)] if step.text else []
            if step.library:
                lines.append(
                    f"inside {self.text(step.library)} <code>{self.text(step.library_source or '')}</code>"
                )
            if step.calls:
                lines.append(
                    f'<span class="faint">called from {self.text(", ".join(step.calls))}</span>'
                )
            items.append(f"<li>{'<br>'.join(lines)}</li>")
        return f"<ol>{''.join(items)}</ol>"

    def original(self) -> str:
        rows, file = [], None
        for text in self.result._details.original.sources.values():
            for line in text.lines():
                if (origin := line.origin) is None:
                    continue
                if origin.path != file:
                    rows.append(f'<span class="file">{self.text(file := origin.path)}</span>')
                mark = (
                    f' class="kept" id="{self.anchors[str(origin)]}"'
                    if str(origin) in self.marked
                    else ""
                )
                rows.append(
                    f'<span data-line="{origin.line}"{mark}>{self.text(line.string.rstrip(), True)}</span>'
                )
        return f'<pre id="original">{"".join(rows)}</pre>'

    def fix(self) -> str:
        fix = self.result.fix
        if fix is None:
            return ""
        styles = {"+": "good", "-": "bad"}
        rows = (
            f'<span class="{styles.get(it[:1], "")}">{self.text(it, True)}</span>'
            for it in fix.diff.splitlines()
        )
        later = (
            f"<p>A separate failure comes later: {self.text(fix.later_failure)}</p>"
            if fix.later_failure
            else ""
        )
        return f"<h2>A fix that was run: {fix.remedy}</h2><pre>{''.join(rows)}</pre><p>{self.text(fix.checked)}</p>{later}"

    def graph(self) -> str:
        details = self.result._details
        nodes = details.failure.graph
        if not nodes:
            return '<p class="faint">No backward node was seen running when the program failed.</p>'
        places = (origins_of(stack_from(node["stack"]), details.original) for node in nodes)
        return drawing.graph(
            nodes, [anonymous(str(it[0]), self.folder) if it else "" for it in places]
        )

    def body(self) -> str:
        result = self.result
        notes = "".join(
            f'<p class="bad">{self.text(it)}</p>'
            for it in [*wording.warnings(result), *result.notices]
        )
        return (
            f'<p class="faint">Reduced {wording.size(result)}. {wording.reproduction(result)}</p>{notes}'
            f"<h2>{escape(result.summary)}</h2>{self.steps()}<p>{self.text(wording.verdict(result))}</p>"
            f'<div class="columns"><div><h2>Original</h2>{self.original()}</div>'
            f'<div><h2>Result</h2><pre id="result">{self.text(result.source, True)}</pre>{self.fix()}</div>'
            f"<div><h2>Autograd graph, from the loss to the failing node</h2>{self.graph()}</div>"
            f"<div><h2>Tokens over time</h2>{drawing.size_over_time(result._details.history, result.seconds)}"
            f"<h2>Traceback</h2><pre>{self.text(result.traceback)}</pre></div></div>"
        )


def page(result: Result, folder: Path) -> str:
    return document(anonymous(wording.title(result), folder), _Page(result, folder).body())
