"""`pytest --reduce`. pytest loads this in every session, so it imports nothing until asked."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--reduce", action="store_true", help="Reduce and explain each test that fails in torch."
    )


def pytest_configure(config: Any) -> None:
    if config.getoption("--reduce"):
        config.pluginmanager.register(_Reducing())


class _Reducing:
    def __init__(self) -> None:
        self.said: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        from reducer.api.record import reduced_on_failure

        with reduced_on_failure(self.said):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        while self.said:
            report.sections.append(("reduce", self.said.pop()))
        return report
