"""Read your writes: a read waits until the projector has passed the end that the events topic had when it began."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.types import Partition
from turnlog.events.log.store import Store
from turnlog.events.tasks import Batcher
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.generations import Generation, Generations, generation_of, public_alias
from turnlog.projector.projections.indexer import read_progress
from turnlog.projector.projections.mappings import PROGRESS

T = TypeVar("T")
Progress = tuple[Generation, list[int]]

_PASSING_FAULTS = 4


class Barrier:
    """Concurrent readers share each look at the progress, and each refresh."""

    def __init__(self, store: Store, opensearch: AsyncOpenSearch, timeout: float) -> None:
        self._store = store
        self._opensearch = opensearch
        self._timeout = timeout
        self._generations = Generations(opensearch, store.topics.prefix)
        self._looks: Batcher[None, Progress] = Batcher(self._look)
        self._refreshes: Batcher[tuple[str, Progress], None] = Batcher(self._refresh)
        self._searchable: dict[str, Progress] = {}

    def close(self) -> None:
        self._looks.close()
        self._refreshes.close()

    async def progress(self) -> Progress:
        """The live generation, and how far each shard has come."""
        return await self._looks.call(None)

    async def read(
        self, read: Callable[[Generation], Awaitable[T]], *, shard: int | None = None, searching: tuple[str, ...] = ()
    ) -> T:
        """Call `read` once the indices show all that was confirmed, in one shard or in all.

        `searching` names the kinds of index that it will search; a get by id needs no refresh.
        """
        shards = range(self._store.shards) if shard is None else [shard]
        ends = await self._store.cluster.ends(Partition(self._store.topics.events, each) for each in shards)
        wanted = dict(zip(shards, ends, strict=True))
        deadline, pause, faults = time.monotonic() + self._timeout, 0.002, 0
        while True:
            problem = "the indices have not caught up"
            try:
                progress = await self.progress()
                if _reaches(progress, wanted):
                    for kind in searching:
                        known = self._searchable.get(kind)
                        if not (known and known[0] == progress[0] and _reaches(known, wanted)):
                            await self._refreshes.call((kind, progress))
                    # By its own name, not the alias: a swap must not slip another generation under the read.
                    return await read(progress[0])
            except IndexMissing:
                problem = "the indices are missing, or still being rebuilt"
            except Unavailable:
                # An index that a rebuild is removing fails in several ways before it is plainly missing.
                if (faults := faults + 1) > _PASSING_FAULTS or time.monotonic() > deadline:
                    raise
                pause = 0.1
            if time.monotonic() > deadline:
                raise Unavailable(f"{problem} after {self._timeout:g} s; is a projector running?")
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.1)

    async def _look(self, waiters: list[None]) -> list[Progress]:
        prefix = self._store.topics.prefix
        index, found = await read_progress(self._opensearch, public_alias(prefix, PROGRESS), range(self._store.shards))
        if (generation := generation_of(prefix, index)) is None:
            raise IndexMissing(f"{index} is not one of turnlog's indices")
        return [(generation, [progress.get("offset", 0) for progress in found])] * len(waiters)

    async def _refresh(self, wanted: list[tuple[str, Progress]]) -> list[None]:
        # Each progress was seen before this refresh began, so all that it covers becomes searchable.
        for (kind, generation), progress in {(kind, each[0]): each for kind, each in wanted}.items():
            await self._generations.refresh(generation, kind)
            self._searchable[kind] = progress
        return [None] * len(wanted)


def _reaches(progress: Progress, wanted: dict[int, int]) -> bool:
    return all(progress[1][shard] >= end for shard, end in wanted.items())
