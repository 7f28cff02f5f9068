"""Conversations whose log cannot be read or written, and what waits for them."""

import asyncio
import json
from datetime import timedelta
from unittest import mock

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Unavailable, UnreadableLog
from turnlog.events.domain.rules import Policy
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log.ranges import Ranges
from turnlog.events.log.reader import Reader
from turnlog.events.writer import pending

AWAY = Unavailable("its broker is away")


@simulated
async def test_a_backlog_that_was_set_aside_is_refused_if_its_log_turns_out_to_be_damaged():
    async with Install() as install:
        async with install.writer():
            await install.record("c1", "first", event_id="first", copied=True)
        with mock.patch.object(pending, "MAX_HELD_BYTES", 100_000):
            async with install.writer():
                with mock.patch.object(Ranges, "read", side_effect=AWAY) as read:
                    backlog = asyncio.gather(*(install.record("c1", "x" * 30_000) for _ in range(6)))
                    await until(lambda: read.called)
                    await install.record("neighbour")
                    read.side_effect = UnreadableLog("a segment is missing")
                    assert {receipt.code for receipt in await backlog} == {"unreadable_log"}
                assert (await install.record("c1", "first", event_id="first")).status == "duplicate"


@simulated
async def test_a_backlog_whose_weight_is_in_its_headers_and_keys_holds_up_no_other():
    value = json.dumps({"type": "interaction", "conversation_id": "stuck"}).encode()
    async with Install() as install:
        async with install.writer():
            await install.record("stuck")
        with mock.patch.object(pending, "MAX_HELD_BYTES", 100_000):
            async with install.writer():
                with mock.patch.object(Ranges, "read", side_effect=AWAY):
                    for _ in range(6):
                        record = Outgoing(b"k" * 30_000, value, [("baggage", b"x" * 30_000)])
                        await install.store.sender.send(Partition("t.inbox"), record)
                    assert (await install.record("neighbour")).status == "accepted"
                assert (await install.record("stuck")).number == 9


@simulated
async def test_a_refusal_that_would_not_fit_in_the_rejected_topic_with_its_headers_is_written_without_them():
    async with Install() as install, install.writer():
        install.brokers.topics["t.rejected"].configs["max.message.bytes"] = "100000"
        await install.store.sender.send(Partition("t.inbox"), Outgoing(b"c1", b"malformed", [("", None)] * 60_000))
        assert (await install.record("neighbour")).status == "accepted"
        assert [record.header("code") for record in await install.records("rejected")] == ["malformed"]


@simulated
async def test_the_retry_of_a_stored_event_is_not_refused_while_its_topic_takes_no_writes():
    async with Install() as install, install.writer():
        await install.fill("c1", 200)
        install.brokers.unwritable["t.c.c1"] = Code.TOPIC_AUTHORIZATION_FAILED
        assert (await install.record("c1", "new")).code == "unwritable_log"
        for n in (0, 199):
            again = await install.record("c1", str(n), event_id=str(n))
            assert (again.status, again.number) == ("duplicate", n + 2)
        assert (await install.submit(m.ConversationDeleted, "c1")).status == "accepted"


@simulated
async def test_a_writer_that_finds_a_conversation_deleted_by_its_successor_does_not_end_its_process():
    async with Install() as install:
        async with install.writer():
            await install.record("c1")
        async with install.writer():
            with mock.patch.object(Reader, "snapshot", side_effect=NotFound("deleted", "the conversation was deleted")):
                assert (await install.record("c1")).code == "unreadable_log"
            assert (await install.record("neighbour")).status == "accepted"


@simulated
async def test_the_time_of_a_deletion_outlasts_the_removal_of_a_topic_that_came_late():
    async with Install() as install:
        async with install.writer():
            await install.record("c1")
            await install.submit(m.ConversationDeleted, "c1")
            await until(lambda: not install.topics())
        deleted_at = (await install.entry("c1")).active_at
        await install.store.create_conversation_topic("t.c.c1.2")
        async with install.writer():
            await until(lambda: not install.topics())
        assert (await install.entry("c1")).active_at == deleted_at > 0


@pytest.mark.parametrize("is_live", [False, True], ids=["parked", "live"])
@simulated
async def test_a_question_that_an_import_left_open_fails_at_its_deadline_under_another_writer(is_live):
    policy = Policy(question_deadline=timedelta(seconds=20))
    async with Install() as install:
        async with install.writer(policy=policy):
            await install.record("c1", copied=not is_live)
            await install.submit(m.QuestionAsked, "c1", text="?", agent="echo", copied=True)
            assert await install.has_topic("c1") == is_live

        async def has_failed():
            return isinstance((await install.events("c1"))[-1], m.QuestionFailed)

        async with install.writer(policy=policy):
            assert not await has_failed()
            await until(has_failed)
        assert not (await install.entry("c1")).awaits_import
