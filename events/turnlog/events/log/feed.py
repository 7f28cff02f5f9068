"""Every conversation's events, for subscribers and projections: replayed from the logs, and followed as they come.

A position in a shard is a number that only this module interprets.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from turnlog.events.domain import codec, submissions
from turnlog.events.domain.errors import Refused, Unavailable, UnreadableLog
from turnlog.events.domain.model import Event
from turnlog.events.kafka.types import Partition, Record
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.poller import poll
from turnlog.events.log.ranges import EVENTS_BETWEEN_YIELDS
from turnlog.events.log.reader import LogPart
from turnlog.events.log.registry import single_object
from turnlog.events.log.store import Store
from turnlog.events.log.tails import deletion_of, ends_a_conversation
from turnlog.events.tasks import Outage, Recent, Tasks

START = "start"
REPLAY = -1
_VERSIONS_KEPT = 100_000


class Delivery(NamedTuple):
    event: Event
    position: str
    """Give it back to go on after this event."""


class Arrivals(NamedTuple):
    """What one poll of a shard brought."""

    events: list[tuple[Event, int]]
    """Each with the position after it. Of a deleted conversation there is only how it ended."""
    entries: dict[str, Entry]
    """Of the conversations that had events, as they are now."""
    position: int
    is_at_end: bool
    is_gap: bool
    """The position asked for has expired, or lies past the end. Only a replay brings what was missed."""


def decode_shared(record: Record, where: Partition) -> Event:
    """A record of the events topic, or of the answers topic in either of its forms."""
    value = single_object(record)
    if value.startswith(b"{") and isinstance(event := submissions.read(value), Event):
        return event
    try:
        return codec.decode_event(value)
    except codec.Undecodable as error:
        raise UnreadableLog(f"{where.topic}, shard {where.number}, offset {record.offset}: {error.reason}") from error


async def ends(store: Store, shards: Iterable[int]) -> list[int]:
    """For each shard, a position past every event that has been acknowledged."""
    return await store.cluster.ends(Partition(store.topics.events, shard) for shard in shards)


async def before_replay(store: Store, shard: int) -> int:
    """The position to go on from after a replay that begins now. Some events will then come a second time."""
    return await store.cluster.settled_end(Partition(store.topics.events, shard))


async def arrivals(store: Store, shard: int, position: int, outage: Outage | None = None) -> AsyncGenerator[Arrivals]:
    """For ever: the first at once, then one at least every few seconds. Without `outage`, it raises outages."""
    where = Partition(store.topics.events, shard)
    async with aclosing(poll(store.cluster, where, position, outage)) as polls:
        async for polled in polls:
            events = []
            for count, record in enumerate(polled.records, 1):
                events.append((decode_shared(record, where), record.offset + 1))
                if count % (8 * EVENTS_BETWEEN_YIELDS) == 0:
                    await asyncio.sleep(0)
            entries: dict[str, Entry] = {}
            if names := dict.fromkeys(event.conversation_id for event, _ in events):
                find = partial(store.catalog.find_many, shard, names)
                entries = await (outage.outlast(find) if outage else find())
            deleted = {name for name, entry in entries.items() if entry.state == DELETED}
            shown = [each for each in events if each[0].conversation_id not in deleted or ends_a_conversation(each[0])]
            yield Arrivals(shown, entries, polled.next_offset, polled.is_at_end, polled.is_gap)


async def log_parts(
    store: Store, shard: int, owner: str | None = None
) -> AsyncGenerator[LogPart | tuple[Entry, UnreadableLog]]:
    """Each log of a shard in parts, or why it cannot be read. A deleted conversation is just its deletion."""
    async with (
        aclosing(store.catalog.scan(shard)) as entries,
        aclosing(store.reader.read_many(entry async for entry in entries if owner in (None, entry.owner))) as parts,
    ):
        async for part in parts:
            is_deleted = isinstance(part, LogPart) and part.entry.state == DELETED
            yield LogPart(part[0], [deletion_of(part[0])], is_last=True) if is_deleted else part


async def replay_shard(store: Store, shard: int, owner: str | None = None) -> AsyncGenerator[Sequence[Event]]:
    """Like `log_parts`, but a log that cannot be read stops it."""
    async with aclosing(log_parts(store, shard, owner)) as parts:
        async for part in parts:
            if not isinstance(part, LogPart):
                raise part[1]
            if part.events:
                yield part.events


async def position_now(store: Store) -> str:
    return _position(await ends(store, range(store.shards)))


async def follow(store: Store, position: str) -> AsyncGenerator[Delivery]:
    """Every event after a position, in order within each conversation, waiting out outages.

    From `START`, or from a position that the events topic no longer holds, the logs are replayed first. So nothing
    is ever skipped, and an event may come again only then: its number tells.
    """
    positions = _positions(position, store.shards)
    pages: asyncio.Queue[tuple[int, list[tuple[Event, int]]] | Exception] = asyncio.Queue(2)

    async def pump(shard: int) -> None:
        try:
            async with aclosing(follow_shard(store, shard, positions[shard])) as stream:
                async for page in stream:
                    await pages.put((shard, page))
        except Exception as error:
            await pages.put(error)

    tasks = Tasks()
    try:
        for shard in range(store.shards):
            tasks.start(pump(shard))
        while not isinstance(item := await pages.get(), Exception):
            shard, page = item
            for event, after in page:
                positions[shard] = after
                yield Delivery(event, _position(positions))
        raise item
    finally:
        await tasks.cancel()


async def follow_shard(store: Store, shard: int, position: int) -> AsyncGenerator[list[tuple[Event, int]]]:
    """Pages of events, each with the position to resume from."""
    outage = Outage("following events")
    # How far each log was replayed, to spare the subscriber the events that were written meanwhile a second time.
    replayed: Recent[str, int] = Recent(_VERSIONS_KEPT)
    overlap_end = 0
    while True:
        if position == REPLAY:
            position = await outage.outlast(partial(before_replay, store, shard))
            async with aclosing(_replay_patiently(store, shard, replayed, outage)) as parts:
                async for events in parts:
                    yield [(event, REPLAY) for event in events]
            (overlap_end,) = await outage.outlast(partial(ends, store, [shard]))
        async with aclosing(arrivals(store, shard, position, outage)) as polls:
            async for arrived in polls:
                if arrived.is_gap:
                    break
                if arrived.events:
                    yield [each for each in arrived.events if _is_new(each[0], replayed)]
                if arrived.position >= overlap_end:
                    replayed.clear()
        position = REPLAY


def _is_new(event: Event, replayed: Recent[str, int]) -> bool:
    return event.number > (replayed.get(event.conversation_id) or 0)


async def _replay_patiently(
    store: Store, shard: int, replayed: Recent[str, int], outage: Outage
) -> AsyncGenerator[Sequence[Event]]:
    while True:
        try:
            async with aclosing(replay_shard(store, shard)) as parts:
                async for events in parts:
                    if new := [event for event in events if _is_new(event, replayed)]:
                        yield new
                        replayed.put(new[-1].conversation_id, new[-1].number)
            return
        except Unavailable as error:
            await outage.wait(error)


def _position(positions: Sequence[int]) -> str:
    return START if set(positions) == {REPLAY} else "_".join(map(str, positions))


def _positions(position: str, shards: int) -> list[int]:
    if position == START:
        return [REPLAY] * shards
    parts = position.split("_")
    if len(parts) != shards or not all(re.fullmatch(r"-1|[0-9]{1,18}", part) for part in parts):
        raise Refused("invalid_field", f"the position is not one of this store's; give '{START}' or one that it gave")
    return [int(part) for part in parts]
