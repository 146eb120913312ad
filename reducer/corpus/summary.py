"""One run of the corpus as Markdown, JSON, JUnit XML and a page."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from xml.etree import ElementTree

from reducer.corpus.entry import ERROR, REDUCED, SKIPPED, Entry
from reducer.corpus.history import Change, History
from reducer.files import write_atomically
from reducer.program.render import printable
from reducer.report import drawing, html
from reducer.report.markdown import inline

FORMAT = 1
TREND_RUNS, TREND_WIDTH, TREND_HEIGHT = 60, 130, 26


@dataclass(frozen=True)
class Summary:
    started: str
    seconds: float
    entries: list[Entry]
    changes: list[Change]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]

    @property
    def news(self) -> list[Change]:
        return [change for change in self.changes if not change.is_regression]

    @property
    def is_bad(self) -> bool:
        return bool(self.regressions) or any(entry.status == ERROR for entry in self.entries)

    @property
    def duplicates(self) -> list[list[str]]:
        groups: dict[str | None, dict[str, None]] = defaultdict(dict)
        for entry in self.entries:
            groups[entry.bug][entry.case] = None
        return [list(cases) for bug, cases in groups.items() if bug and len(cases) > 1]

    @property
    def headline(self) -> str:
        counts = Counter(entry.status for entry in self.entries)
        tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        return f"{tally}; regressions: {len(self.regressions)}; {self.seconds:.0f} s"

    def write(self, folder: Path, history: History) -> None:
        write_atomically(folder / "summary.md", self.markdown())
        write_atomically(folder / "summary.json", json.dumps(self.to_json(), indent=1) + "\n")
        write_atomically(folder / "junit.xml", self.junit())
        write_atomically(folder / "index.html", self.page(history))

    def to_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "started": self.started,
            "seconds": round(self.seconds, 1),
            "cases": [entry.record() for entry in self.entries],
            "regressions": list(map(asdict, self.regressions)),
            "news": list(map(asdict, self.news)),
            "duplicates": self.duplicates,
        }

    def markdown(self) -> str:
        def code(text: str) -> str:
            return inline(text).replace("|", "\\|")

        def cell(entry: Entry | None) -> str:
            if entry is None or entry.status != REDUCED:
                return f"**{entry.status}** {code(entry.detail)}" if entry else ""
            cut = "" if entry.complete else ", cut short"
            return f"{entry.tokens_before} → {entry.tokens} tokens, {entry.seconds:.0f} s{cut}"

        table = {(entry.case, entry.target): entry for entry in self.entries}
        cases, targets = (list(dict.fromkeys(key[at] for key in table)) for at in (0, 1))
        lines = [f"# Corpus run of {self.started}", "", self.headline, ""]
        for title, changes in (("Regressions", self.regressions), ("News", self.news)):
            items = [
                f"- {inline(it.case)} with {inline(it.target)}: {inline(it.text)}" for it in changes
            ]
            lines += [f"## {title}", "", *items, ""] if items else []
        lines += ["## Cases", "", f"| case | {' | '.join(map(code, targets))} |"]
        lines.append("| --- " * (len(targets) + 1) + "|")
        for case in cases:
            lines.append(
                f"| {code(case)} | {' | '.join(cell(table.get((case, it))) for it in targets)} |"
            )
        if self.duplicates:
            lines += [
                "",
                "## Duplicates",
                "",
                *(f"- {', '.join(map(inline, it))}" for it in self.duplicates),
            ]
        return "\n".join(lines) + "\n"

    def junit(self) -> str:
        regressions = {(it.case, it.target): it.text for it in self.regressions}
        suite = ElementTree.Element("testsuite", name="corpus", time=f"{self.seconds:.1f}")
        for entry in self.entries:
            names = {"classname": printable(entry.target), "name": printable(entry.case)}
            test = ElementTree.SubElement(suite, "testcase", names, time=str(entry.seconds))
            regression = regressions.get((entry.case, entry.target))
            tag = {ERROR: "error", SKIPPED: "skipped"}.get(entry.status, regression and "failure")
            if tag:
                ElementTree.SubElement(test, tag, message=printable(regression or entry.detail))
            ElementTree.SubElement(test, "system-out").text = printable(
                f"{entry.status} {entry.detail}"
            )
        counted = {
            "tests": "testcase",
            "errors": "*/error",
            "failures": "*/failure",
            "skipped": "*/skipped",
        }
        suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counted.items()}
        return ElementTree.tostring(suite, encoding="unicode") + "\n"

    def page(self, history: History) -> str:
        earlier = history.entries()
        body = [f'<p class="faint">{escape(self.headline)}</p>']
        for change in self.regressions + self.news:
            style = "bad" if change.is_regression else "good"
            body.append(
                f'<p class="{style}">{escape(f"{change.case} with {change.target} {change.text}")}</p>'
            )
        body += [f"<p>Duplicates: {escape(', '.join(group))}</p>" for group in self.duplicates]
        heads = ("case", "target", "status", "tokens", "trend", "seconds", "trend")
        body.append(f"<table><tr>{''.join(f'<th>{it}</th>' for it in heads)}</tr>")
        for entry in self.entries:
            past = [
                it
                for it in earlier
                if (it.case, it.device, it.status) == (entry.case, entry.device, REDUCED)
            ]
            texts = (
                entry.case,
                entry.target,
                ": ".join(filter(None, (entry.status, entry.detail))),
            )
            cells = [
                *map(escape, texts),
                entry.tokens or "",
                _trend([it.tokens or 0 for it in past]),
            ]
            cells += [f"{entry.seconds:.0f}", _trend([it.seconds for it in past])]
            body.append(f"<tr>{''.join(f'<td>{it}</td>' for it in cells)}</tr>")
        return html.document(f"Corpus run of {self.started}", "".join(body) + "</table>")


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
