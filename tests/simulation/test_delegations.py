"""Delegations, with the real writer and runtime."""

import asyncio

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from tests.simulation.teams import hands_to, never, said, says_who, until_at_work, until_idle, with_a_writer
from turnlog import Answer, CannotAnswer
from turnlog.events.domain import model as m
from turnlog.events.domain.codec import decode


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
