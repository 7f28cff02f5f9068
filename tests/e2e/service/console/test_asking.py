"""Asking and changing things: no words are lost, misplaced or sent twice, however the server behaves."""

import asyncio
import re

from playwright.async_api import expect

from tests.e2e.service.console.kit import (
    Held,
    answer_dialog,
    ask,
    choose,
    picture,
    press,
    question_box,
    show_answer,
    visit,
)
from tests.stack import new_id


async def test_questions_queue_survive_a_reload_and_resolve_in_order(app, page):
    await choose(page, "gate")
    for text in ("hold on", "second", "third"):
        await ask(page, text)
    await expect(page.locator(".turn")).to_have_count(3)
    for _ in range(2):
        await expect(page.locator(".turn .badge")).to_have_text(["answering", "queued, 1 ahead", "queued, 2 ahead"])
        await expect(page.locator(".turn .markdown")).to_have_text(["two words"])
        await page.reload()
    await page.locator(".turn").nth(1).get_by_role("button", name="Cancel").press("Enter")
    await expect(page.get_by_text("cancelling")).to_be_visible()
    app.gate.release(name := page.url.rpartition("/")[2])
    await expect(page.locator(".turn .markdown")).to_have_text(["two words and more", "third"])
    await expect(page.locator(".turn").nth(1)).to_be_focused()
    await app.produce(
        {"type": "question", "conversation_id": name, "owner": page.owner, "agent": "echo", "text": "From Kafka"}
    )
    await expect(page.locator(".turn .markdown").last).to_have_text("From Kafka")
    await expect(page.get_by_label("Conversations")).to_contain_text("4 interactions")


async def test_questions_to_a_frozen_server_are_shown_outlive_a_reload_and_are_sent_once(page):
    await choose(page, "echo")
    async with Held(page, "**/v1/**"):
        for text in ("one", "two", "three"):
            await ask(page, text)
        await expect(page.locator(".unsent li")).to_have_text(["one", "two", "three"])
        await page.reload()
        await expect(page.locator(".unsent li")).to_have_text(["one", "two", "three"])
    await expect(page.locator('.turn[data-status="answered"] .question')).to_have_text(["one", "two", "three"])
    await expect(page.locator(".bar h1")).to_have_text("one")
    await expect(page.locator(".unsent")).to_be_empty()
    assert [each.num_interactions for each in (await page.client.conversations()).items] == [3]


async def test_questions_whose_replies_were_lost_keep_their_conversation_and_their_notice_goes_by_itself(page):
    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await page.client.create(other := new_id())
    first = await show_answer(page, "Hello")
    await choose(page, "echo")
    await page.route("**/questions?", lose_the_reply)
    async with Held(page, "**/questions?"):
        for text in ("one", "two", "three"):
            await ask(page, text)
        await visit(page, f"c/{other}")
        await expect(page.locator(".bar h1")).to_have_text(other)
    await expect(page.locator(".unsent header")).to_contain_text(f"Not yet confirmed in {first}")
    await picture(page, "unsent")
    await page.get_by_role("button", name="Discard").last.click()
    await page.unroute_all(behavior="wait")
    await expect(page.locator(".unsent")).to_be_empty()
    assert [item.input for item in (await page.client.history(first)).items] == ["A question", "one", "two"]
    assert (await page.client.conversation(other)).num_interactions == 0


async def test_after_a_failed_first_send_a_new_conversation_is_a_new_one(page):
    await choose(page, "echo")
    await page.route("**/questions?", lambda route: route.abort())
    await ask(page, "First")
    await expect(page.locator(".unsent")).to_contain_text("cannot be reached")
    await page.get_by_role("link", name="New conversation").click()
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    await ask(page, "Second")
    await page.unroute_all(behavior="wait")
    await expect(page.locator(".question")).to_have_text(["Second"])
    await expect(page.get_by_label("Conversations").get_by_role("link", name="First")).to_contain_text("1 interaction")
    await expect(page.locator(".bar h1")).to_have_text("Second")


async def test_a_refused_question_says_why_and_can_be_edited_and_asked_elsewhere(page):
    name = await show_answer(page, "Hello")
    await choose(page, "echo")
    async with Held(page, "**/questions?"):
        await ask(page, "Careful words")
        await page.client.delete(name)
    await expect(page.locator(".unsent header")).to_contain_text("was deleted")
    await press(page, "Edit")
    await expect(question_box(page)).to_have_value("Careful words")
    await press(page, "Send")
    await expect(page.locator(".markdown")).to_have_text("Careful words")
    await expect(page.locator(".unsent")).to_be_empty()


