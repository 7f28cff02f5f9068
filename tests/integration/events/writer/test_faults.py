"""The writer and its readers in rare corners. The servers are real; the faults are injected."""

import asyncio

import pytest

from tests.stack import until
from turnlog import Refused
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.codes import fault
from turnlog.events.kafka.producer import Transactions
from turnlog.events.log.logs import Logs
from turnlog.events.writer import homes, intake
from turnlog.projector.projections.rebuild import rebuild

POLICY_VIOLATION = 44


def in_first_shard(stack, count):
    return [name for n in range(count * 10) if stack.store.shard_of(name := f"c{n}") == 0][:count]


async def test_a_replay_misses_no_transaction_that_has_reached_only_the_events_topic(stack, monkeypatch):
    await stack.start("writer")
    await stack.client.record("c1", "walrus")
    send, halfway, go_on = Transactions.send, asyncio.Event(), asyncio.Event()

    async def events_first(self, outgoing):
        rest = dict(outgoing)
        if first := {where: rest.pop(where) for where in outgoing if where.topic == stack.store.topics.events}:
            await send(self, first)
            halfway.set()
            await go_on.wait()
        return await send(self, rest)

    monkeypatch.setattr(Transactions, "send", events_first)
    await stack.produce({"type": "delete", "conversation_id": "c1"})
    await asyncio.wait_for(halfway.wait(), 45)
    async with (
        await stack.client.subscribe(position="start", idle_timeout=30) as of_all,
        await stack.client.subscribe("c1", position="start", idle_timeout=30) as of_one,
    ):
        for deliveries in (of_all, of_one):
            assert [(await anext(deliveries)).event.number for _ in range(2)] == [1, 2]
        await rebuild(stack.store, stack.connection.history, lambda progress: progress.conversations and go_on.set())
        assert [(await anext(deliveries)).event.number for deliveries in (of_all, of_one)] == [3, 3]
    await stack.start("projector")
    assert await stack.differences() == []


async def test_a_log_that_was_read_short_gets_no_number_twice(stack, monkeypatch):
    async with stack.running("writer"):
        await stack.client.record("c1", "a")
        stale = [await stack.store.logs.topic_values(f"{stack.prefix}.c.c1", 0)]
        await stack.client.record("c1", "b")
    read = Logs.topic_values

    async def stale_once(*arguments, **options):
        return stale.pop() if stale else await read(*arguments, **options)

    monkeypatch.setattr(Logs, "topic_values", stale_once)
    await stack.start("writer")
    assert (await stack.client.record("c1", "c")).number == 4
    assert [event.input for event in (await stack.client.events("c1"))[1:]] == ["a", "b", "c"]


async def test_a_backlog_for_which_the_broker_has_no_room_does_not_hide_the_answers_behind_it(stack, monkeypatch):
    await stack.start("writer", live_topics=2)
    first, *others = in_first_shard(stack, 9)
    await stack.client.send(first, "Anyone?", event_id="q")

    async def no_room(_, topic, __):
        raise fault(POLICY_VIOLATION, topic, "the limit of 2 partitions is reached")

    with monkeypatch.context() as patch:
        patch.setattr(Admin, "create", no_room)
        patch.setattr(intake, "_MAX_HELD_BYTES", 5000)
        patch.setattr(homes, "_ROOM_PATIENCE", 0.1)
        for name in others:
            await stack.produce({"type": "question", "conversation_id": name, "text": "Me too"})
        await until(lambda: stack.records("rejected"))
        await stack.produce({"type": "answer", "conversation_id": first, "question_id": "q", "text": "Yes"})
        await until(lambda: stack.records("answers"))

    async def every_question_is_stored_or_refused():
        refused = [record.header("code") for record in await stack.records("rejected")]
        stored = [name for name in others if await stack.store.catalog.find(name)]
        return refused == ["too_many_waiting"] * (len(others) - len(stored))

    await until(every_question_is_stored_or_refused)


async def test_a_question_is_dispatched_again_once_its_log_can_be_read_again(stack, monkeypatch):
    async def unreadable(*_):
        raise UnreadableLog("the topic is missing")

    async with stack.running("writer"):
        await stack.client.send("c1", "Anyone?", agent="echo")
    with monkeypatch.context() as patch:
        patch.setattr(homes.Homes, "history", unreadable)
        await stack.start("writer")
        with pytest.raises((Refused, UnreadableLog), match="missing"):
            await stack.client.record("c1", "a")
    await stack.start("agents", agents={"echo": None})
    assert (await stack.client.ask("c1", "Again", agent="echo")).response == "Again"


async def test_what_the_store_would_fill_past_the_size_limit_is_refused(stack):
    await stack.start("writer")
    await stack.client.create("c1", attributes={"a": "x" * 600_000})
    assert (await stack.client.update("c1", attributes={"b": "x" * 600_000})).version == 2
    with pytest.raises(Refused, match="too large"):
        await stack.client.fork("c1", "copy")
    await stack.produce(
        {"type": "question", "conversation_id": "c1", "copied": True, "text": "", "agent": "x" * 600_000}
    )

    async def codes():
        found = sorted(record.header("code") for record in await stack.records("rejected"))
        return len(found) == 2 and found

    assert await until(codes) == ["invalid_field", "too_large"]


async def test_no_event_id_shields_a_conversation_from_erasure(stack):
    await stack.start("writer")
    await stack.client.record("c1", "a", event_id="turnlog-owner_erased")
    await stack.client.delete_owner("local")
    assert (await stack.store.catalog.find("c1")).state == "deleted"
