"""Attachments and whole messages, through each door."""

import asyncio
import base64
import json
import random
from types import SimpleNamespace

import pytest

from tests.scripted_model import ScriptedModel
from tests.stack import new_id
from turnlog import Answer, Attachment, BlobStored, Conflict, InteractionRecorded, NotFound, Refused, Source
from turnlog.agents.generation.messages import history_messages
from turnlog.events.domain.blobs import MAX_BLOB_BYTES
from turnlog.events.log import ranges
from turnlog.openai_agents import TurnlogSession
from turnlog.service.client.asynchronous import account_of
from turnlog.service.transfer.exporter import export

PHOTO = random.Random(1).randbytes(2_000_000)
PHOTO_URL = f"data:image/png;base64,{base64.b64encode(PHOTO).decode()}"
USER, REPLY = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}
CALL = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "1", "output": "rain " * 200_000}


def photo(data=PHOTO):
    return Attachment(media_type="image/png", data=data, name="a.png")


async def sizes(question, history):
    earlier = [len(image.data) for message in history_messages(history) for image in message.images]
    return f"{earlier} {[len(each.data) for each in question.attachments]}"


async def mirror(question, history):
    return Answer(items=[{"type": "seen", "items": question.items}, REPLY])


async def journalling(question, history):
    if not question.journal.steps:
        await question.journal.record("fetch", "result", OUTPUT)
        raise RuntimeError("once")
    return str(question.journal.steps[0].data == OUTPUT)


@pytest.fixture(scope="module")
async def store(module_stack):
    agents = {"sizes": sizes, "mirror": mirror, "journalling": journalling}
    await module_stack.start(agents=agents, default_agent="sizes")
    return module_stack


@pytest.fixture
def client(store):
    return store.client.as_user(new_id())


@pytest.fixture(scope="module")
async def browsers(store):
    url = await store.serve()
    return [await store.http(url, await store.key(name)) for name in ("ann", "bob")]


async def test_a_photo_reaches_the_agent_is_shown_in_history_and_is_there_for_a_follow_up(client):
    name = new_id()
    first, second, third = await asyncio.gather(
        client.ask(name, "What is this?", attachments=[photo()]),
        client.ask(name, "", attachments=[photo(b"tiny")]),
        client.ask(name, "And its colour?"),
    )
    assert [each.response for each in (first, second, third)] == ["[] [2000000]", "[2000000] [4]", "[2000000, 4] []"]
    assert (await client.history(name)).items == [first, second, third]
    for asked, given in ((first, photo()), (second, photo(b"tiny"))):
        (shown,) = asked.attachments
        assert (shown.name, shown.size) == ("a.png", len(given.data))
        assert await client.download(name, shown.attachment_id) == given
    again = await client.ask(name, "These two", attachments=first.attachments + second.attachments)
    assert again.response.endswith("[2000000, 4]")


async def test_the_chat_assistant_shows_its_model_the_image_of_an_earlier_turn(store, client):
    name = new_id()
    async with ScriptedModel(["A cat.", "Grey."]) as model, store.running("agents", model_url=model.url, model="m"):
        await client.ask(name, "What is this?", attachments=[photo()], agent="chat")
        await client.ask(name, "And its colour?", agent="chat")
    assert model.requests[-1].messages[1]["content"][1]["image_url"]["url"] == PHOTO_URL


async def test_twenty_mebibytes_are_kept_and_a_byte_more_is_refused(client):
    name, largest = new_id(), random.Random(2).randbytes(MAX_BLOB_BYTES)
    stored = await client.upload(name, largest, "application/pdf", "big.pdf")
    assert (await client.ask(name, "Read it", attachments=[stored])).response == f"[] [{MAX_BLOB_BYTES}]"
    assert (await client.download(name, stored.attachment_id)).data == largest
    version = (await client.conversation(name)).version
    for write in (client.upload(name, largest + b"!"), client.ask(name, "Hi", attachments=[photo(largest + b"!")])):
        with pytest.raises(Refused, match="20,971,520") as refusal:
            await write
        assert refusal.value.code == "too_large"
    assert (await client.conversation(name)).version == version


async def test_a_retry_stores_neither_the_question_nor_its_photo_twice(client):
    name = new_id()
    first, again = [await client.ask(name, "Hi", attachments=[photo()], event_id="q") for _ in range(2)]
    assert first == again
    assert sum(len(event.content) for event in await client.events(name) if isinstance(event, BlobStored)) == len(PHOTO)


