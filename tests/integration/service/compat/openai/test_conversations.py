import openai
import pytest

from tests.integration.service.compat.openai.kit import at, said, shown, stored, text_in
from tests.stack import new_id

UNKNOWN = {"type": "hologram_call", "id": "holo_1", "beams": [{"colour": "red"}], "status": "shining"}


async def test_a_conversation_is_created_read_changed_and_erased(client, model):
    made = await client.conversations.create(
        metadata={"a": "1", "b": "2"}, items=[said("developer", "Rhyme."), said("user", "I am Ann.")]
    )
    assert (made.object, made.metadata, await client.conversations.retrieve(made.id)) == (
        "conversation",
        {"a": "1", "b": "2"},
        made,
    )
    assert (await client.conversations.update(made.id, metadata={"b": "3"})).metadata == {"b": "3"}
    await client.responses.create(model="chat", input="Who am I?", conversation=made.id)
    assert (shown(model), model.requests[0].system[-6:]) == ([("user", "I am Ann.\n\nWho am I?")], "Rhyme.")
    assert await stored(client) == {made.id: [("I am Ann.", ""), ("Who am I?", "Gladly.")]}
    assert (await client.conversations.delete(made.id)).deleted
    for call in (client.conversations.retrieve, client.conversations.delete, client.conversations.items.list):
        with pytest.raises(openai.NotFoundError):
            await call(made.id)
    with pytest.raises(openai.NotFoundError):
        await client.responses.create(model="chat", input="Hello?", conversation=made.id)


async def test_items_are_paged_both_ways_and_keep_their_ids_and_unknown_kinds(door, client, specification):
    name, added = (await client.conversations.create()).id, []
    call = {"type": "function_call", "id": "__fake_id__", "call_id": "c", "name": "f", "arguments": "{}"}
    for number in range(6):
        for batch in ([said("user", f"q{number}")], [call, UNKNOWN | {"id": f"holo_{number}"}, said("assistant", "a")]):
            added += (await client.conversations.items.create(name, items=batch)).data
    ids = [item.id for item in added]
    assert (len(set(ids)), added[6].to_dict(warnings=False)) == (24, UNKNOWN)
    for item in (added[0], added[1], added[3]):
        specification.check(item, "ItemField")
    page = await client.conversations.items.list(name)
    assert ([item.id for item in page.data], page.has_more, page.last_id) == (ids[:3:-1], True, ids[4])
    assert [item async for item in client.conversations.items.list(name, order="asc", limit=3)] == added
    assert [item.id async for item in client.conversations.items.list(name, limit=2)] == ids[::-1]
    elsewhere = at(client, door.other_url).conversations.items
    assert [item.id for item in (await elsewhere.list(name, after="holo_1", order="asc", limit=2)).data] == ids[7:9]
    assert [await elsewhere.retrieve(each, conversation_id=name) for each in ids[4:8]] == added[4:8]
    assert (await stored(client))[name] == [(f"q{number}", "a") for number in range(6)]
    with pytest.raises(openai.BadRequestError, match="limit"):
        await client.conversations.items.list(name, limit=101)
    with pytest.raises(openai.NotFoundError):
        await client.conversations.items.list(name, after="msg_none")


async def test_deleting_an_item_keeps_the_others_ids_and_hides_it_from_the_model(client, model):
    async def ids():
        return [item.id async for item in client.conversations.items.list(name, order="asc")]

    name = new_id()
    await client.own.record(name, "secret", "Noted.")
    response = await client.responses.create(model="echo", input="echoed", conversation=name)
    before = await ids()
    for gone in (before[0], before[2]):
        assert (await client.conversations.items.delete(gone, conversation_id=name)).id == name
    assert await ids() == [before[1], before[3]]
    assert (await client.responses.retrieve(response.id)).output == response.output
    assert (await client.responses.input_items.list(response.id)).data == []
    last = await client.responses.create(model="chat", input="Well?", conversation=name)
    assert "secret" not in model.requests[0].text
    await client.conversations.items.delete(before[1], conversation_id=name)
    await client.responses.delete(last.id)
    assert await ids() == [before[3]]
    with pytest.raises(openai.NotFoundError):
        await client.conversations.items.retrieve(before[0], conversation_id=name)


async def test_a_stream_that_is_read_again_does_not_bring_back_a_deleted_answer(client, model, specification):
    name = (await client.conversations.create()).id
    stream = await client.responses.create(model="chat", input="hi", conversation=name, stream=True)
    events = await specification.events(stream)
    response = events[-1]["response"]
    await client.conversations.items.delete(response["output"][0]["id"], conversation_id=name)
    again = await specification.events(await client.responses.retrieve(response["id"], stream=True))
    assert (text_in(events), text_in(again), again[-1]["response"]["output"]) == ("Gladly.", "", [])
    await client.responses.delete(response["id"])
    with pytest.raises(openai.NotFoundError):
        await client.responses.retrieve(response["id"], stream=True)
