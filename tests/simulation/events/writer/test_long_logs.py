"""Logs that are many ranges long, and backlogs that are larger than the writer holds."""

import asyncio
from unittest import mock

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Unavailable
from turnlog.events.log.ranges import RANGE_EVENTS, Ranges
from turnlog.events.writer import machine, moves, pending

LONG = 3 * RANGE_EVENTS


async def inputs(install, name):
    return [event.input for event in (await install.events(name))[1:]]


async def has_whole_backlog(install):
    return sum(len(record.value or b"") > 30_000 for record in await install.records("inbox")) == 20


def counted(count):
    return [str(n) for n in range(count)]


@pytest.mark.parametrize("copied", [False, True], ids=["live", "parked"])
@simulated
async def test_an_old_event_id_is_a_duplicate_after_a_restart_and_with_other_content_a_conflict(copied):
    async with Install() as install:
        async with install.writer():
            await install.fill("c1", LONG, copied=copied)
        async with install.writer():
            again = await install.record("c1", "7", event_id="7")
            assert (again.status, again.number) == ("duplicate", 9)
            assert (await install.record("c1", "other", event_id="300")).code == "id_conflict"


@simulated
async def test_a_long_log_is_written_to_while_it_is_parked_and_revived_and_no_transaction_copies_all_of_it():
    async with Install() as install, install.writer(live_topics=1):
        await install.fill("c1", LONG)
        written = LONG

        async def keep_writing_until(has_topic):
            nonlocal written
            while await install.has_topic("c1") != has_topic:
                await install.record("c1", str(written))
                written += 1

        async def is_being_parked():
            return (await install.entry("c1")).spare

        newer = asyncio.create_task(install.record("newer"))
        while not await is_being_parked():
            pass
        await keep_writing_until(has_topic=False)
        await newer
        await keep_writing_until(has_topic=True)
        assert written > LONG + 1
        assert await inputs(install, "c1") == counted(written)
        assert len(await install.records("c.c1.2")) == written + 1
        assert {key for key in await install.archived_keys() if key.startswith("c1/")} == {"c1/head"}
        batches = install.brokers.log_of(install.store.partitions("t.c.c1.2")[0]).batches
        assert max(len(batch.records) for batch in batches) <= RANGE_EVENTS + 128


@simulated
async def test_a_long_fork_is_whole_and_announced_in_order_and_its_deletion_leaves_nothing_in_the_archive():
    async with Install() as install, install.writer():
        await install.fill("c1", LONG)
        await install.submit(m.InteractionRetracted, "c1", interaction_number=2)
        await install.submit(m.QuestionAsked, "c1", text="still open")
        forking = install.submit(m.ConversationForked, "copy", source_conversation_id="c1")
        receipt, after = await asyncio.gather(forking, install.record("copy", "after"))
        assert (receipt.status, receipt.version, after.number) == ("accepted", LONG + 2, LONG + 3)
        log = await install.events("copy")
        assert [event.input for event in log[1:LONG]] == counted(LONG)[1:]
        assert [type(event) for event in log[LONG:-1]] == [m.QuestionAsked, m.QuestionCancelled]
        assert [codec.decode(each.value) for each in await install.records("events") if each.key == b"copy"] == log
        await install.submit(m.ConversationDeleted, "copy")
        await until(lambda: install.topics() == {"c1"})
        assert await install.archived_keys() == {"c1/head"}


@simulated
async def test_a_fork_whose_source_is_deleted_halfway_is_refused_and_leaves_no_copy():
    async with Install() as install, install.writer():
        await install.fill("c1", 2 * LONG)
        forking = asyncio.create_task(install.submit(m.ConversationForked, "copy", source_conversation_id="c1"))
        while "copy/0" not in await install.archived_keys():
            pass
        await install.submit(m.ConversationDeleted, "c1")
        assert (await forking).code == "not_found"
        assert (await install.entry("copy"), await install.archived_keys()) == (None, set())


@simulated
async def test_small_segments_are_merged_behind():
    async with Install() as install, install.writer():
        for n in range(3 * moves.SEGMENTS_TO_MERGE):
            await install.record("c1", str(n), response="x" * 5000, copied=True)
        assert len((await install.entry("c1")).chunks) <= moves.SEGMENTS_TO_MERGE + 4
        install.brokers.compact()
        assert await inputs(install, "c1") == counted(3 * moves.SEGMENTS_TO_MERGE)


@pytest.mark.parametrize("most_items", [1000, 8], ids=["set aside", "refused"])
@simulated
async def test_a_backlog_for_a_conversation_that_cannot_be_loaded_holds_up_no_other(most_items):
    async with Install() as install:
        async with install.writer():
            await install.record("stuck", "first")
        with (
            mock.patch.object(pending, "MAX_HELD_BYTES", 100_000),
            mock.patch.object(machine, "MOST_WAITING_ITEMS", most_items),
        ):
            async with install.writer():
                with mock.patch.object(Ranges, "read", side_effect=Unavailable("its broker is away")):
                    backlog = asyncio.gather(
                        *(install.record("stuck", str(n), response="x" * 30_000) for n in range(20))
                    )
                    await until(lambda: has_whole_backlog(install))
                    assert (await install.record("neighbour")).status == "accepted"
                codes = [receipt.code for receipt in await backlog]
        assert set(codes) == ({"", "too_many_waiting"} if most_items == 8 else {""})
        assert await inputs(install, "stuck") == ["first", *(str(n) for n in range(20) if not codes[n])]
        assert len(await install.records("rejected")) == codes.count("too_many_waiting")
