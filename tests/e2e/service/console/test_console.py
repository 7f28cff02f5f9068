"""The console in Chromium, against the real servers. The planner's model is scripted.

Set TURNLOG_TEST_SCREENSHOTS to a folder to keep a picture of each page.
"""

import asyncio
import os
import shutil
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect

from tests.scripted_model import ScriptedModel
from tests.stack import ROOT, Gate, new_id
from tests.unit.agents.planner.kit import ACCEPT, plan, replan, step
from turnlog import Answer, Source
from turnlog.agents.documents.ingest import ingest
from turnlog.service.app.keys import Keys

HOSTILE = '<img src=x onerror="window.owned=1"><script>window.owned=1</script></p> {{x}} \u202e'
STARTERS = ROOT / "service/turnlog/service/starters"
expect.set_options(timeout=45_000)


async def hostile(question, history):
    await question.journal.record(HOSTILE, HOSTILE, {HOSTILE: HOSTILE})
    links = "![pixel](http://127.0.0.1:9/p.png) [run](javascript:window.owned=1)"
    text = f"**bold** {HOSTILE} [1]\n\n{links}\n\n- a\n  - b\n\n```\n{HOSTILE}\n```"
    source = Source(index=HOSTILE, document_id=HOSTILE, title=HOSTILE, text=HOSTILE)
    return Answer(text=text, sources=(source,), rewritten_query=HOSTILE + "?", flags=(HOSTILE,), prompt=HOSTILE)


async def clerk(question, history):
    decision = await question.approval(HOSTILE, {"order": question.text})
    return "Refunded." if decision else f"Not refunded: {decision.reason}"


@pytest.fixture(scope="module")
async def app(module_stack):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    stack = module_stack
    stack.gate, stack.model = Gate(), await stack.exit.enter_async_context(ScriptedModel(first_token_delay=0.2))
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
    }
    await ingest(stack.opensearch, stack.prefix, STARTERS / "docs/handbook", stack.settings["index"])
    own = {"gate": stack.gate, "hostile": hostile, "clerk": clerk}
    await stack.start(agents=own | {"echo": None, "search": None, "planner": None})
    stack.url = await stack.serve(auth="keys")
    playwright = await stack.exit.enter_async_context(async_playwright())
    stack.browser = await playwright.chromium.launch(
        executable_path=chromium, args=["--no-sandbox", "--no-proxy-server"]
    )
    stack.exit.push_async_callback(stack.browser.close)
    return stack


@pytest.fixture
async def page(app, request):
    """Signed in as a new user. Any script error, breach of the policy or request to elsewhere fails the test."""
    page, problems = await app.browser.new_page(viewport={"width": 1180, "height": 760}), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(app.url) or problems.append(sent.url))
    page.owner = new_id()
    page.client = app.client.as_user(page.owner)
    await page.goto(app.url)
    await page.get_by_label("API key").fill(await app.key(page.owner, operator=getattr(request, "param", False)))
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    yield page
    assert (problems, await page.evaluate("window.owned")) == ([], None)
    await page.close()


async def picture(page, name):
    for scheme in ("dark", "light") if (folder := os.environ.get("TURNLOG_TEST_SCREENSHOTS")) else ():
        await page.emulate_media(color_scheme=scheme)
        await page.screenshot(path=f"{folder}/{name}-{scheme}.png")


async def ask(page, text):
    await page.get_by_label("Question").fill(text)
    await page.keyboard.press("Enter")


async def choose(page, agent):
    await page.get_by_label("Agent", exact=True).select_option("…")
    await page.get_by_role("textbox", name="Agent's name").fill(agent)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Agent", exact=True)).to_have_value(agent)


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).first.click()


async def test_questions_queue_survive_a_reload_and_resolve_in_order(app, page):
    await choose(page, "gate")
    for text in ("hold on", "second", "third"):
        await ask(page, text)
    for _ in range(2):
        await expect(page.locator(".turn .badge")).to_have_text(["answering", "queued, 1 ahead", "queued, 2 ahead"])
        await expect(page.locator(".turn .markdown")).to_have_text(["two words"])
        await page.reload()
    await page.locator(".turn").nth(1).get_by_role("button", name="Cancel").click()
    await expect(page.get_by_text("cancelling")).to_be_visible()
    app.gate.release(name := page.url.rpartition("/")[2])
    await expect(page.locator(".turn .markdown")).to_have_text(["two words and more", "third"])
    await app.produce(
        {"type": "question", "conversation_id": name, "owner": page.owner, "agent": "echo", "text": "From Kafka"}
    )
    await expect(page.locator(".turn .markdown").last).to_have_text("From Kafka")
    await expect(page.get_by_label("Conversations")).to_contain_text("4 interactions")


