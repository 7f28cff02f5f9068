"""Brings one shard of one generation up to date: from the events topic, or from the logs when that cannot do."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing

import structlog

from turnlog.events.domain.codec import encode
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.model import ConversationDeleted, Event
from turnlog.events.domain.names import slug
from turnlog.events.kafka.cluster import PAGE_BYTES
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import Fetched, OffsetExpired, Partition
from turnlog.events.log.catalog import DELETED, Entry
from turnlog.events.log.feed import decode_shared
from turnlog.events.log.store import Store
from turnlog.events.tasks import Recent, stop_all
from turnlog.projector.projections.history import Document, View, erase, project
from turnlog.projector.projections.indexer import BULK_BYTES, Indexer

OnReplayed = Callable[[Entry, int | UnreadableLog], None]

_LONGEST_REST = 0.15
_CACHE_BYTES = 96 << 20
_BYTES_PER_DOCUMENT = 1500
_VERSIONS_KEPT = 100_000

log = structlog.get_logger("turnlog.projector")


class Follower:
    """After any error it must be thrown away: its views may be ahead of what OpenSearch holds."""

    def __init__(self, store: Store, indexer: Indexer, shard: int, offset: int = 0) -> None:
        self._store = store
        self._indexer = indexer
        self._shard = shard
        self._where = Partition(store.topics.events, shard)
        self._views: Recent[str, tuple[View, int]] = Recent(_CACHE_BYTES // store.shards)
        self._read_through: Recent[str, int] = Recent(_VERSIONS_KEPT // store.shards)
        """How far a log that was read whole is indexed. It outlasts the view, or a backlog would read it each page."""
        self._reported: set[str] = set()
        self.offset = offset

    async def step(self, wait: float) -> bool:
        """Project what comes within `wait` seconds. Whether anything did."""
        try:
            page = await self._store.cluster.poll(self._where, self.offset, wait)
        except OffsetExpired:
            log.warning("fell behind the events topic; catching up from the logs", shard=self._shard)
            await self.replay(self._report_unreadable, fresh=False)
            return True
        began = time.monotonic()
        took_some = await self._take(page)
        if page.records and sum(len(record.value or b"") + 400 for record in page.records) < PAGE_BYTES // 2:
            # A small bulk costs nearly as much as a large one, so let the next one fill.
            await asyncio.sleep(min(_LONGEST_REST, 4 * (time.monotonic() - began)))
        return took_some

    async def catch_up(self) -> None:
        """To the present end of the events topic."""
        try:
            async for page in read_to_end(self._store.cluster, self._where, self.offset):
                await self._take(page)
        except OffsetExpired:
            await self.replay(self._report_unreadable, fresh=False)

    async def replay(self, on_replayed: OnReplayed, *, fresh: bool) -> None:
        """Project every log. `fresh` says that the indices hold nothing of this shard yet."""
        # Noted first. Whatever is written from here on is followed afterwards, and repeats are harmless.
        offset = await self._store.cluster.settled_end(self._where)
        entries = (await self._store.catalog.shard(self._shard)).entries()
        documents: list[Document] = []
        size = 0
        writing: asyncio.Task[None] | None = None
        try:
            async with aclosing(self._store.logs.read_many(entries)) as logs:
                async for entry, events in logs:
                    if isinstance(events, UnreadableLog):
                        on_replayed(entry, events)
                        continue
                    if entry.state != DELETED:
                        found = project(View(), events)[1]
                    else:
                        found = erase(entry.conversation_id, 0) if fresh else await self._erase(entry)
                    documents += found
                    size += sum(len(document.source) for document in found)
                    on_replayed(entry, len(events))
                    if size >= BULK_BYTES // 4 or len(documents) >= 5000:
                        # One bulk is under way while the next is made.
                        await (writing or asyncio.sleep(0))
                        writing, documents, size = asyncio.create_task(self._indexer.write(documents)), [], 0
                        await asyncio.sleep(0)
            await self._indexer.write(documents)
            await (writing or asyncio.sleep(0))
        finally:
            if writing:
                await stop_all([writing])
        self._views = Recent(_CACHE_BYTES // self._store.shards)
        await self._advance(offset)

    async def _take(self, page: Fetched) -> bool:
        if page.next_offset == self.offset:
            return False
        lines: defaultdict[str, list[Event]] = defaultdict(list)
        for record in page.records:
            event = decode_shared(record, self._where)
            lines[event.conversation_id].append(event)
        if lines:
            await self._index(lines)
        await self._advance(page.next_offset)
        return True

    async def _advance(self, offset: int) -> None:
        await self._indexer.mark(self._shard, offset)
        self.offset = offset

    async def _index(self, lines: dict[str, list[Event]]) -> None:
        catalog = await self._store.catalog.shard(self._shard)
        documents: list[Document] = []
        unknown: list[Entry] = []
        written: dict[str, int] = {}
        for conversation_id, events in lines.items():
            if (entry := catalog.get(conversation_id)) is None:
                log.error("the events topic has an event of no conversation", conversation=slug(conversation_id))
            elif entry.state == DELETED:
                # Its text is never indexed again. The deletion itself is here, or further on.
                self._views.drop(conversation_id)
                if any(isinstance(event, ConversationDeleted) for event in events):
                    documents += await self._erase(entry)
            else:
                view, weight = self._views.get(conversation_id) or (View(), 0)
                version, read_through = view.transcript.version, self._read_through.get(conversation_id) or 0
                new = [event for event in events if event.number > max(version, read_through)]
                if any(event.number != number for number, event in enumerate(new, version + 1)):
                    unknown.append(entry)
                    written[conversation_id] = max(read_through, min(event.number for event in events) - 1)
                elif new:
                    documents += self._project(view, weight, new)
        size = sum(len(document.source) for document in documents)
        async with aclosing(self._store.logs.read_many(unknown)) as logs:
            async for entry, whole in logs:
                if isinstance(whole, UnreadableLog):
                    self._report_unreadable(entry, whole)
                elif whole:
                    found = self._project_log(whole, written[entry.conversation_id])
                    documents += found
                    size += sum(len(document.source) for document in found)
                if size >= BULK_BYTES:
                    await self._indexer.write(documents)
                    documents, size = [], 0
        await self._indexer.write(documents)

    def _project_log(self, whole: Sequence[Event], written: int) -> list[Document]:
        self._read_through.put(whole[0].conversation_id, whole[-1].number)
        weight = sum(len(encode(event)) + _BYTES_PER_DOCUMENT for event in whole[:written])
        return self._project(View(), weight, whole, written)

    def _project(self, view: View, weight: int, events: Sequence[Event], written: int = 0) -> list[Document]:
        view, documents = project(view, events, written)
        weight += sum(len(document.source) + _BYTES_PER_DOCUMENT for document in documents[:-1])
        self._views.put(events[0].conversation_id, (view, weight), weight + 2 * _BYTES_PER_DOCUMENT)
        return documents

    async def _erase(self, entry: Entry) -> list[Document]:
        if entry.damaged:
            await self._indexer.sweep(entry.conversation_id)
        return erase(entry.conversation_id, entry.version)

    def _report_unreadable(self, entry: Entry, result: int | UnreadableLog) -> None:
        if isinstance(result, UnreadableLog) and entry.conversation_id not in self._reported:
            self._reported.add(entry.conversation_id)
            log.error("a conversation cannot be indexed", conversation=slug(entry.conversation_id), error=str(result))
