"""An import that was killed, and is run again. The kill is played by submitting only the file's first events."""

import asyncio
import io
import json

import pytest

from tests.stack import new_id
from turnlog.events.domain.model import InteractionRecorded
from turnlog.service.transfer import model
from turnlog.service.transfer.files import read_file
from turnlog.service.transfer.importer import Importer

SOURCE = {"index": "i", "document_id": "d"}
EVENTS = [
    {"type": "create"},
    {"type": "question", "text": "q1"},
    {"type": "step", "question_id": "e2", "step_id": "s", "kind": "note"},
    {"type": "answer", "question_id": "e2", "text": "a1", "sources": [SOURCE]},
    {"type": "question", "text": "q2"},
    {"type": "answer", "question_id": "e5", "text": "a2"},
    {"type": "amend_interaction", "interaction_number": 5, "response": "a2, amended"},
]
WHOLE = [("q1", "a1"), ("q2", "a2, amended")]


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(agents={"echo": None}, default_agent="echo")
    return module_stack


@pytest.fixture(autouse=True)
def small_parcels(monkeypatch):
    monkeypatch.setattr(model, "_PARCEL_EVENTS", 3)


def parcels(name, events):
    common = {"conversation_id": name, "owner": "local"}
    lines = [json.dumps(each | common | {"number": n, "event_id": f"e{n}"}) for n, each in enumerate(events, 1)]
    return read_file(io.BufferedReader(io.BytesIO("\n".join(lines).encode())), "local")


async def killed_after(store, count):
    name = new_id()
    for parcel in parcels(name, EVENTS[:count]):
        for _, event in parcel.events:
            assert (await store.connection.submitter.submit(event, 45)).status == "accepted"
    return name


async def run(store, name, events=EVENTS, **options):
    """How many events were added, and what was refused."""

    async def items():
        for parcel in parcels(name, events):
            yield parcel

    bad = []
    report = await Importer(store.connection, bad.append, **options).run(items())
    return report.added, [each.reason for each in bad]


async def said(store, name):
    return [(item.input, item.response) for item in await store.history(name)]


@pytest.mark.parametrize("count", range(1, len(EVENTS)))
async def test_a_second_import_completes_the_log_exactly(store, count):
    name = await killed_after(store, count)
    assert [await run(store, name) for _ in range(2)] == [(len(EVENTS) - count, []), (0, [])]
    assert [event.event_id for event in await store.client.events(name)] == [f"e{n}" for n in range(1, 8)]


@pytest.mark.parametrize(("count", "place"), [(2, 1), (3, 1), (5, 2)])
async def test_people_can_talk_on_and_a_second_import_still_brings_every_answer(store, count, place):
    name = await killed_after(store, count)
    assert (await store.client.ask(name, "live", timeout=20)).response == "live"
    assert (await run(store, name))[1] == []
    assert await run(store, name) == (0, [])
    assert await said(store, name) == [*WHOLE[:place], ("live", "live"), *WHOLE[place:]]
    assert any(getattr(event, "sources", ()) for event in await store.client.events(name))


async def test_a_file_that_was_cut_short_is_completed_by_the_whole_one(store):
    name = new_id()
    assert await run(store, name, EVENTS[:2]) == (3, [])
    assert (await run(store, name))[1] == []
    assert await run(store, name) == (0, [])
    assert await said(store, name) == WHOLE


async def test_a_question_left_open_by_the_file_is_closed_though_nothing_else_is_missing(store):
    name = await killed_after(store, 2)
    assert [await run(store, name, EVENTS[:2]) for _ in range(2)] == [(1, []), (0, [])]


async def test_the_files_clear_hides_only_the_files_interactions(store):
    name, events = await killed_after(store, 2), [*EVENTS, {"type": "clear"}]
    await store.client.record(name, "live")
    assert (await run(store, name, events))[1] == []
    assert await run(store, name, events) == (0, [])
    assert await said(store, name) == [("live", "")]


async def test_a_conversation_that_went_on_after_a_whole_turn_is_merged_only_when_asked(store):
    name = await killed_after(store, 4)
    await store.client.record(name, "live")
    added, (reason,) = await run(store, name)
    assert (added, "--merge" in reason) == (0, True)
    assert [await run(store, name, merge=merge) for merge in (True, False)] == [(3, []), (0, [])]
    assert await said(store, name) == [WHOLE[0], ("live", ""), WHOLE[1]]


async def test_old_questions_are_not_queued_behind_a_live_one(store):
    name = await killed_after(store, 4)
    await store.client.send(name, "live", agent="absent")
    added, (reason,) = await run(store, name, merge=True)
    assert (added, "import again" in reason) == (0, True)


async def test_a_write_in_the_middle_of_an_import_is_not_taken_for_the_files_interaction(store, monkeypatch):
    name, submitter = new_id(), store.connection.submitter
    events = [{"type": "create"}, {"type": "interaction", "input": "old"}, {"type": "interaction", "input": "hidden"}]
    events.append({"type": "retract", "interaction_number": 3})
    submit, turns = submitter.submit, asyncio.Lock()

    async def with_a_live_write_before_the_third(event, timeout):
        async with turns:
            if event.event_id == "e3":
                await submit(InteractionRecorded(conversation_id=name, input="live"), timeout)
            return await submit(event, timeout)

    monkeypatch.setattr(model, "_PARCEL_EVENTS", 10)
    with monkeypatch.context() as patch:
        patch.setattr(submitter, "submit", with_a_live_write_before_the_third)
        assert len((await run(store, name, events))[1]) == 1
    assert await run(store, name, events, merge=True) == (2, [])
    assert await said(store, name) == [("old", ""), ("live", "")]


async def test_notes_follow_their_turns_when_the_rest_of_a_file_goes_after_what_people_said(store):
    notes = [
        {"type": "summary", "text": "s", "first_number": 2, "through_number": 5},
        {"type": "note", "text": "erased", "interaction_numbers": [2]},
        {"type": "note", "text": "kept", "interaction_numbers": [5]},
        {"type": "erase_note", "note_number": 9},
    ]
    name = await killed_after(store, 2)
    await store.client.ask(name, "live", timeout=20)
    assert (await run(store, name, EVENTS + notes))[1] == []
    assert await run(store, name, EVENTS + notes) == (0, [])
    (note,) = [each for each in (await store.client.notes()).items if each.conversation_id == name]
    assert (note.text, (await store.client.interaction(*note.turns)).input) == ("kept", "q2")
    assert (await store.store.reader.head(name)).memory.summary is None
