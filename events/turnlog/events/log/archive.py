"""Reading the archive topic, whose records are found by offset: segments, stored heads and the directory's pages."""

import asyncio

from turnlog.events.kafka.cluster import PAGE_BYTES, Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.tasks import Recent

_CACHE_BYTES = 8 << 20
_BYTES_PER_RECORD = 200
# A broker gives at least the whole batch that holds the offset.
_ONE_BATCH = 16 << 10


class Archive:
    """Fetches single records of the archive, and keeps their neighbours, which a replay wants next."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._records: Recent[tuple[int, int], Record] = Recent(_CACHE_BYTES)
        self._read_ahead = asyncio.Lock()

    async def value(self, shard: int, offset: int, key: bytes, *, read_ahead: bool = False) -> bytes | None:
        """None if it is gone, as happens some time after its key is written again."""
        if (record := self._records.get((shard, offset))) is None:
            if read_ahead:
                async with self._read_ahead:
                    record = self._records.get((shard, offset)) or await self._fetch(shard, offset, PAGE_BYTES)
            else:
                record = await self._fetch(shard, offset, _ONE_BATCH)
        return record.value if record and record.key == key else None

    async def _fetch(self, shard: int, offset: int, size: int) -> Record | None:
        try:
            async for fetched in read_to_end(self._cluster, Partition(self._topic, shard), offset, size=size):
                for record in reversed(fetched.records):
                    self._records.put((shard, record.offset), record, len(record.value or b"") + _BYTES_PER_RECORD)
                return next((record for record in fetched.records if record.offset == offset), None)
        except OffsetExpired:
            pass
        return None
