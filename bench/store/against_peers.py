"""Appends and turns on conversations that exist, and a rebuild, beside what people use today."""

import asyncio
import json
import statistics
import time
from functools import partial

from opensearchpy.helpers import async_scan

from bench.catalog import watching_catalog
from bench.common import percentile, say
from bench.store import peers
from bench.store.api import USERS
from bench.store.relay import relay
from turnlog.projector.projections import mappings
from turnlog.projector.projections.rebuild import rebuild


async def with_topics(rig, call, count):
    """New conversations of one turn, once each has its topic."""
    names = rig.run.names(count)
    async with watching_catalog(rig.stack) as catalog:
        await asyncio.gather(*(call(name, *next(rig.run.pairs)) for name in names))
        assert await catalog.reaches("live", names), "the conversations got no topics"
    await rig.indexed()
    return names


async def _rate(run, call, names, turns, then=None):
    async def talk(name):
        for pair in run.some_pairs(turns):
            await call(name, *pair)

    began = time.perf_counter()
    await asyncio.gather(*map(talk, names))
    if then:
        await then()
    return len(names) * turns / (time.perf_counter() - began)


async def _our_rate(rig, call, turns):
    names = await with_topics(rig, call, USERS)
    with rig.run.processes.profile("turnlog"):
        return await _rate(rig.run, call, names, turns, rig.indexed)


async def _peer_rate(run, call, turns):
    await _rate(run, call, names := run.names(USERS), 1)
    return await _rate(run, call, names, turns)


async def appends(run):
    rig = await run.main_store()
    say(f"Append an interaction to {USERS} conversations that exist, all at once, until indexed")
    direct = await peers.direct_opensearch(rig.stack.opensearch, f"{run.prefix}-direct")
    async with peers.postgres_session(run.postgres()) as session:
        theirs = {
            "postgres_session": partial(_peer_rate, run, session, run.scaled(15)),
            "direct_opensearch": partial(_peer_rate, run, direct, run.scaled(4)),
        }
        ours = partial(_our_rate, rig, rig.append, run.scaled(100))
        rates = await run.in_turns("a second", {"turnlog": ours, **theirs})
    run.ratios |= {f"append_vs_{name}": rates["turnlog"] / rates[name] for name in theirs}


async def turns(run):
    rig, count = await run.main_store(), run.scaled(20)
    say(f"Question to stored answer, instant agent, {USERS} conversations that exist, {count} turns each")
    async with peers.langgraph(run.postgres()) as graph:
        ours, theirs = partial(_our_rate, rig, rig.turn, count), partial(_peer_rate, run, graph, count)
        rates = await run.in_turns("a second", {"turnlog": ours, "langgraph": theirs})
    run.ratios["turns_vs_langgraph"] = rates["turnlog"] / rates["langgraph"]


async def single_turns(run):
    rig = await run.main_store()
    say("Question to stored answer, one at a time: the median")
    seen = {"turnlog": [], "relay": [], "langgraph": []}

    async def median(side, call):
        if side == "turnlog":
            names = await with_topics(rig, call, 5)
        else:
            await run.one_at_a_time(call, names := run.names(5))
        seen[side].append(await run.one_at_a_time(call, names * run.scaled(20)))
        return statistics.median(seen[side][-1])

    async with peers.langgraph(run.postgres()) as graph, relay(run.servers.kafka, f"{run.prefix}-relay") as bare:
        sides = {"turnlog": rig.turn, "relay": bare, "langgraph": graph}
        medians = await run.in_turns(
            "ms", {side: partial(median, side, call) for side, call in sides.items()}, digits=1
        )
    names = await with_topics(rig, rig.turn, 1)
    with run.processes.profile("turnlog"):
        await run.one_at_a_time(rig.turn, names * run.scaled(100))
    p99 = {side: percentile([ms for each in rounds[1:] for ms in each], 0.99) for side, rounds in seen.items()}
    say("  p99: " + ", ".join(f"{side} {ms:.1f} ms" for side, ms in p99.items()))
    run.ratios |= {
        "median_over_langgraph": medians["turnlog"] / medians["langgraph"],
        "median_over_relay": medians["turnlog"] / medians["relay"],
        "p99_over_relay": p99["turnlog"] / p99["relay"],
    }


async def rebuilding(run):
    async with run.store("rebuilt") as rig:
        await rig.load(run.dialogues)
        await _rebuild_beside_bulk(run, rig.stack)


async def _rebuild_beside_bulk(run, stack):
    opensearch, lines = stack.opensearch, []
    indices = {kind: f"{run.prefix}-ready-{kind}" for kind in ("conversations", "interactions")}
    for kind, index in indices.items():
        await opensearch.indices.refresh(index=f"{stack.prefix}-{kind}")
        async for hit in async_scan(opensearch, index=f"{stack.prefix}-{kind}"):
            action = {"index": {"_index": index, "_id": hit["_id"]}}
            lines.append(f"{json.dumps(action)}\n{json.dumps(hit['_source'], separators=(',', ':'))}\n".encode())
    bodies = [b"".join(lines[start : start + 5000]) for start in range(0, len(lines), 5000)]
    say(f"Rebuild {len(lines):,} documents")

    async def ours():
        began = time.perf_counter()
        await rebuild(stack.store, stack.connection.history)
        return len(lines) / (time.perf_counter() - began)

    async def bulk():
        for kind, index in indices.items():
            await opensearch.indices.create(index=index, body=mappings.index_body(kind))
        began = time.perf_counter()
        for body in bodies:
            assert not (await opensearch.bulk(body=body, filter_path="errors"))["errors"]
        await opensearch.indices.refresh(index=",".join(indices.values()))
        seconds = time.perf_counter() - began
        await opensearch.indices.delete(index=",".join(indices.values()))
        return len(lines) / seconds

    # Until Java has compiled OpenSearch's indexing, both sides mostly measure that.
    rates = await run.in_turns("documents a second", {"turnlog": ours, "bulk": bulk}, warm_up=run.scaled(5))
    with run.processes.profile("turnlog"):
        await ours()
    run.ratios["rebuild_vs_bulk"] = rates["turnlog"] / rates["bulk"]
