"""What a reader holds and repeats when the logs outgrow its memory. Counted, never timed."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

from tests.stack import until
from turnlog.events.log import logs
from turnlog.events.log.catalog import LIVE
from turnlog.events.log.topics import shard_of
from turnlog.projector.projections import follower as following
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.indexer import BULK_BYTES, Indexer

TEXT = "word " * 60_000


def neighbours(stack, count):
    return [name for n in range(100) if shard_of(name := f"c{n}", stack.store.shards) == 0][:count]


async def take_turns(stack, names, turns):
    for _ in range(turns):
        await asyncio.gather(*(stack.client.record(name, "q", TEXT) for name in names))


@pytest.fixture
def decoded(monkeypatch):
    """How often each conversation's whole log has been decoded by a reader."""
    counts, decode_log = Counter(), logs.decode_log

    def counting(conversation_id, values):
        counts[conversation_id] += 1
        return decode_log(conversation_id, values)

    monkeypatch.setattr(logs, "decode_log", counting)
    return counts


async def new_follower(stack, offset=0):
    return following.Follower(
        stack.store, Indexer(stack.opensearch, await Generations(stack.opensearch, stack.prefix).live()), 0, offset
    )


async def make_indices(stack):
    async with stack.running("projector"):
        await until(Generations(stack.opensearch, stack.prefix).live)


@pytest.mark.parametrize("parked", [False, True])
async def test_long_logs_are_read_one_at_a_time_and_whole(stack, decoded, parked):
    async with stack.running("writer"):
        names = neighbours(stack, 4)
        await take_turns(stack, names, 5)

    async def entries():
        return [await stack.store.catalog.find(name) for name in names]

    async def are_parked():
        return all(entry.state != LIVE for entry in await entries())

    if parked:
        async with stack.running("writer", live_topics=stack.store.shards):
            await stack.client.record(neighbours(stack, 5)[-1], "the only live one")
            await until(are_parked)
    decoded.clear()
    given = []
    async with aclosing(stack.store.logs.read_many(await entries())) as read:
        async for entry, events in read:
            given.append(entry.conversation_id)
            assert list(decoded) == given
            assert [event.response for event in events[1:]] == [TEXT] * 5
    assert given == names


async def test_a_backlog_larger_than_the_cache_reads_each_log_once_and_is_written_in_parts(stack, decoded, monkeypatch):
    await make_indices(stack)
    async with stack.running("writer"):
        names = neighbours(stack, 6)
        await take_turns(stack, names, 8)
    sizes, write = [], Indexer.write

    async def measuring(self, documents):
        sizes.append(sum(len(document.source) for document in documents))
        await write(self, documents)

    monkeypatch.setattr(Indexer, "write", measuring)
    monkeypatch.setattr(following, "_CACHE_BYTES", 1)
    decoded.clear()
    await (await new_follower(stack)).catch_up()
    assert decoded == dict.fromkeys(names, 1)
    assert max(sizes) < BULK_BYTES + 8 * len(TEXT)
    await stack.start("projector")
    assert await stack.differences() == []


async def test_a_log_that_is_read_again_takes_its_real_size_in_the_cache(stack, decoded, monkeypatch):
    await make_indices(stack)
    await stack.start("writer")
    first, second = neighbours(stack, 2)
    await take_turns(stack, (first, second), 3)
    await (earlier := await new_follower(stack)).catch_up()
    monkeypatch.setattr(following, "_CACHE_BYTES", 4 * len(TEXT) * stack.store.shards)
    follower = await new_follower(stack, earlier.offset)
    decoded.clear()
    for name in (first, second, first):
        await stack.client.record(name, "short")
        await follower.catch_up()
    assert decoded == {first: 2, second: 1}
    await stack.start("projector")
    assert await stack.differences() == []
