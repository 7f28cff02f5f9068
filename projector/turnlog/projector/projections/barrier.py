"""Read your writes: a read waits until the projector has passed the end that the feed had when the read began."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from turnlog.events.domain.errors import Unavailable
from turnlog.events.log import feed
from turnlog.events.log.store import Store
from turnlog.events.tasks import Batcher
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.generations import Generation, Generations, public_alias
from turnlog.projector.projections.progress import Progress, progress_from

T = TypeVar("T")

_FAULT_SECONDS = 3.0


class _Look(NamedTuple):
    """The live generation and each shard's progress, at one moment."""

    generation: Generation
    shards: list[Progress]

    def reaches(self, wanted: dict[int, int]) -> bool:
        return all(self.shards[shard].position >= end for shard, end in wanted.items())

    def is_comparable(self, other: "_Look") -> bool:
        """Whether a position means the same documents in both."""
        epochs = zip(self.shards, other.shards, strict=True)
        return self.generation == other.generation and all(ours.epoch == theirs.epoch for ours, theirs in epochs)


class Barrier:
    """Holds reads of one projection back until it is current. Readers share each look at progress, and each refresh."""

    def __init__(self, store: Store, generations: Generations, timeout: float) -> None:
        self._store = store
        self._generations = generations
        self._timeout = timeout
        self._looks: Batcher[None, _Look] = Batcher(self._look)
        # One for each kind of index, so that a read does not wait for the refresh of another.
        self._refreshes: dict[str, Batcher[tuple[str, _Look], None]] = defaultdict(lambda: Batcher(self._refresh))
        self._searchable: dict[str, _Look] = {}

    def close(self) -> None:
        self._looks.close()
        for refreshes in self._refreshes.values():
            refreshes.close()

    async def progress(self) -> tuple[Generation, list[int]]:
        """The live generation, and each shard's position in the feed."""
        look = await self._looks.call(None)
        return look.generation, [progress.position for progress in look.shards]

    async def ends(self, shard: int | None = None) -> dict[int, int]:
        """How far the indices must have come to show all that is confirmed by now, in one shard or in all."""
        shards = range(self._store.shards) if shard is None else [shard]
        return dict(zip(shards, await feed.ends(self._store, shards), strict=True))

    async def read(
        self,
        read: Callable[[Generation], Awaitable[T]],
        *,
        shard: int | None = None,
        searching: tuple[str, ...] = (),
        ends: dict[int, int] | None = None,
    ) -> T:
        """Call `read` once the indices show all that was confirmed, in one shard or in all.

        `searching` names the kinds of index that it will search; a get by id needs no refresh. Several reads that
        serve one request share its `ends`, so that the later ones do not wait for writes that came after it.
        """
        wanted = await self.ends(shard) if ends is None else ends
        deadline, pause = time.monotonic() + self._timeout, 0.002
        first_fault: float | None = None
        while True:
            problem = "the indices have not caught up"
            try:
                look = await self._looks.call(None)
                if look.reaches(wanted):
                    for kind in searching:
                        known = self._searchable.get(kind)
                        if not (known and known.is_comparable(look) and known.reaches(wanted)):
                            await self._refreshes[kind].call((kind, look))
                    # By its own name, not the alias: a swap must not slip another generation under the read.
                    return await read(look.generation)
            except IndexMissing:
                problem = "the indices are missing, or still being rebuilt"
            except Unavailable:
                # An index that a rebuild is removing fails in several ways before it is plainly missing.
                first_fault = first_fault or time.monotonic()
                if time.monotonic() > min(deadline, first_fault + _FAULT_SECONDS):
                    raise
                pause = 0.1
            if time.monotonic() > deadline:
                raise Unavailable(f"{problem} after {self._timeout:g} s; is a projector running?")
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.1)

    async def _look(self, waiters: list[None]) -> list[_Look]:
        generations = self._generations
        alias = public_alias(generations.prefix, generations.projection.progress_kind)
        index, found = await generations.indices.get(alias, [str(shard) for shard in range(self._store.shards)])
        if (generation := generations.of_index(index)) is None:
            raise IndexMissing(f"{index} is not one of turnlog's indices")
        return [_Look(generation, [progress_from(stored) for stored in found])] * len(waiters)

    async def _refresh(self, wanted: list[tuple[str, _Look]]) -> list[None]:
        # Each look was taken before this refresh began, so all that it covers becomes searchable.
        for (kind, generation), look in {(kind, each.generation): each for kind, each in wanted}.items():
            await self._generations.refresh(generation, kind)
            self._searchable[kind] = look
        return [None] * len(wanted)
