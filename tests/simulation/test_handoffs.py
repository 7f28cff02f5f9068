"""Handoffs, delegations and people, with the real writer and runtime. Each `agents(...)` is a process of its own."""

import asyncio
import inspect
from datetime import timedelta

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog import Answer, CannotAnswer, Discard, Fragment, Handoff
from turnlog.events.domain import model as m
from turnlog.events.domain.codec import decode
from turnlog.events.domain.rules import Policy
from turnlog.events.log.backlog import Backlog
from turnlog.events.log.live import Cursor, Live


def hands_to(to, note=""):
    async def agent(question, history):
        return Handoff(to, note)

    return agent


async def says_who(question, history):
    return f"{question.agent}: {question.text}"


async def never(question, history):
    await asyncio.Event().wait()


def with_a_writer(test):
    """On the virtual clock, with a running store as its first argument."""

    async def run(**given):
        async with Install() as install, install.writer(policy=Policy(max_hops=3)):
            await test(install, **given)

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return simulated(run)


async def said(install, name="c"):
    items = await install.store.reader.latest(name, 100)
    return [(item.input, item.agent, item.status, item.response) for item in items]


async def until_at_work(install, agent, name="c"):
    async def is_so():
        return [each.agent for each in await Backlog(install.store).dispatches() if each.conversation_id == name] == [
            agent
        ]

    await until(is_so)


async def until_idle(install, name="c"):
    async def is_so():
        return not (await install.store.reader.head(name)).queue

    await until(is_so)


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
async def test_an_agent_uses_the_answers_of_delegates_in_other_processes_and_is_called_once(install):
    calls = []

    async def front(question, history):
        calls.append("front")
        answers = await asyncio.gather(question.delegate("stock", "shoes?"), question.delegate("stock", "hats?"))
        return " / ".join(answer.text for answer in [*answers, await question.delegate("stock", "shoes?")])

    async def stock(question, history):
        calls.append((question.delegated_by, question.text, await question.journal.claim("look", "read")))
        return Answer(text=(await question.delegate("store", question.text)).text, usage={"prompt_tokens": 1})

    async with install.agents(front=front, store=says_who), install.agents(stock=stock):
        outcome = await install.ask("c", "anything?", "front")
    assert calls == ["front", ("front", "shoes?", True), ("front", "hats?", True)]
    assert await said(install) == [("anything?", "front", "answered", "store: shoes? / store: hats? / store: shoes?")]
    assert (outcome.agent, len(await install.records("answers"))) == ("front", 1)
    assert (await install.store.reader.head("c")).assignment is None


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


@simulated
async def test_a_delegation_outlives_its_callers_process_and_the_writers():
    async def front(question, history):
        return (await question.delegate("stock", "shoes?")).text

    async with Install() as install:
        async with install.writer(), install.agents(front=front):
            await install.submit(m.QuestionAsked, "c", text="anything?", agent="front")
            await until_at_work(install, "stock")
        async with install.writer():
            # It makes the writer dispatch again, for which it must fetch both the question and the delegation.
            await install.fill("c", 300)
        async with install.writer():
            async with install.agents(stock=says_who):
                await until_at_work(install, "front")
            async with install.agents(front=front):
                await until_idle(install)
        answers = [event.text for event in await install.events("c") if isinstance(event, m.QuestionAnswered)]
    assert answers == ["stock: shoes?"]


async def fails(question, history):
    raise CannotAnswer("no stock list", "no_list")


async def pauses(question, history):
    await question.approval("refund")


async def delegates_back(question, history):
    return await question.delegate("front", "x")


@pytest.mark.parametrize(
    ("name", "delegate", "code"),
    [
        ("other", fails, "no_list"),
        ("other", pauses, "cannot_pause"),
        ("other", hands_to("human"), "invalid_handoff"),
        ("other", delegates_back, "too_many_hops"),
        ("human", says_who, "invalid_handoff"),
        ("no name", says_who, "invalid_field"),
    ],
)
@with_a_writer
async def test_a_delegation_that_gives_no_answer_raises_in_the_caller(install, name, delegate, code):
    async def front(question, history):
        try:
            return await question.delegate(name, "x")
        except CannotAnswer as error:
            return error.code

    async with install.agents(front=front, other=delegate):
        assert (await install.ask("c", "x", "front")).text == code
    assert (await install.store.reader.head("c")).pauses == ()


@with_a_writer
async def test_delegations_within_delegations_count_as_hops(install):
    async def deeper(question, history):
        return await question.delegate(f"a{int(question.agent[1]) + 1}", "x")

    async with install.agents(**{f"a{n}": deeper for n in range(6)}):
        failed = await install.ask("c", "x", "a0")
    assert (failed.code, "'a3'" in failed.reason, "'a4'" in failed.reason) == ("too_many_hops", True, False)


@with_a_writer
async def test_a_cancel_stops_a_caller_and_its_delegate(install):
    stopped = []

    async def agent(question, history):
        try:
            await (never(question, history) if question.delegated_by else question.delegate("b", "x"))
        finally:
            stopped.append(question.agent)

    async with install.agents(a=agent), install.agents(b=agent):
        await install.submit(m.QuestionAsked, "c", text="x", agent="a", event_id="q")
        await until_at_work(install, "b")
        await asyncio.sleep(10)
        await install.submit(m.CancelRequested, "c", question_id="q")
        await until(lambda: sorted(stopped) == ["a", "b"])
        await until_idle(install)
    assert await said(install) == [("x", "a", "cancelled", "")]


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
async def test_an_agent_written_without_turnlog_can_be_a_delegate_and_its_second_answer_is_not_the_callers(install):
    async def front(question, history):
        answer = await question.delegate("plain", "shoes?")
        await asyncio.sleep(5)
        return answer.text.upper()

    async with install.agents(front=front):
        await install.submit(m.QuestionAsked, "c", text="anything?", agent="front", event_id="q")
        await until_at_work(install, "plain")
        dispatched = decode((await install.records("questions"))[-1].value)
        codes = [(await install.submit(m.QuestionAnswered, "c", question_id="q", text="yes")).code for _ in range(2)]
        await until_idle(install)
    assert (dispatched.agent, dispatched.text, codes) == ("plain", "shoes?", ["", "handed_off"])
    assert await said(install) == [("anything?", "front", "answered", "YES")]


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
