"""Reads from the real indices: in any language, of large documents, and across their being closed."""

import asyncio

import pytest
from structlog.testing import capture_logs

from tests.stack import new_id, until
from turnlog import NotFound, Refused
from turnlog.projector.queries import sizes
from turnlog.service.app.status import Monitor


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer", "projector")
    return module_stack


@pytest.fixture
def client(store):
    return store.client.as_user(new_id())


async def test_history_is_found_by_any_form_of_a_word_and_the_match_is_marked(client):
    cases = {
        "посылка": ("Где получить посылку?", "посылку"),
        "refund": ("How do refunds work?", "refunds"),
        "zurich": ("Flights to Zürich", "Zürich"),
        "VPN": ("ＶＰＮ設定", "ＶＰＮ"),
        "Rechnung": ("Wo sind meine Rechnungen?", "Rechnungen"),
        "배송": ("배송은 언제 되나요", "배송"),
        "上海": ("我们明天一起坐火车去上海开会", "上海"),
    }
    name = new_id()
    await asyncio.gather(*(client.record(name, text) for text in ("海上", *(text for text, _ in cases.values()))))
    for word, (text, match) in cases.items():
        best = (await client.search(word)).items[0]
        assert (best.interaction.input, best.highlights[0].field) == (text, "input")
        assert best.highlights[0].parts[1::2] == (match,)


async def test_pages_of_large_documents_are_short_and_lead_to_all_the_rest(client, store, monkeypatch):
    monkeypatch.setattr(sizes, "PAGE_BYTES", 10_000)
    monkeypatch.setattr(sizes, "LARGEST_RAW_REPLY", 20_000)
    monkeypatch.setattr(sizes, "_FIRST_STEP", 2)
    names, large = [new_id() for _ in range(7)], "word " * 600
    await asyncio.gather(*(client.create(name, attributes={"note": large}) for name in names))
    await asyncio.gather(*(client.record(names[0], str(n), large) for n in range(7)))
    for read in (
        client.conversations,
        lambda **page: client.history(names[0], **page),
        lambda **page: client.history(names[0], newest_first=True, **page),
        lambda **page: client.search("word", **page),
    ):
        pages = [await read(max_results=1000)]
        while pages[-1].next_token:
            pages.append(await read(max_results=1000, next_token=pages[-1].next_token))
        assert len(pages) == 3
        assert len({item.model_dump_json() for page in pages for item in page.items}) == 7
    queries, query = await store.connection.queries(), {"term": {"conversation_id": names[0]}}
    hits = (await queries.raw("interactions", {"size": 5, "query": query, "sort": ["number"]}))["hits"]["hits"]
    assert [hit["_source"]["input"] for hit in hits] == ["0", "1", "2", "3", "4"]
    with pytest.raises(Refused, match="ask for fewer"):
        await queries.raw("interactions", {"size": 100, "query": query})


async def test_what_is_written_while_the_indices_are_closed_is_there_once_they_open(client, store):
    kept, deleted = new_id(), new_id()
    await client.record(kept, "first")
    await client.record(deleted, "quokka")
    await client.search()
    live, progress = await store.connection.history.live(), (await store.connection.queries()).barrier.progress
    indices, before = f"{live.index('conversations')},{live.index('interactions')}", await progress()

    async def is_deleted():
        return (await store.store.catalog.find(deleted)).state == "deleted"

    await store.opensearch.indices.close(index=indices, request_timeout=60)
    try:
        with capture_logs() as logs:
            await client.record(kept, "second")
            deleting = asyncio.create_task(client.delete(deleted))
            await until(is_deleted)
            await until(lambda: any("closed" in log.get("error", "") for log in logs if log.get("what") == "indexing"))
        assert await progress() == before
        assert (await Monitor(store.connection).projector()).waiting >= 2
    finally:
        await store.opensearch.indices.open(index=indices, request_timeout=60)
    await deleting
    await client.record(kept, "third")
    assert [item.input for item in (await client.history(kept)).items] == ["first", "second", "third"]
    assert (await client.search("quokka")).items == []
    with pytest.raises(NotFound):
        await client.history(deleted)


async def test_status_names_a_conversation_that_cannot_be_indexed(client, store):
    name, index = new_id(), (await until(store.connection.history.live)).index("interactions")
    await client.record(name, "first")
    await client.history(name)
    # An operator's ingest pipeline that fails for this conversation alone.
    pipeline = {
        "processors": [{"convert": {"field": "input", "type": "long", "if": f"ctx.conversation_id == '{name}'"}}]
    }
    await store.opensearch.ingest.put_pipeline(id=store.prefix, body=pipeline)
    await store.opensearch.indices.put_settings(index=index, body={"default_pipeline": store.prefix})

    async def health():
        return (await Monitor(store.connection).status()).indices

    async def is_shown():
        return (await health()).examples == (f"{name}: the document {name}.3 was refused: illegal_argument_exception",)

    async def is_mended():
        return (await health()).mended and not (await health()).unindexed

    try:
        await client.record(name, "not a number")
        await until(is_shown)
    finally:
        await store.opensearch.indices.put_settings(index=index, body={"default_pipeline": None})
        await store.opensearch.ingest.delete_pipeline(id=store.prefix)
    await until(is_mended)
    assert [item.input for item in (await client.history(name)).items] == ["first", "not a number"]
