import pytest
from opensearchpy import AsyncOpenSearch

from tests.integration.agents.search.library import load
from tests.scripted_model import ScriptedModel
from tests.servers import new_prefix


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
async def cluster(servers):
    async with AsyncOpenSearch(servers.opensearch, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
async def library(cluster, discard_prefix):
    """The name of an index that holds `tests.integration.agents.search.library.DOCUMENTS`."""
    prefix = new_prefix()
    await load(cluster, f"{prefix}-library")
    yield f"{prefix}-library"
    discard_prefix(prefix)
