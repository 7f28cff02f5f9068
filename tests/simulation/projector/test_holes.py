"""Progress never passes a document that is not stored, unless the hole is noted; and what differs is mended."""

import asyncio
import copy

import pytest

from tests.simulation.projector.rig import rigged
from tests.stack import until
from turnlog import Unavailable
from turnlog.events.domain import model as m
from turnlog.events.kafka.codes import Code
from turnlog.projector.projections import audit
from turnlog.projector.projections.history import HISTORY
from turnlog.projector.projections.indices import StoredDocument


@pytest.fixture
def no_audit(monkeypatch):
    """It would mend, and so hide, what the follower itself must get right."""
    monkeypatch.setattr(audit, "ROUND_SECONDS", 1e6)


async def index_once(rig, name, *texts):
    async with rig.projector():
        await rig.record(name, *texts)
        await rig.caught_up()


@pytest.mark.usefixtures("no_audit")
@pytest.mark.parametrize("stored_before_failing", range(6))
@rigged
async def test_a_write_that_fails_midway_is_repeated_whole(rig, stored_before_failing):
    await index_once(rig, "c", "first")
    await rig.record("c", "second", "third")
    await rig.record("new", "other")
    countdown = iter(range(stored_before_failing, -100, -1))

    def fail_once(document):
        if next(countdown) == 0:
            raise Unavailable("the node went away")

    rig.memory.before_storing = fail_once
    async with rig.projector():
        await rig.caught_up()
        assert next(countdown) < 0
        assert await rig.differences() == []


@rigged
async def test_a_refused_document_is_shown_holds_up_nothing_and_is_stored_once_it_can_be(rig):
    async with rig.projector():
        await rig.caught_up()
        rig.memory.before_storing = lambda document: "mapper_parsing_exception" if b"odd" in document.source else None
        await rig.record("c", "first", "odd", "third")
        await rig.caught_up(seconds=1)
        await asyncio.sleep(60)
        assert rig.inputs("c") == ["first", "third"]
        assert (await rig.health()).examples == ("c: the document c.3 was refused: mapper_parsing_exception",)
        assert await rig.differences() == [("missing", "c.3")]
        rig.memory.before_storing = lambda document: None
        await rig.until_unindexed(0)
        assert (rig.inputs("c"), (await rig.health()).mended) == (["first", "odd", "third"], 1)


@rigged
async def test_an_event_whose_conversation_the_catalog_does_not_show_yet_is_a_hole_until_it_is_mended(rig):
    async def nothing(shard, names):
        return {}

    async with rig.projector() as store:
        await rig.caught_up()
        store.catalog.find_many = nothing
        await rig.record("c", "first")
        await rig.caught_up()
        assert (await rig.health()).examples == ("c: the events topic has its event, but the catalog lacks it",)
        await rig.until_unindexed(0)
        assert rig.inputs("c") == ["first"]


async def miss_an_event(rig):
    """Leaves a projector running that has passed the event "second" while its log could not be read."""
    await index_once(rig, "c", "first")
    await rig.record("c", "second")
    rig.brokers.unreadable[await rig.topic_of("c")] = Code.UNKNOWN_TOPIC_OR_PARTITION
    await rig.exit.enter_async_context(rig.projector())
    await rig.caught_up()
    assert (rig.inputs("c"), (await rig.health()).unindexed) == (["first"], 1)
    rig.brokers.unreadable.clear()


@pytest.mark.usefixtures("no_audit")
@rigged
async def test_the_event_after_a_briefly_unreadable_log_brings_the_one_that_was_missed(rig):
    await miss_an_event(rig)
    await rig.record("c", "third")
    await rig.caught_up()
    assert rig.inputs("c") == ["first", "second", "third"]


@rigged
async def test_a_briefly_unreadable_log_leaves_no_hole_though_no_further_event_comes(rig):
    await miss_an_event(rig)
    await rig.until_unindexed(0)
    assert rig.inputs("c") == ["first", "second"]


@pytest.mark.usefixtures("no_audit")
@pytest.mark.parametrize("kind", ["conversations", "interactions"])
@rigged
async def test_documents_that_opensearch_lost_from_under_the_progress_come_back(rig, kind):
    await index_once(rig, "a", "kept")
    index = await rig.index(kind)
    earlier = dict(index.documents)
    await index_once(rig, "a", "lost")
    await index_once(rig, "b", "lost too")
    index.documents = earlier
    async with rig.projector():
        await asyncio.sleep(5)
        assert await rig.differences() == []


