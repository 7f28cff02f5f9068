import asyncio
import time
from unittest import mock

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from tests.simulation.runs import play
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.codes import Code
from turnlog.events.log.catalog import CatalogShard

ERASURE = m.ErasureRequested(owner="ann", event_id="forget-me")


@simulated
async def test_a_retried_erasure_spares_what_the_owner_wrote_since():
    async with Install() as install, install.writer():
        await install.record("before", owner="ann")
        (first,) = await install.submitter.erase_owner(ERASURE, 60)
        await install.record("since", owner="ann")
        (again,) = await install.submitter.erase_owner(ERASURE, 60)
        assert [(each.status, each.deleted) for each in (first, again)] == [("accepted", 1), ("duplicate", 1)]
        assert [(await install.entry(name)).state for name in ("before", "since")] == ["deleted", "live"]


@simulated
async def test_an_erasure_that_changes_writer_halfway_counts_all_that_it_deleted():
    names = [f"c{n}" for n in range(600)]
    async with Install() as install:
        async with install.writer():
            await asyncio.gather(*(install.record(name, owner="ann", copied=True) for name in names))
            await install.record("kept", owner="bob")
            erasing = asyncio.create_task(install.submitter.erase_owner(ERASURE, 60))
            while (await install.entry("c0")).state != "deleted":
                pass
        assert not erasing.done()
        async with install.writer():
            assert (await erasing)[0].deleted == len(names)
        assert [entry.conversation_id async for entry in install.store.catalog.scan(0) if entry.state != "deleted"] == [
            "kept"
        ]


@simulated
async def test_a_question_that_an_import_left_open_does_not_hold_up_a_new_one():
    async def echo(question, history):
        return history[0].status

    async with Install() as install, install.writer(), install.agents(echo=echo):
        await install.submit(m.QuestionAsked, "c1", text="Imported", copied=True)
        assert (await install.ask("c1", "New", "echo")).text == "cancelled"


@pytest.mark.parametrize("seed", range(3))
def test_the_writer_forgets_no_conversation_that_begins_while_an_erasure_scans_the_catalog(seed):
    async def story(world, user):
        async def begin(n):
            await asyncio.sleep(n / 50)
            await user.record(f"c{n}", "bob")

        await user.record("a")
        world.brokers.longest_lag = 0.02
        world.running("writer")[0].link.delays["offsets"] = 0.05
        await asyncio.gather(user.erase("ann"), *map(begin, range(25)))

    assert play(story, seed=seed).broken == []


@simulated
async def test_an_erasure_that_a_new_writer_takes_up_spares_what_began_far_behind_it_in_the_inbox():
    async with Install() as install:
        async with install.writer():
            await install.record("before", owner="ann")
        install.brokers.unreadable["t.c.before"] = Code.KAFKA_STORAGE_ERROR
        async with install.writer():
            erasing = asyncio.create_task(install.submitter.erase_owner(ERASURE, 600))
            for _ in range(20):
                await install.record("filler", "x" * 800_000, owner="bob")
            await install.record("since", owner="ann")
        install.brokers.unreadable.clear()
        async with install.writer():
            assert (await erasing)[0].deleted == 1
        assert [(await install.entry(name)).state for name in ("before", "since")] == ["deleted", "live"]


@simulated
async def test_an_erasure_whose_scan_is_interrupted_counts_each_conversation_once():
    scan, outages = CatalogShard.scan, [Unavailable("the catalog's broker is away")]

    async def interrupted(self, holding):
        count = 0
        async for entry in scan(self, holding):
            yield entry
            if (count := count + 1) == 250 and outages:
                raise outages.pop()

    async with Install() as install, install.writer():
        await asyncio.gather(*(install.record(f"c{n}", owner="ann", copied=True) for n in range(300)))
        with mock.patch.object(CatalogShard, "scan", interrupted):
            assert (await install.submitter.erase_owner(ERASURE, 60))[0].deleted == 300
        assert not outages


@simulated
async def test_many_erasures_at_once_keep_no_other_conversation_from_being_loaded():
    scan, under_way = CatalogShard.scan, []

    async def of_a_large_catalog(self, holding):
        under_way.append(holding)
        await asyncio.sleep(10)
        async for entry in scan(self, holding):
            yield entry

    async with Install() as install:
        async with install.writer():
            await install.record("cold")
        with mock.patch.object(CatalogShard, "scan", of_a_large_catalog):
            async with install.writer():
                requests = (m.ErasureRequested(owner=f"owner {n}") for n in range(120))
                erasing = asyncio.gather(*(install.submitter.erase_owner(each, 60) for each in requests))
                await until(lambda: under_way)
                await asyncio.sleep(1)
                began = time.monotonic()
                await install.record("cold")
                assert time.monotonic() - began < 1
                erasing.cancel()