async def test_each_conversation_keeps_its_own_draft_through_a_reload(page):
    names = []
    for draft in ("For the first", "For the second"):
        names.append(await show_answer(page, "Hello"))
        await expect(question_box(page)).to_have_value("")
        await question_box(page).fill(draft)
    await page.reload()
    await expect(question_box(page)).to_have_value("For the second")
    await visit(page, f"c/{names[0]}")
    await expect(question_box(page)).to_have_value("For the first")


async def test_a_failed_rename_keeps_the_name_for_another_try(page):
    name = await show_answer(page, "Hello")
    await page.route(
        f"**/{name}?", lambda route: route.abort() if route.request.method == "PATCH" else route.fallback()
    )
    await press(page, "Rename")
    await answer_dialog(page, "A careful name")
    await expect(page.get_by_role("dialog")).to_contain_text("cannot be reached")
    await picture(page, "rename")
    await page.unroute_all(behavior="wait")
    await press(page, "Save")
    await expect(page.get_by_label("Conversations")).to_contain_text("A careful name")
    await expect(page.get_by_role("button", name="Rename")).to_be_focused()


async def test_a_double_click_does_a_thing_once(app, page):
    def double_click(name):
        return page.get_by_role("button", name=name, exact=True).first.dblclick()

    name, searches = new_id(), []
    await asyncio.gather(*(page.client.record(name, f"Turn {n}", "Words") for n in range(45)))
    await press(page, "Sign out")
    await page.get_by_label("API key").fill(await app.key(page.owner))
    await double_click("Sign in")
    await expect(page.get_by_text("Start a conversation")).to_be_visible()
    page.on("request", lambda sent: "/v1/search" in sent.url and searches.append(sent.url))
    await visit(page, "search")
    await double_click("Show more")
    await expect(page.locator(".hit")).to_have_count(40)
    # A second session would have searched too.
    assert len(searches) == 2
    await visit(page, f"c/{name}")
    for opener in ("Inspect", "Delete"):
        await double_click(opener)
        await expect(page.locator("dialog")).to_have_count(1)
        await page.keyboard.press("Escape")
    async with Held(page, "**/fork?"):
        await double_click("Fork")
        await press(page, "Fork")
    await expect(page.locator(".bar h1")).to_have_text(f"Fork of {name}")
    assert len((await page.client.conversations()).items) == 2


async def test_a_slow_inspect_or_fork_does_not_take_over_another_page(page):
    await show_answer(page, "Hello")
    async with Held(page, "**/v1/interactions/**") as inspecting, Held(page, "**/fork?"):
        await press(page, "Fork")
        await press(page, "Inspect")
        await inspecting.reached.wait()
        await visit(page, "search")
    await expect(page.get_by_label("Conversations")).to_contain_text("Fork of")
    await expect(page.locator(".bar h1")).to_have_text("Search")
    await expect(page.locator("dialog")).to_have_count(0)


async def test_the_sidebar_keeps_up_while_each_reply_is_overtaken_by_more_writes(page):
    name = await show_answer(page, "Hello")

    async def overtake(route):
        reply = await route.fetch()
        await page.client.record(name, "More", "Words")
        count = (await page.client.conversation(name)).num_interactions
        await expect(page.locator(".turn").nth(count - 1)).to_be_attached()
        await route.fulfill(response=reply)

    await page.route("**/v1/conversations?*", overtake)
    await page.client.record(name, "More", "Words")
    await expect(page.get_by_label("Conversations")).to_contain_text(re.compile(r"([3-9]|\d\d) interactions"))
    await page.unroute_all(behavior="wait")


async def test_a_citation_opens_its_passage_and_a_conversation_is_renamed_forked_and_deleted(page):
    await page.client.create(name := new_id(), name="Travel costs")
    await page.client.ask(name, "When must expenses be submitted?")
    await ask(page, "How long is parental leave?")
    await ask(page, "When do I apply for it?")
    await expect(page.locator(".turn").last.locator(".rewritten")).to_contain_text("parental leave")
    await press(page, "Rename")
    await answer_dialog(page, "Leave")
    await expect(page.get_by_label("Conversations")).to_contain_text("Leave")
    await question_box(page).focus()
    await picture(page, "talk")
    await page.locator(".cite").first.click()
    await expect(page.get_by_role("dialog")).to_contain_text("leave.md")
    await page.keyboard.press("Escape")
    await press(page, "Fork here")
    await expect(page.locator(".bar")).to_contain_text("Fork of Leave1 interaction · ")
    await expect(page.locator(".bar p")).to_contain_text("forked from Leave")
    await expect(page.get_by_label("Conversations").locator(".badge")).to_have_text(["fork"])
    await press(page, "Delete")
    await expect(page.get_by_role("dialog", name="Delete “Fork of Leave”?")).to_contain_text("a fork of “Leave”")
    await picture(page, "delete")
    await press(page, "Delete for good")
    await expect(page.get_by_label("Conversations").get_by_role("link")).to_have_count(2)


