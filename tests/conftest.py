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
