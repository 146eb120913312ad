"""Keep a report from giving away who ran it, and warn of what might be a secret."""

from __future__ import annotations

import contextlib
import getpass
import re
from pathlib import Path

from reducer.symptoms.message import COLOUR

SITE_PACKAGES = re.compile(r"(?<![\w.])/[^\s\"':]*/(?:site|dist)-packages/")
STANDARD_LIBRARY = re.compile(r"(?<![\w.])/[^\s\"':]*/lib/(python[\d.]+)/")
HOME = re.compile(r"(?:/home|/Users|[A-Z]:\\Users)[/\\][^/\\\s\"']+")
SECRET = re.compile(
    r"\b(?:AKIA[0-9A-Z]{16}|gh[pousr]_\w{20,}|github_pat_\w+|hf_\w{20,}|sk-[\w-]{20,}|xox[abps]-[\w-]+"
    r"|AIza[\w-]{30,}|eyJ[\w-]{15,}\.[\w-]+)|BEGIN [A-Z ]*PRIVATE KEY|://[^\s/:@]+:[^\s/@]+@"
    r"|(?i:key|token|secret|passw(?:or)?d)\w*[\"']?\]?\s*[=:]\s*[\"'][^\"'\s]{8,}[\"']"
    r"|[\"'](?=[a-zA-Z+/]*\d)(?=[\d+/]*[a-zA-Z])[a-zA-Z0-9+/]{32,}=*[\"']"
)


def anonymous(text: str, folder: Path, is_code: bool = False) -> str:
    """In code a bare word may be a variable, so there only paths are changed."""
    if not is_code:
        text = COLOUR.sub("", text)
        text = STANDARD_LIBRARY.sub(r"\1/", SITE_PACKAGES.sub("site-packages/", text))
    for path, short in ((folder, "."), (Path.home(), "~")):
        if len(path.parts) > 1:
            text = re.sub(rf"(?<![\w.]){re.escape(str(path))}(?![\w.-])", short, text)
    text = HOME.sub("~", text)
    with contextlib.suppress(KeyError, OSError):
        user = re.escape(getpass.getuser())
        text = re.sub(
            rf"(?<=[/\\]){user}(?=[/\\\"'\s]|$)|\b{user}(?=@)|(?<=-of-){user}\b", "USER", text
        )
        if not is_code and len(user) > 4:  # Shorter names, such as `root`, are ordinary words too.
            text = re.sub(rf"\b{user}\b", "USER", text)
    return text


def secret_lines(code: str) -> list[int]:
    return [number for number, line in enumerate(code.split("\n"), 1) if SECRET.search(line)]
