import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import Keeper, ask_keeper, new_prefix, remove_prefix

pytest.register_assert_rewrite("tests.kafka_contract")
pytest_plugins = ["tests.stack"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.add_cleanup(Keeper().close)


def pytest_collection_modifyitems(items):
    quick = [Path(__file__).with_name(tier) for tier in ("unit", "simulation")]
    for item in items:
        if "servers" in item.fixturenames and any(map(item.path.is_relative_to, quick)):
            raise pytest.UsageError(f"{item.nodeid} needs the servers, so it belongs in tests/integration")


def pytest_collection_finish(session):
    # Here rather than in the fixture, so that a first download does not count against one test's time limit.
    if not session.config.option.collectonly and any("servers" in item.fixturenames for item in session.items):
        ask_keeper()


@pytest.fixture(scope="session")
def servers():
    """The addresses of the Kafka and OpenSearch that all tests share. Never stop or pause them."""
    answer = ask_keeper()
    if isinstance(answer, str):
        pytest.fail(answer, pytrace=False)
    return answer


@pytest.fixture(scope="session")
def discard_prefix(servers):
    """A function that deletes a prefix's topics and indices in the background, for fixtures of any scope."""
    removals = []
    with ThreadPoolExecutor(1) as background:
        yield lambda prefix: removals.append(background.submit(remove_prefix, servers, prefix))
    for removal in removals:
        removal.result()


@pytest.fixture
def prefix(discard_prefix):
    """A prefix for this test's topics, groups and indices."""
    name = new_prefix()
    yield name
    discard_prefix(name)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which are not part of the repository."""
    folder = Path(os.environ.get("TURNLOG_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"no data sets in {folder}; set TURNLOG_TEST_DATA to their folder")
    return folder
