"""What is asked of OpenSearch, and what comes of its refusals. A loopback mock answers as its source says."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from turnlog import Misconfigured, Unavailable
from turnlog.projector.opensearch import OpenSearchConfig, connect, create_index, get_documents, search
from turnlog.projector.projections.opensearch_indices import BULK_BYTES, OpenSearchIndices
from turnlog.projector.projections.projection import Document


def refusal(kind, reason):
    cause = {"type": kind, "reason": reason}
    return web.json_response({"error": {"root_cause": [cause], **cause}, "status": 400}, status=400)


@pytest.fixture
async def client():
    """Makes a client of one node for each handler."""
    async with AsyncExitStack() as stack:

        async def make(*handlers, **config):
            urls = []
            for handler in handlers:
                (app := web.Application()).router.add_route("*", "/{path:.*}", handler)
                urls.append(str((await stack.enter_async_context(TestServer(app))).make_url("")))
            made = connect(OpenSearchConfig(",".join(urls), **config))
            stack.push_async_callback(made.close)
            return made

        yield make


@pytest.fixture
def created():
    return []


@pytest.fixture
def three_zones(created):
    """A cluster that wants a copy in each of three zones, and does not let `translog.durability` be set."""

    async def handle(request):
        settings = (await request.json())["settings"]
        replicas = settings.get("auto_expand_replicas", "")[2:] or settings.get("number_of_replicas", 1)
        if (int(replicas) + 1) % 3:
            reason = "Validation Failed: 1: expected total copies to be a multiple of total awareness attributes [3];"
            return refusal("illegal_argument_exception", reason)
        if "translog.durability" in settings:
            return refusal("illegal_argument_exception", "index setting [index.translog.durability=async] not allowed")
        created.append(settings)
        return web.json_response({"acknowledged": True})

    return handle


async def test_a_refused_tuning_is_done_without_and_each_zone_gets_a_copy(client, three_zones, created):
    tunings = {"auto_expand_replicas": "0-1", "translog.durability": "async", "number_of_shards": 1}
    assert await create_index(await client(three_zones), "a", {"settings": {"knn": True}}, tunings)
    assert created == [{"auto_expand_replicas": "0-2", "number_of_shards": 1, "knn": True}]


async def test_the_operators_settings_replace_ours_in_any_spelling(client, three_zones, created):
    chosen = {"index": {"number_of_replicas": 2, "codec": "zstd"}, "index.refresh_interval": None}
    opensearch = await client(three_zones, index_settings=chosen)
    await create_index(opensearch, "a", {"settings": {"codec": "default", "refresh_interval": "5s"}})
    assert created == [{"number_of_replicas": 2, "codec": "zstd"}]


async def test_a_refused_setting_of_the_operators_is_explained_in_the_clusters_words(client, three_zones):
    with pytest.raises(Misconfigured, match=r"index a: .*multiple of total awareness attributes"):
        await create_index(await client(three_zones, index_settings={"number_of_replicas": 1}), "a", {})


async def test_searches_and_gets_ask_the_primaries(client):
    preferences = []

    async def handle(request):
        preferences.append(request.query.get("preference"))
        return web.json_response({"docs": []})

    opensearch = await client(handle)
    await search(opensearch, "a", {})
    await get_documents(opensearch, "a", ["1"])
    assert preferences == ["_primary", "_primary"]


async def test_a_frozen_node_leaves_the_rotation(client):
    calls, thaw = [], asyncio.Event()

    async def frozen(request):
        calls.append("frozen")
        await thaw.wait()
        return web.json_response({})

    async def healthy(request):
        calls.append("healthy")
        return web.json_response({})

    opensearch = await client(frozen, healthy, timeout=0.5)
    for _ in range(8):
        with suppress(Unavailable):
            await search(opensearch, "a", {})
    thaw.set()
    assert calls.count("frozen") == 1


async def test_a_closed_index_is_an_outage_and_not_a_refusal(client):
    async def closed(request):
        return refusal("index_closed_exception", "closed")

    with pytest.raises(Unavailable, match="an index is closed"):
        await search(await client(closed), "a", {})


async def test_bulks_are_bounded_and_halved_for_a_cluster_that_takes_less(client):
    sizes, stored = [], []

    async def handle(request):
        sizes.append(len(body := await request.content.read()))
        if len(body) > 1 << 20:
            return web.Response(status=413)
        stored.extend(json.loads(line)["index"]["_id"] for line in body.splitlines()[::2])
        return web.json_response({"errors": False})

    documents = [Document("kind", f"c.{n}", 1, b" " * (2_000_000 if n == 7 else 300_000)) for n in range(40)]
    refusals = await OpenSearchIndices(await client(handle)).write({"kind": "alias"}, documents)
    assert refusals == [(documents[7], "request_too_large")]
    assert stored == [f"c.{n}" for n in range(40) if n != 7]
    assert max(sizes) <= BULK_BYTES