async def test_an_attachment_stays_in_its_conversation_and_a_fork_takes_only_those_of_its_turns(store, client):
    name = new_id()
    kept, dropped = [await client.upload(name, PHOTO + mark, "image/png") for mark in (b"1", b"2")]
    await client.ask(name, "One", attachments=[kept])
    later = await client.ask(name, "Two", attachments=[dropped])
    with pytest.raises(Refused, match="not in this conversation"):
        await client.ask(new_id(), "Hi", attachments=[kept])
    fork = (await client.fork(name, through=later.number - 1)).conversation_id
    await client.delete(name)
    assert (await client.ask(fork, "Again")).response == "[2000001] []"
    for reader, where, what in (
        (client, fork, dropped),
        (client, name, kept),
        (store.client.as_user("eve"), fork, kept),
    ):
        with pytest.raises((NotFound, Refused)):
            await reader.download(where, what.attachment_id)


async def test_over_http_a_file_is_its_owners_and_never_a_page(browsers):
    (ann, bob), files = browsers, f"/v1/conversations/{new_id()}/attachments"
    page = b"<script>alert(1)</script>" * 200_000
    stored = await ann.post(files, params={"name": 'a"\r\n.html'}, content=page, headers={"Content-Type": "text/html"})
    question = {"text": "Hi", "attachments": [stored.json()], "wait": True}
    asked = (await ann.post(files.replace("attachments", "questions"), json=question)).json()
    assert (asked["response"], asked["attachments"]) == (f"[] [{len(page)}]", [stored.json()])
    got = await ann.get(path := f"{files}/{stored.json()['attachment_id']}")
    assert (got.content, got.headers["content-type"]) == (page, "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.html"
    assert "sandbox" in got.headers["content-security-policy"]
    assert [(await bob.get(path)).status_code, (await bob.post(files, content=b"x")).status_code] == [404, 404]
    assert (await ann.post(files, content=bytes(MAX_BLOB_BYTES + 1))).status_code == 413


async def test_the_command_line_attaches_and_downloads(store, tmp_path):
    name = new_id()
    (tmp_path / "a.png").write_bytes(PHOTO)
    (asked,) = await store.cli_json("ask", name, "Hi", "--attach", str(tmp_path / "a.png"))
    (attached,) = asked["attachments"]
    assert (asked["response"], attached["media_type"]) == ("[] [2000000]", "image/png")
    await store.cli("download", name, attached["attachment_id"], str(tmp_path / "b.png"))
    assert (tmp_path / "b.png").read_bytes() == PHOTO


async def test_items_reach_the_agent_whole_and_the_text_is_derived(client):
    said = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"image_url": PHOTO_URL}]}
    asked = await client.ask(new_id(), "", items=[said], agent="mirror")
    assert (asked.input, asked.response, len(asked.model_dump_json()) < 5000) == ("Hi", "Rain.", True)
    assert (await client.interaction(asked.interaction_id)).items == (said, {"type": "seen", "items": [said]}, REPLY)


async def test_a_step_too_large_for_an_event_is_there_for_the_next_attempt(client):
    assert (await client.ask(new_id(), "Hi", agent="journalling")).response == "True"


async def test_items_and_their_blobs_are_withheld_with_their_answer(store):
    name, secret = new_id(), Source(index="gone", document_id="1", attributes={"restricted": True})
    stored = await store.client.record(name, items=[USER, CALL, OUTPUT, REPLY], sources=[secret])
    (blob_id,) = (await store.client.history(name)).items[0].blobs
    owner = store.client.as_user(stored.owner)
    shown = await owner.interaction(stored.interaction_id)
    assert (shown.input, shown.items, shown.blobs) == ("Weather?", (), ())
    assert "rain" not in repr(await owner.events(name)).lower()
    with pytest.raises(Refused, match="restricted"):
        await owner.download(name, blob_id)


async def test_a_session_has_one_row_for_each_turn_and_gives_large_items_back_equal(client):
    session = TurnlogSession(new_id(), client)
    pictured = {"role": "user", "content": [{"type": "input_image", "image_url": PHOTO_URL}, {"text": "And here?"}]}
    batches = [[USER], [CALL, OUTPUT], [REPLY], [pictured], [{"type": "unheard_of", "x": [1]}, REPLY]]
    await asyncio.gather(*map(session.add_items, batches))
    added = [item for batch in batches for item in batch]
    assert (await session.get_items(), await session.get_items(5)) == (added, added[-5:])
    rows = (await client.history(session.session_id)).items
    assert [(row.input, row.response) for row in rows] == [("Weather?", "Rain."), ("And here?", "Rain.")]
    assert [await session.pop_item() for _ in range(4)] == added[:2:-1]
    assert await session.get_items() == [USER, CALL, OUTPUT]
    assert [(row.input, row.response) for row in (await client.history(session.session_id)).items] == [("Weather?", "")]


