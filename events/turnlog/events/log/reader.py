"""The one way to read a conversation: its head, and ranges of its events, wherever they are and however they move."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.index import EventIndex, Kind
from turnlog.events.domain.model import Event
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE
from turnlog.events.log import snapshots
from turnlog.events.log.archive import Archive
from turnlog.events.log.catalog import Catalog
from turnlog.events.log.entry import DELETED, Entry, existing
from turnlog.events.log.ranges import RANGE_EVENTS, Range, Ranges, decode, decode_gently
from turnlog.events.log.snapshots import Snapshot
from turnlog.events.log.topics import shard_of
from turnlog.events.tasks import Recent, stop_all

PAGE_BYTES = 4 << 20
_HEAD_CACHE_BYTES = 24 << 20
_READ_AHEAD = 32
# Reading through this many unwanted events costs less than another fetch.
_LONGEST_GAP = 32


class LogPart(NamedTuple):
    """The next events of one log among many. A deleted conversation has one part, with none."""

    entry: Entry
    events: list[Event]
    is_last: bool


class Reader:
    """Reads any conversation at a cost that does not grow with its length.

    Each call shows every event that was acknowledged before it, and raises `NotFound` for a conversation that does not
    exist or was deleted.
    """

    def __init__(self, catalog: Catalog, ranges: Ranges, archive: Archive, shards: int) -> None:
        self._catalog = catalog
        self._ranges = ranges
        self._archive = archive
        self._shards = shards
        self._heads: Recent[str, Head] = Recent(_HEAD_CACHE_BYTES)
        self._past_heads: Recent[str, Head] = Recent(_HEAD_CACHE_BYTES // 4)

    async def entry(self, conversation_id: str) -> Entry:
        """The cheapest way to learn its owner."""
        return existing(await self._catalog.find(conversation_id))

    async def head(self, conversation_id: str) -> Head:
        return await self.head_of(await self.entry(conversation_id))

    async def head_of(self, entry: Entry) -> Head:
        """For a caller who has just found the entry."""
        name = entry.conversation_id
        head = self._heads.get(name) or Head(name)
        is_far_behind = not head.version or entry.head_version - head.version > RANGE_EVENTS // 2
        if is_far_behind and (snapshot := await self.snapshot(entry)):
            head = snapshot.head
        async for events in self._pages(entry, head.version):
            head = advance(head, events)
        if head.version > (self._heads.get(name) or Head(name)).version:
            self._heads.put(name, head, head.weight)
        return head

    async def head_at(self, conversation_id: str, version: int) -> Head:
        """As it stood at an event that exists. Unlike the other reads, it costs as much as the log up to there.

        Only the present head is stored. The last one asked for is kept, so that paging through it folds once.
        """
        entry, head = await self.entry(conversation_id), self._past_heads.get(conversation_id)
        if head is None or head.version > version:
            head = Head(conversation_id)
        while head.version < version:
            numbers = range(head.version + 1, version + 1)[:RANGE_EVENTS]
            head = advance(head, await self._pick(entry, numbers))
            await asyncio.sleep(0)
        self._past_heads.put(conversation_id, head, head.weight)
        return head

    async def snapshot(self, entry: Entry) -> Snapshot | None:
        """The stored head, or a later one if compaction has removed that. None if there is none to be had."""
        while entry.head_version:
            if snapshot := await self._snapshot(entry):
                return snapshot
            latest = await self.entry(entry.conversation_id)
            if latest.head_offset == entry.head_offset:
                break
            entry = latest
        return None

    async def read(
        self, conversation_id: str, after: int = 0, limit: int = RANGE_EVENTS, most_bytes: int = PAGE_BYTES
    ) -> list[Event]:
        """The events past a number. Fewer than `limit` at the log's end, or once they pass about `most_bytes`."""
        entry, events = await self.entry(conversation_id), list[Event]()
        while len(events) < limit and most_bytes > 0:
            entry, found = await self._range(entry, after + len(events), min(limit - len(events), RANGE_EVENTS))
            events += await decode_gently(conversation_id, found.values, after + len(events))
            most_bytes -= sum(map(len, found.values))
            if found.is_last:
                break
        return events

    async def read_back(self, conversation_id: str, before: int | None = None, limit: int = 32) -> list[Event]:
        """The `limit` events before a number, or the last, oldest first."""
        entry = await self.entry(conversation_id)
        last = (await self.head_of(entry)).version
        last = last if before is None else min(last, before - 1)
        return await self._pick(entry, range(max(0, last - limit) + 1, last + 1))

    async def pages(self, conversation_id: str, after: int = 0) -> AsyncGenerator[list[Event]]:
        """Every event past a number, a few at a time."""
        async for events in self._pages(await self.entry(conversation_id), after):
            yield events

    async def interaction(self, conversation_id: str, number: int) -> Interaction:
        entry = await self.entry(conversation_id)
        if not (found := await self._interactions(entry, await self.head_of(entry), [number])):
            raise NotFound("not_found", "there is no such interaction")
        return found[0]

    async def interactions(self, head: Head, numbers: Iterable[int]) -> list[Interaction]:
        """Those of them that are visible, traces included, in order and as they stood at this head."""
        return await self._interactions(await self.entry(head.conversation_id), head, numbers)

    async def latest(self, conversation_id: str, count: int, before: int | None = None) -> list[Interaction]:
        """The last visible interactions, or the last before a number, oldest first."""
        entry = await self.entry(conversation_id)
        head = await self.head_of(entry)
        return await self._interactions(entry, head, islice(head.visible_before(before), count))

    async def events_about(self, conversation_id: str, number: int) -> list[Event]:
        """The event that began an interaction, and its steps, outcome and amendments; else nothing."""
        entry = await self.entry(conversation_id)
        head = await self.head_of(entry)
        if not 0 < number <= head.version or head.events.row(number)[0] not in (Kind.INTERACTION, Kind.TRACE):
            return []
        later = (head.events.about(kind, {number}) for kind in (Kind.STEP, Kind.CHANGE, Kind.RETRACTION))
        return await self._pick(entry, sorted({number}.union(*later)))

    async def events(self, conversation_id: str, numbers: Iterable[int]) -> list[Event]:
        """Events that are known to exist, in order."""
        return await self._pick(await self.entry(conversation_id), sorted(set(numbers)))

    async def read_many(self, entries: AsyncIterable[Entry]) -> AsyncGenerator[LogPart | tuple[Entry, UnreadableLog]]:
        """Many logs, one after another and each in parts. One that cannot be read does not stop the rest."""
        ahead: deque[tuple[Entry, asyncio.Task[tuple[Entry, Range]]]] = deque()
        try:
            async for entry in entries:
                ahead.append((entry, asyncio.create_task(self.range_if_there(entry, 0, RANGE_EVENTS, read_ahead=True))))
                # Refilled in bursts, so that the fetches travel together.
                if len(ahead) == 2 * _READ_AHEAD:
                    for _ in range(_READ_AHEAD):
                        async for part in self._parts(*ahead.popleft()):
                            yield part
            while ahead:
                async for part in self._parts(*ahead.popleft()):
                    yield part
        finally:
            await stop_all(task for _, task in ahead)

    async def _parts(
        self, entry: Entry, first: asyncio.Task[tuple[Entry, Range]]
    ) -> AsyncGenerator[LogPart | tuple[Entry, UnreadableLog]]:
        try:
            (entry, found), after = await first, 0
            while True:
                yield LogPart(entry, decode(entry.conversation_id, found.values, after), found.is_last)
                if found.is_last:
                    return
                after += len(found.values)
                await asyncio.sleep(0)
                entry, found = await self.range_if_there(entry, after, RANGE_EVENTS, read_ahead=True)
        except UnreadableLog as error:
            yield entry, error

    async def _pages(self, entry: Entry, after: int) -> AsyncGenerator[list[Event]]:
        while True:
            entry, found = await self._range(entry, after, RANGE_EVENTS)
            if found.values:
                yield await decode_gently(entry.conversation_id, found.values, after)
            if found.is_last:
                return
            after += len(found.values)

    async def _interactions(self, entry: Entry, head: Head, numbers: Iterable[int]) -> list[Interaction]:
        found: dict[int, Interaction] = {}
        wanted = sorted(set(numbers))
        for start in range(0, len(wanted), RANGE_EVENTS):
            for event in await self._pick(entry, head.events_of(wanted[start : start + RANGE_EVENTS])):
                apply(found, event)
        return list(found.values())

    async def _pick(self, entry: Entry, numbers: Sequence[int]) -> list[Event]:
        """`numbers` are in order."""
        events: list[Event] = []
        while len(events) < len(numbers):
            first = last = numbers[len(events)]
            for number in numbers[len(events) : len(events) + RANGE_EVENTS]:
                if number - last > _LONGEST_GAP or number - first >= RANGE_EVENTS:
                    break
                last = number
            entry, found = await self._range(entry, first - 1, last - first + 1)
            if not found.values:
                raise UnreadableLog(f"the log ends before its event {first}")
            for number in numbers[len(events) : len(events) + len(found.values)]:
                if number - first < len(found.values):
                    events += decode(entry.conversation_id, [found.values[number - first]], number - 1)
            if len(events) < len(numbers):
                await asyncio.sleep(0)
        return events

    async def _range(self, entry: Entry, after: int, limit: int) -> tuple[Entry, Range]:
        entry, found = await self.range_if_there(entry, after, limit)
        return existing(entry), found

    async def range_if_there(
        self, entry: Entry, after: int, limit: int, read_ahead: bool = False
    ) -> tuple[Entry, Range]:
        """Follows a conversation that moves or is deleted meanwhile. A deleted one has no events."""
        patience = 0.0
        while entry.state != DELETED:
            try:
                return entry, await self._ranges.read(entry, after, limit, patience=patience, read_ahead=read_ahead)
            except UnreadableLog:
                latest = await self._catalog.find(entry.conversation_id) or entry
                if latest == entry and patience:
                    raise
                # A topic that has not moved may be one that this broker has yet to hear of.
                entry, patience = latest, NEW_TOPIC_PATIENCE if latest == entry else 0
        return entry, Range([], is_last=True)

    async def _snapshot(self, entry: Entry) -> Snapshot | None:
        name, shard = entry.conversation_id, shard_of(entry.conversation_id, self._shards)
        value = await self._archive.value(shard, entry.head_offset, snapshots.head_key(name))
        if value is None or (snapshot := snapshots.decode(value)) is None:
            return None
        pages = []
        for place, offset in enumerate(snapshot.pages):
            if (page := await self._archive.value(shard, offset, snapshots.page_key(name, place))) is None:
                return None
            pages.append(page)
        index = EventIndex(tuple(pages), snapshot.head.events.last)
        return snapshot._replace(head=snapshot.head._replace(events=index))
