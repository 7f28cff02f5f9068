"""Real traffic: every dialogue is a new conversation, and the topic budget is full."""

import asyncio
import time
from typing import NamedTuple

from bench.catalog import watching_catalog
from bench.common import say
from bench.store import peers
from bench.store.api import USERS

# A peer would need minutes for all the dialogues, and has no budget to outrun, so it is given a sample.
PEER_STRIDE = 8
RATES = (120, 90, 70, 55, 45, 35, 28, 22, 17, 13, 10, 7, 5, 3, 2, 1)


class Work(NamedTuple):
    kind: str
    length: str
    peer: str

    @property
    def key(self):
        return f"new_{self.kind}s_{self.length}"

    def __str__(self):
        return f"{self.kind.capitalize()}s, {'two a conversation' if self.length == 'short' else 'whole dialogues'}"

    def of(self, dialogues):
        return [dialogue[:2] for dialogue in dialogues] if self.length == "short" else dialogues


WORKS = [
    Work(kind, length, peer)
    for kind, peer in (("append", "postgres_session"), ("turn", "langgraph"))
    for length in ("short", "whole")
]


async def play(run, call, dialogues):
    """Each user takes the next dialogue, under a new name, and waits for each reply. Gives the names."""
    names = run.names(len(dialogues))
    waiting = iter(zip(names, dialogues, strict=True))

    async def user():
        for name, dialogue in waiting:
            for pair in dialogue:
                await call(name, *pair)

    await asyncio.gather(*(user() for _ in range(USERS)))
    return names


async def timed(run, call, dialogues, then=None):
    """Calls a second, and the conversations' names."""
    began = time.perf_counter()
    names = await play(run, call, dialogues)
    if then:
        await then()
    return sum(map(len, dialogues)) / (time.perf_counter() - began), names


async def full_store(run):
    """The main store with its topic budget used up, after an uncounted pass of each work.

    Cold, the servers spend nearly half a core on compiling Java, which no store in service does.
    """
    rig, budget = await run.main_store(), run.options.live_topics
    if not rig.has_full_budget:
        async with watching_catalog(rig.stack) as catalog:
            for call in (rig.append, rig.turn):
                await play(run, call, [run.some_pairs(4) for _ in range(budget * 11 // 20)])
            for work in WORKS:
                await play(run, getattr(rig, work.kind), work.of(run.dialogues))
            await catalog.calm()
        rig.has_full_budget = True
        say(f"The store has {(await rig.status())['live_topics']:,} live topics, of a budget of {budget:,}")
    return rig


async def peer_rate(run, work, first):
    """On every eighth dialogue, from the one numbered `first`."""
    async with getattr(peers, work.peer)(run.postgres()) as call:
        await play(run, call, [run.some_pairs(2) for _ in range(USERS)])
        with run.processes.profile(work.peer):
            rate, _ = await timed(run, call, work.of(run.dialogues[first::PEER_STRIDE]))
    return rate


async def headline(run):
    rig = await full_store(run)
    for work in WORKS:
        say(f"{work}: {len(run.dialogues):,} new conversations, {USERS} users, until indexed")
        before = await peer_rate(run, work, 0)
        async with watching_catalog(rig.stack) as catalog:
            with run.processes.profile("turnlog"):
                ours, names = await timed(run, getattr(rig, work.kind), work.of(run.dialogues), rig.indexed)
            stopped = time.time()
            with run.processes.profile("catching up"):
                await catalog.calm()
        after = await peer_rate(run, work, PEER_STRIDE // 2)
        theirs = run.peer_rates[work] = (before + after) / 2
        given = [catalog.live_at[name] for name in names if name in catalog.live_at]
        catching_up = max([stopped, *given]) - stopped
        say(f"  turnlog: {ours:,.0f} a second; {work.peer}: {before:,.0f} before it and {after:,.0f} after")
        say(
            f"  {catalog.share_at_once(names):.1%} got a topic at once, {sum(at <= stopped for at in given):,} had one "
            f"when the clock stopped, and {len(given):,} had got one {catching_up:.1f} s later"
        )
        run.ratios |= {
            f"{work.key}_vs_{work.peer}": ours / theirs,
            f"{work.key}_topic_at_once": catalog.share_at_once(names),
            f"{work.key}_catch_up_seconds": catching_up,
        }


async def over_http(run):
    """The four follow each other without a pause, so the later ones also pay for the topics of the earlier."""
    rig = await full_store(run)
    api = await rig.api()
    for work in WORKS:
        if work not in run.peer_rates:
            run.peer_rates[work] = await peer_rate(run, work, 0)
    async with watching_catalog(rig.stack) as catalog:
        for work in WORKS:
            say(f"{work}, over HTTP to one API process")
            with run.processes.profile():
                ours, _ = await timed(run, getattr(api, work.kind), work.of(run.dialogues), rig.indexed)
            say(f"  turnlog: {ours:,.0f} a second; {work.peer}, called in its own process: {run.peer_rates[work]:,.0f}")
            run.ratios[f"http_{work.key}_vs_{work.peer}"] = ours / run.peer_rates[work]
        await catalog.calm()
    await rig.stop("api")


async def steady_rate(run):
    """Steps down until a rate holds. A rate is given up at its first overflow, and the writers then get a rest."""
    rig, seconds = await full_store(run), run.options.seconds
    say(f"The highest rate of new conversations, held for {seconds:g} s, at which each gets its topic at once")

    async def talk(name):
        for pair in run.some_pairs(2):
            await rig.append(name, *pair)

    async def holds(rate, catalog):
        names, began = run.names(max(1, round(rate * seconds))), time.monotonic()
        async with asyncio.TaskGroup() as talks:
            for number, name in enumerate(names):
                await asyncio.sleep(began + number / rate - time.monotonic())
                if not catalog.overflowed.isdisjoint(names[:number]):
                    return False
                talks.create_task(talk(name))
        # A writer that made callers wait for their topics would fall behind instead of overflowing.
        kept_up = time.monotonic() - began < seconds + 1
        await catalog.calm(1)
        return kept_up and catalog.share_at_once(names) == 1

    run.ratios["steady_new_topics_per_second"] = 0
    for rate in RATES:
        async with watching_catalog(rig.stack) as catalog:
            with run.processes.profile(f"{rate} a second"):
                held = await holds(rate, catalog)
            await catalog.calm(2)
        if held:
            run.ratios["steady_new_topics_per_second"] = rate
            say(f"  {rate} a second holds")
            return
