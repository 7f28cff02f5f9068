"""A store of very many conversations beside a small one."""

import asyncio
import statistics
import time
from functools import partial

from bench.catalog import watching_catalog
from bench.common import say, shard_of, spread
from bench.store import loader
from bench.store.rig import SHARDS
from bench.store.timing import milliseconds
from turnlog import AsyncClient

SESSION_SECONDS = 10
SAMPLE = 50


async def many_conversations(run):
    await _compare(run, run.options.few * 10, "bytes_per_parked_conversation")


async def a_million(run):
    await _compare(run, run.options.stored, f"bytes_per_parked_conversation_at_{run.options.stored}")


async def _compare(run, count, memory_key):
    few = run.options.few
    say(f"Append and read, in a store of {count:,} conversations and in one of {few:,}")
    async with (
        run.store(f"few{count}", session_timeout_seconds=SESSION_SECONDS) as small,
        run.store(f"many{count}", session_timeout_seconds=SESSION_SECONDS) as large,
    ):
        samples, memory = {}, {}
        for rig, size in ((small, few), (large, count)):
            stored = await _fill(rig, size)
            takeover = await _takeover(rig, stored[1::2])
            memory[rig] = run.processes.megabytes(rig.process_name("writer"))
            samples[rig] = await _revive(rig, stored[::2])

        async def median(rig, method):
            await rig.indexed()
            return statistics.median(await run.one_at_a_time(getattr(rig, method), samples[rig] * run.scaled(3)))

        for work, method in (("append", "append"), ("read", "newest_page")):
            sides = {
                f"{work} among {count:,}": partial(median, large, method),
                f"{work} among {few:,}": partial(median, small, method),
            }
            with run.processes.profile():
                among_many, among_few = (await run.in_turns("ms", sides, digits=1, warm_up=2)).values()
            run.ratios[f"{work}_at_{count}_conversations"] = among_many / among_few
    run.ratios[f"takeover_over_session_at_{count}_conversations"] = takeover / SESSION_SECONDS
    run.ratios[memory_key] = (memory[large] - memory[small]) * 1e6 / (count - few)


async def _fill(rig, count):
    """With conversations of one turn. Gives the names of a hundred or so, from the first to the last."""
    began, names = time.perf_counter(), (f"stored-{number}" for number in range(count))

    def show(done):
        if done % 100_000 == 0:
            say(f"  {done:,} after {time.perf_counter() - began:.0f} s")

    with rig.run.processes.profile("filling"):
        await loader.load(rig, (each for name in names for each in loader.recorded(name, rig.run.some_pairs(1))), show)
    say(f"  {count:,} stored and indexed, {count / (time.perf_counter() - began):,.0f} a second")
    status = await rig.status()
    assert status["live_topics"] + status["parked_conversations"] == count + len(SHARDS), status
    return [f"stored-{number}" for number in range(0, count, max(1, count // (2 * SAMPLE)))]


async def _takeover(rig, stored):
    """Seconds from starting a writer, once the last has left, until it has appended on every shard."""
    found = []
    for number in range(rig.run.options.rounds):
        names = [[name for name in stored if shard_of(name) == shard][number] for shard in SHARDS]
        await rig.stop("writer")
        rig.spawn("writer")
        found.append(await milliseconds(asyncio.gather(*(rig.append(name, "Back", "again") for name in names))) / 1000)
    say(f"  a new writer serves every shard after {spread(found, 1)} s, the start of its process included")
    async with AsyncClient(**rig.stack.settings) as client:
        say(f"  a new client reads its first log in {await milliseconds(client.events(stored[-1])):.0f} ms")
    return statistics.median(found)


async def _revive(rig, names):
    async with watching_catalog(rig.stack) as catalog:
        latencies = await rig.run.one_at_a_time(rig.append, names)
        say(f"  the first write to a parked conversation: {spread(latencies, 1)} ms")
        assert await catalog.reaches("live", names), "the conversations got no topics"
    return names
