"""Reading answers, as they stream and afterwards, by eye and by keyboard; finding and inspecting them."""

import asyncio
import re
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.e2e.service.console.kit import (
    HOSTILE,
    PHONE,
    ask,
    choose,
    picture,
    press,
    question_box,
    select_text,
    selection,
    show_answer,
    visit,
)
from tests.stack import new_id
from tests.unit.agents.planner.kit import ACCEPT, plan, replan, step
from turnlog import Source

# Each text, and its elements as tags with no attributes.
MARKDOWN = {
    "| a | b |\n|:-:|-:|\n| c \\| d | e<br>f |": "<table><thead><tr><th>a</th><th>b</th></tr></thead>"
    "<tbody><tr><td>c | d</td><td>e<br>f</td></tr></tbody></table>",
    "1. a\n\n2. b\n\n3. c": "<ol><li><p>a</p></li><li><p>b</p></li><li><p>c</p></li></ol>",
    "1. a\n   - b\n2. c": "<ol><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>",
    "***both*** __bold__ ~~gone~~": "<p><em><strong>both</strong></em> <strong>bold</strong> <s>gone</s></p>",
    "- [x] done\n- [ ] open": "<ul><li><input><p>done</p></li><li><input><p>open</p></li></ul>",
    "привет_мир_тест": "<p>привет_мир_тест</p>",
    "Call handlers[name](event) in setup.py.": "<p>Call handlers[name](event) in setup.py.</p>",
    "[1]: Handbook": "<p>[1]: Handbook</p>",
    "- Run:\n  ```\n  a\n\n      b\n  ```": "<ul><li><p>Run:</p><pre>a\n\n    b</pre></li></ul>",
    "````\n```\na\n```\n````\nEnd": "<pre>```\na\n```</pre><p>End</p>",
    ">" * 150 + " deep": "<p>" + "&gt;" * 150 + " deep</p>",
    "*a " * 9000 + "a* " * 9000: "<p>" + "*a " * 9000 + "a* " * 9000 + "</p>",
}
WIDE_TABLE = "|" + "Quarter|" * 12 + "\n|" + "-:|" * 12 + "\n|" + "1 234 567.89|" * 11 + "the last|"


async def test_common_forms_of_markdown_are_drawn_and_keep_all_their_text(page):
    name = new_id()
    await asyncio.gather(*(page.client.record(name, "A question", text) for text in MARKDOWN))
    await visit(page, f"c/{name}")
    await expect(page.locator(".markdown")).to_have_count(len(MARKDOWN))
    drawn = await page.locator(".markdown").evaluate_all("all => all.map(each => each.innerHTML)")
    bare = [re.sub(r"</?(div|span)>", "", re.sub(r"<(\w+) [^>]*>", r"<\1>", html)) for html in drawn]
    assert bare == list(MARKDOWN.values())
    assert await page.locator(".task input").evaluate_all("all => all.map(box => box.checked)") == [True, False]
    await expect(page.locator(".markdown th").first).to_have_css("text-align", "center")


async def test_links_of_every_form_lead_where_they_say(page):
    links = ["https://a.example/x", "https://b.example/", "https://c.example/A_(b)", "https://d.example/A_(b)"]
    await show_answer(page, 'See {}. Or [this]({} "Title"), [that]({}), ({}) or www.example.com'.format(*links))
    found = await page.locator(".markdown a").evaluate_all("all => all.map(link => link.href)")
    assert found == [*links, "http://www.example.com/"]


async def test_a_passage_is_markdown_and_a_list_of_citations_is_linked_only_if_each_has_a_source(page):
    sources = [Source(index="books", document_id=name, text="A **bold** claim") for name in "ab"]
    await show_answer(page, "Yes [1, 2]. Scores were [2, 7].", sources=sources)
    await expect(page.locator(".markdown .cite")).to_have_text(["1", "2"])
    await expect(page.locator(".markdown")).to_contain_text("[2, 7]")
    await page.locator(".cite").first.click()
    await expect(page.locator("dialog strong")).to_have_text("bold")


async def test_a_wide_table_scrolls_and_a_phone_gives_the_transcript_most_of_its_screen(page):
    steps = "## Steps\n\n1. Open `settings`\n   - Choose **Billing**\n\n2. Pay\n\n- [x] Sent\n- [ ] Paid\n\n> Note"
    await show_answer(page, f"{steps}\n\n{WIDE_TABLE}\n\n```\n{'print(1); ' * 30}\n```")
    await picture(page, "markdown")
    number, last = page.locator("td span").first, page.get_by_text("the last")
    for size in ({"width": 1280, "height": 760}, PHONE):
        await page.set_viewport_size(size)
        await page.locator(".markdown .table").hover()
        await page.mouse.wheel(5000, 0)
        await expect(last).to_be_in_viewport(ratio=0.9)
        assert (await number.bounding_box())["height"] < 30
    assert (await page.locator(".transcript").bounding_box())["height"] > 0.75 * PHONE["height"]
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    await press(page, "More")
    await expect(page.get_by_role("button", name="Rename")).to_be_in_viewport()
    await press(page, "Menu")
    await picture(page, "menu")
    await page.get_by_role("link", name="Search").click()
    await expect(page.get_by_label("Pages")).to_be_hidden()


