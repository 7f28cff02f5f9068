"""From the events feed to the indices: fold each page into changes, store their documents, and then mark progress."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import NamedTuple

import structlog

from turnlog.events.domain.codec import microseconds
from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.model import ConversationDeleted, Event
from turnlog.events.domain.names import slug
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.events.log import feed
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.store import Store
from turnlog.events.tasks import Batcher, Recent, all_of
from turnlog.projector.projections.changes import TOMBSTONES_AT_ONCE, erasure, read_changes, weight
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.progress import LastEvent, Progress
from turnlog.projector.projections.projection import FINAL_VERSION, Change, Document

_LONGEST_REST = 0.15
_CACHE_BYTES = 48 << 20
_PENDING_KEPT = 8
_VERSIONS_KEPT = 100_000
_LOGS_AT_ONCE = 16

log = structlog.get_logger("turnlog.projector")


class View(NamedTuple):
    """What is kept of a conversation so that its next events can usually be projected without reading its log."""

    head: Head
    pending: Mapping[int, Interaction] = {}
    """The first few that await their outcome."""

    @property
    def weight(self) -> int:
        return self.head.weight + sum(map(weight, self.pending.values()))


def fold(view: View, events: Sequence[Event]) -> tuple[View, Change, list[int]]:
    """The view after its next events, what they changed, and the other interactions that they touched."""
    head, known = advance(view.head, events), dict(view.pending)
    for event in events:
        apply(known, event)
    touched = head.touched_after(view.head.version)
    changed = {number: known[number] for number in touched if number in known}
    pending = {asked.number: known[asked.number] for asked in head.queue[:_PENDING_KEPT] if asked.number in known}
    change = Change(head.conversation_id, changed, head, view.head.version, head.forked_at)
    return View(head, pending), change, [number for number in touched if number not in known]


class _Miss(NamedTuple):
    """A conversation whose new events cannot be projected without its log."""

    entry: Entry
    first: int
    last: int


class Follower:
    """Keeps one shard of one generation up to date. After an error it is thrown away, as its views may be ahead."""

    def __init__(self, store: Store, indexer: Indexer, shard: int, progress: Progress) -> None:
        self._store = store
        self._indexer = indexer
        self._project = indexer.projection.documents
        self._shard = shard
        self._views: Recent[str, View] = Recent(_CACHE_BYTES // store.shards)
        # How far a log was read ahead of the feed. It outlasts the view, or a backlog would read it for each page.
        self._read_through: Recent[str, int] = Recent(_VERSIONS_KEPT // store.shards)
        self.progress = progress

    async def pages(self) -> AsyncGenerator[bool]:
        """Index each page of the feed, and say whether it had anything. Ends at a gap, which only a replay fills."""
        async with aclosing(feed.arrivals(self._store, self._shard, self.progress.position)) as polls:
            async for arrived in polls:
                if arrived.is_gap:
                    log.warning("the events topic no longer has the projector's position", shard=self._shard)
                    await self._indexer.mark(self._shard, self.progress.abandoned())
                    return
                began, has_moved = time.monotonic(), arrived.position != self.progress.position
                if has_moved:
                    await self._index(arrived)
                    await self._mark(arrived)
                took = time.monotonic() - began
                yield has_moved
                if arrived.events and arrived.is_at_end:
                    # A small bulk costs nearly as much as a large one, so let the next one fill.
                    await asyncio.sleep(min(_LONGEST_REST, 4 * took))

    async def _index(self, arrived: feed.Arrivals) -> None:
        by_conversation: defaultdict[str, list[Event]] = defaultdict(list)
        for event, _ in arrived.events:
            by_conversation[event.conversation_id].append(event)
        documents: list[Document] = []
        misses: list[_Miss] = []
        for name, events in by_conversation.items():
            if (entry := arrived.entries.get(name)) is None:
                await self._indexer.note_hole(slug(name), "the events topic has its event, but the catalog lacks it")
            elif entry.state == DELETED:
                self._views.drop(name)
                if any(isinstance(event, ConversationDeleted) for event in events):
                    await erase(self._indexer, entry, documents)
            elif (found := self._from_view(name, events)) is not None:
                documents += found
            else:
                misses.append(_Miss(entry, events[0].number, events[-1].number))
        await self._indexer.write(documents)
        if misses:
            await self._index_from_logs(misses)

    def _from_view(self, name: str, events: list[Event]) -> list[Document] | None:
        """None unless the events follow on from the view, and change only what it holds."""
        view = self._views.get(name) or View(Head(name))
        indexed = max(view.head.version, self._read_through.get(name) or 0)
        if not (new := [event for event in events if event.number > indexed]):
            return []
        if any(event.number != number for number, event in enumerate(new, view.head.version + 1)):
            return None
        view, change, unknown = fold(view, new)
        if unknown:
            return None
        self._views.put(name, view, view.weight)
        return self._project(change)

    async def _index_from_logs(self, misses: list[_Miss]) -> None:
        async def write_together(parts: list[list[Document]]) -> list[None]:
            await self._indexer.write([document for part in parts for document in part])
            return [None] * len(parts)

        async def work(queue: Iterator[tuple[_Miss, int | None]]) -> None:
            for miss, indexed in queue:
                try:
                    await self._index_from_log(miss, indexed, writes)
                except NotFound:
                    pass  # It has been deleted, and its deletion is further on in the feed.
                except UnreadableLog as error:
                    await self._indexer.note_hole(slug(miss.entry.conversation_id), str(error))

        queue = zip(misses, await self._indexed_versions(misses), strict=True)
        writes: Batcher[list[Document], None] = Batcher(write_together)
        try:
            await all_of(work(queue) for _ in range(min(_LOGS_AT_ONCE, len(misses))))
        finally:
            writes.close()

    async def _indexed_versions(self, misses: list[_Miss]) -> list[int | None]:
        """What the index itself says of each, where the projection has a document that tells."""
        if (kind := self._indexer.projection.summary_kind) is None:
            return [None] * len(misses)
        found = await self._indexer.get(kind, [slug(miss.entry.conversation_id) for miss in misses])
        return [stored.version if stored else 0 for stored in found]

    async def _index_from_log(self, miss: _Miss, indexed: int | None, writes: Batcher[list[Document], None]) -> None:
        """Project the present state of all that was touched since the earlier of what the index and the feed say."""
        reader, name = self._store.reader, miss.entry.conversation_id
        head = await reader.head_of(miss.entry)
        if head.version < miss.last:
            raise UnreadableLog(f"its log ends at event {head.version}, but the events topic has event {miss.last}")
        if indexed is not None and head.version < indexed < FINAL_VERSION:
            await self._indexer.note_hole(slug(name), "the index is ahead of its log")
        since = max(miss.first - 1, self._read_through.get(name) or 0)
        since = since if indexed is None else min(since, indexed)
        wanted = {asked.number for asked in head.queue[:_PENDING_KEPT]}
        pending: dict[int, Interaction] = {}
        async with aclosing(read_changes(reader, head, head.touched_after(since), since)) as changes:
            async for change in changes:
                await writes.call(self._project(change))
                pending |= {number: item for number, item in change.interactions.items() if item and number in wanted}
        # Last, because the conversation's own document vouches for its interactions.
        await writes.call(self._project(Change(name, {}, head, since)))
        view = View(head, pending)
        self._views.put(name, view, view.weight)
        self._read_through.put(name, head.version)

    async def _mark(self, arrived: feed.Arrivals) -> None:
        last_event = self.progress.last_event
        if arrived.events:
            event, _ = arrived.events[-1]
            before = arrived.events[-2][1] if len(arrived.events) > 1 else self.progress.position
            last_event = identify(event, before)
        progress = self.progress._replace(position=arrived.position, last_event=last_event)
        await self._indexer.mark(self._shard, progress)
        self.progress = progress


def identify(event: Event, position_before: int) -> LastEvent:
    recorded_at = microseconds(event.recorded_at) if event.recorded_at else 0
    return LastEvent(position_before, slug(event.conversation_id), recorded_at)


async def erase(indexer: Indexer, entry: Entry, unwritten: list[Document], *, was_indexed: bool = True) -> None:
    """Add a deleted conversation's tombstones to `unwritten`, writing and emptying that whenever it is long."""
    if entry.damaged and was_indexed:
        await indexer.purge(entry.conversation_id)
    for change in erasure(entry, was_indexed=was_indexed):
        unwritten += indexer.projection.documents(change)
        if len(unwritten) >= TOMBSTONES_AT_ONCE:
            await indexer.write(unwritten)
            unwritten.clear()
