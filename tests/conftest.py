from contextlib import closing

import pytest
from helpers import Bench
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    with closing(Bench(tmp_path_factory.mktemp("bench"))) as warm:
        yield warm


def pytest_collection_modifyitems(items):
    """Every test that runs a program has a folder or a bench to run it in."""
    for item in items:
        if {"tmp_path_factory", "bench"}.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def bench_in_a_container(tmp_path_factory):
    with closing(Bench(tmp_path_factory.mktemp("container"), namespaces=False)) as warm:
        yield warm


@pytest.fixture(params=["bench", "bench_in_a_container"], ids=["as it is", "no namespaces"])
def confined(request, tmp_path_factory):
    """A bench with all that this system offers, and one without user namespaces."""
    return request.getfixturevalue(request.param)
