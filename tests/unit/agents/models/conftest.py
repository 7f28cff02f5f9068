import pytest

from tests.scripted_model import ScriptedModel


@pytest.fixture
async def server():
    async with ScriptedModel() as server:
        yield server
