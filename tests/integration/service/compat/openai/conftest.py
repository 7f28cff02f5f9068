"""One store for each file. Each test has an owner of its own."""

import pytest

from tests.integration.service.compat.openai.kit import Flaky, Specification, cited, counted, refunds, sdk
from tests.scripted_model import ScriptedModel
from tests.stack import Gate, new_id


@pytest.fixture(scope="module")
async def door(module_stack):
    """`url` and `other_url` are two APIs that share nothing but the store."""
    stack = module_stack
    stack.gate, stack.flaky = Gate(), Flaky()
    stack.model = await stack.exit.enter_async_context(ScriptedModel())
    assistants = {
        "chat": {"instructions": "Be brief.", "customers": True, "history": 3},
        "strict": {"kind": "chat", "prompt": "refuse"},
        "triage": {"kind": "chat", "handoffs": ["gate"]},
    }
    stack.settings |= {"model_url": stack.model.url, "model": "scripted", "assistants": assistants}
    stack.settings |= {"customer_agents": ["refunds"], "agent_attempts": 2, "auth": "keys", "live_topics": 20}
    stack.settings["budget"] = {"period": "month", "owners": {"frugal": {"tokens": 1}}}
    own = {"gate": stack.gate, "flaky": stack.flaky, "cited": cited, "counted": counted, "refunds": refunds}
    await stack.start(agents=own | dict.fromkeys(["echo", *assistants]), cancel_grace_seconds=45)
    stack.url, stack.other_url = await stack.serve(), await stack.serve()
    return stack


@pytest.fixture
def model(door):
    door.model.requests.clear()
    door.model.script = lambda _: "Gladly."
    return door.model


@pytest.fixture
async def client(door, model):
    async with await sdk(door, new_id()) as made:
        yield made


@pytest.fixture(scope="session")
def specification(shared_data):
    return Specification(shared_data / "open-responses" / "openapi.json")