async def test_hebrew_and_arabic_read_from_the_right_even_after_a_latin_word(page):
    text = "iPhone הוא טלפון של Apple\n\n- Kafka هو نظام رسائل\n\nThe word שלום means peace in Hebrew."
    await show_answer(page, text, question="OpenSearch מה זה?")
    blocks = page.locator(".question, .markdown > *")
    directions = await blocks.evaluate_all("all => all.map(each => getComputedStyle(each).direction)")
    assert directions == ["rtl", "rtl", "rtl", "ltr"]
    await question_box(page).fill("Kafka מה זה?")
    await expect(question_box(page)).to_have_css("direction", "rtl")
    await picture(page, "right-to-left")


async def test_a_streaming_answer_keeps_the_selection_the_focus_and_a_code_blocks_scroll(app, page):
    await choose(page, "dictation")
    await ask(page, "Go on")
    say, code = app.dictation.queue.put_nowait, page.locator(".markdown pre")
    say(f"```\n{'wide ' * 100}\n```\n\nChosen words")
    await expect(page.locator(".markdown p")).to_have_text("Chosen words")
    await code.evaluate("element => { element.focus(); element.scrollLeft = 200; }")
    await select_text(page.locator(".markdown p"))
    for more, shown in (
        (" and **more**", ".markdown strong"),
        ("\n\n- last", ".markdown li"),
        (None, "[aria-pressed]"),
    ):
        say(more)
        await expect(page.locator(shown).first).to_be_visible()
        assert await selection(page) == "Chosen words"
        assert await code.evaluate("element => [element === document.activeElement, element.scrollLeft]") == [True, 200]


async def test_a_long_conversation_opens_at_its_end_and_pages_back_by_a_few_keys(page):
    name = new_id()
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", "Some **words**. " * 30) for n in range(100)))
    await visit(page, f"c/{name}")
    await expect(page.get_by_text("Turn 99")).to_be_in_viewport()
    await question_box(page).focus()
    for _ in range(7):
        await page.keyboard.press("Shift+Tab")
    await expect(page.get_by_role("button", name="Show earlier turns")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator(".question")).to_have_text([f"Turn {n}" for n in range(100)])
    await expect(page.get_by_text("Turn 50")).to_be_in_viewport()
    await expect(page.locator(".turn").nth(49)).to_be_focused()
    await page.keyboard.press("Home")
    await page.keyboard.press("ArrowDown")
    await expect(page.locator(".turn").nth(1)).to_be_focused()


async def test_a_queue_longer_than_a_page_is_shown_from_its_head(app, page):
    await page.client.send(name := new_id(), "hold on", agent="gate")
    await asyncio.gather(*(page.client.send(name, f"Question {n}", agent="gate") for n in range(55)))
    await visit(page, f"c/{name}")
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
    await visit(page, f"c/{name}")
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


async def test_an_event_that_overtakes_the_last_page_of_events_is_shown(page):
    name = new_id()
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", "Words") for n in range(205)))
    await visit(page, f"c/{name}/events")
    await expect(page.locator(".events summary")).to_have_count(200)

    async def overtake(route):
        stale = await route.fetch()
        await page.client.record(name, "The overtaker", "Words")
        await expect(page.locator(".bar")).to_contain_text("206 interactions")
        await route.fulfill(response=stale)

    await page.route("**/events?*", overtake, times=1)
    await press(page, "Show later events")
    await expect(page.locator(".events summary").last).to_contain_text("The overtaker")


