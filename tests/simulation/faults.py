"""What goes wrong. A trap springs at one step of a writer's work; a mishap befalls the servers or any process."""

import asyncio

from tests.simulation.twin.link import Fate
from tests.simulation.world import PREFIX, SESSION
from turnlog.events.kafka.codes import Code

# Long enough for the group to give the shard to another writer, which then works beside the one that was cut off.
_CUT_OFF_SECONDS = SESSION + 1.5


def crash_before(process, request):
    process.crash()


def crash_after(process, request):
    _once_served(process, request, process.crash)


def cut_off_before(process, request):
    process.cut_off(_CUT_OFF_SECONDS)


def cut_off_after(process, request):
    _once_served(process, request, lambda: process.cut_off(_CUT_OFF_SECONDS))


def lose_request(process, request):
    return Fate.REQUEST_LOST


def lose_reply(process, request):
    return Fate.REPLY_LOST


def delay_request(process, request):
    return Fate.REQUEST_LATE


def _once_served(process, request, action):
    process.link.after = lambda served: action() if served is request else None


TRAPS = (crash_before, crash_after, cut_off_before, cut_off_after, lose_request, lose_reply, delay_request)


async def _a_while(random):
    await asyncio.sleep(random.choice((0.05, 0.5, 2, 12)))


async def crash(world, random):
    random.choice(world.running("writer", "agents", "projector", "foreign") or world.processes[:1]).crash()


async def shut_down(world, random):
    random.choice(world.running("writer", "agents", "projector") or world.processes[:1]).stop.set()


async def cut_off(world, random):
    random.choice(world.running("writer", "agents", "projector", "user")).cut_off(random.choice((0.5, 4, 12)))


async def lossy_network(world, random):
    link = random.choice(world.running("writer", "agents", "projector", "user")).link
    usual = link.before
    link.before = lambda request: usual(request) or (random.choice(list(Fate)) if random.random() < 0.15 else None)
    await _a_while(random)
    link.before = usual


async def slow_markers(world, random):
    """A transaction shows in some of its partitions well before the others."""
    world.brokers.longest_lag = 0.2
    await _a_while(random)
    world.brokers.longest_lag = 0.002


async def small_topic(world, random):
    """A conversation's topic takes no large record from now on."""
    if topics := world.conversation_topics():
        world.brokers.topics[random.choice(topics)].configs["max.message.bytes"] = "1000"


async def unwritable_topic(world, random):
    """It takes nothing at all, so nobody can prove where it ends, and its conversation may be refused meanwhile."""
    if topics := world.conversation_topics():
        name = random.choice(topics)
        world.excuses.add("unwritable")
        world.brokers.unwritable[name] = random.choice((Code.NOT_ENOUGH_REPLICAS, Code.TOPIC_AUTHORIZATION_FAILED))
        await _a_while(random)
        world.brokers.unwritable.pop(name, None)


async def unwritable_shared_topic(world, random):
    name = f"{PREFIX}.{random.choice(('events', 'archive', 'catalog', 'receipts', 'positions', 'inbox'))}"
    world.brokers.unwritable[name] = Code.NOT_ENOUGH_REPLICAS
    await _a_while(random)
    world.brokers.unwritable.pop(name, None)


async def unreadable_topic(world, random):
    name = random.choice([*world.conversation_topics(), f"{PREFIX}.archive"])
    world.excuses.add("unreadable")
    world.brokers.unreadable[name] = random.choice((Code.UNKNOWN_TOPIC_OR_PARTITION, Code.KAFKA_STORAGE_ERROR))
    await _a_while(random)
    world.brokers.unreadable.pop(name, None)


async def slow_topics(world, random):
    links, kind = [process.link for process in world.running("writer")], random.choice(("create", "delete"))
    for link in links:
        link.delays[f"{kind}_topics"] = random.choice((0.2, 3))
    await _a_while(random)
    for link in links:
        link.delays.clear()


async def refused_topics(world, random):
    world.brokers.creation_refusal = random.choice((Code.INVALID_PARTITIONS, Code.THROTTLING_QUOTA_EXCEEDED))
    await _a_while(random)
    world.brokers.creation_refusal = None


async def compaction(world, random):
    for _ in range(30):
        world.brokers.compact()
        await asyncio.sleep(random.choice((0.001, 0.01, 0.1)))


async def election(world, random):
    """Until the new leader has caught up, its fetches end short."""
    if world.shape.brokers > 1:
        for where in random.sample(world.brokers.partitions(), 4):
            world.brokers.elect(where, new_leader_behind=random.choice((0, 0.05, 1)))


async def deposed_leader(world, random):
    """A partition's old leader has not heard of the election, and answers reads from a log that grows no more."""
    if world.shape.brokers > 1:
        for where in world.brokers.partitions():
            if random.random() < 0.5:
                world.brokers.elect(where, old_leader_unaware=random.choice((0.5, 5)))
        if random.random() < 0.5:
            await asyncio.sleep(0.2)
            await shut_down(world, random)


async def closed_indices(world, random):
    closed = [index for index in world.indices.indices.values() if random.random() < 0.7]
    for index in closed:
        index.is_closed = True
    await _a_while(random)
    for index in closed:
        index.is_closed = False


async def lossy_indices(world, random):
    world.indices.loses_reply = lambda: random.random() < 0.3
    await _a_while(random)
    world.indices.loses_reply = lambda: False


async def wiped_indices(world, random):
    world.indices.indices.clear()


MISHAPS = (
    crash,
    shut_down,
    cut_off,
    lossy_network,
    slow_markers,
    small_topic,
    unwritable_topic,
    unwritable_shared_topic,
    unreadable_topic,
    slow_topics,
    refused_topics,
    compaction,
    election,
    deposed_leader,
    closed_indices,
    lossy_indices,
    wiped_indices,
)
