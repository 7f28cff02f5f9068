"""One run of the simulation, from an empty cluster to the verdict on the promises."""

import asyncio
import random
import time
import traceback
from typing import NamedTuple

import structlog.testing

from tests.simulation import faults, promises
from tests.simulation.clock import Stuck, simulate
from tests.simulation.thresholds import small_thresholds
from tests.simulation.traffic import Traffic
from tests.simulation.user import User
from tests.simulation.world import PREFIX, Shape, World

# Virtual seconds. The longest fault lasts twelve, and a question's deadline is an hour away.
_STORY_SECONDS, _SETTLING_SECONDS = 120, 60


class Run(NamedTuple):
    world: World
    logs: dict
    entries: list
    """Those of the catalog, as they were written and not yet compacted."""
    submissions: int
    seconds: float

    @property
    def broken(self):
        return self.world.broken


def play(story, shape=Shape(), seed=0):  # noqa: B008
    """`story(world, user)` makes the traffic and the faults. Afterwards the roles get time to finish their work."""
    world = World(shape, seed)
    with small_thresholds(), structlog.testing.capture_logs([_trace_in(world)]):
        try:
            return simulate(_play(world, story), seed)
        except Stuck as error:
            world.broken.append(f"no stalls: {error}")
            return Run(world, {}, [], 0, 0)


def play_seed(seed, traffic=lambda world, user, chance: Traffic(user, chance)):
    """The seed chooses the install's shape, the traffic and the faults."""
    chance = random.Random(f"shape {seed}")
    shards = chance.choice((1, 1, 2))
    live_topics = chance.choice((shards, 2 * shards, 4, None))
    shape = Shape(shards, chance.choice((1, 3)), chance.choice((1, 2)), live_topics)

    async def befall(world, mishap, chance):
        await asyncio.sleep(chance.choice((0.1, 0.5, 2)) * chance.random())
        world.note_fault(mishap)
        await mishap(world, chance)

    async def story(world, user):
        for _ in range(chance.randrange(4)):
            world.traps[world.steps + chance.randint(1, 120)] = chance.choice(faults.TRAPS)
        mishaps = chance.choices(faults.MISHAPS, k=chance.randrange(5))
        await asyncio.gather(
            traffic(world, user, random.Random(f"traffic {seed}")).run(chance.choice((9, 15, 24))),
            *(befall(world, mishap, random.Random(f"mishap {seed} {n}")) for n, mishap in enumerate(mishaps)),
        )

    return play(story, shape, seed)


async def _play(world, story):
    began, logs, entries = time.monotonic(), {}, []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: _note_stray_error(world, context))
    await world.start()
    async with world.store(world.new_process("user")) as store:
        user = User(world, store)
        try:
            if await _tell(world, story, user) and await _settle(world):
                async with world.store(world.new_process("checker")) as cold:
                    logs = await promises.read_logs(world, cold)
                await _let_indices_catch_up(world, logs)
                entries = promises.entries_written(world)
                world.broken += [text for check in promises.PROMISES for text in check(world, user.ledger, logs)]
        finally:
            await world.close()
    return Run(world, logs, entries, len(user.ledger), time.monotonic() - began)


async def _tell(world, story, user):
    """Whether the story came to its end with no promise broken."""
    telling = world.spawn(story(world, user))
    for _ in range(_STORY_SECONDS):
        await asyncio.wait([telling], timeout=1)
        if telling.done() or world.broken:
            return not world.broken
    waiting = [entry.event.event_id for entry in user.ledger if not entry.receipts]
    world.broken.append(f"no stalls: the story did not end, and {waiting} have no receipt")
    return False


async def _settle(world):
    """Whether the roles came to rest. They have to stay so for a moment: a request may still be on its way."""
    deadline, calm_since = time.monotonic() + _SETTLING_SECONDS, time.monotonic()
    while (owed := list(promises.unfinished(world))) or time.monotonic() < calm_since + 3.5:
        if owed:
            calm_since = time.monotonic()
        if world.broken or calm_since > deadline:
            world.broken += owed
            return False
        await asyncio.sleep(1.8)
    return True


async def _let_indices_catch_up(world, logs):
    deadline = time.monotonic() + _SETTLING_SECONDS
    while (differences := list(world.indices.differences(PREFIX, logs))) and time.monotonic() < deadline:
        await asyncio.sleep(3)
    world.broken += differences


def _trace_in(world):
    def process(logger, level, fields):
        world.note(f"log: {level} {fields}")
        if fields["event"] == "a background task failed":
            world.broken.append(f"no stalls: {fields}")
        return fields

    return process


def _note_stray_error(world, context):
    """What a real loop would only print. An outage that nobody waited to hear of is no fault."""
    error = context.get("exception")
    if error and not type(error).__module__.startswith("turnlog."):
        world.broken.append(f"{context['message']}: {''.join(traceback.format_exception(error))}")
