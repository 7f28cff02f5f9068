"""Sharing one poll of a topic's shard among everything in a process that waits for one of its records."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.types import Partition, Record
from turnlog.events.log.poller import poll
from turnlog.events.tasks import Outage, Tasks

Take = Callable[[Record | None], None]
"""Called with each record of a key, or with None when records may have been missed."""


class Listener:
    """Follows the shards of a topic from the moment each is first needed, and hands each record to whoever asked."""

    def __init__(self, cluster: Cluster, topic: str, shards: int, key_of: Callable[[Record], Hashable]) -> None:
        self._cluster = cluster
        self._topic = topic
        self._key_of = key_of
        self._following: set[int] = set()
        self._locks = [asyncio.Lock() for _ in range(shards)]
        self._takers: list[dict[Hashable, list[Take]]] = [{} for _ in range(shards)]
        self._tasks = Tasks()
        self.outages = [Outage(f"reading {topic}") for _ in range(shards)]

    @asynccontextmanager
    async def listening(self, shard: int, key: Hashable, take: Take) -> AsyncIterator[None]:
        """Once inside, no record of this key that is committed afterwards will be missed."""
        takers = self._takers[shard].setdefault(key, [])
        takers.append(take)
        try:
            # The lock is fair, so callers go on in the order in which they came.
            async with self._locks[shard]:
                if shard not in self._following:
                    where = Partition(self._topic, shard)
                    self._tasks.start(self._follow(where, await self._cluster.settled_end(where)))
                    self._following.add(shard)
            yield
        finally:
            takers.remove(take)
            if not takers:
                del self._takers[shard][key]

    @asynccontextmanager
    async def expecting(self, shard: int, key: Hashable) -> AsyncIterator[asyncio.Future[Record]]:
        """Gives the next record of this key."""
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()

        def take(record: Record | None) -> None:
            if record and not future.done():
                future.set_result(record)

        async with self.listening(shard, key, take):
            yield future

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _follow(self, where: Partition, offset: int) -> None:
        takers = self._takers[where.number]
        try:
            async for polled in poll(self._cluster, where, offset, self.outages[where.number]):
                if polled.is_gap:
                    for take in [take for each in takers.values() for take in each]:
                        take(None)
                for record in polled.records if takers else ():
                    for take in takers.get(self._key_of(record), ()):
                        take(record)
        finally:
            self._following.discard(where.number)
