"""Short runs with a plot. Each of the writer's operations is one, to be interrupted at each of its steps."""

import asyncio
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from tests.simulation import faults
from tests.simulation.agents import FOREIGN
from tests.simulation.promises import entries_of
from tests.simulation.runs import play
from tests.simulation.world import Shape
from turnlog.events.kafka.codes import Code
from turnlog.events.log.entry import DELETED, LIVE, PARKED

# With the small thresholds, a log of this many events takes several steps to move.
LONG = 10


async def until(condition):
    """The run's own limit on a story bounds it."""
    while not condition():
        await asyncio.sleep(0.05)


async def until_state(world, name, state):
    await until(lambda: (entry := entries_of(world).get(name)) and entry.state == state)


async def fill(user, name, count=LONG, owner="ann"):
    await asyncio.gather(*(user.record(name, owner, size=200) for _ in range(count)))


async def restart(world, role):
    for process in world.running(role):
        process.stop.set()
    await asyncio.sleep(0.7)


async def _one_record(world, user):
    await user.record("a")


async def _long_log(world, user):
    await fill(user, "a")


async def _long_log_in_the_archive(world, user):
    world.brokers.creation_refusal = Code.INVALID_PARTITIONS
    await fill(user, "a")


async def _long_log_of_an_earlier_term(world, user):
    await fill(user, "a")
    await restart(world, "writer")


async def _logs_here_and_there(world, user):
    for name, owner in (("a", "ann"), ("b", "bob"), ("c", "ann")):
        await fill(user, name, 3, owner)
    await restart(world, "writer")


async def _ask(world, user):
    await user.ask("a")


async def _begin_another(world, user):
    await user.ask("b", agent=FOREIGN)


async def _allow_topics(world, user):
    world.brokers.creation_refusal = None
    await user.ask("a", agent=FOREIGN)
    await until_state(world, "a", LIVE)


async def _crowd_out(world, user):
    await user.record("b")
    await until_state(world, "a", PARKED)


async def _fork(world, user):
    await asyncio.gather(user.fork("a", "b"), user.record("b"))


async def _append_until_merged(world, user):
    for _ in range(3):
        await user.record("a", size=400)


async def _erase(world, user):
    await user.erase("ann")


def _has_merged(entries):
    return any(later.chunks and later.small < earlier.small for earlier, later in pairwise(entries))


def _has_begun_live(entries):
    return (entries[-1].conversation_id, entries[-1].state) == ("b", LIVE)


class Operation(NamedTuple):
    shape: Shape
    prepare: Callable
    perform: Callable
    is_shown_by: Callable
    """Of the catalog's entries as they were written: whether the run did what the operation's name says."""


OPERATIONS = {
    "commit": Operation(Shape(writers=2), _one_record, _ask, lambda entries: entries[-1].state == LIVE),
    "first topic": Operation(Shape(), _one_record, _begin_another, _has_begun_live),
    "topic given": Operation(
        Shape(), _long_log_in_the_archive, _allow_topics, lambda entries: any(e.making and e.chunks for e in entries)
    ),
    "parked": Operation(
        Shape(live_topics=1), _long_log_of_an_earlier_term, _crowd_out, lambda entries: any(e.spare for e in entries)
    ),
    "forked": Operation(Shape(), _long_log, _fork, lambda entries: any(e.unannounced for e in entries)),
    "merged": Operation(Shape(), _long_log_in_the_archive, _append_until_merged, _has_merged),
    "erased": Operation(
        Shape(shards=2, live_topics=2),
        _logs_here_and_there,
        _erase,
        lambda entries: sum(entry.state == DELETED for entry in entries) == 2,
    ),
}


def perform(operation, step=0, trap=None):
    """The run, and how many steps the operation took. Steps count from 1."""
    counts = []

    async def story(world, user):
        await operation.prepare(world, user)
        await asyncio.sleep(0.1)
        counts.append(world.steps)
        if trap:
            world.traps[world.steps + step] = trap
        await operation.perform(world, user)
        await asyncio.sleep(0.2)
        counts.append(world.steps)

    return play(story, operation.shape), counts[-1] - counts[0] if counts else 0


def interruptions(steps, *, every_kind):
    """A failure at each step. Unless `every_kind`, the kinds take turns: some come before the step, and some after."""
    for step in range(1, steps + 1):
        traps = faults.TRAPS if every_kind else [faults.TRAPS[step % len(faults.TRAPS)]]
        yield from ((step, trap) for trap in traps)