async def test_a_citation_opens_its_passage_and_a_conversation_is_renamed_forked_and_deleted(page):
    await page.client.create(name := new_id(), name="Travel costs")
    await page.client.ask(name, "When must expenses be submitted?")
    await ask(page, "How long is parental leave?")
    await ask(page, "When do I apply for it?")
    await expect(page.locator(".turn").last.locator(".rewritten")).to_contain_text("parental leave")
    await press(page, "Rename")
    await page.get_by_role("textbox", name="Rename").fill("Leave")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Conversations")).to_contain_text("Leave")
    await page.get_by_label("Question").focus()
    await picture(page, "talk")
    await page.locator(".cite").first.click()
    await expect(page.get_by_role("dialog")).to_contain_text("leave.md")
    await page.keyboard.press("Escape")
    await press(page, "Fork here")
    await expect(page.locator(".bar")).to_contain_text("1 interaction · ")
    await press(page, "Delete")
    await press(page, "Delete for good")
    await expect(page.get_by_label("Conversations").get_by_role("link")).to_have_count(2)


async def test_a_planner_turn_shows_its_graph_calls_and_second_plan(app, page):
    tools = {
        "orders": step("orders", "list_orders"),
        "each": step("each", "cancel_order", {"o": "${orders}"}, order_id="${o/order_id}"),
    }
    app.model.script = [
        plan(tools["orders"]),
        replan("Nothing is cancelled yet."),
        plan(*tools.values()),
        ACCEPT,
        "| Order | Status |\n|---|---|\n| A100 | **shipped** |",
    ]
    await page.get_by_label("Agent", exact=True).select_option("planner")
    await ask(page, "Cancel all my orders")
    await expect(page.locator('.turn[data-status="answered"] td strong')).to_have_text("shipped")
    await press(page, "Inspect")
    inside = page.get_by_role("dialog")
    await expect(inside).to_contain_text("Planned again: Nothing is cancelled yet.")
    await expect(inside.locator("svg").last.locator("g")).to_have_count(2)
    await inside.locator("summary", has_text="cancel_order(").first.click()
    await expect(inside.locator(".json")).to_contain_text('"arguments"')
    await picture(page, "inspect")
    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="Events").click()
    await expect(page.locator(".events summary", has_text="| Order |")).to_contain_text("answer")
    await picture(page, "events")


@pytest.mark.parametrize("page", [True], indirect=True)
async def test_hostile_text_stays_text_in_every_field(app, page):
    name = HOSTILE + new_id()
    await page.client.create(name, name=HOSTILE)
    await page.client.record(name, HOSTILE, HOSTILE, agent=HOSTILE, attributes={HOSTILE: HOSTILE})
    await app.produce({"type": "question", "conversation_id": name, "text": "a", HOSTILE: 1})
    await page.get_by_label("Conversations").get_by_role("link").click()
    await choose(page, "hostile")
    await ask(page, HOSTILE)
    await expect(page.locator(".markdown strong")).to_have_text("bold")
    assert await page.locator(".markdown a").evaluate_all("links => links.map(link => link.protocol)") == ["http:"]

    async def is_text():
        await expect(page.locator("body")).to_contain_text("<script>window.owned=1</script>")
        assert await page.locator("body script, body img[src=x], .markdown img").count() == 0

    await picture(page, "hostile")
    for opener in (page.locator(".cite"), page.get_by_role("button", name="Inspect").last):
        await opener.click()
        await expect(page.get_by_role("dialog")).to_contain_text("onerror")
        await is_text()
        await page.keyboard.press("Escape")
    for route, shown in (
        (f"c/{quote(name, safe='')}/events", ".events summary"),
        (f"search?q={quote(HOSTILE)}", "mark"),
        ("operate", "td .badge[data-tone=failed]"),
    ):
        await page.goto(f"{app.url}/#/{route}")
        await expect(page.locator(shown).first).to_be_visible()
        await is_text()
    await expect(page.get_by_text("0 conversations not wholly indexed")).to_be_visible()
    await expect(page.get_by_text("Live agents:")).to_contain_text("echo")
    await picture(page, "operate")


