"""The projector, rebuilds and `verify`. Faults come from a proxy in front of the real OpenSearch."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from structlog.testing import capture_logs

from tests.stack import until
from turnlog import NotFound, Refused, Unavailable, UnreadableLog
from turnlog.events.domain.head import Head
from turnlog.projector.projections.follower import View, fold
from turnlog.projector.projections.history import HISTORY
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.rebuild import rebuild
from turnlog.service.app.pages import every


class Proxy:
    def __init__(self, target, http):
        self.target, self.http = target, http
        self.is_down, self.turn_away, self.turned_away = False, None, 0

    async def handle(self, request):
        if self.is_down:
            return web.Response(status=503)
        lines, refused = (await request.read()).split(b"\n"), []
        if request.path == "/_bulk" and self.turn_away:
            refused = [n for n in range(len(lines) // 2) if self.turn_away in lines[2 * n + 1]]
        body = b"\n".join(line for n, line in enumerate(lines) if n // 2 not in refused)
        if refused and not body:
            items = []
        else:
            headers = {"content-type": "application/json"}
            async with self.http.request(
                request.method, self.target + request.raw_path, data=body, headers=headers
            ) as reply:
                if not refused:
                    return web.Response(status=reply.status, body=await reply.read(), headers=headers)
                items = (await reply.json())["items"]
        for place in refused:
            items.insert(place, {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}})
        self.turned_away += 1
        return web.json_response({"errors": True, "items": items})


@pytest.fixture
async def proxy(stack, servers):
    made = Proxy(servers.opensearch, await stack.exit.enter_async_context(aiohttp.ClientSession()))
    (app := web.Application()).router.add_route("*", "/{path:.*}", made.handle)
    made.url = str((await stack.exit.enter_async_context(TestServer(app))).make_url("")).rstrip("/")
    return made


async def documents(stack):
    await stack.client.search()
    await stack.client.conversations()
    reply = await stack.opensearch.search(index=f"{stack.prefix}-conversations,{stack.prefix}-interactions", size=5000)
    return {hit["_id"]: hit["_source"] for hit in reply["hits"]["hits"]}


async def fill(stack, conversations=4):
    await asyncio.gather(
        *(stack.client.record(f"c{n}", f"text {turn}") for n in range(conversations) for turn in range(3))
    )


async def test_a_rebuild_gives_the_same_documents_while_reads_and_writes_go_on(stack):
    await stack.start("writer", "projector")
    await fill(stack)
    await stack.client.retract("c0.2")
    await stack.client.delete("c1")
    before, generations = await documents(stack), stack.connection.history
    old = await generations.live()
    rebuilding, count = asyncio.create_task(stack.cli("rebuild")), 0
    while not rebuilding.done():
        await stack.client.record("busy", str(count := count + 1))
        assert (await stack.client.history("busy", newest_first=True, max_results=1)).items[0].input == str(count)
    await rebuilding
    assert before.items() < (await documents(stack)).items()
    assert await generations.all() == [await generations.live()] != [old]
    assert await stack.differences() == []


async def test_wiped_indices_come_back_from_the_logs_alone(stack):
    async with stack.running("writer", "projector"):
        await fill(stack)
        before = await documents(stack)
    for where in stack.store.partitions(stack.store.topics.events):
        await stack.store.admin.trim(where, *await stack.store.cluster.ends([where]))
    await stack.opensearch.indices.delete(index=f"{stack.prefix}-*")
    await stack.start("projector")
    assert await documents(stack) == before


async def test_a_projector_and_a_subscriber_that_fell_behind_the_events_topic_skip_nothing(stack):
    await stack.start("writer")
    async with stack.running("projector"), await stack.client.subscribe() as deliveries:
        await fill(stack, 2)
        position = (await anext(deliveries)).position
        await documents(stack)
    await stack.client.record("c0", "missed")
    for where in stack.store.partitions(stack.store.topics.events):
        await stack.store.admin.trim(where, *await stack.store.cluster.ends([where]))
    await stack.start("projector")
    assert (await stack.history("c0"))[-1].input == "missed"
    async with await stack.client.subscribe(position=position, idle_timeout=30) as deliveries:
        assert await anext(event async for event, _ in deliveries if getattr(event, "input", "") == "missed")


async def test_a_new_mapping_version_ships_as_a_rebuild(stack, monkeypatch):
    await stack.start("writer")
    async with stack.running("projector"):
        await fill(stack)
        before = await documents(stack)
    monkeypatch.setattr(HISTORY, "version", HISTORY.version + 1)
    await stack.start("projector")

    async def upgraded():
        live = await stack.connection.history.live()
        return live and live.version == HISTORY.version

    await until(upgraded)
    assert await documents(stack) == before


async def test_a_document_that_gets_429_is_retried_and_progress_never_passes_it(stack, proxy):
    await stack.start("writer", "projector", opensearch=proxy.url)
    await fill(stack, 1)
    await documents(stack)
    progress = (await stack.connection.queries()).barrier.progress
    proxy.turn_away, before = b"unlucky", await progress()
    await stack.client.record("c0", "unlucky")
    await until(lambda: proxy.turned_away >= 3)
    assert await progress() == before
    proxy.turn_away = None
    assert (await stack.history("c0"))[-1].input == "unlucky"


async def test_with_opensearch_down_questions_are_answered_and_the_indices_catch_up_later(stack, proxy):
    await stack.start(opensearch=proxy.url, index=f"{stack.prefix}-none")
    await stack.client.conversations()
    with capture_logs() as logs:
        proxy.is_down = True
        searching = await stack.client.send("c2", "Anything?")
        for n in range(5):
            assert (await stack.client.ask("c1", str(n), agent="echo")).status == "answered"
        await until(lambda: any(log.get("what") == "indexing" for log in logs))
        proxy.is_down = False
        assert (await stack.client.wait(searching.interaction_id)).status == "answered"
        assert len(await stack.history("c1")) == 5
    said = [log["shard"] for log in logs if log.get("what") == "indexing" and log["log_level"] == "warning"]
    assert len(said) == len(set(said))


async def test_an_old_event_indexed_after_a_deletion_stays_gone(stack):
    await stack.start("writer", "projector")
    await fill(stack, 1)
    events = await stack.client.events("c0")
    assert await documents(stack)
    await stack.client.delete("c0")
    live = await stack.connection.history.live()
    # As if minutes had passed: OpenSearch then forgets what it has deleted.
    await stack.opensearch.indices.put_settings(index=f"{stack.prefix}-*", body={"gc_deletes": "0s"})
    _, change, _ = fold(View(Head("c0")), events)
    await Indexer(stack.connection.history, live).write(HISTORY.documents(change))
    assert await documents(stack) == {}


async def test_verify_names_each_difference_and_a_rebuild_mends_the_indices(stack):
    await stack.start("writer")
    # It is stopped before the damage, which its audit would mend.
    async with stack.running("projector"):
        await fill(stack)
        assert (await stack.cli_json("verify"))[-1]["ok"]
    live = await stack.connection.history.live()
    await stack.opensearch.delete(index=live.index("interactions"), id="c0.2")
    await stack.opensearch.update(index=live.index("conversations"), id="c1", body={"doc": {"num_interactions": 9}})
    await stack.opensearch.index(index=live.index("interactions"), id="x.2", body={"conversation_id": "x"})
    await stack.store.admin.ensure_configs({f"{stack.prefix}.c.c2": {"retention.ms": "86400000"}})

    async def is_set():
        return any(each.kind == "topic_setting" for each in await stack.differences())

    await until(is_set)
    *found, _ = await stack.cli_json("verify", code=1)
    expected = {
        ("missing", "c0.2"),
        ("different", "c1"),
        ("unexpected", "x"),
        ("topic_setting", f"{stack.prefix}.c.c2"),
    }
    assert {(each["kind"], each["subject"]) for each in found} == expected
    await rebuild(stack.store, stack.connection.history)
    assert [each.kind for each in await stack.differences()] == ["topic_setting"]


async def test_a_topic_deleted_under_its_readers_is_reported_and_the_rest_is_served(stack):
    async with stack.running("writer", "projector"):
        await fill(stack)
        await documents(stack)
    await stack.delete_topic(f"{stack.prefix}.c.c0")

    async def is_gone():
        (read,) = await asyncio.gather(stack.client.events("c0"), return_exceptions=True)
        return isinstance(read, UnreadableLog)

    await until(is_gone)
    with capture_logs() as logs:
        await stack.start("writer", "projector")
        refusal, _, unreadable = await asyncio.gather(
            stack.client.record("c0", "more"),
            stack.client.record("c1", "more"),
            stack.client.events("c0"),
            return_exceptions=True,
        )
    assert (type(refusal), refusal.code, type(unreadable)) == (Refused, "unreadable_log", UnreadableLog)
    assert [log["conversation"] for log in logs if log["log_level"] == "error"] == ["c0"]
    with pytest.raises(UnreadableLog, match="--skip-unreadable"):
        await rebuild(stack.store, stack.connection.history)
    assert (len(await stack.history("c0")), len(await stack.history("c1"))) == (3, 4)
    await stack.client.delete("c0")
    assert await stack.differences() == []


async def test_a_deleted_word_is_in_no_index_or_export_and_forks_are_reported(stack):
    await stack.start("writer", "projector")
    await stack.client.record("c1", "quokka")
    await stack.client.fork("c1", "copy")
    await stack.client.fork("copy", "copy-of-copy")
    await stack.client.as_user("bob").record("c2", "kept")
    assert (await stack.client.delete("c1")).forks == ("copy", "copy-of-copy")
    with pytest.raises(NotFound):
        await stack.client.record("c1", "quokka again")
    forking = asyncio.create_task(stack.client.fork("copy", "under-way"))
    await stack.cli("delete", "--owner", "local")
    await asyncio.gather(forking, return_exceptions=True)
    await rebuild(stack.store, stack.connection.history)
    everything = await stack.opensearch.search(index=f"{stack.prefix}-*", size=1000)
    assert "quokka" not in json.dumps(everything) + (await stack.cli("export")).stdout
    assert [json.loads(record.value)["submission"] for record in await stack.records("rejected")] == [None]

    async def only_bobs_topic_is_left():
        return await stack.topics() == {f"{stack.prefix}.c.c2"}

    await until(only_bobs_topic_is_left)


async def test_reads_say_so_when_no_projector_runs(stack):
    await stack.start("writer")
    (await stack.connection.queries()).barrier._timeout = 2
    with pytest.raises(Unavailable, match="is a projector running"):
        await stack.client.conversations()


async def test_paging_back_through_a_long_conversation_crosses_a_stretch_without_interactions(stack):
    await stack.start("writer", "projector")
    client = stack.client
    await asyncio.gather(*(client.record("c1", str(n)) for n in range(120)))
    await asyncio.gather(*(client.update("c1", name=str(n)) for n in range(40)))
    await client.record("c1", "120")
    pages = every(lambda **page: client.history("c1", newest_first=True, **page | {"max_results": 2}))
    assert [item.input async for item in pages] == [str(n) for n in range(120, -1, -1)]
