"""Carries out the machine's requests, behind the transactions. Long work lets the event loop run in between."""

import asyncio
import heapq
from contextlib import aclosing
from typing import Any

import structlog

from turnlog.events.domain import codec
from turnlog.events.domain.errors import NotFound, Unavailable, UnreadableLog
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.model import Event
from turnlog.events.domain.names import slug
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log import directory, inspection
from turnlog.events.log.catalog import CatalogShard, as_entry
from turnlog.events.log.directory import Row, Standing
from turnlog.events.log.entry import LIVE, PARKED, Entry, existing
from turnlog.events.log.layout import KEEP_FOREVER
from turnlog.events.log.ranges import EVENTS_BETWEEN_YIELDS, RANGE_EVENTS, decode, decode_gently
from turnlog.events.log.registry import Registry
from turnlog.events.log.store import Store
from turnlog.events.writer import requests as r
from turnlog.events.writer.batch import log_record
from turnlog.events.writer.erasures import erased_at, owner_key
from turnlog.events.writer.intake import item_of
from turnlog.events.writer.pending import Item
from turnlog.events.writer.placement import cost_of
from turnlog.events.writer.slot import RECENT_BYTES, RecentValues
from turnlog.events.writer.slots import without_log

_READS_AT_ONCE = 100
# Apart from the others, so that conversations which cannot be read take no turn from those that can.
_RETRIES_AT_ONCE = 20
# Apart too, since each reads the whole catalog, and holds a copy of its directory.
_SCANS_AT_ONCE = 2
_ENTRIES_AT_ONCE = 200
_REST_BETWEEN_STEPS = 0.01

log = structlog.get_logger("turnlog.writer")