async def test_search_highlights_and_filters_and_operating_needs_an_operator(app, page):
    await page.client.ask(new_id(), "A walrus question", agent="echo")
    await page.client.ask(new_id(), "Another walrus", agent="absent", deadline_ms=1)
    await page.get_by_role("link", name="Search").click()
    await page.get_by_label("Search history").fill("walrus")
    await page.keyboard.press("Enter")
    await expect(page.locator(".hit b mark")).to_have_text(["walrus"] * 2)
    await picture(page, "search")
    await page.get_by_label("Show").select_option(label="Failed")
    await expect(page.locator(".hit b")).to_have_text(["Another walrus"])
    await expect(page.get_by_role("link", name="Operate")).to_have_count(0)
    for route, said in (("operate", "operator's key"), ("c/unknown", "no such conversation"), ("c/..", "drops")):
        await page.goto(f"{app.url}/#/{route}")
        await expect(page.locator(".empty")).to_contain_text(said)
    await page.goto(f"{app.url}/docs")
    await page.locator("summary", has_text="/questions").click()
    await expect(page.get_by_text("if_busy")).to_be_visible()


async def test_a_long_conversation_opens_at_its_end_and_pages_back(app, page):
    name = new_id()
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", "Some **words**. " * 30) for n in range(300)))
    await page.goto(f"{app.url}/#/c/{name}")
    await expect(page.get_by_text("Turn 299")).to_be_in_viewport()
    await press(page, "Show earlier turns")
    await expect(page.locator(".question")).to_have_text([f"Turn {n}" for n in range(200, 300)])
    await expect(page.get_by_text("Turn 250")).to_be_in_viewport()


async def test_questions_whose_replies_were_lost_keep_their_order_and_conversation_and_are_asked_once(app, page):
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    first, other = new_id(), new_id()
    for name in (first, other):
        await page.client.create(name)
    await page.goto(f"{app.url}/#/c/{first}")
    await choose(page, "echo")
    await page.route("**/questions?", lose_the_reply)
    for text in ("one", "two", "three"):
        await ask(page, text)
    await page.goto(f"{app.url}/#/c/{other}")
    await expect(page.locator(".unsent span")).to_have_text(["one", "two", "three"])
    await expect(page.get_by_label("Question")).to_have_value("")
    await picture(page, "unsent")
    await page.get_by_role("button", name="Discard").last.click()
    await page.unroute_all(behavior="wait")
    await press(page, "Send again")
    await page.goto(f"{app.url}/#/c/{first}")
    await expect(page.locator('.turn[data-status="answered"] .question')).to_have_text(["one", "two"])
    assert [(await page.client.conversation(name)).num_interactions for name in (first, other)] == [2, 0]


async def test_leaving_while_a_first_question_is_sent_stays_left_and_keeps_the_agent(app, page):
    held = asyncio.Queue()
    await page.client.create(other := new_id())
    await choose(page, "echo")
    await page.get_by_label("Agent", exact=True).select_option("…")
    await page.keyboard.press("Escape")
    await expect(page.get_by_label("Agent", exact=True)).to_have_value("echo")
    await page.route("**/questions?", held.put)
    await ask(page, "A slow start")
    sending = await asyncio.wait_for(held.get(), 30)
    await page.goto(f"{app.url}/#/c/{other}")
    await expect(page.locator(".bar h1")).to_have_text(other)
    await sending.continue_()
    await expect(page.get_by_label("Conversations")).to_contain_text("A slow start")
    assert page.url.endswith(other)


async def test_a_queue_longer_than_a_page_is_shown_from_its_head(app, page):
    await page.client.send(name := new_id(), "hold on", agent="gate")
    await asyncio.gather(*(page.client.send(name, f"Question {n}", agent="gate") for n in range(55)))
    await page.goto(f"{app.url}/#/c/{name}")
    await expect(page.locator(".turn .badge")).to_have_text(
        ["answering"] + [f"queued, {n} ahead" for n in range(1, 56)]
    )
    await expect(page.locator(".turn .markdown")).to_have_text(["two words"])
    app.gate.release(name)


async def test_a_broken_stream_says_why_and_a_hidden_tab_lets_go_of_it_and_catches_up(app, page):
    def set_hidden(hidden):
        return page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    await page.client.create(name := new_id())
    problem = 'data: {"type": "problem", "detail": "Kafka is away"}\n\n'
    await page.route("**/stream?", lambda route: route.fulfill(body=problem))
    await page.goto(f"{app.url}/#/c/{name}")
    await expect(page.locator(".bar")).to_contain_text("Kafka is away")
    await page.unroute_all(behavior="wait")
    await page.client.send(name, "hold on", agent="gate")
    await expect(page.locator(".turn .markdown")).to_have_text(["two words"])
    async with page.expect_event("requestfailed", lambda sent: "/stream" in sent.url):
        await set_hidden(True)
    app.gate.release(name)
    await page.client.ask(name, "Meanwhile", agent="echo")
    await set_hidden(False)
    await expect(page.locator(".turn .markdown")).to_have_text(["two words and more", "Meanwhile"])


