"""The pages beside conversations, and what each role is offered."""

import re

import pytest
from playwright.async_api import expect

from tests.e2e.service.console.kit import (
    HOSTILE,
    Held,
    answer_dialog,
    ask,
    guarded_page,
    picture,
    press,
    select_text,
    selection,
    show_answer,
    switch_to,
    visit,
)
from tests.stack import Gate, new_id


async def test_a_customer_is_offered_only_what_they_may_do_and_rates_an_answer(app, page):
    await switch_to(page, (await app.client.customer_token(page.owner)).token)
    await expect(page.get_by_label("Agent", exact=True).locator("option")).to_have_text(["echo"])
    await ask(page, "Hello")
    await press(page, "Bad")
    await expect(page.locator(".turn .badge")).to_have_text(["rated bad"])
    await press(page, "Comment")
    await answer_dialog(page, "It only repeats me.")
    await expect(page.locator(".turn .comment")).to_have_text("It only repeats me.")
    offered = ["Rename", "Delete", "Good", "Bad", "Comment", "Note", "Attach", "Send"]
    await expect(page.locator("main button:visible")).to_have_text(offered)
    await picture(page, "feedback")
    await visit(page, "search")
    await page.get_by_label("Show").select_option(label="Rated bad")
    await expect(page.locator(".hit .comment")).to_have_text("It only repeats me.")


async def test_a_turn_shows_its_approval_and_staff_decide_it(app, page):
    name = new_id()
    first = await page.client.ask(name, "W1", agent="clerk")
    await visit(page, f"c/{name}")
    await expect(page.get_by_text("The staff must decide.")).to_be_visible()
    await app.client.decide(first.interaction_id, "approve", actor="sue")
    await expect(page.get_by_text("By sue.")).to_be_visible()
    await expect(page.get_by_text("Refunded.")).to_be_visible()
    second = await page.client.ask(name, "W2", agent="clerk")
    await page.get_by_role("link", name="See what is asked").click()
    card = page.get_by_label(f"Approval {second.interaction_id}")
    await expect(card).to_contain_text('"order": "W2"')
    await expect(card.get_by_role("button")).to_have_count(0)

    third = await page.client.ask(name, "W3", agent="clerk")
    await switch_to(page, await app.key("sam", role="staff", serves=["*"]))
    await card.get_by_label("Reason").fill("Too late")
    await app.client.decide(third.interaction_id, "approve", actor="sue")
    await expect(page.get_by_label(f"Approval {third.interaction_id}")).to_contain_text("By sue.")
    await picture(page, "approvals")
    await card.get_by_role("button", name="Reject").click()
    await expect(card).to_contain_text("By sam: Too late")
    resumed = (await app.client.approval(second.interaction_id)).resumed_as
    assert (await page.client.wait(resumed)).response == "Not refunded: Too late"


async def test_staff_claim_answer_and_hand_back_a_conversation_and_their_draft_outlives_a_reload(app, page):
    await page.client.create(name := new_id(), name="A lost parcel")
    asked = await page.client.send(name, "I want a person", agent="human")
    await switch_to(page, await app.key("sam", role="staff", serves=["*"]))
    await page.get_by_role("link", name="Queue").click()
    await expect(page.locator(".hit")).to_contain_text("I want a person")
    await picture(page, "queue")
    await page.locator(".hit").click()
    await press(page, "Claim")
    await expect(page.locator(".bar")).to_contain_text("claimed by sam")
    await page.get_by_role("textbox", name="Reply").fill("Here I am.")
    await page.reload()
    await page.get_by_role("button", name="Reply").dblclick()
    await expect(page.locator(".markdown")).to_have_text(["Here I am."])
    await expect(page.get_by_role("textbox", name="Reply")).to_have_value("")
    await picture(page, "ticket")
    await press(page, "Hand back")
    await answer_dialog(page, "echo")
    await expect(page.get_by_role("button", name="Take over")).to_be_visible()
    assert [item.interaction_id for item in (await page.client.history(name)).items] == [asked.interaction_id]


async def test_usage_is_summed_by_what_is_chosen_and_names_a_model_with_no_price(page):
    for model, prompt in (("small", 1_000_000), ("small", 500_000), ("local", 400_000)):
        usage = {"prompt_tokens": prompt, "completion_tokens": 1000, "model_calls": 1}
        await page.client.record(new_id(), "Hi", "Hello", model=model, usage=usage)
    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator(".figure b")).to_have_text(["1,903,000", "3", "1.50"])
    await expect(page.locator(".notice")).to_contain_text("no price: local")
    await page.get_by_label("Sum").select_option("model")
    await expect(page.locator("tbody tr").last.locator("td")).to_have_text(
        ["small", "", "1,500,000", "2,000", "2", "1.50"]
    )
    await picture(page, "usage")


