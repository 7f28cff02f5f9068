"""People as an agent, with the real writer and runtime."""

import asyncio
from datetime import timedelta

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from tests.simulation.teams import never, said, says_who, until_at_work, until_idle, with_a_writer
from turnlog import Handoff
from turnlog.events.domain import model as m
from turnlog.events.domain.rules import Policy
from turnlog.events.log.backlog import Backlog


@simulated
async def test_people_have_no_deadline_need_no_topic_and_the_agent_that_they_hand_back_to_has_a_fresh_one():
    policy = Policy(question_deadline=timedelta(seconds=20))
    async with Install() as install, install.writer(policy=policy, live_topics=1):
        for name in "cd":
            await install.submit(m.QuestionAsked, name, text="x", agent="human")
        await until(lambda: len(install.topics()) == 1)
        await asyncio.sleep(60)
        assert [each.agent for each in await Backlog(install.store).dispatches()] == ["human", "human"]
        async with install.agents(bot=says_who):
            await install.submit(m.ConversationAssigned, "c", agent="bot")
            await until_idle(install)
        assert await said(install) == [("x", "bot", "answered", "bot: x")]


@with_a_writer
async def test_a_program_that_answers_as_human_is_offered_each_question_of_a_burst_once_its_topic_has_come(install):
    names = {f"c{number}" for number in range(300)}
    await asyncio.gather(*(install.submit(m.QuestionAsked, name, text="x", agent="human") for name in names))

    async def offered():
        latest = {record.key: record for record in await install.records("questions")}
        return {each.header("log_topic") for each in latest.values() if each.header("agent") == "human"}

    async def is_all_offered():
        return await offered() == {f"t.c.{name}" for name in names}

    assert not await is_all_offered()
    await until(is_all_offered)


@with_a_writer
async def test_a_takeover_stops_the_agent_and_refuses_what_it_sends_late(install):
    async with install.agents(bot=never):
        for text in ("one", "two"):
            await install.submit(m.QuestionAsked, "c", text=text, agent="bot", event_id=text)
        await install.submit(m.ConversationAssigned, "c", agent="human", assignee="sam", actor="sam")
    for kind, fields in [(m.QuestionAnswered, {"text": "late"}), (m.StepRecorded, {"step_id": "s", "kind": "k"})]:
        for agent in ("bot", ""):
            assert (await install.submit(kind, "c", question_id="one", agent=agent, **fields)).code == "handed_off"
    reply = {"question_id": "two", "agent": "human", "text": "both"}
    assert (await install.submit(m.QuestionAnswered, "c", **reply, actor="kim")).code == "already_claimed"
    assert (
        await install.submit(m.QuestionAnswered, "c", **reply | {"text": "x" * 10**6}, actor="sam")
    ).code == "too_large"
    assert (await install.submit(m.QuestionAnswered, "c", **reply, actor="sam")).status == "accepted"
    assert await said(install) == [("one", "human", "answered", ""), ("two", "human", "answered", "both")]


@with_a_writer
async def test_an_approval_is_carried_out_by_its_agent_though_people_have_taken_over(install):
    async def bot(question, history):
        return Handoff("other") if await question.approval("refund") else "no"

    async with install.agents(bot=bot, other=says_who):
        await install.ask("c", "refund", "bot")
        await install.submit(m.ConversationAssigned, "c", agent="human", assignee="sam", actor="sam")
        await install.submit(m.ApprovalDecided, "c", approval_id="c.2", decision="approve", actor="sam")
        await until_idle(install)
    assert (await said(install))[-1] == ("", "other", "answered", "other: refund")
    assert (await install.store.reader.head("c")).assignment.assignee == "sam"


@with_a_writer
async def test_a_hand_back_takes_along_a_question_that_came_to_people_after_a_decision(install):
    async def bot(question, history):
        decision = await question.approval("refund")
        return f"refused: {decision.reason}" if question.handoffs else Handoff("human")

    async with install.agents(bot=bot):
        await install.ask("c", "refund", "bot")
        await install.submit(m.ApprovalDecided, "c", approval_id="c.2", decision="reject", reason="old", actor="sam")
        await until_at_work(install, "human")
        await install.submit(m.ConversationAssigned, "c", actor="sam")
        await until_idle(install)
    assert (await said(install))[-1] == ("", "bot", "answered", "refused: old")


@with_a_writer
async def test_a_takeover_stops_an_agent_that_is_at_work_on_the_reply_to_its_question(install):
    async def bot(question, history):
        await question.ask_back("Which?")
        await never(question, history)

    async with install.agents(bot=bot):
        await install.ask("c", "refund", "bot")
        await install.submit(m.QuestionAsked, "c", text="W1")
        await install.submit(m.ConversationAssigned, "c", agent="human", assignee="sam", actor="sam")
        await until_at_work(install, "human")
    assert (await said(install))[-1][:2] == ("W1", "human")
