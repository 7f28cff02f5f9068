"""Many slow agents, many open streams, and figures that have no peer."""

import asyncio
import subprocess
import time

from bench.catalog import watching_catalog
from bench.common import say, spread
from bench.store.agent import SECONDS
from tests.stack import TURNLOG


async def _created(rig, count):
    names = rig.run.names(count)
    async with watching_catalog(rig.stack) as catalog:
        await asyncio.gather(*(rig.owner(name).create(name) for name in names))
        await catalog.calm()
    return names


async def slow_agents(run):
    rig, count, turns = await run.main_store(), run.scaled(1000), run.scaled(10)
    say(f"{count:,} conversations of {turns} turns, a handler that sleeps {SECONDS} s, one conversation stuck")
    names = await _created(rig, count)
    await rig.client.send("stuck", "Hello?", agent="sleeper")

    async def talk(name):
        for asked, _ in run.some_pairs(turns):
            assert (await rig.owner(name).ask(name, asked, agent="sleeper")).status == "answered"

    with run.processes.profile():
        began = time.perf_counter()
        await asyncio.gather(*map(talk, names))
        seconds = time.perf_counter() - began
    say(f"  {seconds:.1f} s, where the ideal is {turns * SECONDS} s")
    run.ratios["slow_agents_vs_ideal"] = turns * SECONDS / seconds
    await rig.client.delete("stuck")


async def other_figures(run):
    rig = await run.main_store()
    first_answers = await run.one_at_a_time(rig.turn, run.names(run.scaled(50)))
    say(f"A new conversation's first answer: {spread(first_answers, 1)} ms")

    async def show_help(*_):
        subprocess.run([TURNLOG, "--help"], check=True, stdout=subprocess.DEVNULL)

    say(f"turnlog --help: {spread(await run.one_at_a_time(show_help, range(run.scaled(7))))} ms")
    await _streams(run, rig)
    say("Idle")
    await asyncio.sleep(run.options.seconds / 4)
    with run.processes.profile():
        await asyncio.sleep(run.options.seconds / 4)
    live = (await rig.status())["live_topics"]
    for node in getattr(run.servers, "nodes", ()):
        if node.name == "Kafka":
            run.processes.remove(node.name)
            await asyncio.to_thread(node.stop, 120)
            began = time.perf_counter()
            node.start()
            run.processes.add(node.name, node.pid)
            await asyncio.to_thread(node.wait_ready)
            await rig.turn(run.names(1)[0], "Back?")
            say(f"From starting a broker with {live:,} live topics to an answer: {time.perf_counter() - began:.1f} s")


async def _streams(run, rig):
    names, api = await _created(rig, run.scaled(500)), await rig.api()

    async def answer_on(stream):
        while await stream.content.readline() != b"event: answer\n":
            assert not stream.content.at_eof()

    async def turn(name, asked, _=""):
        await asyncio.gather(rig.owner(name).send(name, asked, agent="echo"), answer_on(streams[name]))

    before = run.processes.megabytes("api")
    streams = {name: await api.request("GET", name, "/stream") for name in names}
    began = time.perf_counter()
    await asyncio.gather(*(turn(name, "Hello") for name in names))
    say(f"{len(names)} open streams on one API process: an answer reaches all in {time.perf_counter() - began:.1f} s")
    grown = (run.processes.megabytes("api") - before) * 1000 / len(names)
    say(f"  one answer takes {spread(await run.one_at_a_time(turn, names[:100]), 1)} ms; {grown:.0f} kB a stream")
    for stream in streams.values():
        stream.close()
    await rig.stop("api")
