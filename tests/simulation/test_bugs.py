"""Known ways to break a promise. Each story passes on the product as it is, and is caught once its bug is planted."""

import asyncio
import time
from unittest.mock import patch

import pytest

from tests.simulation import bugs, faults
from tests.simulation.agents import FOREIGN
from tests.simulation.runs import play
from tests.simulation.stories import restart, until_state
from tests.simulation.twin.link import Fate
from tests.simulation.world import Shape
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.types import Partition
from turnlog.events.log.entry import PARKED
from turnlog.events.writer import pending
from turnlog.projector.projections.mappings import INTERACTIONS

TOPIC_OF_A = "sim.c.a"


async def the_acknowledgement_of_a_question_is_lost(world, user):
    await user.record("a")
    fates = [Fate.REPLY_LOST]
    world.running("user")[0].link.before = lambda request: fates.pop() if fates and request.kind == "produce" else None
    await user.ask("a", if_busy="reject")


async def one_topic_takes_no_large_record(world, user):
    await user.record("a")
    world.brokers.topics[TOPIC_OF_A].configs["max.message.bytes"] = "1000"
    began = time.monotonic()
    large = asyncio.create_task(user.record("a", size=6000))
    await asyncio.wait([asyncio.create_task(user.record("b")), large], timeout=3)
    if time.monotonic() - began >= 3:
        world.broken.append("no stalls: the writes took three seconds")
    await user.delete("a")


async def much_is_submitted_to_a_log_that_cannot_be_loaded(world, user):
    await user.record("a")
    world.brokers.unreadable[TOPIC_OF_A] = Code.KAFKA_STORAGE_ERROR
    await restart(world, "writer")
    with patch.object(pending, "MAX_HELD_BYTES", 30_000):
        backlog = asyncio.gather(*(user.record("a", size=10_000) for _ in range(5)))
        await asyncio.sleep(1)
        if not (await asyncio.wait([asyncio.create_task(user.record("b"))], timeout=5))[0]:
            world.broken.append("no stalls: a neighbour's write took five seconds")
    world.brokers.unreadable.clear()
    await backlog


async def an_import_ends_between_a_question_and_its_answer(world, user):
    await user.ask("a", copied=True)
    await user.ask("a")
    await asyncio.sleep(5)
    if len(await user.store.reader.read("a")) < 5:
        world.broken.append("no stalls: the question after the import has no answer")


async def _read_short_by_the_next_writer(world, user):
    await user.record("a")
    await asyncio.sleep(0.1)
    where = Partition(TOPIC_OF_A)
    deposed = world.brokers.log_of(where).leader.node
    world.excuses.update(("stale reads", "unreadable"))
    world.brokers.elect(where, old_leader_unaware=3)
    await user.record("a")
    world.brokers.gives_metadata = deposed
    await restart(world, "writer")


async def a_log_that_was_read_short_is_written(world, user):
    await _read_short_by_the_next_writer(world, user)
    await user.record("a")


async def a_log_that_was_read_short_is_parked(world, user):
    await _read_short_by_the_next_writer(world, user)
    await user.ask("b", agent=FOREIGN)
    await until_state(world, "a", PARKED)


async def the_writer_dies_before_it_commits(world, user):
    await user.record("a")
    await asyncio.sleep(0.1)
    world.traps[world.steps + 3] = faults.crash_before
    await user.record("a")


async def many_questions_wait_for_an_agent_that_reads_topics(world, user):
    await asyncio.gather(*(user.ask(name, agent=FOREIGN) for name in "abcd"))


async def a_conversation_is_deleted(world, user):
    await user.record("a")
    await user.delete("a")


async def a_conversation_in_the_archive_is_deleted(world, user):
    world.brokers.creation_refusal = Code.INVALID_PARTITIONS
    await a_conversation_is_deleted(world, user)


async def an_erasure_is_repeated_after_the_owner_has_come_back(world, user):
    await user.record("a")
    erasure = await user.erase("ann")
    await user.record("b")
    await user.submit(erasure.event)


async def an_index_is_closed_during_a_write_and_a_deletion(world, user):
    await asyncio.gather(user.record("a"), user.record("b"))
    await asyncio.sleep(1)
    (index,) = (index for name, index in world.indices.indices.items() if INTERACTIONS in name)
    index.is_closed = True
    await asyncio.gather(user.record("a"), user.delete("b"))
    await asyncio.sleep(1)
    index.is_closed = False
    await user.record("a")


async def a_cold_projector_meets_a_log_that_is_briefly_unreadable(world, user):
    await user.record("a")
    await asyncio.sleep(1)
    await restart(world, "projector")
    world.excuses.add("unreadable")
    world.brokers.unreadable[TOPIC_OF_A] = Code.UNKNOWN_TOPIC_OR_PARTITION
    await asyncio.gather(user.record("a"), asyncio.sleep(4))
    world.brokers.unreadable.clear()


ONE_TOPIC = Shape(brokers=2, live_topics=1)
CASES = [
    (the_acknowledgement_of_a_question_is_lost, bugs.sender_is_not_idempotent, "receipts are final"),
    (one_topic_takes_no_large_record, bugs.unwritable_topic_is_tried_for_ever, "no stalls"),
    (
        much_is_submitted_to_a_log_that_cannot_be_loaded,
        bugs.backlog_of_a_stuck_conversation_is_held_whole,
        "no stalls: a neighbour",
    ),
    (
        an_import_ends_between_a_question_and_its_answer,
        bugs.question_left_open_by_an_import_is_waited_for,
        "no stalls: the question after",
    ),
    (a_log_that_was_read_short_is_written, bugs.writes_may_land_anywhere, "kept"),
    (a_log_that_was_read_short_is_parked, bugs.topic_is_left_unsealed, "kept"),
    (the_writer_dies_before_it_commits, bugs.position_is_committed_before_its_work, "receipts are final"),
    (many_questions_wait_for_an_agent_that_reads_topics, bugs.live_topics_is_no_limit, "live_topics"),
    (a_conversation_is_deleted, bugs.retired_topic_is_forgotten, "no orphan topics"),
    (a_conversation_in_the_archive_is_deleted, bugs.segments_outlive_their_log, "deleted text"),
    (an_erasure_is_repeated_after_the_owner_has_come_back, bugs.retried_erasure_is_done_again, "kept"),
    (an_index_is_closed_during_a_write_and_a_deletion, bugs.failed_index_write_is_dropped, "rebuildable"),
    (a_cold_projector_meets_a_log_that_is_briefly_unreadable, bugs.unreadable_log_is_taken_as_indexed, "rebuildable"),
]


@pytest.mark.parametrize(("story", "bug", "promise"), CASES, ids=[story.__name__ for story, _, _ in CASES])
def test_the_promises_hold_and_a_planted_bug_is_caught_when(story, bug, promise):
    assert play(story, ONE_TOPIC).broken == []
    with bug():
        broken = play(story, ONE_TOPIC).broken
    assert [text for text in broken if text.startswith(promise)], broken