@pytest.mark.parametrize("page", [True], indirect=True)
async def test_hostile_text_stays_text_in_every_field(app, page):
    name, usage = HOSTILE + new_id(), {"model": HOSTILE, "usage": {"prompt_tokens": 1}}
    await page.client.create(name, name=HOSTILE)
    await page.client.record(name, HOSTILE, HOSTILE, agent=HOSTILE, attributes={HOSTILE: HOSTILE}, **usage)
    await app.produce({"type": "question", "conversation_id": name, "text": "a", HOSTILE: 1})
    await page.get_by_label("Conversations").get_by_role("link").click()
    await expect(page.locator(".turn")).to_have_count(1)
    await choose(page, "hostile")
    await ask(page, HOSTILE)
    await expect(page.locator(".markdown strong")).to_have_text("bold")
    assert await page.locator(".markdown a").evaluate_all("links => links.map(link => link.protocol)") == ["http:"]

    async def is_text():
        await expect(page.locator("body")).to_contain_text("<script>window.owned=1</script>")
        assert await page.locator("body script, body img[src=x], .markdown img").count() == 0

    for opener in (page.locator(".cite"), page.get_by_role("button", name="Inspect").last):
        await opener.click()
        await expect(page.get_by_role("dialog")).to_contain_text("onerror")
        await is_text()
        await page.keyboard.press("Escape")
    for route, shown in (
        (f"c/{quote(name, safe='')}/events", ".events summary"),
        (f"search?q={quote(HOSTILE)}", "mark"),
        ("operate", "[aria-label=Rejections] .badge"),
    ):
        await visit(page, f"{route}")
        await expect(page.locator(shown).first).to_be_visible()
        await is_text()
    await expect(page.get_by_text("0 conversations not wholly indexed")).to_be_visible()
    await visit(page, "usage?by=agent")
    await expect(page.locator(".usage")).to_be_visible()
    await is_text()


async def test_a_hit_is_markdown_names_its_conversation_and_opens_at_its_turn(page):
    await page.client.create(name := new_id(), name="Arctic animals")
    found = "Filler. " * 200 + "\n\n" + "More filler. " * 100 + "A **walrus** has tusks."
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", found if n == 20 else "No.") for n in range(130)))
    await visit(page, "search?q=walrus")
    await expect(page.locator(".hit strong mark")).to_be_in_viewport()
    await expect(page.locator(".hit footer")).to_contain_text("Arctic animals")
    await page.locator(".hit").click()
    marked = page.locator(".turn[aria-current]")
    await expect(marked.locator(".question")).to_have_text("Turn 20")
    await expect(marked.locator(".question")).to_be_in_viewport()
    await picture(page, "marked")
    await page.client.record(name, "Turn 130", "No.")
    await expect(page.locator(".bar")).to_contain_text("131 interactions")
    await expect(page.locator(".turn")).to_have_count(71)
    for count in (121, 131):
        await press(page, "Show later turns")
        await expect(page.locator(".turn")).to_have_count(count)
    await expect(page.locator(".question")).to_have_text([f"Turn {n}" for n in range(131)])


async def test_a_search_can_be_repeated_and_filtered_and_finds_a_failure_that_inspect_explains(page):
    await page.client.ask(new_id(), "A walrus question", agent="echo")
    await visit(page, "search?q=walrus")
    await expect(page.locator(".hit b mark")).to_have_text(["walrus"])
    failed = await page.client.ask(new_id(), "Another walrus", agent="absent", deadline_ms=1)
    await press(page, "Search")
    await expect(page.locator(".hit b mark")).to_have_text(["walrus"] * 2)
    await picture(page, "search")
    await page.get_by_label("Show").select_option(label="Failed")
    await expect(page.locator(".hit b")).to_have_text(["Another walrus"])
    word = max(re.findall("[a-z]+", failed.error), key=len)
    await visit(page, f"search?q={word}")
    await expect(page.locator(".hit .notice mark").first).to_have_text(word)
    await page.locator(".hit").click()
    await press(page, "Inspect")
    await expect(page.get_by_role("dialog")).to_contain_text(f"{failed.error_code} {failed.error}")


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
    await choose(page, "planner")
    await ask(page, "Cancel all my orders")
    await expect(page.locator('.turn[data-status="answered"] td strong')).to_have_text("shipped")
    await press(page, "Inspect")
    inside = page.get_by_role("dialog")
    await expect(inside).to_contain_text("Planned again: Nothing is cancelled yet.")
    await expect(inside.locator("svg").last.locator("g")).to_have_count(2)
    await expect(inside.locator("summary", has_text='cancel_order("A100")')).to_contain_text("failed")
    await expect(inside).to_contain_text("order A100 has been shipped")
    await inside.locator("summary", has_text="cancel_order(").first.click()
    await expect(inside.locator(".json")).to_contain_text('"arguments"')
    await picture(page, "inspect")
    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="Events").click()
    await expect(page.locator(".events summary", has_text="| Order |")).to_contain_text("answer")
    await expect(page.locator(".events summary", has_text="tool_finished").first).to_contain_text("list_orders")
    await picture(page, "events")


async def test_inspect_says_that_an_answer_is_withheld(page):
    removed = Source(index="pay", document_id="salaries", attributes={"restricted": True})
    await show_answer(page, "It is 91000.", sources=[removed])
    await press(page, "Inspect")
    await expect(page.locator("dialog .badge")).to_have_text(["withheld"])
    await expect(page.get_by_role("dialog")).to_contain_text("has since been removed")
