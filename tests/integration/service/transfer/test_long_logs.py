"""Logs that take several reads."""

import io
import json

import pytest

from tests.stack import new_id
from turnlog.events.log import reader
from turnlog.service.transfer.exporter import export

TEXTS = [f"turn {n}" for n in range(8)]


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer", "projector")
    return module_stack


@pytest.fixture
async def owner(store, monkeypatch):
    """Of one conversation with the same name, which is read three events at a time."""
    name = new_id()
    for text in TEXTS:
        await store.client.as_user(name).record(name, text)
    await store.client.amend(f"{name}.2", response="amended")
    monkeypatch.setattr(reader, "RANGE_EVENTS", 3)
    return name


async def exported(store, form, owner=None, conversation_id=None):
    file = io.BytesIO()
    await export(store.store, file, form, owner, conversation_id, lambda _: None)
    return [json.loads(line) for line in file.getvalue().splitlines()]


@pytest.mark.parametrize("by", ["owner", "conversation_id"])
async def test_a_long_log_comes_out_whole(store, owner, by):
    assert [each["number"] for each in await exported(store, "jsonl", **{by: owner})] == list(range(1, 11))
    (chat,) = await exported(store, "openai", **{by: owner})
    assert [each["content"] for each in chat["messages"]] == [TEXTS[0], "amended", *TEXTS[1:]]


@pytest.mark.parametrize(("form", "expected"), [("jsonl", ["delete"]), ("openai", [])])
async def test_nothing_is_written_of_a_log_that_is_deleted_while_it_is_read(store, owner, monkeypatch, form, expected):
    read = reader.Reader.range_if_there

    async def deleting_halfway(self, entry, after, *others, **options):
        if after == 3:
            monkeypatch.setattr(reader.Reader, "range_if_there", read)
            await store.client.delete(owner)
            entry = await store.store.catalog.find(owner)
        return await read(self, entry, after, *others, **options)

    monkeypatch.setattr(reader.Reader, "range_if_there", deleting_halfway)
    assert [each["type"] for each in await exported(store, form, owner)] == expected
