import pytest

from tests.planner.kit import Bench
from tests.scripted_model import ScriptedModel


@pytest.fixture
async def bench():
    async with ScriptedModel() as server:
        yield Bench(server)
