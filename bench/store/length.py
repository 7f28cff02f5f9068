"""A very long conversation beside one of ten turns, and what it costs its neighbours."""

import asyncio
import itertools
import statistics
import time
from contextlib import asynccontextmanager
from functools import partial

from bench.catalog import watching_catalog
from bench.common import name_on_shard, percentile, say, shard_of, spread
from bench.store.loader import asked_and_answered, recorded
from bench.store.rig import ROLES, SHARDS
from bench.store.timing import milliseconds

EVERY_ROLE = (*ROLES, "api")


async def long_conversations(run):
    turns = run.options.turns
    async with run.store("long", live_topics=200) as rig, watching_catalog(rig.stack) as catalog:
        api, names = await rig.api(), [rig.process_name(role) for role in EVERY_ROLE]

        async def revived(count, length, form=asked_and_answered):
            """Conversations of this length, each with its topic."""
            made = await rig.load([run.some_pairs(length - 1) for _ in range(count)], form)
            await asyncio.gather(*(api.turn(name, "Back again") for name in made))
            assert await catalog.reaches("live", made), "the conversations got no topics"
            await rig.indexed()
            return made

        for name in await revived(8, 10):
            await api.streamed_turn(name, "Hello")
            await api.events(name, 10)
        idle = {name: run.processes.megabytes(name) for name in names}
        async with run.processes.peaks(names) as peaks:
            (long,) = await revived(1, turns)
            await _doors(run, api, long, revived)
            await _after_restarts(run, rig, long, revived)
            await _appends_and_reads(run, rig, revived)
            await _neighbour(run, rig, long, catalog)
        say("Memory in MB, idle and at its greatest in all of that")
        for role, name in zip(EVERY_ROLE, names, strict=True):
            say(f"  {role}: {idle[name]:.0f}, {peaks[name]:.0f}")
            run.ratios[f"{role}_megabytes_over_idle"] = peaks[name] - idle[name]


async def _doors(run, api, long, revived):
    turns, tokens = run.options.turns, {}

    async def first_page(name, *_):
        assert len((await api.events(name, 10))["events"]) == 10

    async def late_page(name, *_):
        assert len((await api.events(name, 10, tokens[name]))["events"]) == 10

    async def find_late_page(name, length):
        """Tokens are opaque, so it pages to within a fortieth of the end, or half way in a short conversation."""
        size, token = min(1000, max(10, length // 20)), None
        for _ in range((2 * length - 10) // size):
            token = (await api.events(name, size, token))["next_token"]
        tokens[name] = token

    async def median(call, names):
        return statistics.median(await run.one_at_a_time(call, names))

    async def at_ten(call):
        for name in (names := await revived(4, 10)):
            await find_late_page(name, 10)
        return await median(call, names * run.scaled(5))

    await find_late_page(long, turns)
    calls = {"wait": api.turn, "stream": api.streamed_turn, "first_page": first_page, "late_page": late_page}
    for door, call in calls.items():
        say(f"Over HTTP at turn {turns:,} and at turn 10: {door.replace('_', ' ')}")
        sides = {"long": partial(median, call, [long] * 4 * run.scaled(5)), "short": partial(at_ten, call)}
        with run.processes.profile():
            medians = await run.in_turns("ms", sides, digits=1)
        run.ratios[f"{door}_at_turn_{turns}"] = medians["long"] / medians["short"]


async def _after_restarts(run, rig, long, revived):
    say("The first question over HTTP after every process has restarted")
    api, found = await rig.api(), {"long": [], "short": []}
    for number in range(run.options.rounds):
        (short,) = await revived(1, 10)
        await rig.start(*EVERY_ROLE)
        for shard in SHARDS:
            await api.turn(name_on_shard("warm", shard), "Ready?")
        order = [("long", long), ("short", short)]
        with run.processes.profile():
            for side, name in reversed(order) if number % 2 else order:
                found[side].append(await milliseconds(api.turn(name, "Where were we?")))
    for side, values in found.items():
        say(f"  {side}: {spread(values, 1)} ms")
    medians = {side: statistics.median(values) for side, values in found.items()}
    run.ratios[f"cold_question_at_turn_{run.options.turns}"] = medians["long"] / medians["short"]


async def _appends_and_reads(run, rig, revived):
    turns = run.options.turns // 2
    say(f"With the Python client at turn {turns:,} and at turn 10: append, and read the newest page")
    (long,) = await revived(1, turns, recorded)

    async def median(call, names):
        await rig.indexed()
        return statistics.median(await run.one_at_a_time(call, names))

    async def at_ten(call):
        return await median(call, await revived(10, 10, recorded) * run.scaled(5))

    for work, call in (("append", rig.append), ("read", rig.newest_page)):
        at_length = partial(median, call, [long] * 10 * run.scaled(5))
        with run.processes.profile():
            medians = await run.in_turns(
                "ms", {f"{work}, long": at_length, f"{work}, short": partial(at_ten, call)}, digits=1
            )
        run.ratios[f"{work}_at_turn_{turns}"] = medians[f"{work}, long"] / medians[f"{work}, short"]


@asynccontextmanager
async def _asking(api, name, latencies):
    """Asks one question after another in the background."""
    is_over = False

    async def ask():
        while not is_over:
            latencies.append(await milliseconds(api.turn(name, "Still there?")))

    asking = asyncio.create_task(ask())
    try:
        yield
    finally:
        is_over = True
        await asking


async def _neighbour(run, rig, long, catalog):
    say("A neighbour on the same shard asks over HTTP, while the long conversation is forked, parked and revived")
    # Four topics a shard, so that a few newcomers have it parked.
    rig.stack.settings["live_topics"] = 8
    await rig.start("writer")
    api, shard, client = await rig.api(), shard_of(long), rig.owner(long)
    neighbour, newcomers = name_on_shard("neighbour", shard), itertools.count()
    for name in (neighbour, long):
        await api.turn(name, "Hello")
    await catalog.calm()

    async def fork():
        await client.fork(long, name_on_shard(f"fork{next(newcomers)}", shard))
        await rig.indexed()

    async def park():
        for _ in range(200):
            if await catalog.reaches("parked", [long], 0.5):
                return
            await api.append(name_on_shard(f"newcomer{next(newcomers)}", shard), "Hello", "")
        raise AssertionError("the long conversation was not parked")

    async def revive():
        await api.turn(long, "Back again")
        assert await catalog.reaches("live", [long]), "the long conversation was not revived"

    steps = {"usual": partial(asyncio.sleep, run.options.seconds / 4), "fork": fork, "park": park, "revive": revive}
    latencies = {step: [] for step in steps}
    for _ in range(min(2, run.options.rounds)):
        for step, action in steps.items():
            began = time.perf_counter()
            with run.processes.profile(step):
                async with _asking(api, neighbour, latencies[step]):
                    await action()
                say(f"  {step}: {time.perf_counter() - began:.1f} s")
        await catalog.calm(1)
    for step, values in latencies.items():
        say(f"  {step}: p99 {percentile(values, 0.99):.0f} ms, most {max(values):.0f} ms, of {len(values)} questions")
    usual, during = latencies.pop("usual"), [each for values in latencies.values() for each in values]
    run.ratios["neighbour_p99_during_moves"] = percentile(during, 0.99) / percentile(usual, 0.99)
    run.ratios["neighbour_worst_during_moves"] = max(during) / percentile(usual, 0.99)
