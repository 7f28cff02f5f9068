"""What the projector reads and holds when logs are long. Counted, never timed."""

import asyncio

import pytest

from tests.simulation.projector.rig import rigged
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.log.reader import Reader
from turnlog.projector.projections import audit, changes, follower
from turnlog.projector.projections.rebuild import rebuild

LARGE = "word " * 60_000


@pytest.fixture(autouse=True)
def no_audit(monkeypatch):
    monkeypatch.setattr(audit, "ROUND_SECONDS", 1e6)


@pytest.fixture
def decoded(monkeypatch):
    """Every event that is decoded, by anyone."""
    events, decode_event = [], codec.decode_event

    def counting(value):
        events.append(event := decode_event(value))
        return event

    monkeypatch.setattr(codec, "decode_event", counting)
    return events


def watch_writes(rig):
    writes, write = [], rig.memory.write

    async def watching(aliases, documents):
        writes.append(list(documents))
        return await write(aliases, documents)

    rig.memory.write = watching
    return writes


@rigged
async def test_a_cold_projector_reads_little_of_a_long_log_for_one_event(rig, decoded):
    async with rig.projector():
        for _ in range(6):
            await rig.record("long", *map(str, range(500)))
        await rig.caught_up()
    await rig.record("long", "new")
    await rig.submit(m.InteractionAmended, "long", interaction_number=5, response="amended")
    await asyncio.sleep(5)
    decoded.clear()
    writes = watch_writes(rig)
    async with rig.projector():
        await rig.caught_up()
    assert len(decoded) < 600
    written = [each.id for documents in writes for each in documents if each.kind != "progress"]
    assert written == ["long.5", "long.3002", "long"]


@rigged
async def test_a_warm_projector_reads_no_log_for_questions_and_their_outcomes(rig):
    async with rig.projector() as store:
        await rig.caught_up()
        store.reader = None
        for _ in range(3):
            asked = await rig.submit(m.QuestionAsked, "c", text="Why?", agent="outsider")
            await rig.caught_up()
            await rig.submit(m.QuestionAnswered, "c", question_id=asked.event_id, text="Because.")
            await rig.caught_up()
        assert await rig.differences() == []


@rigged
async def test_a_backlog_larger_than_the_cache_reads_each_log_once_and_is_written_in_parts(rig, monkeypatch):
    names = ["a", "b", "c", "d"]
    async with rig.projector():
        await asyncio.gather(*(rig.record(name, "first") for name in names))
        await rig.caught_up()
    for _ in range(12):
        await asyncio.gather(*(rig.record(name, LARGE) for name in names))
    monkeypatch.setattr(follower, "_CACHE_BYTES", 1)
    heads, head_of, writes = [], Reader.head_of, watch_writes(rig)
    async with rig.projector() as store:
        store.reader.head_of = lambda entry: heads.append(entry.conversation_id) or head_of(store.reader, entry)
        await rig.caught_up()
        assert sorted(heads) == names
        assert max(map(len, writes)) <= 4 * len(names)
        writes.clear()
        await rebuild(rig.store, rig.history)
        assert max(map(len, writes)) < 8
        assert await rig.differences() == []


@pytest.mark.parametrize("kind", [m.ConversationDeleted, m.ConversationCleared])
@rigged
async def test_a_long_conversation_is_hidden_in_bounded_steps(rig, monkeypatch, kind):
    monkeypatch.setattr(changes, "TOMBSTONES_AT_ONCE", 20)
    monkeypatch.setattr(follower, "TOMBSTONES_AT_ONCE", 20)
    async with rig.projector():
        await rig.record("long", *map(str, range(300)))
        await rig.caught_up()
        writes = watch_writes(rig)
        await rig.submit(kind, "long")
        await rig.caught_up()
        assert rig.inputs("long") == []
        assert max(map(len, writes)) <= 40


@rigged
async def test_a_rebuild_of_a_log_in_many_parts_gives_what_following_it_gave(rig):
    async with rig.projector():
        await rig.record("long", *map(str, range(300)))
        await rig.submit(m.ConversationCleared, "long")
        asked = await rig.submit(m.QuestionAsked, "long", text="Why?", agent="outsider")
        await rig.record("long", *map(str, range(600)))
        await rig.submit(m.QuestionAnswered, "long", question_id=asked.event_id, text="Because.")
        await rig.submit(m.InteractionAmended, "long", interaction_number=310, response="amended")
        await rig.submit(m.InteractionRetracted, "long", interaction_number=311)
        await rig.submit(m.ConversationForked, "fork", source_conversation_id="long")
        await rig.caught_up()
        followed = [dict((await rig.index(kind)).documents) for kind in ("conversations", "interactions")]
        await rebuild(rig.store, rig.history)
        assert [(await rig.index(kind)).documents for kind in ("conversations", "interactions")] == followed
        assert (len(rig.inputs("long")), len(rig.inputs("fork"))) == (600, 600)
        assert await rig.differences() == []
