"""Handoffs, with the real writer and runtime."""

import asyncio

import pytest

from tests.simulation.install import until
from tests.simulation.teams import hands_to, said, says_who, until_at_work, until_idle, with_a_writer
from turnlog import Answer, Discard, Fragment, Handoff
from turnlog.events.domain import model as m
from turnlog.events.log.backlog import Backlog
from turnlog.events.log.live import Cursor, Live


@with_a_writer
async def test_a_question_that_is_handed_off_is_asked_once_has_one_outcome_and_takes_its_conversation_along(install):
    seen = []

    async def billing(question, history):
        seen.append((question.text, len(history), [(h.agent, h.to, h.note) for h in question.handoffs]))
        return "paid"

    async with install.agents(triage=hands_to("billing", "an invoice")), install.agents(billing=billing, echo=says_who):
        assert (await install.ask("c", "one", "triage")).agent == "billing"
        agents = [(await install.ask("c", "more", named)).agent for named in ("", "triage", "echo", "")]
    assert agents == ["billing", "billing", "echo", "billing"]
    assert seen[:2] == [("one", 0, [("triage", "billing", "an invoice")]), ("more", 1, [])]
    assert (await said(install))[0] == ("one", "billing", "answered", "paid")
    assert len(await install.records("answers")) == 5


@with_a_writer
async def test_questions_that_wait_behind_a_handoff_follow_it_and_a_retry_is_still_a_duplicate(install):
    for text in ("one", "two"):
        await install.submit(m.QuestionAsked, "c", text=text, agent="triage", event_id=text)
    async with install.agents(triage=hands_to("billing"), billing=says_who):
        await until_idle(install)
        await install.submit(m.QuestionAsked, "c", text="three", agent="triage", event_id="three")
        await until_idle(install)
    assert [response for *_, response in await said(install)] == ["billing: one", "billing: two", "billing: three"]
    await install.submit(m.ConversationAssigned, "c", agent="human")
    for text in ("one", "three"):
        assert (
            await install.submit(m.QuestionAsked, "c", text=text, agent="triage", event_id=text)
        ).status == "duplicate"


@with_a_writer
async def test_agents_that_hand_to_each_other_are_stopped_at_the_limit_but_people_can_always_be_reached(install):
    async def gives_up(question, history):
        return Handoff("human" if len(question.handoffs) == 3 else "ping")

    async with install.agents(ping=hands_to("pong"), pong=hands_to("ping")):
        failed = await install.ask("c", "x", "ping")
    assert (failed.code, "3 hops" in failed.reason) == ("too_many_hops", True)
    async with install.agents(ping=hands_to("pong"), pong=gives_up):
        await install.submit(m.QuestionAsked, "d", text="x", agent="ping")
        await until_at_work(install, "human", "d")


@pytest.mark.parametrize(
    ("handoff", "reason"),
    [
        (Handoff("a"), "already with"),
        (Handoff("no name"), "1 to 64 letters"),
        (Handoff("b", "x" * 5000), "note is longer"),
    ],
)
@with_a_writer
async def test_a_bad_handoff_fails_the_question_with_its_cause(install, handoff, reason):
    async def agent(question, history):
        return handoff

    async with install.agents(a=agent):
        assert reason in (await install.ask("c", "x", "a")).reason
    assert (await install.store.reader.head("c")).assignment is None


@with_a_writer
async def test_agents_have_journals_of_their_own_and_one_that_is_handed_a_question_again_finds_its_own(install):
    granted = []

    async def agent(question, history):
        granted.append((question.agent, len(question.journal.steps), await question.journal.claim("pay", "write")))
        return ["", Handoff("b"), Handoff("a"), "done"][len(question.handoffs) + 1]

    async with install.agents(a=agent, b=agent):
        assert (await install.ask("c", "x", "a")).text == "done"
    assert granted == [("a", 0, True), ("b", 0, True), ("a", 1, False)]