async def test_the_picker_has_the_agents_of_other_processes_and_a_mistyped_one_is_not_answering(app, page):
    picker = page.get_by_label("Agent", exact=True)
    await expect(picker).to_contain_text("dictation")
    await choose(page, "…")
    await page.keyboard.press("Escape")
    await expect(picker).to_have_value("search")
    await choose(page, "…")
    await answer_dialog(page, "ecoh")
    await expect(picker.locator("option:checked")).to_have_text("ecoh (not running)")
    await ask(page, "Anyone?")
    await expect(page.locator(".turn .badge")).to_have_text(["waiting for its agent"])
    await expect(page.locator(".turn .notice")).to_contain_text("serve the agent “ecoh”")
    await picture(page, "unserved")


async def test_files_go_with_a_question_and_come_back_as_a_picture_or_a_download(page):
    def attach(name, media_type, data):
        return page.locator("input[type=file]").set_input_files({"name": name, "mimeType": media_type, "buffer": data})

    image, html = await page.screenshot(), b"<script>window.owned=1</script>"
    await choose(page, "sizes")
    await page.route("**/attachments?*", lambda route: route.abort(), times=1)
    await attach("lost.txt", "text/plain", b"Words")
    await expect(page.locator(".composer")).to_contain_text("lost.txt is not attached")
    await ask(page, "What are these?")
    await expect(page.locator(".toast")).to_contain_text("Remove it to send without it")
    await press(page, "Remove lost.txt")
    for file, shown in ((("screen.png", "image/png", image), "kB"), (("été #1.html", "text/html", html), "31 bytes")):
        await attach(*file)
        await expect(page.locator(".composer .chip").last).to_contain_text(shown)
    await page.reload()
    await expect(page.locator(".composer .chip")).to_have_count(2)
    await picture(page, "attaching")
    await press(page, "Send")
    await expect(page.locator(".markdown")).to_have_text(f"screen.png has {len(image)} bytes, été #1.html has 31 bytes")
    async with page.expect_download() as saving:
        await page.get_by_role("button", name="été #1.html").click()
    saved = await saving.value
    assert (saved.suggested_filename, (await saved.path()).read_bytes()) == ("été #1.html", html)
    await picture(page, "attached")
    await page.get_by_role("button", name="screen.png").click()
    await expect(page.get_by_role("img", name="screen.png")).to_have_js_property("width", 1180)


async def test_a_file_is_pasted_or_dropped_anywhere_on_a_conversation(page):
    def carrying(name, text=""):
        return page.evaluate_handle(
            """([name, text]) => {
              const data = new DataTransfer();
              data.items.add(new File(["12345"], name));
              if (text) data.setData("text/plain", text);
              return data;
            }""",
            [name, text],
        )

    async def paste(data):
        event = "new ClipboardEvent('paste', { clipboardData, bubbles: true, cancelable: true })"
        await question_box(page).evaluate(f"(box, clipboardData) => box.dispatchEvent({event})", data)

    await choose(page, "sizes")
    await show_answer(page, "Hello")
    await paste(await carrying("cells.png", "1\t2"))
    await paste(await carrying("pasted.txt"))
    await expect(page.locator(".composer .chip")).to_contain_text(["5 bytes"])
    await page.locator(".markdown").dispatch_event("drop", {"dataTransfer": await carrying("dropped.txt")})
    await expect(page.locator(".composer .chip")).to_contain_text(["5 bytes"] * 2)
    await ask(page, "What are these?")
    await expect(page.locator(".markdown").last).to_have_text("pasted.txt has 5 bytes, dropped.txt has 5 bytes")


async def test_when_a_first_question_is_discarded_the_next_begins_and_names_the_conversation(page):
    await choose(page, "echo")
    await page.route("**/questions?", lambda route: route.abort())
    for text in ("A mistake", "What I meant"):
        await ask(page, text)
    await press(page, "Discard")
    await expect(page.locator(".unsent header")).to_contain_text("confirmed in What I meant")
    await page.unroute_all(behavior="wait")
    await expect(page.locator(".markdown")).to_have_text(["What I meant"])
    await expect(page.locator(".bar h1")).to_have_text("What I meant")


async def test_a_dropped_folder_is_not_blamed_on_the_server(page, tmp_path):
    devtools, box = await page.context.new_cdp_session(page), await question_box(page).bounding_box()
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        await devtools.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"], "y": box["y"], "data": data})
    await expect(page.locator(".composer").get_by_role("alert")).to_contain_text("It is a folder, or cannot be read")
