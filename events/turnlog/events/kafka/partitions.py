"""Reading one partition in order: to its present end, or on for ever."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka import types as k
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, Cluster
from turnlog.events.tasks import Batcher

LONG_POLL = 5.0


async def read_to_end(
    cluster: Cluster, where: k.Partition, offset: int, patience: float = NEW_TOPIC_PATIENCE
) -> AsyncIterator[k.Fetched]:
    """Every committed record that was written before the call. Waits out a transaction that is still open."""
    end, stalled, pause = None, time.monotonic(), 0.001
    while end is None or offset < end:
        page = await cluster.fetch(where, offset, patience=patience)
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
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.2)


class Table:
    """Keeps up with a compacted partition on demand, handing each record to `apply`."""

    def __init__(self, cluster: Cluster, where: k.Partition, apply: Callable[[k.Record], None]) -> None:
        self._cluster = cluster
        self._where = where
        self._apply = apply
        self._offset: int | None = None
        self._refreshes: Batcher[None, None] = Batcher(self._read)

    async def refresh(self) -> None:
        """Apply everything written before this call. Concurrent calls share one read."""
        await self._refreshes.call(None)

    async def follow(self) -> None:
        """Wait a while for more records, and apply them. Not for use together with a concurrent `refresh`."""
        assert self._offset is not None, "refresh comes first"
        self._take(await self._cluster.poll(self._where, self._offset, LONG_POLL))

    async def _read(self, waiters: list[None]) -> list[None]:
        try:
            if self._offset is None:
                self._offset = await self._cluster.start(self._where)
            async for page in read_to_end(self._cluster, self._where, self._offset):
                self._take(page)
        except k.OffsetExpired:
            self._offset = None
            raise
        return waiters

    def _take(self, page: k.Fetched) -> None:
        for record in page.records:
            self._apply(record)
        self._offset = page.next_offset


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
