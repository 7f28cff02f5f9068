"""Rebuilding without downtime: fill a new generation from the logs, catch up, and swap."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from turnlog.events.domain.errors import Unavailable, UnreadableLog
from turnlog.events.domain.model import Frozen
from turnlog.events.log import feed
from turnlog.events.log.entry import Entry
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, all_of, together
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.progress import note_from
from turnlog.projector.projections.replay import Replay, resume

_SHARDS_AT_ONCE = 2
_HEARTBEAT = 1.0
_SILENCE = 15.0
_ABANDONED = 600.0
_OUTAGE_PATIENCE = 120.0
_NOTE = "rebuild"


class RebuildProgress(Frozen, extra="ignore"):
    generation: str
    conversations: int = 0
    total: int = 0
    """Conversations to replay, deleted ones included."""
    events: int = 0
    seconds: float = 0.0
    unreadable: tuple[str, ...] = ()


OnProgress = Callable[[RebuildProgress], None]


async def rebuild(
    store: Store,
    generations: Generations,
    on_progress: OnProgress = lambda _: None,
    *,
    skip_unreadable: bool = False,
) -> RebuildProgress:
    """An unreadable log stops it unless `skip_unreadable`: the old indices may hold the last copy of that text."""
    for tries_left in (2, 1, 0):
        build = _Build(store, generations, await generations.next(), on_progress, skip_unreadable)
        try:
            await together(build.run(), build.report())
            break
        except IndexMissing:
            # A rebuild that began after ours has replaced it, which is as good. Otherwise OpenSearch was wiped.
            if (live := await generations.live()) and live > build.generation:
                return build.progress.model_copy(update={"generation": live.name})
            if not tries_left:
                raise
        except BaseException:
            if not build.swapping:
                with contextlib.suppress(Unavailable):
                    await generations.remove(build.generation)
            raise
    return build.progress


class _Build:
    """One try at filling a new generation and making it live."""

    def __init__(
        self, store: Store, generations: Generations, generation: Generation, report: OnProgress, lenient: bool
    ) -> None:
        self._store = store
        self._generations = generations
        self._created = asyncio.Event()
        self._replayed: set[int] = set()
        self._on_progress = report
        self._lenient = lenient
        self._began = time.monotonic()
        self._total = 0
        self._conversations = [0] * store.shards
        self._events = [0] * store.shards
        self._unreadable: dict[str, None] = {}
        self.generation = generation
        self.swapping = False

    @property
    def progress(self) -> RebuildProgress:
        return RebuildProgress(
            generation=self.generation.name,
            conversations=sum(self._conversations),
            total=max(self._total, sum(self._conversations)),
            events=sum(self._events),
            seconds=round(time.monotonic() - self._began, 3),
            unreadable=tuple(self._unreadable),
        )

    async def run(self) -> None:
        generations, shards = self._generations, range(self._store.shards)

        async def bring_up(lane: range) -> None:
            for shard in lane:
                await self._bring_up(shard)

        async def bring_up_all() -> None:
            await all_of(bring_up(shards[first::_SHARDS_AT_ONCE]) for first in range(_SHARDS_AT_ONCE))

        async def make_indices() -> None:
            await generations.create(self.generation)
            self._created.set()

        async def count_conversations() -> None:
            self._total = sum([await self._store.catalog.count(shard) for shard in shards])

        await all_of([make_indices(), count_conversations(), bring_up_all()])
        # Again, for what the first shards were given while the last were replayed.
        await bring_up_all()
        await generations.refresh(self.generation, *generations.projection.kinds)
        self.swapping = True
        await generations.make_live(self.generation)
        # Readers would otherwise wait until an idle projector notices the swap.
        await bring_up_all()
        self._on_progress(self.progress)

    def _indexer(self) -> Indexer:
        return Indexer(self._generations, self.generation, self._created)

    async def _bring_up(self, shard: int) -> None:
        """Replay the shard unless that is done, and catch up. A passing outage costs only this shard's work."""
        outage, give_up = Outage("rebuilding", shard=shard), None

        def count(entry: Entry, result: int | UnreadableLog) -> None:
            self._conversations[shard] += 1
            if not isinstance(result, UnreadableLog):
                self._events[shard] += result
            elif self._lenient:
                self._unreadable[str(result)] = None
            else:
                raise UnreadableLog(f"{result}. Delete that conversation, or rebuild with --skip-unreadable")

        while True:
            try:
                if shard not in self._replayed:
                    self._conversations[shard] = self._events[shard] = 0
                    await Replay(self._store, self._indexer(), shard, count, is_empty=give_up is None).run()
                    self._replayed.add(shard)
                await self._catch_up(shard)
                return outage.over()
            except Unavailable as error:
                give_up = give_up or time.monotonic() + _OUTAGE_PATIENCE
                if isinstance(error, IndexMissing) or time.monotonic() > give_up:
                    raise
                await outage.wait(error)

    async def _catch_up(self, shard: int) -> None:
        """With all that the feed holds now."""
        indexer, end = self._indexer(), await feed.before_replay(self._store, shard)
        while (await indexer.progress(shard)).position < end:
            follower = await resume(self._store, indexer, shard)
            if follower.progress.position >= end:
                return
            async with contextlib.aclosing(follower.pages()) as pages:
                async for _ in pages:
                    if follower.progress.position >= end:
                        return

    async def report(self) -> None:
        """To the caller, and through the new progress index to `status` and the projectors."""
        noted = 0.0
        while True:
            self._on_progress(progress := self.progress)
            if time.monotonic() - noted >= _HEARTBEAT:
                noted = time.monotonic()
                with contextlib.suppress(Unavailable):
                    await self._indexer().note(_NOTE, progress.model_dump() | {"unreadable": [], "at": time.time()})
            await asyncio.sleep(0.2)


async def rebuild_under_way(generations: Generations) -> RebuildProgress | None:
    recent = [note for note in (await _unfinished(generations)).values() if time.time() - note.get("at", 0) < _SILENCE]
    return RebuildProgress.model_validate(recent[-1]) if recent else None


async def remove_abandoned(generations: Generations) -> None:
    """What a killed rebuild left behind follows no deletions, so it must not stay. Nor must what was replaced."""
    for generation, note in (await _unfinished(generations)).items():
        if note and time.time() - note["at"] > _ABANDONED and await generations.live() != generation:
            await generations.remove(generation)
    if (relatives := await generations.relatives()) and await generations.live():
        await generations.indices.remove(relatives)


async def _unfinished(generations: Generations) -> dict[Generation, dict[str, Any]]:
    live, notes = await generations.live(), {}
    for generation in await generations.all():
        if generation != live:
            with contextlib.suppress(IndexMissing):
                (found,) = await Indexer(generations, generation).get(generations.projection.progress_kind, [_NOTE])
                notes[generation] = note_from(found.source) if found else {}
    return notes
