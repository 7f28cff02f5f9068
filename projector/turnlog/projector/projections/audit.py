"""The background check: it mends the holes that were noted, and compares a sample of conversations with their logs."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

import structlog

from turnlog.events.domain.errors import NotFound, Unavailable, UnreadableLog
from turnlog.events.domain.head import Head
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.names import slug
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.store import Store
from turnlog.projector.projections.comparison import Comparison
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.progress import HOLE_PREFIX, note_from
from turnlog.projector.projections.projection import FINAL_VERSION, Document

ROUND_SECONDS = 2.0
"""Each round looks at one conversation, and at the holes that are due."""
_SAMPLED_EVENTS = 16
_SAMPLE_OF_A_SHARD = 500
_LONGEST_RETRY_SECONDS = 300.0
_BARRIER_SECONDS = 5.0
_NOTES_READ = 5000
_EXAMPLES = 10
_COUNT = "audit"

log = structlog.get_logger("turnlog.projector")


class IndexHealth(Frozen):
    """What the live indices are known to lack, and how much of them has been mended."""

    unindexed: int = 0
    """Conversations that are not wholly indexed, up to some thousands."""
    examples: tuple[str, ...] = ()
    """A few of them, each with the cause."""
    mended: int = 0
    """Documents that differed from the logs and were written again, since the last rebuild."""


class _Notes(NamedTuple):
    holes: dict[str, str]
    """The cause, by slug."""
    mended: int


async def _read_notes(generations: Generations, index: str) -> _Notes:
    notes = {name: note_from(source) for name, source in (await generations.indices.some(index, _NOTES_READ)).items()}
    holes = {
        name.removeprefix(HOLE_PREFIX): note["cause"] for name, note in notes.items() if name.startswith(HOLE_PREFIX)
    }
    return _Notes(holes, notes.get(_COUNT, {}).get("mended", 0))


async def index_health(projections: Sequence[Generations]) -> IndexHealth:
    """As of a moment ago. A projection whose indices are not built yet adds nothing."""
    holes, mended = dict[str, str](), 0
    for generations in projections:
        if live := await generations.live():
            notes = await _read_notes(generations, live.index(generations.projection.progress_kind))
            holes, mended = notes.holes | holes, mended + notes.mended
    examples = tuple(f"{name}: {holes[name]}" for name in sorted(holes)[:_EXAMPLES])
    return IndexHealth(unindexed=len(holes), examples=examples, mended=mended)


class _Retry(NamedTuple):
    at: float
    pause: float


class Audit:
    """Finds and mends what differs between one projection's live indices and the logs, a little at a time."""

    def __init__(self, store: Store, generations: Generations) -> None:
        self._store = store
        self._generations = generations
        self._comparison = Comparison(store, generations, _BARRIER_SECONDS)
        self._retries: dict[str, _Retry] = {}
        self._mended = 0

    async def run(self) -> None:
        try:
            while True:
                # The followers report an outage, and nothing here is urgent enough to add to that.
                with suppress(Unavailable):
                    async with aclosing(self._sample()) as sample:
                        async for entry in sample:
                            await asyncio.sleep(ROUND_SECONDS)
                            with suppress(Unavailable):
                                await self._round(entry)
                await asyncio.sleep(ROUND_SECONDS)
        finally:
            self._comparison.barrier.close()

    async def _sample(self) -> AsyncGenerator[Entry]:
        """One pass over the catalog, thinned at random where it is large."""
        catalog = self._store.catalog
        for shard in random.sample(range(self._store.shards), self._store.shards):
            share = _SAMPLE_OF_A_SHARD / max(1, await catalog.count(shard))
            async with aclosing(catalog.scan(shard)) as entries:
                async for entry in entries:
                    if random.random() < share:
                        yield entry

    async def _round(self, sampled: Entry) -> None:
        generation, _ = await self._comparison.barrier.progress()
        indexer = await self._comparison.indexer(generation)
        await self._generations.refresh(generation, kind := indexer.projection.progress_kind)
        holes, self._mended = await _read_notes(self._generations, generation.index(kind))
        self._retries = {name: retry for name, retry in self._retries.items() if name in holes}
        for name in sorted(holes):
            if (retry := self._retries.get(name, _Retry(0, ROUND_SECONDS / 2))).at <= time.monotonic():
                self._retries[name] = _Retry(
                    time.monotonic() + retry.pause, min(2 * retry.pause, _LONGEST_RETRY_SECONDS)
                )
                with suppress(Unavailable):
                    await self._retry(indexer, name)
        if (name := slug(sampled.conversation_id)) not in holes and await self._differs(sampled.conversation_id):
            # Noted first: what a crash leaves half mended might look whole to the next sample.
            await indexer.note(HOLE_PREFIX + name, {"cause": "it differed from its log, and is being mended"})
            await self._retry(indexer, name)

    async def _differs(self, conversation_id: str) -> bool:
        """Looks only at the conversation's own document and at one short run of its events."""
        if (entry := await self._store.catalog.find(conversation_id)) is None:
            return False
        try:
            async with aclosing(self._expected(entry, is_sample=True)) as parts:
                found = [part async for part in parts]
            documents = [document for _, part in found for document in part]
            return bool(await self._comparison.mismatches(self._shard_of(entry), [found[0][0]], documents))
        except (NotFound, UnreadableLog):
            return False

    async def _retry(self, indexer: Indexer, name: str) -> None:
        entry = await self._store.catalog.find_slug(name)
        with suppress(NotFound, UnreadableLog):
            if entry is None or await self._mend(indexer, entry):
                await indexer.note(HOLE_PREFIX + name, None)

    async def _mend(self, indexer: Indexer, entry: Entry) -> bool:
        """Write again whatever differs in one conversation, and say whether it is now whole."""
        is_whole, head = True, None
        async with aclosing(self._expected(entry, is_sample=False)) as parts:
            async for head, expected in parts:
                documents = []
                for each in await self._comparison.mismatches(self._shard_of(entry), [head], expected):
                    stored_version = each.stored.version if each.stored else 0
                    if stored_version == FINAL_VERSION != each.expected.version:
                        # What was once erased is not brought back, even if the log has lost the erasure.
                        is_whole = False
                    else:
                        documents.append(each.expected._replace(version=max(each.expected.version, stored_version)))
                refusals = await indexer.write(documents)
                is_whole = is_whole and not refusals
                await self._count(indexer, entry, len(documents) - len(refusals))
        # An event that came meanwhile may have made a hole of its own, which shares this one's note.
        return is_whole and (head is None or head.deleted or await self._is_whole_since(head))

    async def _is_whole_since(self, earlier: Head) -> bool:
        head = await self._store.reader.head(earlier.conversation_id)
        shard = self._store.shard_of(head.conversation_id)
        async with aclosing(self._comparison.expected(head, head.touched_after(earlier.version))) as parts:
            async for expected in parts:
                if await self._comparison.mismatches(shard, [head], expected):
                    return False
        return True

    async def _count(self, indexer: Indexer, entry: Entry, documents: int) -> None:
        if documents:
            log.warning("mended documents", conversation=slug(entry.conversation_id), documents=documents)
            self._mended += documents
            await indexer.note(_COUNT, {"mended": self._mended})

    async def _expected(self, entry: Entry, *, is_sample: bool) -> AsyncGenerator[tuple[Head, list[Document]]]:
        if entry.state == DELETED:
            head = Head(entry.conversation_id, entry.owner, entry.version, deleted=True)
        else:
            head = await self._store.reader.head_of(entry)
        numbers = range(2, head.version + 1)
        if is_sample and len(numbers) > _SAMPLED_EVENTS:
            first = random.randrange(len(numbers) - _SAMPLED_EVENTS + 1)
            numbers = numbers[first : first + _SAMPLED_EVENTS]
        async with aclosing(self._comparison.expected(head, numbers)) as parts:
            async for expected in parts:
                yield head, expected

    def _shard_of(self, entry: Entry) -> int:
        return self._store.shard_of(entry.conversation_id)
