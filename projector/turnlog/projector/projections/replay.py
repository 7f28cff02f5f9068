"""Filling one shard of a generation from the logs: when it is new, or when the feed cannot bring it up to date."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import structlog

from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.head import Head
from turnlog.events.domain.names import slug
from turnlog.events.log import feed
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.reader import LogPart
from turnlog.events.log.store import Store
from turnlog.events.tasks import stop_all
from turnlog.projector.projections.changes import read_changes
from turnlog.projector.projections.follower import Follower, View, erase, fold, identify
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.progress import LastEvent, Progress
from turnlog.projector.projections.projection import Change, Document

OnReplayed = Callable[[Entry, int | UnreadableLog], None]
"""Hears of each conversation: how many events it has, or why they cannot be read."""

_WRITE_BYTES = 1 << 20

log = structlog.get_logger("turnlog.projector")


async def resume(store: Store, indexer: Indexer, shard: int) -> Follower:
    """A follower at the shard's progress. If that cannot be trusted, the logs are replayed first."""
    progress = await indexer.progress(shard)
    if loss := await _loss(store, indexer, shard, progress):
        log.error("a server has lost its latest writes", lost=loss, shard=shard)
        await indexer.mark(shard, progress := progress.abandoned())
    if progress.needs_replay:
        log.warning("catching up from the logs", shard=shard)
        progress = await Replay(store, indexer, shard).run(progress.epoch)
    else:
        indexer.last_documents = dict(progress.last_documents)
    return Follower(store, indexer, shard, progress)


async def _loss(store: Store, indexer: Indexer, shard: int, progress: Progress) -> str:
    """What is gone from under the progress, if anything. A crash or a full disk takes the last writes first."""
    for kind, (document_id, version) in progress.last_documents.items():
        (stored,) = await indexer.get(kind, [document_id])
        if stored is None or stored.version < version:
            return f"documents of the {kind} index"
    if progress.last_event and await _was_replaced(store, shard, progress.last_event):
        return "records of the events topic"
    return ""


async def _was_replaced(store: Store, shard: int, last: LastEvent) -> bool:
    async with aclosing(feed.arrivals(store, shard, last.position_before)) as polls:
        arrived = await anext(polls)
    if not arrived.events or identify(arrived.events[0][0], last.position_before) == last:
        return False
    # The feed leaves out the events of a conversation that has since been deleted.
    return not any(entry.state == DELETED and slug(name) == last.slug for name, entry in arrived.entries.items())


class Replay:
    """Projects every log of one shard, a part at a time. One write is under way while the next is made."""

    def __init__(
        self,
        store: Store,
        indexer: Indexer,
        shard: int,
        on_replayed: OnReplayed = lambda entry, result: None,
        *,
        is_empty: bool = False,
    ) -> None:
        """`is_empty` says that the indices hold nothing of this shard yet."""
        self._store = store
        self._indexer = indexer
        self._shard = shard
        self._on_replayed = on_replayed
        self._is_empty = is_empty
        self._unwritten: list[Document] = []
        self._unwritten_bytes = 0
        self._writing: asyncio.Task[object] | None = None

    async def run(self, epoch: int = 0) -> Progress:
        # Noted first. Whatever is written from here on is followed afterwards, and repeats are harmless.
        progress = Progress(await feed.before_replay(self._store, self._shard), epoch)
        try:
            await self._project_logs()
            await self._indexer.write(self._unwritten)
            if self._writing:
                await self._writing
        finally:
            await stop_all([self._writing] if self._writing else [])
        await self._indexer.mark(self._shard, progress)
        return progress

    async def _project_logs(self) -> None:
        view = View(Head(""))
        async with aclosing(feed.log_parts(self._store, self._shard)) as parts:
            async for part in parts:
                if not isinstance(part, LogPart):
                    await self._skip(*part)
                    continue
                entry, events, is_last = part
                if entry.state == DELETED:
                    await erase(self._indexer, entry, self._unwritten, was_indexed=not self._is_empty)
                    self._on_replayed(entry, 0)
                    continue
                if view.head.conversation_id != entry.conversation_id:
                    view = View(Head(entry.conversation_id))
                view, change, unknown = fold(view, events)
                if unknown:
                    await self._add_from_log(entry, view.head, unknown, change.since)
                await self._add(change if is_last and view.head.version else change._replace(head=None))
                if is_last:
                    self._on_replayed(entry, view.head.version)

    async def _add_from_log(self, entry: Entry, head: Head, numbers: list[int], since: int) -> None:
        try:
            async with aclosing(read_changes(self._store.reader, head, numbers, since)) as changes:
                async for change in changes:
                    await self._add(change)
        except NotFound:
            pass  # It has been deleted, and its deletion is in the feed.
        except UnreadableLog as error:
            await self._skip(entry, error)

    async def _skip(self, entry: Entry, error: UnreadableLog) -> None:
        self._on_replayed(entry, error)
        await self._indexer.note_hole(slug(entry.conversation_id), str(error))

    async def _add(self, change: Change) -> None:
        documents = self._indexer.projection.documents(change)
        self._unwritten += documents
        self._unwritten_bytes += sum(len(each.source) + len(each.model_input) + 100 for each in documents)
        if self._unwritten_bytes >= _WRITE_BYTES:
            if self._writing:
                await self._writing
            self._writing = asyncio.create_task(self._indexer.write(self._unwritten))
            self._unwritten, self._unwritten_bytes = [], 0
            await asyncio.sleep(0)
