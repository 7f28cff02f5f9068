import pytest

from tests.integration.service.http.desk import desk  # noqa: F401
from tests.stack import Gate, new_id


async def counting(question, history):
    for number in range(100):
        yield f"{number} "


@pytest.fixture(scope="module")
async def api(module_stack):
    """A store with API keys, its `gate` agent, and the `url` of its API."""
    module_stack.gate = Gate()
    await module_stack.start(
        agents={"gate": module_stack.gate, "counting": counting},
        default_agent="gate",
        max_waiting=20,
        cancel_grace_seconds=45,
    )
    module_stack.url = await module_stack.serve(auth="keys")
    return module_stack


@pytest.fixture
async def http(api):
    """As a new user."""
    return await api.http(api.url, await api.key(new_id()))
