"""Reading one partition in order: to its present end, or on for ever."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka import types as k
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, PAGE_BYTES, Cluster
from turnlog.events.tasks import Batcher

LONG_POLL = 5.0
# Half of the shortest time for which any of our compacted topics keeps a tombstone.
_LONGEST_ABSENCE = 300.0


async def read_to_end(
    cluster: Cluster, where: k.Partition, offset: int, patience: float = NEW_TOPIC_PATIENCE, *, size: int = PAGE_BYTES
) -> AsyncIterator[k.Fetched]:
    """Every committed record that was written before the call. Waits out a transaction that is still open."""
    end, stalled, pause = None, time.monotonic(), 0.001
    while end is None or offset < end:
        page = await cluster.fetch(where, offset, size=size, patience=patience)
        if end is None:
            # A new leader's fetches may end short of what the last one confirmed. Asked for the end, it waits.
            (end,) = await cluster.ends([where], patience) if cluster.is_replicated else (page.end,)
        if page.next_offset > offset or offset >= end:
            offset = page.next_offset
            yield page
            stalled, pause = time.monotonic(), 0.001
        elif time.monotonic() - stalled > cluster.config.timeout:
            raise Unavailable(f"an unfinished transaction hides the end of {where.topic}; is a writer running?")
        else:
            # In a request shared with other partitions, a batch larger than `size` is not returned at all.
            size = max(size, PAGE_BYTES)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.2)


class Table:
    """Keeps up with a compacted partition on demand, handing each record to `apply`.

    Compaction drops tombstones after a while, so a reader that was long away may have missed one. It then calls
    `reset`, which must forget all that was applied, and reads from the start. Only a partition without tombstones, or
    a table that is read just once, can do without `reset`.
    """

    def __init__(
        self,
        cluster: Cluster,
        where: k.Partition,
        apply: Callable[[k.Record], None],
        reset: Callable[[], None] | None = None,
    ) -> None:
        self._cluster = cluster
        self._where = where
        self._apply = apply
        self._reset = reset
        self._offset: int | None = None
        # By the wall clock, as the monotonic one stands still while a machine sleeps.
        self._current_at = 0.0
        self._refreshes: Batcher[None, None] = Batcher(self._read)

    async def refresh(self) -> None:
        """Apply everything written before this call. Concurrent calls share one read."""
        await self._refreshes.call(None)

    async def follow(self) -> None:
        """Wait a while for more records, and apply them. Not for use together with a concurrent `refresh`."""
        if self._offset is None or self._was_long_away():
            await self.refresh()
            return
        began = time.time()
        try:
            fetched = await self._cluster.poll(self._where, self._offset, LONG_POLL)
        except k.OffsetExpired:
            await self.refresh()
            return
        self._take(fetched)
        if fetched.next_offset >= fetched.end:
            self._current_at = began

    def _was_long_away(self) -> bool:
        return self._reset is not None and abs(time.time() - self._current_at) > _LONGEST_ABSENCE

    async def _read(self, waiters: list[None]) -> list[None]:
        began = time.time()
        if self._offset is not None and self._was_long_away():
            (end,) = await self._cluster.ends([self._where])
            if end != self._offset:
                self._start_afresh()
        try:
            await self._read_on()
        except k.OffsetExpired:
            self._start_afresh()
            if self._reset is None:
                raise
            await self._read_on()
        self._current_at = began
        return waiters

    def _start_afresh(self) -> None:
        self._offset = None
        if self._reset:
            self._reset()

    async def _read_on(self) -> None:
        if self._offset is None:
            self._offset, self._current_at = await self._cluster.start(self._where), time.time()
        async for fetched in read_to_end(self._cluster, self._where, self._offset):
            self._take(fetched)

    def _take(self, fetched: k.Fetched) -> None:
        for record in fetched.records:
            self._apply(record)
        self._offset = fetched.next_offset


async def last_record(cluster: Cluster, where: k.Partition) -> k.Record | None:
    """The newest committed record, found without reading the whole partition."""
    start, (end,) = await cluster.start(where), await cluster.ends([where])
    reach = 4
    while True:
        first, last = max(start, end - reach), None
        async for page in read_to_end(cluster, where, first):
            last = page.records[-1] if page.records else last
        if last or first == start:
            return last
        reach *= 16
