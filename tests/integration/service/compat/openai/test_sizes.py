"""A few ids can name any amount of what is stored, and a request reads only what it needs of that, up to a limit."""

import base64
import random

import openai
import pytest

from tests.integration.service.compat.openai.kit import said, stored
from tests.stack import new_id
from turnlog import Attachment, Refused
from turnlog.events.log.blobs import Blobs

PHOTO = random.Random(1).randbytes(1_000_000)
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(PHOTO).decode()}"}


@pytest.fixture
def loaded(monkeypatch):
    """The sizes of the blobs and attachments that are read."""
    sizes, get = [], Blobs.get

    async def noted(*arguments):
        blob = await get(*arguments)
        sizes.append(len(blob.content))
        return blob

    monkeypatch.setattr(Blobs, "get", noted)
    return sizes


async def test_a_file_that_is_attached_again_and_again_counts_each_time(client, loaded):
    name = new_id()
    uploaded = await client.own.upload(name, PHOTO, "image/png")
    for each in (uploaded, uploaded.model_copy(update={"url": ""})):
        with pytest.raises(Refused, match="too large") as raised:
            await client.own.send(name, "Look", attachments=[each] * 500, agent="echo")
        assert raised.value.code == "too_large"
    assert sum(loaded) < 70 << 20


async def test_an_item_that_is_referred_to_again_and_again_counts_each_time(client):
    made = await client.conversations.create(items=[said("user", "word " * 100_000)])
    (item,) = (await client.conversations.items.list(made.id)).data
    with pytest.raises(openai.APIStatusError, match="the items that input refers to are too large") as raised:
        await client.responses.create(model="echo", input=[{"type": "item_reference", "id": item.id}] * 1000)
    assert raised.value.status_code == 413


async def test_what_needs_only_the_words_reads_no_file(client, model, loaded):
    name = new_id()
    await client.own.record(name, items=[said("user", [{"type": "input_text", "text": "One"}, IMAGE])])
    last = await client.own.ask(name, "Two", attachments=[Attachment(media_type="image/png", data=PHOTO)], agent="echo")
    loaded.clear()
    with pytest.raises(openai.NotFoundError):
        await client.conversations.items.retrieve("msg_unknown", conversation_id=name)
    await client.responses.compact(model="chat", previous_response_id=f"resp_{name}_{last.number}")
    assert ("One" in model.requests[0].text, "Two" in model.requests[0].text, loaded) == (True, True, [])


async def test_earlier_turns_past_the_limit_are_refused_before_they_are_read(client, loaded, monkeypatch):
    name = new_id()
    for text in ("One", "Two", "Three"):
        await client.own.record(name, items=[said("user", [{"type": "input_text", "text": text}, IMAGE])])
    monkeypatch.setattr("turnlog.events.domain.blobs.MAX_BYTES_PER_EVENT", 2_500_000)
    with pytest.raises(openai.APIStatusError, match="the earlier turns are too large"):
        await client.responses.create(model="chat", input="And?", conversation=name, store=False)
    assert loaded == [len(PHOTO)] * 2


async def test_a_refused_question_leaves_no_fork_and_a_deletion_names_those_that_stay(client):
    name = (await client.conversations.create()).id
    first = await client.responses.create(model="echo", input="One", conversation=name)
    with pytest.raises(openai.APIStatusError, match="too large"):
        await client.responses.create(
            model="chat", input="Two", instructions="x" * 950_000, previous_response_id=first.id
        )
    assert list(await stored(client)) == [name]
    await client.responses.create(model="echo", input="Two", previous_response_id=first.id)
    (fork,) = set(await stored(client)) - {name}
    assert (await client.conversations.delete(name)).forks == [fork]