async def test_a_page_that_cannot_be_shown_says_why_and_comes_back_by_itself_if_it_can(page):
    await expect(page.get_by_role("link", name="Operate")).to_have_count(0)
    for address, said in (("operate", "operator's key"), ("c/unknown", "no such conversation"), ("c/..", "drops")):
        await visit(page, address)
        await expect(page.locator(".empty")).to_contain_text(said)
    await page.route("**/v1/search?*", lambda route: route.abort())
    await visit(page, "search")
    await expect(page.locator(".empty")).to_contain_text("cannot be reached")
    await page.unroute_all(behavior="wait")
    await expect(page.locator(".empty")).to_contain_text("No turn matches")


async def test_operate_tells_a_busy_agent_a_mistyped_one_and_stopped_roles_apart(browser, stack):
    def state(section, name):
        rows = page.get_by_role("region", name=section).get_by_role("row")
        return rows.filter(has=page.get_by_role("cell", name=name, exact=True)).locator(".badge")

    async with guarded_page(browser, await stack.serve()) as page:
        await visit(page, "operate")
        async with stack.running(agents={"gate": Gate(), "echo": None}):
            for agent in ("gate", "gaet"):
                await stack.client.send(new_id(), "hold on", agent=agent)
            for agent, label in (("gate", "busy"), ("gaet", "unknown name"), ("echo", "idle")):
                await expect(state("Agents", agent)).to_have_text(label)
            await expect(page.get_by_role("region", name="Roles").locator(".badge")).to_have_text(["ok"] * 3)
            await picture(page, "operate")
            await select_text(page.get_by_role("cell", name="gaet"))
        await expect(page.get_by_role("region", name="Roles").locator(".badge")).to_have_text(["down"] * 3)
        await expect(state("Agents", "gate")).to_have_text("stopped")
        assert await selection(page) == "gaet"
        await picture(page, "stopped")


@pytest.mark.parametrize("page", [True], indirect=True)
async def test_operate_shows_neither_a_running_rebuild_as_done_nor_old_figures_as_live(page):
    async def catching_up(route):
        rebuild = {"generation": "2", "conversations": 27, "total": 27, "seconds": 5}
        await route.fulfill(json=await (await route.fetch()).json() | {"rebuild": rebuild})

    await page.route("**/v1/status?", catching_up)
    await page.get_by_role("link", name="Operate").click()
    await expect(page.get_by_role("region", name="Rebuild")).to_contain_text(
        "27 conversations replayed so far. It has not"
    )
    async with Held(page, "**/v1/status?"):
        await expect(page.get_by_role("alert")).to_contain_text("Not live")
        await picture(page, "stale")
    await expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("page", [True], indirect=True)
async def test_operate_does_not_deny_a_rebuild_that_may_be_unable_to_report(page):
    async def stalled(route):
        status = await (await route.fetch()).json()
        await route.fulfill(json=status | {"projector": status["projector"] | {"stalled": True}})

    await page.route("**/v1/status?", stalled)
    await visit(page, "operate")
    await expect(page.get_by_role("region", name="Rebuild")).to_contain_text("is not known")


async def test_the_reference_has_examples_errors_and_each_events_fields_with_or_without_a_slash(page):
    await page.goto(f"{page.base}/docs/")
    asking = page.locator("details", has=page.locator("summary", has_text="/questions"))
    await asking.locator("summary").first.click()
    await expect(asking.get_by_label("Example")).to_contain_text(f"{page.base}/v1/conversations/support-1/questions")
    await expect(asking).to_contain_text(re.compile("if_busy.*412", re.DOTALL))
    await asking.evaluate("element => element.scrollIntoView()")
    await picture(page, "reference")
    await asking.get_by_role("link", name="these events").click()
    await picture(page, "reference-events")
    await expect(page.locator("#errors")).to_contain_text("outcome_unknown")
    await page.locator("details").evaluate_all("all => all.forEach(each => (each.open = true))")
    await expect(page.locator("#events details", has_text="Outcome: there will be no")).to_contain_text("reason")
    await expect(page.locator("main > section > details:not(:has(> div))")).to_have_count(0)


async def test_a_note_is_kept_from_a_turn_corrected_and_erased(page):
    await show_answer(page, "Noted.", question="I live in Porto")
    await press(page, "Note")
    await answer_dialog(page, "Lives in Porto.")
    await expect(page.locator("dialog")).to_have_count(0)
    await page.get_by_role("link", name="Notes").click()
    await page.locator(".note").get_by_role("link", name="Source").click()
    await expect(page.locator(".turn[aria-current]")).to_contain_text("I live in Porto")
    await page.go_back()
    await press(page, "Edit")
    await answer_dialog(page, HOSTILE)
    await expect(page.locator(".note p")).to_have_text([HOSTILE])
    await page.get_by_role("link", name="With replaced").click()
    await expect(page.locator(".note").last).to_contain_text("Lives in Porto.replaced")
    await picture(page, "notes")
    await press(page, "Delete")
    await press(page, "Delete for good")
    await expect(page.locator(".empty")).to_contain_text("No notes")
