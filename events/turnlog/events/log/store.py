"""One install on one Kafka cluster: what every role and client opens first."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.membership import Work, serve_shards
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import KafkaConfig, Partition
from turnlog.events.log.accesses import Accesses
from turnlog.events.log.archive import Archive
from turnlog.events.log.catalog import Catalog
from turnlog.events.log.config_store import ConfigStore
from turnlog.events.log.install import Installer
from turnlog.events.log.layout import Layout
from turnlog.events.log.listener import Listener
from turnlog.events.log.meter import Meter
from turnlog.events.log.optional_topic import OptionalTopic
from turnlog.events.log.presence import Presence
from turnlog.events.log.ranges import Ranges
from turnlog.events.log.reader import Reader
from turnlog.events.log.spending import SpendingLedger
from turnlog.events.log.tails import Tails
from turnlog.events.log.topics import Topics, shard_of


class Store:
    """One install on one Kafka cluster: the way to its catalog, its logs and its settings."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster = cluster
        self.layout = layout
        self.topics = Topics(layout.prefix)
        self.admin = Admin(cluster)
        self.sender = Sender(cluster)
        self.config = ConfigStore(cluster, self.sender, self.topics.config)
        self.installer = Installer(self.admin, self.config, layout, cluster.config.timeout)
        self.meter = Meter()
        self.prefix = layout.prefix
        self.presence = Presence(cluster, self.sender, self.topics.presence)
        self.accesses = Accesses(self._optional(self.topics.accesses))
        self.spending = SpendingLedger(self._optional(self.topics.spending))
        self.shards = 0
        self.archive: Archive
        self.ranges: Ranges
        self.reader: Reader
        self.tails: Tails
        self.catalog: Catalog

    def _optional(self, topic: str) -> OptionalTopic:
        return OptionalTopic(self.cluster, self.sender, self.installer, topic, self.layout.optional_topics()[topic])

    def shard_of(self, conversation_id: str) -> int:
        return shard_of(conversation_id, self.shards)

    def partitions(self, topic: str) -> list[Partition]:
        return [Partition(topic, shard) for shard in range(self.shards)]

    async def connect(self, *, install: bool, salvage: bool = False) -> None:
        """Learn the shard count and check the topics. A role installs them; a client waits briefly for one to.

        `salvage` is for an export, which is the way out of a store whose topics were given more partitions.
        """
        shards = await self.installer.wait_for_install(install=install, salvage=salvage)
        self.shards = shards
        self.archive = Archive(self.cluster, self.topics.archive)
        self.catalog = Catalog(self.cluster, self.topics.catalog, self.archive, shards)
        self.ranges = Ranges(self.cluster, self.topics, self.archive, shards)
        self.reader = Reader(self.catalog, self.ranges, self.archive, shards)
        events = Listener(self.cluster, self.topics.events, shards, lambda record: record.key)
        self.tails = Tails(self.catalog, self.reader, events, shards)

    async def apply_topic_settings(self) -> None:
        """Bring the fixed topics into line with the layout, which a setting may have changed."""
        await self.installer.apply_settings(self.shards)

    async def create_conversation_topic(self, name: str) -> bool:
        """Whether it was new. Raises `NoRoom` if the brokers are full, and another `Unavailable` for other refusals."""
        return await self.installer.create(name, self.layout.conversation_topic())

    async def ping(self) -> None:
        """Raises `Unavailable` unless Kafka answers."""
        await self.cluster.ends(self.partitions(self.topics.inbox))

    async def until_removed(self, topics: Sequence[str], seconds: float = 5) -> None:
        """Wait a while for the topics that a deletion's receipt names to go."""
        deadline = time.monotonic() + seconds
        while topics and await self.admin.partition_counts(list(topics)) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def remove_every_topic(self) -> None:
        """Destroys the store. It is for one that was made to be thrown away, as the demo's is."""
        topics = await self.admin.partition_counts(None)
        await self.admin.delete([topic for topic in topics if topic.startswith(f"{self.prefix}.")])

    async def serve_shards(
        self, group: str, session: float, work: Work, stop: asyncio.Event, drain: float = 6.0
    ) -> None:
        """Run `work` for each shard that falls to this process, among all that serve the role `group`."""
        await serve_shards(
            self.cluster.config, self.topics.group(group), self.topics.events, session, work, stop, drain
        )

    async def serve_agent(self, agent: str, session: float, work: Work, stop: asyncio.Event, drain: float) -> None:
        """The same, among all the processes that serve one agent."""
        group = self.topics.agent_group(agent)
        await serve_shards(self.cluster.config, group, self.topics.questions, session, work, stop, drain)

    def close(self) -> None:
        self.sender.close()
        self.admin.close()
        self.cluster.close()


@asynccontextmanager
async def open_store(
    kafka: KafkaConfig, layout: Layout, *, install: bool = False, salvage: bool = False
) -> AsyncIterator[Store]:
    store = Store(Cluster(kafka), layout)
    try:
        await store.connect(install=install, salvage=salvage)
        yield store
    finally:
        if store.shards:
            await store.tails.close()
        store.close()
