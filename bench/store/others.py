"""turnlog beside itself: many slow conversations, long ones, and very many."""

import asyncio
import contextlib
import itertools
import statistics
import subprocess
import time
from functools import partial

import aiohttp
import psutil

from bench.common import say, spread
from bench.store.agent import SECONDS
from tests.stack import TURNLOG, until
from turnlog.service.app.status import Monitor
from turnlog.service.local import free_port


async def slow_agents(rig, servers):
    say(f"1,000 conversations of ten turns, a handler that sleeps {SECONDS} s, one conversation stuck")
    names = rig.names(1000)
    await asyncio.gather(*map(rig.client.create, names))
    await rig.client.send("stuck", "Hello?", agent="sleeper")

    async def talk(name):
        for _ in range(10):
            assert (await rig.client.ask(name, next(rig.pairs)[0], agent="sleeper")).status == "answered"

    began = time.perf_counter()
    await asyncio.gather(*map(talk, names))
    rig.ratios["slow_agents_vs_ideal"] = 10 * SECONDS / (seconds := time.perf_counter() - began)
    say(f"  {seconds:.1f} s, where the ideal is {10 * SECONDS} s")
    await rig.client.delete("stuck")


async def _appending(rig, names):
    return statistics.median(await rig.milliseconds(rig.append, names))


async def _reading(rig, names):
    await rig.indexed()
    return statistics.median(
        await rig.milliseconds(lambda name, *_: rig.client.history(name, max_results=10, newest_first=True), names)
    )


async def long_conversations(rig, servers):
    say("Append and read the newest page, at turn 10,000 and at turn 10")
    (long,) = await rig.load([list(itertools.islice(rig.pairs, 10_000))])
    await rig.append(long, "Back", "again")

    async def at_ten(measure):
        names = await rig.load([list(itertools.islice(rig.pairs, 9)) for _ in range(20)])
        await _appending(rig, names)
        return await measure(rig, names * 5)

    for work, measure in (("append", _appending), ("read", _reading)):
        sides = {f"{work} at 10,000": partial(measure, rig, [long] * 100), f"{work} at 10": partial(at_ten, measure)}
        late, early = (await rig.in_turns("ms", 1, **sides)).values()
        rig.ratios[f"{work}_at_turn_10000"] = late / early


async def _fill(rig, total):
    """Import up to this many conversations. Gives a fresh writer's memory, and 50 of them, revived."""
    status = await Monitor(rig.stack.connection).status()
    began = time.perf_counter()
    loaded = await rig.load([next(rig.pairs)] for _ in range(total - status.live_topics - status.parked_conversations))
    say(f"  {total:,}: imported {len(loaded) / (time.perf_counter() - began):,.0f} conversations a second")
    await rig.start("writer")
    memory, names = psutil.Process(rig.processes["writer"].pid).memory_info().rss, loaded[:: len(loaded) // 50]
    say(f"  a write that revives a parked conversation: {spread(await rig.milliseconds(rig.append, names), 1)} ms")
    return memory, names


async def many_conversations(rig, servers):
    say("Append and read, in a store of 100,000 conversations and in one of 10,000")
    async with rig.beside(servers, "few") as small:
        small_memory, few = await _fill(small, 10_000)
        memory, many = await _fill(rig, 100_000)
        for work, measure in (("append", _appending), ("read", _reading)):
            sides = {
                f"{work} among 100,000": partial(measure, rig, many * 3),
                f"{work} among 10,000": partial(measure, small, few * 3),
            }
            among_many, among_few = (await rig.in_turns("ms", 1, warm_up=3, **sides)).values()
            rig.ratios[f"{work}_at_100000_conversations"] = among_many / among_few
    rig.ratios["bytes_per_parked_conversation"] = (memory - small_memory) / 90_000


async def other_figures(rig, servers):
    say(f"A new conversation's first answer: {spread(await rig.milliseconds(rig.turn, rig.names(50)), 1)} ms")

    async def show_help(*_):
        subprocess.run([TURNLOG, "--help"], check=True, stdout=subprocess.DEVNULL)

    say(f"turnlog --help: {spread(await rig.milliseconds(show_help, range(7)))} ms")
    await _streams(rig)
    say("Idle")
    await asyncio.sleep(10)
    await rig.profile(servers, asyncio.sleep(10))
    live = (await Monitor(rig.stack.connection).status()).live_topics
    await asyncio.gather(*map(rig.client.create, rig.names(max(0, 2000 - live))))
    for node in getattr(servers, "nodes", ()):
        if node.name == "Kafka":
            await asyncio.to_thread(node.stop, 120)
            began = time.perf_counter()
            node.start()
            await asyncio.to_thread(node.wait_ready)
            await rig.turn(rig.names(1)[0], "Back?", "")
            say(f"From starting a broker with 2,000 live topics to an answer: {time.perf_counter() - began:.1f} s")


async def _streams(rig):
    names, port = rig.names(500), free_port()
    await asyncio.gather(*map(rig.client.create, names))
    api = rig.stack.spawn("run", "api", port=port)
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=aiohttp.TCPConnector(limit=0)) as http:

        async def is_up():
            with contextlib.suppress(aiohttp.ClientError):
                return (await http.get("/healthz")).ok

        async def answer_on(stream):
            while await stream.content.readline() != b"event: answer\n":
                assert not stream.content.at_eof()

        async def turn(name, asked, _):
            await asyncio.gather(rig.client.send(name, asked, agent="echo"), answer_on(streams[name]))

        await until(is_up)
        before = psutil.Process(api.pid).memory_info().rss
        streams = {name: await http.get(f"/v1/conversations/{name}/stream") for name in names}
        began = time.perf_counter()
        await asyncio.gather(*(turn(name, "Hello", "") for name in names))
        say(f"500 open streams on one API process: an answer reaches all in {time.perf_counter() - began:.1f} s")
        grown = (psutil.Process(api.pid).memory_info().rss - before) / 500_000
        say(f"  one answer takes {spread(await rig.milliseconds(turn, names[:100]), 1)} ms; {grown:.0f} kB a stream")
    api.terminate()