@pytest.mark.parametrize("is_gated", [False, True])
@with_a_writer
async def test_a_write_is_not_repeated_when_its_question_comes_back_from_an_agent_that_paused(install, is_gated):
    paid, notes = [], []

    async def pay():
        paid.append("paid")

    async def a(question, history):
        if not is_gated or await question.approval("pay"):
            await question.once("pay", pay)
        return f"{question.text}: done" if question.handoffs else Handoff("b", "it is paid")

    async def b(question, history):
        notes.append([each.note for each in question.handoffs])
        await question.approval("tell")
        return Handoff("a")

    async with install.agents(a=a, b=b):
        await install.ask("c", "x", "a")
        for _ in range(1 + is_gated):
            (waiting,) = await install.store.reader.latest("c", 1)
            decision = {"approval_id": waiting.interaction_id, "decision": "approve", "actor": "sam"}
            await install.submit(m.ApprovalDecided, "c", **decision)
            await until_idle(install)
    assert (paid, notes) == (["paid"], [["it is paid"]] * 2)
    assert (await said(install))[-1] == ("", "a", "answered", "x: done")


@with_a_writer
async def test_a_watcher_drops_what_was_streamed_before_a_handoff_and_never_sees_a_delegate(install):
    async def triage(question, history):
        yield "Let me see."
        await until(lambda: shown)
        yield Handoff("billing")

    async def billing(question, history):
        await asyncio.sleep(1)
        yield (await question.delegate("clerk", "x")).text.upper()

    async def clerk(question, history):
        yield "private"
        await asyncio.sleep(1)

    async def unscreened(events):
        return events

    shown, live = [], Live(install.store)
    async with install.agents(triage=triage, billing=billing, clerk=clerk):
        await install.submit(m.QuestionAsked, "c", text="x", agent="triage")
        async for item, _ in (updates := live.watch("c", Cursor(0), unscreened, None)):
            if isinstance(item, Fragment | Discard):
                shown.append(getattr(item, "text", None))
            elif isinstance(item, m.Outcome):
                break
        await updates.aclose()
    await live.close()
    assert shown == ["Let me see.", None, "PRIVATE"]


@with_a_writer
async def test_each_agents_usage_is_counted_once_under_its_own_name(install):
    async def front(question, history):
        answer = await question.delegate("stock", "shoes?")
        spent = {"usage": {"prompt_tokens": 100}}
        return answer.model_copy(update=spent) if question.handoffs else Handoff("back", **spent)

    async def back(question, history):
        return Handoff("front", usage={"prompt_tokens": 20})

    async def stock(question, history):
        return Answer(text="three", usage={"prompt_tokens": 3})

    async with install.agents(front=front, back=back, stock=stock):
        await install.ask("c", "x", "front")
    (item,) = await install.store.reader.latest("c", 1)
    assert {each.agent: each.prompt_tokens for each in item.spending} == {"front": 200, "back": 20, "stock": 3}
    assert item.usage["prompt_tokens"] == 223


@with_a_writer
async def test_a_reply_goes_to_the_agent_that_asked_unless_the_conversation_has_moved_since(install):
    async def asks(question, history):
        return await question.ask_back("Which?")

    async with install.agents(triage=hands_to("asks"), asks=asks, other=says_who):
        said = [(await install.ask("c", text, "triage")).text for text in ("one", "two", "three")]
        await install.submit(m.ConversationAssigned, "c", agent="other")
        said.append((await install.ask("c", "four", "triage")).text)
    assert said == ["Which?", "two", "Which?", "other: four"]


@with_a_writer
async def test_a_fork_and_an_import_keep_who_answered_and_only_the_import_keeps_the_assignment(install):
    async def billing(question, history):
        await question.delegate("clerk", "x")
        return Handoff("human")

    for text in ("one", "two"):
        await install.submit(m.QuestionAsked, "c", text=text, agent="triage", event_id=text)
    async with install.agents(triage=hands_to("billing"), billing=billing, clerk=says_who):
        await until_at_work(install, "human")
    await install.submit(m.QuestionAnswered, "c", question_id="two", agent="human", text="both")
    await install.submit(m.ConversationForked, "fork", source_conversation_id="c")
    for source in ("c", "fork"):
        for event in await install.events(source):
            copy = event.model_copy(update={"conversation_id": f"{source}-again", "copied": True})
            assert (await install.submitter.submit(copy, 60)).status == "accepted"
    for name in ("fork", "c-again", "fork-again"):
        assert await said(install, name) == await said(install)
    heads = [await install.store.reader.head(name) for name in ("c", "c-again", "fork")]
    assert [head.assignment for head in heads[1:]] == [heads[0].assignment, None]
    assert await Backlog(install.store).dispatches() == []