async def test_an_event_that_overtakes_the_last_page_of_events_is_shown(app, page):
    name = new_id()
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", "Words") for n in range(205)))
    await page.goto(f"{app.url}/#/c/{name}/events")
    await expect(page.locator(".events summary")).to_have_count(200)

    async def overtake(route):
        stale = await route.fetch()
        await page.client.record(name, "The overtaker", "Words")
        await expect(page.locator(".bar")).to_contain_text("206 interactions")
        await route.fulfill(response=stale)

    await page.route("**/events?*", overtake, times=1)
    await press(page, "Show later events")
    await expect(page.locator(".events summary").last).to_contain_text("The overtaker")


async def test_a_list_of_citations_is_linked_only_if_each_has_a_source(app, page):
    sources = [Source(index="books", document_id=name) for name in "ab"]
    await page.client.record(name := new_id(), "A question", "Yes [1, 2]. Scores were [2, 7].", sources=sources)
    await page.goto(f"{app.url}/#/c/{name}")
    await expect(page.locator(".markdown .cite")).to_have_text(["1", "2"])
    await expect(page.locator(".markdown")).to_contain_text("[2, 7]")


async def test_markdown_keeps_all_of_an_answers_text(app, page):
    pre = '<pre tabindex="0">{}</pre>'.format
    for text, drawn in {
        "- Run:\n  ```\n  a\n\n      b\n  ```\n- Stop\n\nEnd": "<ul><li><p>Run:</p>"
        + pre("a\n\n    b")
        + "</li><li><p>Stop</p></li></ul><p>End</p>",
        "Call handlers[name](event).": "<p>Call handlers[name](event).</p>",
        "```a `b` c``` and\nmore": "<p><code>a `b` c</code> and\nmore</p>",
        "````\n```\na\n```\n````\nEnd": pre("```\na\n```") + "<p>End</p>",
        "| a |\n|---|\n| b \\| c |": '<table><thead><tr><th scope="col">a</th></tr></thead>'
        "<tbody><tr><td>b | c</td></tr></tbody></table>",
    }.items():
        await page.client.record(name := new_id(), "A question", text)
        await page.goto(f"{app.url}/#/c/{name}")
        await expect(page.locator(".markdown")).to_have_js_property("innerHTML", drawn)


async def test_a_customer_is_offered_only_what_they_may_do_and_rates_an_answer(app, page):
    await press(page, "Sign out")
    await page.get_by_label("API key").fill((await app.client.customer_token(page.owner)).token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Agent", exact=True).locator("option")).to_have_text(["echo"])
    await ask(page, "Hello")
    await press(page, "Bad")
    await expect(page.locator(".turn .badge")).to_have_text(["rated -1"])
    await expect(page.locator("main button")).to_have_text(["Rename", "Delete", "Good", "Bad", "Send"])


async def test_a_turn_shows_its_approval_and_staff_decide_it(app, page):
    name = new_id()
    first = await page.client.ask(name, "W1", agent="clerk")
    await page.goto(f"{app.url}/#/c/{name}")
    await expect(page.get_by_text("The staff must decide.")).to_be_visible()
    await app.client.decide(first.interaction_id, "approve", actor="sue")
    await expect(page.get_by_text("By sue.")).to_be_visible()
    await expect(page.get_by_text("Refunded.")).to_be_visible()
    second = await page.client.ask(name, "W2", agent="clerk")
    await page.get_by_role("link", name="See what is asked").click()
    card = page.get_by_label(f"Approval {second.interaction_id}")
    await expect(card).to_contain_text('"order": "W2"')
    await expect(card.get_by_role("button")).to_have_count(0)

    key, _ = await Keys(app.store.config).create("sam", (), role="staff", serves=["*"])
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")
    await card.get_by_label("Reason").fill("Too late")
    await picture(page, "approvals")
    await card.get_by_role("button", name="Reject").click()
    await expect(card).to_contain_text("By sam: Too late")
    resumed = (await app.client.approval(second.interaction_id)).resumed_as
    assert (await page.client.wait(resumed)).response == "Not refunded: Too late"