@pytest.mark.parametrize(
    "bad", [{"output": "x" * (MAX_BLOB_BYTES + 1)}, {"output": {1}}, "text"], ids=["large", "set", "text"]
)
async def test_a_batch_of_items_is_stored_whole_or_not_at_all(client, bad):
    session = TurnlogSession(new_id(), client)
    await session.add_items([USER])
    with pytest.raises(Refused):
        await session.add_items([CALL, bad, REPLY])
    assert await session.get_items() == [USER]


async def test_a_session_obeys_the_limit_in_its_settings_even_when_it_is_zero(client):
    session = TurnlogSession(new_id(), client)
    await session.add_items([USER, REPLY])
    for limit, shown in ((0, []), (1, [REPLY]), (None, [USER, REPLY])):
        session.session_settings = SimpleNamespace(limit=limit)
        assert await session.get_items() == shown


async def test_a_session_goes_on_from_what_the_first_release_stored(client):
    session = TurnlogSession(new_id(), client)
    for item, said in ((USER, {"input": "Weather?"}), (CALL, {})):
        details = {"openai_messages": [item]}
        await client.submit(InteractionRecorded(conversation_id=session.session_id, details=details, **said))
    await session.add_items([REPLY])
    assert await session.get_items() == [USER, CALL, REPLY]
    assert [await session.pop_item() for _ in range(4)] == [REPLY, CALL, USER, None]


async def test_a_stale_version_refuses_a_write_with_blobs_too(client):
    name = new_id()
    await client.record(name, items=[OUTPUT], expected_version=0)
    with pytest.raises(Conflict):
        await client.record(name, items=[USER, OUTPUT], expected_version=0)


async def test_every_reply_of_a_session_shows_in_its_history(client):
    session = TurnlogSession(new_id(), client)
    one, two, three, four = ({"role": "assistant", "content": text} for text in "1234")
    batches = [[USER, one, USER, two, CALL], [three], [four], [USER], [one, CALL], [REPLY]]
    await asyncio.gather(*map(session.add_items, batches))
    assert await session.get_items() == [item for batch in batches for item in batch]
    assert [row.response for row in (await client.history(session.session_id)).items] == ["1\n2", "3", "4", "Rain."]


async def test_popping_makes_no_blob_of_items_that_needed_none(client):
    session = TurnlogSession(new_id(), client)
    first, second = (OUTPUT | {"output": "x" * size} for size in (450_000, 600_000))
    await asyncio.gather(*map(session.add_items, ([USER], [first], [second, REPLY])))
    assert (await session.pop_item(), await session.get_items()) == (REPLY, [USER, first, second])
    assert not any(isinstance(event, BlobStored) for event in await client.events(session.session_id))


async def test_reading_turns_leaps_over_the_attachments_between_them(client, monkeypatch):
    session, fetched, read_to_end = TurnlogSession(new_id(), client), [], ranges.read_to_end
    await session.add_items([USER])
    await client.upload(session.session_id, random.Random(3).randbytes(MAX_BLOB_BYTES))
    await session.add_items([USER, REPLY])
    await client.record(session.session_id, "Thanks")
    await session.get_items(1)

    async def counted(*args, **options):
        async for page in read_to_end(*args, **options):
            fetched.extend(len(record.value or b"") for record in page.records)
            yield page

    monkeypatch.setattr(ranges, "read_to_end", counted)
    assert (await session.get_items())[:3] == [USER, USER, REPLY]
    assert sum(fetched) < MAX_BLOB_BYTES / 2


async def test_an_export_of_messages_has_the_attachments_of_a_message_in_parts(store, tmp_path):
    name, parts = new_id(), [{"type": "text", "text": "Hi"}]
    await store.client.ask(name, "", items=[{"role": "user", "content": parts}], attachments=[photo(b"tiny")])
    with (tmp_path / "out").open("wb") as file:
        await export(account_of(store.client).backend.store, file, "openai", None, name, lambda report: None)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,dGlueQ=="}}
    assert json.loads((tmp_path / "out").read_text())["messages"][0]["content"] == [*parts, image]
