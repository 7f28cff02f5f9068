"""What reads give, and what they cost, counted in events decoded and in fetches."""

import asyncio
from contextlib import contextmanager
from unittest import mock

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import apply
from turnlog.events.log import catalog

LONG = 2000


@contextmanager
def decodings():
    with mock.patch.object(codec, "decode_event", wraps=codec.decode_event) as decode:
        yield decode


@pytest.mark.parametrize("copied", [False, True], ids=["live", "parked"])
@simulated
async def test_a_process_that_knows_nothing_reads_any_part_of_a_long_log_without_the_rest(copied):
    async with Install() as install:
        async with install.writer():
            await install.fill("c1", LONG, copied=copied)
            await install.submit(m.InteractionAmended, "c1", interaction_number=5, response="amended", copied=copied)
            await install.submit(m.InteractionRetracted, "c1", interaction_number=LONG + 1, copied=copied)
        for after in (0, 1, 700, 1333, LONG - 3, LONG + 3, 10**15):
            store, link = await install.connect()
            with decodings() as decoded:
                numbers = [event.number for event in await store.reader.read("c1", after, 10)]
            assert numbers == list(range(after + 1, min(after + 10, LONG + 3) + 1))
            assert decoded.call_count == len(numbers)
            assert link.fetched.total() < (15 if after <= LONG + 3 else 70)
        store, _ = await install.connect()
        with decodings() as decoded:
            assert (await store.reader.interaction("c1", 5)).response == "amended"
            assert [item.input for item in await store.reader.latest("c1", 2)] == [str(LONG - 3), str(LONG - 2)]
            assert [event.number for event in await store.reader.read_back("c1", 900, 3)] == [897, 898, 899]
            assert (await store.reader.head("c1")).num_interactions == LONG - 1
        assert decoded.call_count < 150


@simulated
async def test_a_head_that_is_lost_is_made_again_from_the_log():
    async with Install() as install:
        async with install.writer():
            await install.fill("c1", 300)
        stored = await install.store.reader.head("c1")
        store, _ = await install.connect()
        with mock.patch.object(store.archive, "value", mock.AsyncMock(return_value=None)):
            assert await store.reader.head("c1") == stored


@simulated
async def test_one_id_is_found_among_many_without_loading_the_catalog_and_a_scan_outlasts_compaction():
    names = [f"c{n}" for n in range(1500)]
    with mock.patch.object(catalog, "CHECKPOINT_RECORDS", 100), mock.patch.object(catalog, "_FIRST_REACH", 16):
        async with Install() as install, install.writer():
            await asyncio.gather(*(install.record(name, copied=True) for name in names))
            store, _ = await install.connect()
            (shard,) = store.catalog._shards

            async def is_indexed():
                await shard.refresh()
                return shard.offset - shard.root.through < 100

            await until(is_indexed)
            store, _ = await install.connect()
            with mock.patch.object(
                catalog.CatalogShard, "_apply", autospec=True, side_effect=catalog.CatalogShard._apply
            ) as taken:
                assert (await store.catalog.find("c7")).version == 2
                assert await store.catalog.find("unknown") is None
            assert taken.call_count < 200
            assert await store.catalog.count(0) == len(names)

            scan = store.catalog.scan(0)
            found = [(await anext(scan)).conversation_id]
            await asyncio.gather(*(install.record(name, copied=True) for name in names[-200:]))
            install.brokers.compact()
            assert sorted([*found, *[entry.conversation_id async for entry in scan]]) == sorted(names)


@simulated
async def test_an_agent_gets_its_window_or_everything_and_a_warm_turn_reads_no_log():
    seen = []

    async def whole(question, history):
        seen.append(history)
        return "ok"

    async def windowed(question, history):
        return await whole(question, history)

    windowed.window = 3

    async def expected(window):
        interactions = {}
        for event in (await install.events("c1"))[:-2]:
            apply(interactions, event)
        return list(interactions.values())[-window:]

    async with Install() as install, install.writer():
        await install.fill("c1", 400)
        async with install.agents(whole=whole, windowed=windowed) as link:
            changes = [
                (m.InteractionRecorded, {"input": "between"}),
                (m.InteractionRetracted, {"interaction_number": 404}),
                (m.InteractionAmended, {"interaction_number": 3, "response": "amended"}),
                (m.ConversationAmended, {"name": "x" * 20_000}),
                (m.ConversationCleared, {}),
            ]
            for kind, fields in changes:
                for agent, window in (("windowed", 3), ("whole", 1000)):
                    await install.ask("c1", "?", agent)
                    assert seen[-1] == await expected(window)
                assert (await install.submit(kind, "c1", **fields)).status == "accepted"
            await install.ask("c1", "?", "windowed")
            link.fetched.clear()
            for _ in range(5):
                await install.ask("c1", "?", "windowed")
            assert seen[-1] == await expected(3)
            assert set(link.fetched) <= {"t.questions", "t.receipts"}
