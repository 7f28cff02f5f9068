"""Appends, turns and a rebuild, beside what people use today."""

import json
import statistics
import time
from functools import partial

from bench.common import percentile, say
from bench.store import peers
from bench.store.postgres import postgres
from bench.store.relay import relay
from turnlog.events.log.feed import replay_shard
from turnlog.projector.projections import mappings
from turnlog.projector.projections.history import View, project
from turnlog.projector.projections.rebuild import rebuild

# Rounds that do not count. In its first minutes Java's compiler takes about half of each server's processor time.
JAVA_WARM_UP = 8


async def appends(rig, servers):
    say("Append an interaction, 64 conversations at once, until indexed")
    ours = partial(rig.rate, rig.append, 100, rig.indexed)
    direct = await peers.direct_opensearch(rig.stack.opensearch, f"{rig.stack.prefix}-direct")
    with postgres() as address:
        async with peers.postgres_session(address) as session:
            theirs = {
                "postgres_session": partial(rig.rate, session, 15),
                "direct_opensearch": partial(rig.rate, direct, 4),
            }
            rates = await rig.in_turns("a second", warm_up=JAVA_WARM_UP, turnlog=ours, **theirs)
    await rig.profile(servers, ours())
    rig.ratios |= {f"append_vs_{name}": rates["turnlog"] / rates[name] for name in theirs}


async def turns(rig, servers):
    say("Question to stored answer, instant agent, 64 conversations of 20 turns")
    ours, stack = partial(rig.rate, rig.turn, 20, rig.indexed), rig.stack
    with postgres() as address:
        async with (
            peers.langgraph(address) as graph,
            relay(stack.store.admin, servers.kafka, f"{stack.prefix}-relay") as bare,
        ):
            for _ in range(JAVA_WARM_UP):
                await ours()
            rates = await rig.in_turns("a second", turnlog=ours, langgraph=partial(rig.rate, graph, 20))
            await rig.profile(servers, ours())
            say("The same, one at a time: the median")
            seen = {"turnlog": [], "relay": [], "langgraph": []}

            async def median(side, work):
                names = rig.names(5)
                await rig.milliseconds(work, names)
                seen[side].append(await rig.milliseconds(work, names * 20))
                return statistics.median(seen[side][-1])

            sides = {"turnlog": rig.turn, "relay": bare, "langgraph": graph}
            medians = await rig.in_turns("ms", 1, **{side: partial(median, side, work) for side, work in sides.items()})
            await rig.profile(servers, rig.milliseconds(rig.turn, rig.names(1) * 100))
    p99 = {side: percentile([ms for each in rounds[1:] for ms in each], 0.99) for side, rounds in seen.items()}
    say("  p99: " + ", ".join(f"{side} {ms:.1f} ms" for side, ms in p99.items()))
    rig.ratios["turns_vs_langgraph"] = rates["turnlog"] / rates["langgraph"]
    rig.ratios |= {
        "median_over_relay": medians["turnlog"] / medians["relay"],
        "p99_over_relay": p99["turnlog"] / p99["relay"],
    }


async def rebuilding(rig, servers):
    await rig.load(rig.dialogues)
    store, opensearch = rig.stack.store, rig.stack.opensearch
    documents = [
        each
        for shard in range(store.shards)
        async for log in replay_shard(store, shard)
        for each in project(View(), log)[1]
    ]
    say(f"Rebuild {len(documents):,} documents")
    indices = {kind: f"{rig.stack.prefix}-ready-{kind}" for kind in (mappings.CONVERSATIONS, mappings.INTERACTIONS)}
    lines = [
        json.dumps({"index": {"_index": indices[d.kind], "_id": d.id}}).encode() + b"\n" + d.source + b"\n"
        for d in documents
    ]
    bodies = [b"".join(lines[start : start + 5000]) for start in range(0, len(lines), 5000)]

    async def ours():
        began = time.perf_counter()
        await rebuild(store, opensearch)
        return len(documents) / (time.perf_counter() - began)

    async def bulk():
        for kind, index in indices.items():
            await opensearch.indices.create(index=index, body=mappings.index_body(kind))
        began = time.perf_counter()
        for body in bodies:
            assert not (await opensearch.bulk(body=body, filter_path="errors"))["errors"]
        await opensearch.indices.refresh(index=",".join(indices.values()))
        seconds = time.perf_counter() - began
        await opensearch.indices.delete(index=",".join(indices.values()))
        return len(documents) / seconds

    rates = await rig.in_turns("documents a second", warm_up=JAVA_WARM_UP, turnlog=ours, bulk=bulk)
    await rig.profile(servers, ours())
    rig.ratios["rebuild_vs_bulk"] = rates["turnlog"] / rates["bulk"]
