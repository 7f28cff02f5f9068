import asyncio

import pytest

from tests.stack import Gate, until
from turnlog import NotFound
from turnlog.projector.projections.rebuild import rebuild
from turnlog.service.app.status import Monitor


async def state_of(stack, name):
    return (await stack.store.catalog.find(name)).state


async def crowd_out(stack, name):
    """Newer conversations in its shard, until it is parked."""
    others = [f"{name}-{n}" for n in range(20) if stack.store.shard_of(f"{name}-{n}") == stack.store.shard_of(name)]
    for other in others[:2]:
        await stack.client.record(other, "newer")

    async def is_parked():
        return await state_of(stack, name) == "parked" and not any(
            topic.split(".")[2] == name for topic in await stack.topics()
        )

    await until(is_parked)


async def test_a_parked_conversation_behaves_the_same_and_a_write_brings_its_topic_back(stack):
    gate, client = Gate(), stack.client
    await stack.start(agents={"gate": gate}, default_agent="gate", live_topics=2)
    await client.ask("c1", "walrus " + "x" * 400_000)
    await client.ask("c1", "second")
    events, history = await client.events("c1"), await stack.history("c1")
    await crowd_out(stack, "c1")
    await rebuild(stack.store, stack.connection.history)
    assert (await client.events("c1"), await stack.history("c1"), await stack.differences()) == (events, history, [])
    assert [hit.interaction for hit in (await client.search("walrus")).items] == history[:1]
    assert (await Monitor(stack.connection).status()).parked_conversations >= 1
    await client.fork("c1", "copy")
    assert len(await stack.history("copy")) == 2

    async with await client.subscribe("c1", position="3") as deliveries, await client.watch("c1") as updates:
        await client.ask("c1", "third")
        assert [(await anext(deliveries)).event.number for _ in range(4)] == [4, 5, 6, 7]
        assert (await anext(updates)).item.text == "third"
    assert len(gate.calls[-1][1]) == 2

    async def is_revived():
        return await state_of(stack, "c1") == "live" and f"{stack.prefix}.c.c1.2" in await stack.topics()

    await until(is_revived)
    assert (await client.events("c1"))[:5] == events

    await crowd_out(stack, "c1")
    await client.delete("c1")
    with pytest.raises(NotFound):
        await client.events("c1")
    assert [record.value for record in await stack.records("archive") if record.key == b"c1/0"][-1] is None


async def test_a_conversation_with_an_open_question_is_never_parked(stack):
    await stack.start("writer", live_topics=2)
    await stack.client.send("open", "Anyone?")
    idle = next(f"c{n}" for n in range(20) if stack.store.shard_of(f"c{n}") == stack.store.shard_of("open"))
    await stack.client.record(idle, "newer")
    await crowd_out(stack, idle)
    assert await state_of(stack, "open") == "live"


async def test_writes_that_race_with_parking_are_all_kept(stack):
    await stack.start("writer", "projector", live_topics=2)

    async def talk(name):
        for n in range(8):
            await stack.client.record(name, str(n))
            assert len(await stack.client.events(name)) == n + 2

    await asyncio.gather(*(talk(f"c{n}") for n in range(6)))
    assert await stack.differences() == []


async def test_idle_conversations_expire_by_the_same_path_as_a_deletion(stack):
    await stack.start("writer", "projector", expire_idle_days=1 / 86400)
    await stack.client.send("open", "Anyone?")
    async with await stack.client.subscribe("idle") as deliveries:
        await stack.client.record("idle", "a")
        assert [event async for event, _ in deliveries][-1].reason == "expired"
    assert [each.conversation_id for each in (await stack.client.conversations()).items] == ["open"]


async def test_a_topic_that_the_broker_refuses_holds_up_only_its_conversation_and_status_says_why(stack):
    async with stack.running("writer"):
        await stack.client.record("old", "a")
    async with stack.running("writer", replicas=9):
        await stack.produce({"type": "interaction", "conversation_id": "new", "input": "a"})

        async def problem():
            return (await Monitor(stack.connection).writer()).problem

        assert "REPLICATION_FACTOR" in await until(problem)
        await stack.client.record("old", "b")
    await stack.start("writer")
    assert (await stack.client.record("new", "b")).number == 3
