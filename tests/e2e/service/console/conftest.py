"""The console in Chromium, against the real servers. The planner's model is scripted."""

import asyncio
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.e2e.service.console.kit import HOSTILE, guarded_page, sign_in
from tests.scripted_model import ScriptedModel
from tests.stack import ROOT, Gate, new_id
from turnlog import Answer, Source
from turnlog.agents.documents.ingest import ingest

STARTERS = ROOT / "service/turnlog/service/starters"


async def hostile(question, history):
    await question.journal.record(HOSTILE, HOSTILE, {HOSTILE: HOSTILE})
    links = "![pixel](http://127.0.0.1:9/p.png) [run](javascript:window.owned=1)"
    text = f"**bold** {HOSTILE} [1]\n\n{links}\n\n- a\n  - b\n\n```\n{HOSTILE}\n```"
    source = Source(index=HOSTILE, document_id=HOSTILE, title=HOSTILE, text=HOSTILE)
    return Answer(text=text, sources=(source,), rewritten_query=HOSTILE + "?", flags=(HOSTILE,), prompt=HOSTILE)


async def clerk(question, history):
    decision = await question.approval("refund", {"order": question.text})
    return "Refunded." if decision else f"Not refunded: {decision.reason}"


async def sizes(question, history):
    return ", ".join(f"{each.name} has {len(each.data)} bytes" for each in question.attachments)


class Dictation:
    """An agent that streams what a test puts in its queue, until None."""

    def __init__(self):
        self.queue = asyncio.Queue()

    async def __call__(self, question, history):
        while (text := await self.queue.get()) is not None:
            yield text


@pytest.fixture(scope="module")
async def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(
            executable_path=chromium, args=["--no-sandbox", "--no-proxy-server"]
        )
        yield launched
        await launched.close()


@pytest.fixture(scope="module")
async def app(browser, module_stack):
    stack = module_stack
    stack.gate, stack.dictation = Gate(), Dictation()
    stack.model = await stack.exit.enter_async_context(ScriptedModel())
    assistants = {
        "search": {"extractive": True, "num_results": 2},
        "planner": {"tools": [str(STARTERS / "tools/order_tools.py")]},
    }
    stack.settings |= {
        "index": f"{stack.prefix}-handbook",
        "assistants": assistants,
        "customer_agents": ["echo"],
        "model_url": stack.model.url,
        "model": "scripted",
        "prices": {"small": {"input": 1, "output": 2}},
    }
    await ingest(stack.opensearch, stack.prefix, STARTERS / "docs/handbook", stack.settings["index"])
    own = {"gate": stack.gate, "dictation": stack.dictation, "hostile": hostile, "clerk": clerk, "sizes": sizes}
    await stack.start(agents=own | {"echo": None, "search": None, "planner": None})
    stack.url = await stack.serve(auth="keys")
    return stack


@pytest.fixture
async def page(app, browser, request):
    """Signed in as a new user, who is an operator if the parameter says so."""
    async with guarded_page(browser, app.url) as page:
        page.owner = new_id()
        page.client = app.client.as_user(page.owner)
        await sign_in(page, await app.key(page.owner, operator=getattr(request, "param", False)))
        await expect(page.get_by_text("Start a conversation")).to_be_visible()
        yield page
