"""The writer and its readers in rare corners. The servers are real; the faults are injected."""

import asyncio

import pytest

from tests.outsider import consume, from_avro
from tests.stack import until
from turnlog import Refused
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.codes import fault
from turnlog.events.kafka.producer import Transactions
from turnlog.events.log.ranges import Ranges
from turnlog.projector.projections.rebuild import rebuild

POLICY_VIOLATION = 44


def same_shard(stack, one, other):
    return stack.store.shard_of(one) == stack.store.shard_of(other)


def in_first_shard(stack, count):
    return [name for n in range(count * 10) if stack.store.shard_of(name := f"c{n}") == 0][:count]


async def test_a_replay_misses_no_transaction_that_has_reached_only_the_events_topic(stack, monkeypatch):
    await stack.start("writer")
    await stack.client.record("c1", "walrus")
    send, halfway, go_on = Transactions.send, asyncio.Event(), asyncio.Event()

    async def events_first(self, outgoing, patience=None):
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


async def read_short_once(stack, monkeypatch):
    """Gives c1 the interactions a and b. The next writer's first read of its topic lacks b."""
    async with stack.running("writer"):
        await stack.client.record("c1", "a")
        await until(lambda: has_topic(stack, "c1"))
        stale = [await stack.store.ranges.read(await stack.store.catalog.find("c1"), 0, 10)]
        await stack.client.record("c1", "b")
    read = Ranges.read

    async def stale_once(self, entry, *arguments, **options):
        is_the_writers = self is not stack.store.ranges and entry.conversation_id == "c1"
        return stale.pop() if stale and is_the_writers else await read(self, entry, *arguments, **options)

    monkeypatch.setattr(Ranges, "read", stale_once)
    return stale


async def has_topic(stack, name):
    return (await stack.store.catalog.find(name)).state == "live"


async def inputs(stack, name):
    return [event.input for event in (await stack.client.events(name))[1:]]


async def test_a_log_that_was_read_short_gets_no_number_twice(stack, monkeypatch):
    await read_short_once(stack, monkeypatch)
    await stack.start("writer")
    assert (await stack.client.record("c1", "c")).number == 4
    assert await inputs(stack, "c1") == ["a", "b", "c"]


async def test_a_log_that_was_read_short_is_parked_whole_and_a_stock_reader_never_meets_the_seal(
    stack, servers, monkeypatch
):
    stale = await read_short_once(stack, monkeypatch)
    removals = asyncio.Queue()

    async def held_back(_, topics):
        await removals.put(topics)
        await asyncio.Event().wait()

    monkeypatch.setattr(Admin, "delete", held_back)
    await stack.start("writer", live_topics=2)
    await stack.client.record(next(name for n in range(2, 50) if same_shard(stack, name := f"c{n}", "c1")), "newer")
    assert await asyncio.wait_for(removals.get(), 60) == [f"{stack.prefix}.c.c1"]
    assert (stale, await has_topic(stack, "c1"), await inputs(stack, "c1")) == ([], False, ["a", "b"])
    seen = await asyncio.to_thread(consume, servers.kafka, [(f"{stack.prefix}.c.c1", 0)])
    assert [from_avro(message.value())[1]["number"] for message in seen] == [1, 2, 3]


async def test_a_topic_that_cannot_be_written_holds_up_nothing_and_its_conversation_goes_on(stack):
    await stack.start("writer")
    name, doomed, neighbour = in_first_shard(stack, 3)
    for each in (name, doomed):
        await stack.client.record(each, "a")
        await until(lambda each=each: has_topic(stack, each))
        await stack.store.admin.ensure_configs({f"{stack.prefix}.c.{each}": {"max.message.bytes": "1000"}})

    async def is_in_force():
        found = await stack.store.admin.configs([f"{stack.prefix}.c.{doomed}"], ["max.message.bytes"])
        return [*found.values()] == [{"max.message.bytes": "1000"}]

    await until(is_in_force)
    large = "x" * 6000
    writes = (stack.client.record(each, large) for each in (name, doomed, neighbour))
    await asyncio.gather(*writes, stack.client.delete(doomed))
    assert (await inputs(stack, name), await inputs(stack, neighbour)) == (["a", large], [large])
    await until(lambda: has_topic(stack, name))
    assert (await stack.store.catalog.find(name)).generation == 2


async def test_when_the_brokers_have_no_room_conversations_go_on_in_the_archive(stack, monkeypatch):
    await stack.start("writer", "agents", agents={"echo": None}, default_agent="echo")

    async def no_room(_, topic, __):
        raise fault(POLICY_VIOLATION, topic, "the limit of partitions is reached")

    names = in_first_shard(stack, 8)
    with monkeypatch.context() as patch:
        patch.setattr(Admin, "create", no_room)
        answers = await asyncio.gather(*(stack.client.ask(name, name) for name in names))
        assert ([each.response for each in answers], await stack.topics()) == (names, set())

    async def all_have_topics():
        return all([await has_topic(stack, name) for name in names])

    await until(all_have_topics)


async def test_a_question_goes_on_by_itself_once_its_log_can_be_read_again(stack, monkeypatch):
    async def unreadable(*_, **__):
        raise UnreadableLog("the topic is missing")

    async with stack.running("writer"):
        asked = await stack.client.send("c1", "Anyone?", agent="echo")
    with monkeypatch.context() as patch:
        patch.setattr(Ranges, "read", unreadable)
        await stack.start("writer")
        with pytest.raises((Refused, UnreadableLog), match="missing"):
            await stack.client.record("c1", "a")
    await stack.start("agents", agents={"echo": None})
    assert (await stack.client.wait(asked.interaction_id)).response == "Anyone?"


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