@pytest.mark.usefixtures("no_audit")
@pytest.mark.parametrize("written_before_the_restart", [1, 12])
@rigged
async def test_progress_that_is_ahead_of_a_truncated_events_topic_skips_nothing(rig, written_before_the_restart):
    """With twelve, the topic has grown past the old position again, which then looks valid."""
    await index_once(rig, "a", "kept")
    topic = rig.events_topic()
    batches, end = copy.copy(topic.batches), topic.end
    for text in ("one", "two", "three"):
        await index_once(rig, "a", text)
    topic.batches, topic.end = batches, end
    texts = [str(n) for n in range(written_before_the_restart)]
    for n, text in enumerate(texts):
        await rig.record(f"b{n}", text)
    async with rig.projector():
        await asyncio.sleep(5)
        assert await rig.differences() == []
        await rig.record("a", "read at once")
        await rig.caught_up()
        assert rig.inputs("a")[-1] == "read at once"


@pytest.mark.usefixtures("no_audit")
@rigged
async def test_a_restart_replays_nothing_though_the_last_events_were_deleted_or_have_expired(rig):
    await index_once(rig, "a", "kept")
    await index_once(rig, "b", "deleted")
    await rig.submit(m.ConversationDeleted, "b")
    await index_once(rig, "a", "again")
    await asyncio.sleep(1)
    rig.events_topic().trim(rig.events_topic().end)
    await index_once(rig, "a", "last")
    assert (await rig.index("progress")).documents["0"].source["rebuild"]["epoch"] == 0


@rigged
async def test_the_audit_mends_and_counts_what_differs_but_revives_nothing_erased(rig):
    async with rig.projector():
        for name in "abc":
            await rig.record(name, "first", "second")
        await rig.caught_up()
        interactions = (await rig.index("interactions")).documents
        deleted_text = interactions["c.2"]
        await rig.submit(m.ConversationDeleted, "c")
        await rig.caught_up()
        del interactions["a.2"]
        interactions["b.2"] = StoredDocument(7, interactions["b.2"].source | {"input": "tampered"})
        interactions["b.3"] = interactions["c.3"]
        interactions["c.2"] = deleted_text
        assert await rig.differences() == [
            ("missing", "a.2"),
            ("different", "b.2"),
            ("missing", "b.3"),
            ("unexpected", "c"),
        ]
        await asyncio.sleep(60)
        assert await rig.differences() == [("missing", "b.3")]
        health = await rig.health()
        assert (health.mended, health.unindexed) == (3, 1)


@rigged
async def test_neither_the_audit_nor_verify_takes_a_busy_conversation_for_a_wrong_one(rig, monkeypatch):
    monkeypatch.setattr(audit, "ROUND_SECONDS", 0.01)

    async def talk():
        for turn in range(30):
            receipt = await rig.submit(m.InteractionRecorded, "c", input="text")
            await rig.submit(m.InteractionAmended, "c", interaction_number=receipt.number, response=str(turn))
            if turn % 3:
                await rig.submit(m.InteractionRetracted, "c", interaction_number=receipt.number)
        await rig.submit(m.ConversationDeleted, "c")

    async with rig.projector():
        await rig.caught_up()
        talking = asyncio.create_task(talk())
        while not talking.done():
            assert await rig.differences() == []
        await talking
        assert await rig.health() == audit.IndexHealth()


@rigged
async def test_verify_names_a_topic_that_no_conversation_owns(rig):
    async with rig.projector():
        await rig.record("c", "text")
        topic = await rig.topic_of("c")
        orphan = rig.store.topics.conversation("c", 9)
        rig.brokers.topics[orphan] = copy.copy(rig.brokers.topics[topic])
        await rig.caught_up()
        assert await rig.differences() == [("orphan_topic", orphan)]


@rigged
async def test_an_older_mapping_is_kept_current_without_its_missing_fields_until_it_is_replaced(rig, monkeypatch):
    await index_once(rig, "a", "before")
    old, may_swap, swap = await rig.history.live(), asyncio.Event(), rig.memory.swap
    (await rig.index("interactions")).fields.remove("revision")

    async def held_swap(*arguments):
        await may_swap.wait()
        await swap(*arguments)

    monkeypatch.setattr(rig.memory, "swap", held_swap)
    monkeypatch.setattr(HISTORY, "version", HISTORY.version + 1)
    async with rig.projector():
        await rig.record("a", "meanwhile")
        await rig.caught_up()
        assert (rig.inputs("a"), await rig.history.live()) == (["before", "meanwhile"], old)
        may_swap.set()
        await until(lambda: old.index("interactions") not in rig.memory.indices)
        assert await rig.differences() == []
