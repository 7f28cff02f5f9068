"""Streams of events for subscribers and projections: replayed from the logs, then followed live."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from turnlog.events.domain import codec, submissions
from turnlog.events.domain.errors import Refused, Unavailable, UnreadableLog
from turnlog.events.domain.model import ConversationDeleted, Event, QuestionCancelled
from turnlog.events.domain.rules import DELETED_REASON, STORE
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.log.catalog import DELETED, Entry
from turnlog.events.log.registry import single_object
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Tasks

START = "start"
REPLAY = -1


class Delivery(NamedTuple):
    event: Event
    position: str
    """Give it back to go on after this event."""


def decode_shared(record: Record, where: Partition) -> Event:
    """A record of the events topic, or of the answers topic in either of its forms."""
    value = single_object(record)
    if value.startswith(b"{") and isinstance(event := submissions.read(value), Event):
        return event
    try:
        return codec.decode_event(value)
    except codec.Undecodable as error:
        raise UnreadableLog(f"{where.topic}, shard {where.number}, offset {record.offset}: {error.reason}") from error


def deletion_of(entry: Entry) -> ConversationDeleted:
    """A deleted conversation has no log. This stands for it in a replay."""
    at = datetime.fromtimestamp(entry.active_at, UTC)
    return ConversationDeleted(
        conversation_id=entry.conversation_id,
        event_id=f"{STORE}-deleted",
        number=entry.version,
        owner=entry.owner,
        actor=STORE,
        occurred_at=at,
        recorded_at=at,
    )


async def whole_logs(store: Store, shard: int, owner: str | None) -> AsyncGenerator[Sequence[Event] | UnreadableLog]:
    """Each conversation's log, or why it cannot be read. A deleted conversation is just its deletion."""
    entries = (entry for entry in (await store.catalog.shard(shard)).entries() if owner in (None, entry.owner))
    async with aclosing(store.logs.read_many(entries)) as logs:
        async for entry, events in logs:
            yield [deletion_of(entry)] if entry.state == DELETED else events


async def replay_shard(store: Store, shard: int, owner: str | None = None) -> AsyncGenerator[Sequence[Event]]:
    """Like `whole_logs`, but a log that cannot be read stops it."""
    async with aclosing(whole_logs(store, shard, owner)) as logs:
        async for events in logs:
            if isinstance(events, UnreadableLog):
                raise events
            yield events


async def position_now(store: Store) -> str:
    return _position(await store.cluster.ends(store.partitions(store.topics.events)))


async def follow(store: Store, position: str) -> AsyncGenerator[Delivery]:
    """Every event after a position, in order within each conversation, waiting out outages.

    From `START`, or from a position that the events topic no longer holds, the logs are replayed first. So nothing
    is ever skipped, and an event may come again only then: its number tells.
    """
    offsets = _offsets(position, store.shards)
    pages: asyncio.Queue[tuple[int, list[tuple[Event, int]]] | Exception] = asyncio.Queue(2)

    async def pump(shard: int) -> None:
        try:
            async with aclosing(follow_shard(store, shard, offsets[shard])) as stream:
                async for page in stream:
                    await pages.put((shard, page))
        except Exception as error:
            await pages.put(error)

    tasks = Tasks()
    try:
        for shard in range(store.shards):
            tasks.start(pump(shard))
        while not isinstance(item := await pages.get(), Exception):
            for event, offset in item[1]:
                offsets[item[0]] = offset
                yield Delivery(event, _position(offsets))
        raise item
    finally:
        await tasks.cancel()


async def follow_one(store: Store, conversation_id: str, after: int | None, offset: int) -> AsyncGenerator[Event]:
    """One conversation's events past a number (None: from `offset` of its shard of the events topic), each once."""
    if after is not None and (entry := await store.catalog.find(conversation_id)):
        entry, events = await store.logs.read_entry(entry)
        for event in events or [deletion_of(entry)]:
            if event.number > after or entry.state == DELETED:
                after = event.number
                yield event
        if entry.state == DELETED:
            return
    shard = store.shard_of(conversation_id)
    async with aclosing(follow_shard(store, shard, offset, conversation_id.encode())) as stream:
        async for page in stream:
            for event, _ in page:
                if event.conversation_id == conversation_id and event.number > (after or 0):
                    after = event.number
                    yield event
                    if isinstance(event, ConversationDeleted):
                        return


async def follow_shard(
    store: Store, shard: int, offset: int, key: bytes | None = None
) -> AsyncGenerator[list[tuple[Event, int]]]:
    """Pages of events, each with the offset to resume from."""
    cluster, where, outage = store.cluster, Partition(store.topics.events, shard), Outage("following events")
    replayed: dict[str, int] = {}
    overlap_end = 0

    async def poll(offset: int) -> tuple[list[Record], int] | None:
        try:
            page = await cluster.poll(where, offset, LONG_POLL)
        except OffsetExpired:
            return None
        return [record for record in page.records if key in (None, record.key)], page.next_offset

    while True:
        if offset == REPLAY:
            offset = await outage.outlast(lambda: cluster.settled_end(where))
            async with aclosing(_replay_patiently(store, shard, replayed, outage)) as logs:
                async for events in logs:
                    yield [(event, REPLAY) for event in events]
            (overlap_end,) = await outage.outlast(lambda: cluster.ends([where]))
        if (polled := await outage.outlast(partial(poll, offset))) is None:
            offset = REPLAY
            continue
        records, offset = polled
        if records:
            catalog = await outage.outlast(lambda: store.catalog.shard(shard))
            yield [
                (event, record.offset + 1)
                for record in records
                if (event := decode_shared(record, where)).number > replayed.get(event.conversation_id, 0)
                and _may_be_shown(event, catalog.get(event.conversation_id))
            ]
        if offset >= overlap_end:
            replayed.clear()


async def _replay_patiently(
    store: Store, shard: int, replayed: dict[str, int], outage: Outage
) -> AsyncGenerator[Sequence[Event]]:
    while True:
        try:
            async with aclosing(replay_shard(store, shard)) as logs:
                async for events in logs:
                    conversation_id = events[0].conversation_id
                    yield [event for event in events if event.number > replayed.get(conversation_id, 0)]
                    replayed[conversation_id] = events[-1].number
            return
        except Unavailable as error:
            await outage.wait(error)


def _may_be_shown(event: Event, entry: Entry | None) -> bool:
    """Of a deleted conversation, only how it ended: the copies that the shared topic still holds stay unread."""
    if entry is None or entry.state != DELETED or isinstance(event, ConversationDeleted):
        return True
    return isinstance(event, QuestionCancelled) and event.actor == STORE and event.reason == DELETED_REASON


def _position(offsets: Sequence[int]) -> str:
    return START if set(offsets) == {REPLAY} else "_".join(map(str, offsets))


def _offsets(position: str, shards: int) -> list[int]:
    if position == START:
        return [REPLAY] * shards
    parts = position.split("_")
    if len(parts) != shards or not all(re.fullmatch(r"-1|[0-9]{1,18}", part) for part in parts):
        raise Refused("invalid_field", f"the position is not one of this store's; give '{START}' or one that it gave")
    return [int(part) for part in parts]
