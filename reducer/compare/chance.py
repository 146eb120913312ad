"""Sources of chance outside torch, and the program that shows one."""

from __future__ import annotations

from dataclasses import replace

from reducer.compare.account import Account
from reducer.compare.journal import Journal
from reducer.compare.sources import Source
from reducer.lab.change import Change
from reducer.probe.wire import journal as wire
from reducer.probe.wire.trace import Stack
from reducer.program.render import printable

MOST_GENERATORS = 6
UNSEEDED = "It makes a generator without a seed, which takes its state from the system, whatever else is seeded."


def place(stack: Stack) -> str:
    return f"{stack[0].path}:{stack[0].line}"


def generators(journal: Journal) -> list[wire.Source]:
    """Those that were made without a seed, the user's own first."""
    found = [it for it in journal.details.sources if it.kind == "generator"]
    return sorted(found, key=lambda it: not journal.details.sites[it.made][0].is_users)[
        :MOST_GENERATORS
    ]


def allocations(journal: Journal, texts: Source) -> list[Stack]:
    """Lines that take memory without filling it. Those that do so in plain words come first."""
    sources = (each for each in journal.details.sources if each.kind == "memory")
    stacks = {
        place(stack): stack for stack in (journal.details.sites[each.made] for each in sources)
    }
    return sorted(stacks.values(), key=lambda stack: "empty" not in texts.code(stack[0]))


def with_program(
    account: Account, source: wire.Source, journal: Journal, texts: Source, message: str = ""
) -> Account:
    """It makes the run's first draw twice."""
    if not source.code or "shuffle" in source.code:
        return account
    sites = [journal.details.sites[it] for it in (source.made, source.drawn) if it >= 0]
    origins = tuple(dict.fromkeys(printable(texts.origin(it[0])) for it in sites))
    said = f", msg={message!r}" * bool(message)
    code = (
        f"import {source.code.partition('.')[0]}\nimport torch\n\n\ndef run():\n"
        f"    return torch.tensor([{source.code} for _ in range(20)])  # {', '.join(origins)}\n\n\n"
        f"torch.testing.assert_close(run(), run(){said})\n"
    )
    return replace(account, programs=[code], origins=origins)


def seeded_at(stack: Stack, words: str) -> Change:
    """What is made or allocated at that line starts alike in every run."""
    return Change(stack, words, order={"seeded": (place(stack),)})