class Mover:
    """Does the reading, and the making of topics, that the machine's flows ask for."""

    def __init__(self, store: Store, shard: int, catalog: CatalogShard, registry: Registry | None) -> None:
        self._store = store
        self._shard = shard
        self._catalog = catalog
        self._registry = registry
        self._first_tries = asyncio.Semaphore(_READS_AT_ONCE)
        self._retries = asyncio.Semaphore(_RETRIES_AT_ONCE)
        self._scans = asyncio.Semaphore(_SCANS_AT_ONCE)
        self._holdups: dict[int, str] = {}

    @property
    def holdup(self) -> str:
        """Why some work has to wait, if any does."""
        return next(iter(self._holdups.values()), "")

    async def perform(self, request: r.Request[Any]) -> Any:
        """The result, or an error that the flow must deal with. A read waits out outages."""
        if isinstance(request, r.Pause):
            return await asyncio.sleep(request.seconds)
        lanes, pause = self._first_tries, 0.05
        try:
            while True:
                try:
                    async with self._scans if isinstance(request, r.Scan) else lanes:
                        return await self._attempt(request)
                except (NotFound, UnreadableLog) as error:
                    return error
                except Unavailable as error:
                    if isinstance(request, r.MakeTopic):
                        return error
                    if not self._holdups:
                        log.warning("some work has to wait", what=type(request).__name__, error=str(error))
                    self._holdups[id(request)], lanes = str(error), self._retries
                await asyncio.sleep(pause := min(pause * 2, 2))
        finally:
            self._holdups.pop(id(request), None)

    async def _attempt(self, request: r.Request[Any]) -> Any:
        match request:
            case r.Load(name):
                return await self._load(name)
            case r.ReadValues(name, after):
                return await self._step_of_move(name, after)
            case r.ReadRecords(name, after):
                return await self._records(name, after)
            case r.ReadEvents(name, after, limit):
                return await decode_gently(name, await self._values(name, after, limit), after)
            case r.ReadSubmission(item):
                return await self._submission(item)
            case r.MakeTopic(topic):
                return await self._make_topic(topic)
            case r.ReadSource(name):
                return await self._source(name)
            case r.CopyRange():
                return await self._copy(request)
            case r.LookUp(key):
                return await self._look_up(key)
            case r.Scan():
                return await self._scan(request)
            case r.TakeSurvey():
                return await self._survey(request)
            case r.ReadPages(pages):
                return await self._pages(pages)
            case r.FindOrphans():
                return await self._orphans()
        raise TypeError(type(request).__name__)

    async def _load(self, name: str) -> r.Loaded:
        entry = await self._catalog.entry(name)
        if entry is None or entry.state not in (LIVE, PARKED):
            return without_log(name, entry)
        try:
            entry = entry._replace(firsts=await self._store.ranges.firsts(entry))
            head, index_pages = await self._store.reader.snapshot(entry) or (Head(name), ())
            recent, cost = RecentValues(head.version), 0
            while True:
                found = await self._store.ranges.read(entry, head.version, RANGE_EVENTS)
                head = advance(head, await decode_gently(name, found.values, head.version))
                cost += cost_of(found.values)
                recent.extend(found.values)
                recent.trim(RECENT_BYTES)
                if found.is_last:
                    return r.Loaded(entry, head, recent, index_pages, found.end, cost)
        except (NotFound, UnreadableLog) as error:
            return without_log(name, entry, str(error))

    async def _values(self, name: str, after: int, limit: int) -> list[bytes]:
        entry, found = await self._store.reader.range_if_there(existing(await self._catalog.entry(name)), after, limit)
        if not found.values:
            existing(entry)
            raise UnreadableLog(f"the log of {slug(name)} ends before its event {after + 1}")
        return found.values

    async def _step_of_move(self, name: str, after: int) -> list[bytes]:
        if after:
            await asyncio.sleep(_REST_BETWEEN_STEPS)
        return await self._values(name, after, RANGE_EVENTS)

    async def _records(self, name: str, after: int) -> list[Outgoing]:
        values, records = await self._step_of_move(name, after), list[Outgoing]()
        for start in range(0, len(values), EVENTS_BETWEEN_YIELDS):
            some = values[start : start + EVENTS_BETWEEN_YIELDS]
            records += (
                log_record(self._store.topics, *each)
                for each in zip(decode(name, some, after + start), some, strict=True)
            )
            await asyncio.sleep(0)
        return records

    async def _submission(self, item: Item) -> Item:
        where = Partition(self._store.topics.inbox, self._shard)
        async for fetched in read_to_end(self._store.cluster, where, item.offset):
            if fetched.records and fetched.records[0].offset == item.offset:
                if self._registry:
                    await self._registry.look_up(fetched.records[:1])
                return item_of(fetched.records[0], self._shard, self._registry)
            break
        raise Unavailable(f"{where.topic} no longer holds the offset {item.offset}")

    async def _make_topic(self, topic: str) -> int | None:
        store = self._store
        is_new = await store.create_conversation_topic(topic)
        # This also waits until the topic's leader is ready for it.
        (end,) = await store.cluster.ends([Partition(topic)])
        if not is_new:
            # An earlier try made it, or a broker that creates topics on demand did, with its own settings.
            if (await store.admin.partition_counts([topic])).get(topic, 1) != 1:
                return None
            await store.admin.ensure_configs({topic: KEEP_FOREVER})
        return end

    async def _source(self, name: str) -> r.Source:
        head = await self._store.reader.head(name)
        return r.Source(head, erased_at(await self._look_up(owner_key(head.owner))))

    async def _copy(self, request: r.CopyRange) -> r.Copies:
        copier, erased = request.copier, request.owner_erased_at
        if copier.taken:
            await asyncio.sleep(_REST_BETWEEN_STEPS)
        while copier.surveyed < copier.source.version:
            copier.survey(await self._next_range(copier.source, copier.surveyed))
            await asyncio.sleep(_REST_BETWEEN_STEPS)
        events = await self._next_range(copier.source, copier.taken)
        # Until every shard has erased an owner, one of them could still fork what another is about to delete.
        if erased and any(event.recorded_at and event.recorded_at <= erased for event in events):
            raise NotFound("deleted", "its owner was erased")
        copies = r.Copies([], [])
        for start in range(0, len(events), EVENTS_BETWEEN_YIELDS):
            await asyncio.sleep(0)
            copies.events.extend(some := copier.copy(events[start : start + EVENTS_BETWEEN_YIELDS]))
            copies.values.extend(map(codec.encode, some))
        return copies

    async def _next_range(self, source: Head, after: int) -> list[Event]:
        name, limit = source.conversation_id, min(RANGE_EVENTS, source.version - after)
        # The least number of bytes, to get a single range.
        if not (events := await self._store.reader.read(name, after, limit, most_bytes=1)):
            raise UnreadableLog(f"the log of {slug(name)} ends before its event {after + 1}")
        return events

    async def _look_up(self, key: bytes) -> bytes | None:
        stored = await self._catalog.get(directory.digest_of_key(key))
        return stored and stored.value

    async def _scan(self, request: r.Scan) -> list[Entry]:
        """After an outage it starts again, so an entry may come twice."""
        request.progress = request.progress or self._catalog.scan(request.holding)
        entries: list[Entry] = []
        try:
            async for entry in request.progress:
                if request.matches(entry):
                    entries.append(entry)
                if len(entries) == _ENTRIES_AT_ONCE:
                    break
        except Unavailable:
            request.progress, request.count = None, 0
            raise
        request.count += len(entries)
        return entries

    async def _survey(self, request: r.TakeSurvey) -> r.Survey:
        wanting = (Standing.WANTS_TOPIC, Standing.PARKED) if request.all_parked_want else (Standing.WANTS_TOPIC,)
        certain: list[Row] = []
        newest: list[tuple[int, Row]] = []
        has_more = False
        async with aclosing(self._catalog.current_pages()) as pages:
            async for page in pages:
                certain += (
                    row for standing in (Standing.LIVE, Standing.UNFINISHED) for row in directory.rows(page, standing)
                )
                for row in (row for standing in wanting for row in directory.rows(page, standing)):
                    heapq.heappush(newest, (row.active_at, row))
                    if len(newest) > request.most_wanting:
                        heapq.heappop(newest)
                        has_more = True
        rows = [*certain, *(row for _, row in sorted(newest))]
        entries = [as_entry(await self._catalog.get(row.digest)) for row in rows]
        return r.Survey(list(filter(None, entries)), has_more)

    async def _pages(self, pages: range) -> dict[int, bytes]:
        changed = {}
        for page in filter(self._catalog.has_changed, pages):
            changed[page] = bytes(await self._catalog.current_page(page))
            await asyncio.sleep(0)
        return changed

    async def _orphans(self) -> list[inspection.Orphan]:
        return [
            orphan
            async for orphan in inspection.orphans(self._store)
            if orphan.conversation_id and self._store.shard_of(orphan.conversation_id) == self._shard
        ]
