"""Notes, through each door."""

import asyncio
import io
import json

import pytest

from tests.stack import new_id
from turnlog import Client, Conflict, NoteWritten, NotFound, Refused
from turnlog.service.client.asynchronous import account_of
from turnlog.service.transfer.exporter import export


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer", "projector")
    return module_stack


@pytest.fixture
def client(store):
    return store.client.as_user(new_id())


async def texts(client, **options):
    return [note.text for note in (await client.notes(**options)).items]


async def noted(client, text, **options):
    """A note on the one turn of a new conversation."""
    turn = await client.record(new_id(), "Hello", "Hi")
    return await client.add_note(text, turns=[turn.interaction_id], **options)


async def exported(store, owner, form="jsonl"):
    await export(store.store, file := io.BytesIO(), form, owner, None, lambda _: None)
    return file.getvalue().decode()


async def test_a_note_names_its_turns_and_goes_when_they_are_retracted_cleared_or_deleted(client):
    first, second, third = [await noted(client, text) for text in ("one", "two", "three")]
    assert (await client.notes()).items == [third, second, first]
    assert first.turns == (f"{first.conversation_id}.2",)
    await client.retract(first.turns[0])
    await client.clear(second.conversation_id)
    assert await texts(client) == ["three"]
    await client.delete(third.conversation_id)
    assert await texts(client) == []
    for gone in (first, second, third):
        with pytest.raises(NotFound, match="no such note"):
            await client.note(gone.note_id)


async def test_a_superseded_note_stays_so_while_any_later_one_is_in_use(client):
    paris = await noted(client, "Paris")
    berlin = await noted(client, "Berlin", supersedes=paris.note_id)
    rome = await client.correct_note(berlin.note_id, "Rome", event_id="fix")
    assert await client.correct_note(berlin.note_id, "Rome", event_id="fix") == rome
    assert (rome.turns, rome.supersedes) == (berlin.turns, berlin.note_id)
    assert (await texts(client), await texts(client, superseded=True)) == (["Rome"], ["Rome", "Berlin", "Paris"])
    with pytest.raises(Conflict, match=rome.note_id):
        await client.correct_note(berlin.note_id, "Bonn")
    oslo = await client.add_note("Oslo", supersedes=rome.note_id)
    await client.delete(berlin.conversation_id)
    assert await texts(client) == ["Oslo"]
    await client.erase_note(oslo.note_id)
    assert await texts(client, superseded=True) == []


async def test_an_erased_note_is_neither_served_nor_exported(store, client):
    note = await noted(client, "quokka")
    assert "quokka" in await exported(store, note.owner)
    await client.erase_note(note.note_id)
    for reader in (client, store.client):
        assert [each.text for each in await reader.events(note.conversation_id) if type(each) is NoteWritten] == [""]
    assert "quokka" not in repr([event async for event in await client.replay()]) + await exported(store, note.owner)
    with pytest.raises(NotFound):
        await client.erase_note(note.note_id)


async def test_a_note_with_no_turn_is_in_no_listing_and_its_erasure_is_a_deletion(store, client):
    note, again = [await client.add_note("quokka", event_id="once") for _ in range(2)]
    assert (note, note.conversation_id, (await client.conversations()).items) == (again, None, [])
    assert await exported(store, note.owner, "openai") == ""
    await client.erase_note((await client.correct_note(note.note_id, "wombat")).note_id)
    assert [json.loads(line)["type"] for line in (await exported(store, note.owner)).splitlines()] == ["delete"]
    await client.add_note("numbat")
    await client.delete_owner(note.owner)
    assert (await texts(client), "numbat" in await exported(store, note.owner)) == ([], False)


async def test_pages_neither_skip_nor_repeat(client):
    turn = await client.record(new_id(), "Hello")
    await asyncio.gather(*(client.add_note(str(n), turns=[turn.interaction_id]) for n in range(5)))
    first = await client.notes(max_results=3)
    await client.erase_note(first.items[-1].note_id)
    second = await client.notes(max_results=3, next_token=first.next_token)
    assert (sorted(note.text for note in first.items + second.items), second.next_token) == (list("01234"), None)


async def test_a_question_draws_on_a_bounded_number_of_notes_and_their_owner_still_lists_all(client, monkeypatch):
    monkeypatch.setattr("turnlog.projector.queries.notes._MOST_RECENT_NOTES", 2)
    for text in ("one", "two", "three"):
        await client.add_note(text)
    assert [note.text for note in await account_of(client).current_notes()] == ["three", "two"]
    assert await texts(client) == ["three", "two", "one"]


async def test_no_owner_reaches_anothers_notes(store, client):
    note, other = await noted(client, "mine"), store.client.as_user(new_id())
    assert await texts(other) == []
    for attempt in (
        other.note(note.note_id),
        other.correct_note(note.note_id, "x"),
        other.erase_note(note.note_id),
        other.add_note("x", supersedes=note.note_id),
        other.add_note("x", turns=note.turns),
    ):
        with pytest.raises(NotFound):
            await attempt
    # Nor does a service that writes to the inbox in the other's name.
    await other.submit(NoteWritten(conversation_id=new_id(), text="x", supersedes=(note.note_id,)))
    await other.erase_note((await other.notes()).items[0].note_id)
    assert (await client.notes()).items == [note]


async def test_bad_input_is_refused_with_its_cause(client):
    one, two = await noted(client, "one"), await noted(client, "two")
    for cause, fields in {
        "text is empty": {"text": " "},
        "1,000 characters": {"text": "x" * 1001},
        "one conversation": {"turns": one.turns + two.turns},
        "at most 20": {"turns": one.turns * 21},
        "does not exist": {"turns": [one.note_id]},
        "no such interaction": {"turns": ["?"]},
        "no such note": {"supersedes": one.turns[0]},
    }.items():
        with pytest.raises(Refused, match=cause):
            await client.add_note(**{"text": "x"} | fields)
    assert await texts(client) == ["two", "one"]


async def test_a_customer_keeps_their_notes_over_http_and_staff_see_none(store):
    owner, url = new_id(), await store.serve()
    turn = await store.client.as_user(owner).record(new_id(), "I like tea")
    customer = await store.http(url, await store.key(owner, role="customer"))
    staff = await store.http(url, await store.key("sam", role="staff", serves=["*"]))
    made = await customer.post("/v1/notes", json={"text": "Likes oolong", "turns": [turn.interaction_id]})
    assert (made.status_code, (await customer.get("/v1/notes")).json()["notes"]) == (201, [made.json()])
    corrected = (await customer.patch(f"/v1/notes/{made.json()['note_id']}", json={"text": "Likes sencha"})).json()
    at = f"/v1/notes/{corrected['note_id']}"
    assert [(await each.get(at)).status_code for each in (customer, staff)] == [200, 404]
    log = (await staff.get(f"/v1/conversations/{turn.conversation_id}/events")).text
    assert ("I like tea" in log, "Likes" in log) == (True, False)
    assert (await customer.delete(at)).status_code == 204
    assert (await customer.get("/v1/notes?superseded=true")).json()["notes"] == []


async def test_the_command_line_and_the_blocking_client_share_them(store):
    owner = new_id()
    (added,) = await store.cli_json("notes", "add", "Likes [red]tea", "--owner", owner)

    def correct():
        with Client(owner=owner, **store.settings) as client:
            return client.correct_note(added["note_id"], "Likes coffee")

    corrected = await asyncio.to_thread(correct)
    listed = (await store.cli("notes", "list", "--superseded", "--owner", owner)).stdout
    assert ("Likes [red]tea" in listed, f"superseded by {corrected.note_id}" in listed) == (True, True)
