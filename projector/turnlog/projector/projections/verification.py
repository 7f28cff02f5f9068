"""Compares every log with the indices, and looks for topics and topic settings that should not be."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress

from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.model import Event, Frozen
from turnlog.events.domain.names import slug
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.events.log import feed, inspection
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.reader import LogPart
from turnlog.events.log.store import Store
from turnlog.projector.projections.comparison import Comparison
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.indices import Tally
from turnlog.projector.projections.projection import Change, Document

_GROUP_DOCUMENTS = 1000
_GROUP_BYTES = 4 << 20


class Difference(Frozen):
    kind: str
    """missing, unexpected, different, unreadable_log, topic_setting, orphan_topic or indices."""
    subject: str
    detail: str


class Verification:
    """One run of `verify`. It is safe while the store is written to, and holds only a few logs' parts at a time."""

    def __init__(self, store: Store, projections: Sequence[Generations], timeout: float) -> None:
        self._store = store
        self._projections = projections
        self._timeout = timeout
        self.conversations = self.events = 0

    async def differences(self) -> AsyncGenerator[Difference]:
        for finding in await inspection.findings(self._store):
            yield Difference(kind=finding.kind, subject=finding.topic, detail=finding.detail)
        unreadable: set[str] = set()
        for generations in self._projections:
            if not await self._has_indices(generations):
                # Those that it is to replace are still serving, and there is nothing of its own to compare.
                if not await generations.relatives():
                    detail = f"the indices are missing, or not built yet: {', '.join(generations.projection.kinds)}"
                    yield Difference(kind="indices", subject=generations.prefix, detail=detail)
                continue
            check = _ProjectionCheck(self._store, generations, self._timeout)
            async with aclosing(check.differences()) as differences:
                async for difference in differences:
                    if difference.kind != "unreadable_log" or difference.subject not in unreadable:
                        yield difference
                    if difference.kind == "unreadable_log":
                        unreadable.add(difference.subject)
            self.conversations, self.events = check.conversations, check.events

    async def _has_indices(self, generations: Generations) -> bool:
        """A store that has only just started is given time to finish its first ones."""
        deadline = time.monotonic() + self._timeout
        while await generations.live() is None:
            if not await generations.all() or time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.1)
        return True


class _ProjectionCheck:
    """Compares one projection with the logs: first what each log gives, then what else the indices hold."""

    def __init__(self, store: Store, generations: Generations, timeout: float) -> None:
        self._store = store
        self._generations = generations
        self._comparison = Comparison(store, generations, timeout)
        self.conversations = self.events = 0

    async def differences(self) -> AsyncGenerator[Difference]:
        try:
            for shard in range(self._store.shards):
                async for difference in self._shard(shard):
                    yield difference
            for kind in self._generations.projection.kinds:
                async for difference in self._strangers(kind):
                    yield difference
        finally:
            self._comparison.barrier.close()

    async def _shard(self, shard: int) -> AsyncIterator[Difference]:
        heads: list[Head] = []
        group: list[Document] = []
        size = 0
        async with aclosing(self._expected(shard)) as parts:
            async for part in parts:
                if isinstance(part, Difference):
                    yield part
                    continue
                head, documents = part
                heads.append(head)
                group += documents
                size += sum(len(document.source) + len(document.model_input) for document in documents)
                if size >= _GROUP_BYTES or max(len(group), len(heads)) >= _GROUP_DOCUMENTS:
                    for difference in await self._compare(shard, heads, group):
                        yield difference
                    heads, group, size = [], [], 0
        for difference in await self._compare(shard, heads, group):
            yield difference

    async def _compare(self, shard: int, heads: list[Head], group: list[Document]) -> list[Difference]:
        found = await self._comparison.mismatches(shard, heads, group)
        return [Difference(kind=each.kind, subject=each.expected.id, detail=each.detail) for each in found]

    async def _expected(self, shard: int) -> AsyncGenerator[tuple[Head, list[Document]] | Difference]:
        """Heads are folded from the events here, so that a wrong stored head cannot hide a difference."""
        head = Head("")
        async with aclosing(feed.log_parts(self._store, shard)) as parts:
            async for part in parts:
                if not isinstance(part, LogPart):
                    self.conversations += 1
                    yield _unreadable(*part)
                    continue
                entry, events, is_last = part
                if entry.state == DELETED:
                    continue
                if head.conversation_id != entry.conversation_id:
                    head = Head(entry.conversation_id)
                head = advance(head, events)
                if not is_last:
                    continue
                self.conversations, self.events = self.conversations + 1, self.events + head.version
                if len(events) == head.version:
                    yield head, self._generations.projection.documents(_whole(head, events))
                    continue
                try:
                    async with aclosing(self._comparison.expected(head, range(2, head.version + 1))) as pieces:
                        async for documents in pieces:
                            yield head, documents
                except NotFound:
                    pass  # It has just been deleted.
                except UnreadableLog as error:
                    yield _unreadable(entry, error)

    async def _strangers(self, kind: str) -> AsyncIterator[Difference]:
        """Documents of conversations that never were or were deleted, and of events past a log's end."""
        after = None
        while tallies := await self._tally(kind, after):
            after, entries = tallies[-1], await self._entries(tallies)
            deleted = []
            for tally in tallies:
                if (entry := entries.get(tally.conversation_id or "")) is None:
                    yield _stranger(kind, tally, "it has no log")
                elif entry.state == DELETED:
                    deleted.append(entry.conversation_id)
                elif tally.highest_number > entry.version:
                    with suppress(NotFound, UnreadableLog):
                        if tally.highest_number > (await self._store.reader.head_of(entry)).version:
                            yield _stranger(kind, tally, f"its log has no event {tally.highest_number}")
            # Asked again, since they may have been deleted after the first look.
            for tally in await self._tally(kind, None, deleted) if deleted else ():
                yield _stranger(kind, tally, "it was deleted")

    async def _tally(self, kind: str, after: Tally | None, among: Sequence[str] = ()) -> list[Tally]:
        async def read(generation: Generation) -> list[Tally]:
            return await self._generations.indices.tally(generation.index(kind), after, among)

        return await self._comparison.barrier.read(read, searching=(kind,))

    async def _entries(self, tallies: list[Tally]) -> dict[str, Entry]:
        by_shard: defaultdict[int, list[str]] = defaultdict(list)
        for tally in tallies:
            if tally.conversation_id:
                by_shard[self._store.shard_of(tally.conversation_id)].append(tally.conversation_id)
        entries: dict[str, Entry] = {}
        for shard, names in by_shard.items():
            entries |= await self._store.catalog.find_many(shard, names)
        return entries


def _whole(head: Head, events: Sequence[Event]) -> Change:
    """A short log as one change, which says of every number whether it begins an interaction."""
    visible: dict[int, Interaction] = {}
    for event in events:
        apply(visible, event)
    interactions = {number: visible.get(number) for number in range(2, head.version + 1)}
    return Change(head.conversation_id, interactions, head, forked_at=head.forked_at)


def _unreadable(entry: Entry, error: UnreadableLog) -> Difference:
    return Difference(kind="unreadable_log", subject=slug(entry.conversation_id), detail=str(error))


def _stranger(kind: str, tally: Tally, but: str) -> Difference:
    detail = f"the {kind} index has {tally.documents} documents of it, but {but}"
    return Difference(kind="unexpected", subject=slug(tally.conversation_id or ""), detail=detail)
