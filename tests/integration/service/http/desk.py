"""A store that customers and staff use. Its agents put `INTERNAL` wherever a customer must not see it."""

import pytest

from tests.scripted_model import ScriptedModel
from tests.stack import ROOT, Gate, new_id, until
from turnlog import Answer, Source
from turnlog.agents.documents.ingest import ingest

INTERNAL = "hunter2"
SHOP = "https://shop.example"


async def clerk(question, history):
    await question.journal.record("lookup", "tool_call", {"password": INTERNAL})
    if question.text == "break":
        raise ValueError(f"cannot reach postgres://shop:{INTERNAL}@db")
    yield "At your "
    yield "service."
    noted = dict.fromkeys(("prompt", "model", "rewritten_query", "details"), INTERNAL)
    source = Source(index="faq", document_id="1", text="Be kind.", attributes=INTERNAL)
    yield Answer(**noted, sources=(source,), timings={INTERNAL: 1})


async def outsourced(question, history):
    return Answer(text="Done.", model="theirs", usage={"prompt_tokens": 60, "completion_tokens": 40})


outsourced.budgeted = True


@pytest.fixture(scope="module")
async def desk(module_stack):
    stack = module_stack
    stack.gate, stack.model = Gate(), await stack.exit.enter_async_context(ScriptedModel(lambda _: "Gladly."))
    stack.settings |= {
        "index": f"{stack.prefix}-handbook",
        "model_url": stack.model.url,
        "model": "scripted",
        "models": {"small": {"model": "small"}},
        "default_agent": "clerk",
        "customer_agents": ["clerk", "gate", "absent"],
        "assistants": {
            "handbook": {"customers": True, "instructions": INTERNAL},
            "chat": {"instructions": "Be brief."},
            "two-models": {"rewrite_model": "small"},
            "strict": {"kind": "chat", "prompt": "refuse"},
        },
        "cors_origins": [SHOP],
        "agent_attempts": 1,
        "cancel_grace_seconds": 45,
        "prices": {"scripted": {"input": 2, "output": 10}},
        "budget": {"period": "month", "owners": {"frugal": {"tokens": 1}, "thrifty": {"tokens": 100}}},
    }
    handbook = ROOT / "service/turnlog/service/starters/docs/handbook"
    await ingest(stack.opensearch, stack.prefix, handbook, stack.settings["index"])
    configured = dict.fromkeys(stack.settings["assistants"])
    await stack.start(agents={"clerk": clerk, "gate": stack.gate, "outsourced": outsourced, **configured})
    stack.url = await stack.serve(auth="keys")
    await until(stack.connection.history.live)
    return stack


async def caller(desk, *groups, owner=None, **rights):
    """An HTTP client with a new key, and its `owner`."""
    owner = owner or new_id()
    http = await desk.http(desk.url, await desk.key(owner, *groups, **rights))
    http.owner = owner
    return http


async def ask(http, text="hi", conversation_id=None, **fields):
    path = f"/v1/conversations/{conversation_id or new_id()}/questions"
    response = await http.post(path, json={"text": text, "wait": True} | fields)
    assert response.status_code == 200, response.text
    return response.json()
