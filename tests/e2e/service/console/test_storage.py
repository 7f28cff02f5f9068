"""What the browser keeps: it is shared safely between tabs, and goes with its conversation or its user."""

import json
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tests.e2e.service.console.kit import Held, ask, choose, press, question_box, show_answer, sign_in, switch_to, visit
from tests.stack import new_id


@asynccontextmanager
async def duplicate_of(page):
    """A second tab, which like a duplicated one begins with a copy of the first one's session storage."""
    async with page.expect_popup() as opening:
        await page.evaluate("void open(location.href)")
    async with await opening.value as tab:
        await expect(question_box(tab)).to_be_visible()
        yield tab


def kept(page):
    return page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def refuse(route):
    return route.fulfill(status=403, body=json.dumps({"detail": "not today"}))


async def test_a_duplicated_tab_begins_a_conversation_of_its_own(page):
    await choose(page, "echo")
    await question_box(page).fill("Half a thought")
    async with duplicate_of(page) as tab:
        for each, text in ((page, "About trains"), (tab, "About ferries")):
            await ask(each, text)
            await expect(each.locator(".markdown").last).to_have_text(text)
        assert tab.url != page.url


async def test_two_tabs_send_the_same_unsent_questions_once_and_in_order(page):
    await choose(page, "echo")
    name = await show_answer(page, "Hello")
    async with duplicate_of(page) as tab:
        async with Held(page.context, "**/questions?"):
            texts = []
            for each, text in ((page, "one"), (tab, "two"), (page, "three")):
                await ask(each, text)
                texts.append(text)
                for shown in (page, tab):
                    await expect(shown.locator(".unsent li")).to_have_text(texts)
        for each in (page, tab):
            await expect(each.locator(".markdown")).to_have_text(["Hello", *texts])
            await expect(each.locator(".unsent")).to_be_empty()
    assert (await page.client.conversation(name)).num_interactions == 4


async def test_a_refusal_goes_with_its_question_when_another_tab_discards_that(page):
    await choose(page, "echo")
    await show_answer(page, "Hello")
    async with duplicate_of(page) as tab:
        await page.context.route("**/questions?", refuse)
        await ask(page, "Refused")
        for each in (page, tab):
            await expect(each.locator(".unsent header")).to_contain_text("Not today")
        await press(tab, "Discard")
        await expect(page.locator(".unsent")).to_be_empty()
        await page.context.unroute_all(behavior="wait")
        await tab.route("**/questions?", lambda route: route.abort())
        await ask(tab, "Left behind")
    await expect(page.locator(".markdown")).to_have_text(["Hello", "Left behind"])


async def test_deleting_a_conversation_deletes_its_draft_and_its_unsent_questions(page):
    name = await show_answer(page, "Hello")
    await page.route("**/questions?", refuse)
    await ask(page, "Private question")
    await expect(page.locator(".unsent header")).to_contain_text("Not today")
    await question_box(page).fill("Private draft")
    await press(page, "Delete")
    await press(page, "Delete for good")
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    left = await kept(page)
    assert ("Private" in left, name in left) == (False, False)


@pytest.mark.parametrize("is_open", [True, False])
async def test_the_draft_of_a_conversation_that_was_deleted_elsewhere_is_shown_one_last_time(page, is_open):
    name = await show_answer(page, "Hello")
    await question_box(page).fill("Private draft")
    if not is_open:
        await visit(page, "notes")
        await expect(page.locator(".bar h1")).to_have_text("Notes")
    await page.client.delete(name)
    if not is_open:
        await visit(page, f"c/{name}")
    await expect(page.locator(".view")).to_contain_text("Private draft")
    assert "Private" not in await kept(page)


async def test_staff_keep_no_reply_to_a_deleted_conversation(app, page):
    await page.client.send(name := new_id(), "I want a person", agent="human")
    await switch_to(page, await app.key("sam", role="staff", serves=["*"]))
    await visit(page, f"queue/{name}")
    await expect(page.locator(".question")).to_have_text("I want a person")
    await page.get_by_role("textbox", name="Reply").fill("Private reply")
    await page.client.delete(name)
    await expect(page.get_by_text("This conversation was deleted")).to_be_visible()
    assert "Private" not in await kept(page)


async def test_drafts_outlive_a_key_that_expires_unless_someone_else_signs_in(app, page):
    async def renew_as(owner):
        await page.evaluate("sessionStorage.setItem('turnlog-key', 'expired')")
        await sign_in(page, await app.key(owner))

    await question_box(page).fill("Private draft")
    await renew_as(page.owner)
    await expect(question_box(page)).to_have_value("Private draft")
    await renew_as(new_id())
    assert "Private" not in await kept(page)


async def test_a_store_under_another_path_of_the_same_origin_is_not_sent_this_ones_questions(page):
    async def proxy(route):
        await route.fulfill(response=await route.fetch(url=route.request.url.replace("/other/", "/")))

    await page.route("**/other/**", proxy)
    await page.route("**/questions?", lambda route: route.abort())
    await ask(page, "For the first store")
    await expect(page.locator(".unsent li")).to_have_count(1)
    await page.goto(f"{page.base}/other/")
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    assert await page.locator(".unsent li").count() == 0
