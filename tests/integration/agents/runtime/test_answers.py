import asyncio
from collections import Counter

import pytest

from tests.stack import Gate, new_id, until
from turnlog import Answer, CannotAnswer, Conflict, Discard, Fragment, Outcome, Source, Unavailable

gate = Gate()
tries = Counter()


async def moody(question, history):
    """Does what the question says."""
    tries[question.conversation_id] += 1
    tried = tries[question.conversation_id]
    match question.text:
        case "raise":
            raise ValueError("boom")
        case "refuse":
            raise CannotAnswer("not my field", "off_topic")
        case "exit":
            raise SystemExit
        case "overrun":
            await asyncio.Event().wait()
        case "wrong type":
            return 7
        case "too large":
            return "x" * 2_000_000
        case "surrogate":
            return "\ud800"
        case "not json":
            return Answer(text="a", details={1, 2})
        case "flaky" if tried < 3:
            raise ValueError
        case "outage" if tried < 5:
            raise Unavailable("down")
        case "steps":
            granted = await question.journal.claim("pay", "write")
            await question.journal.record(f"try-{tried}", "note", {"granted": granted})
            if tried == 1:
                raise ValueError
            return Answer(text="done", details=[step.step_id for step in question.journal.steps] + [granted])
    return Answer(text="fine", sources=(Source(index="i", document_id="d"),))


async def second_thoughts(question, history):
    tries[question.conversation_id] += 1
    if tries[question.conversation_id] == 1:
        yield "wrong"
        await until(lambda: tries["seen " + question.conversation_id])
        raise ValueError
    yield "right"


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(
        agents={"gate": gate, "second": second_thoughts, "patient": moody},
        default_agent="gate",
        cancel_grace_seconds=30,
    )
    await module_stack.start("agents", agents={"moody": moody}, agent_timeout_seconds=2)
    return module_stack


async def test_an_agent_sees_every_earlier_outcome_and_nothing_later(store):
    name, client = new_id(), store.client
    await client.ask(name, "refuse", agent="moody")
    await client.record(name, "elsewhere", "yes")
    sent = [await client.send(name, text) for text in ("hold", "second", "third")]
    gate.release(name)
    await client.wait(sent[-1].interaction_id)
    (history,) = [
        history for question, history in gate.calls if (question.conversation_id, question.text) == (name, "second")
    ]
    assert [(item.input, item.status) for item in history] == [
        ("refuse", "failed"),
        ("elsewhere", "recorded"),
        ("hold", "answered"),
    ]


async def test_a_stuck_conversation_delays_no_other(store):
    stuck = await store.client.send(new_id(), "hold")
    answers = await asyncio.gather(*(store.client.ask(new_id(), "quick") for _ in range(6)))
    assert {item.status for item in answers} == {"answered"}
    assert (await store.client.interaction(stuck.interaction_id)).status == "pending"


@pytest.mark.parametrize(
    ("text", "code", "reason", "calls"),
    [
        ("raise", "agent_error", "raised ValueError on the last of 3 attempts: boom", 3),
        ("refuse", "off_topic", "not my field", 1),
        ("exit", "agent_error", "SystemExit", 3),
        ("overrun", "timeout", "more than 2 s", 3),
        ("wrong type", "invalid_answer", "gave a int", 1),
        ("too large", "invalid_answer", "too large", 1),
        ("surrogate", "invalid_answer", "UTF-8", 1),
        ("not json", "invalid_answer", "not JSON", 1),
    ],
)
async def test_a_bad_handler_fails_its_question_and_the_conversation_moves_on(store, text, code, reason, calls):
    name = new_id()
    failed, after = await asyncio.gather(store.client.ask(name, text, agent="moody"), store.client.ask(name, "next"))
    assert (failed.status, failed.error_code, tries[name]) == ("failed", code, calls)
    assert reason in failed.error
    assert after.response == "next"


@pytest.mark.parametrize("text", ["flaky", "outage"])
async def test_a_passing_fault_is_retried_and_an_outage_uses_up_no_attempt(store, text):
    answered = await store.client.ask(new_id(), text, agent="moody")
    assert (answered.response, answered.sources[0].document_id) == ("fine", "d")


async def test_a_later_attempt_sees_the_steps_and_is_not_granted_a_claimed_one(store):
    answered = await store.client.ask(new_id(), "steps", agent="patient")
    assert answered.details == ["pay", "try-1", "try-2", False]


async def test_a_question_that_no_agent_takes_fails_at_its_deadline(store):
    name = new_id()
    lost, after = await asyncio.gather(
        store.client.ask(name, "Hello?", agent="mistyped", deadline_ms=200), store.client.ask(name, "next")
    )
    assert (lost.error_code, after.status) == ("deadline", "answered")
    assert "'mistyped'" in lost.error


async def test_a_cancel_interrupts_the_handler_and_keeps_the_streamed_words(store):
    name, client = new_id(), store.client
    running, waiting, last = [await client.send(name, text) for text in ("hold", "never", "next")]
    await gate.reached(name)
    await client.cancel(waiting.interaction_id)
    await client.cancel(running.interaction_id)
    await client.wait(last.interaction_id)
    outcomes = [(item.status, item.response) for item in await store.history(name)]
    assert outcomes == [("cancelled", "two words"), ("cancelled", ""), ("answered", "next")]
    assert (gate.texts(name), gate.interrupted.count(name)) == (["hold", "next"], 1)
    with pytest.raises(Conflict):
        await client.cancel(running.interaction_id)


async def test_a_question_may_be_rejected_or_interrupt_when_its_conversation_is_busy(store):
    name, client = new_id(), store.client
    await client.send(name, "hold")
    await gate.reached(name)
    with pytest.raises(Conflict, match="busy"):
        await client.send(name, "shy", if_busy="reject")
    await client.ask(name, "bold", if_busy="interrupt")
    assert [item.status for item in await store.history(name)] == ["cancelled", "answered"]


async def test_deleting_a_conversation_stops_its_handler_and_ends_the_wait(store):
    name = new_id()
    asking = asyncio.create_task(store.client.ask(name, "hold"))
    await gate.reached(name)
    await store.client.delete(name)
    await until(lambda: name in gate.interrupted)
    assert (await asyncio.gather(asking, return_exceptions=True))[0].code == "deleted"


async def test_a_watcher_is_told_to_discard_the_fragments_of_a_failed_attempt(store):
    name, seen = new_id(), []
    async with await store.client.watch(name) as updates:
        await store.client.send(name, "Well?", agent="second")
        async for item, _ in updates:
            if isinstance(item, Fragment | Discard | Outcome):
                seen.append((type(item).__name__, getattr(item, "text", None)))
                tries["seen " + name] += 1
            if isinstance(item, Outcome):
                break
    assert seen == [("Fragment", "wrong"), ("Discard", None), ("Fragment", "right"), ("QuestionAnswered", "right")]


async def test_no_more_questions_are_served_at_once_than_the_limit(stack):
    limited = Gate()
    await stack.start("writer", "agents", agents={"gate": limited, "echo": None}, agent_concurrency=2)
    sent = [await stack.client.send(f"c{n}", "hold", agent="gate") for n in range(5)]
    await until(lambda: len(limited.calls) >= 2)
    for n in range(5):
        await stack.client.ask(f"other{n}", "Every shard has been read past them", agent="echo")
    assert len(limited.calls) == 2
    for receipt in sent:
        limited.release(receipt.conversation_id)
    assert {(await stack.client.wait(receipt.interaction_id)).status for receipt in sent} == {"answered"}
