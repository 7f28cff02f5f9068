"""A topic of one partition that is made when it is first written, so that a store pays only for what it uses."""

import asyncio
from collections.abc import Sequence

from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import Outgoing, Partition, Record, TopicMissing, TopicSpec
from turnlog.events.log.install import Installer


class OptionalTopic:
    def __init__(self, cluster: Cluster, sender: Sender, installer: Installer, name: str, spec: TopicSpec) -> None:
        self.cluster = cluster
        self.where = Partition(name)
        self._sender = sender
        self._installer = installer
        self._spec = spec
        self._is_made = False

    async def make(self) -> None:
        if not self._is_made:
            await self._installer.create(self.where.topic, self._spec)
            self._is_made = True

    async def append(self, records: Sequence[Outgoing]) -> None:
        if records:
            await self.make()
            await asyncio.gather(*(self._sender.send(self.where, record) for record in records))

    async def offsets(self) -> range:
        """Empty if the topic was never made."""
        try:
            (end,) = await self.cluster.ends([self.where], NEW_TOPIC_PATIENCE if self._is_made else 0)
        except TopicMissing:
            return range(0)
        return range(await self.cluster.start(self.where), end)

    async def read(self, offsets: range) -> list[Record]:
        found: list[Record] = []
        async for page in read_to_end(self.cluster, self.where, offsets.start):
            found += [record for record in page.records if record.offset in offsets]
            if page.next_offset >= offsets.stop:
                break
        return found
