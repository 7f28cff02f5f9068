"""One install on one Kafka cluster: what every role and client opens first."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import KafkaConfig, Partition
from turnlog.events.log.catalog import Catalog
from turnlog.events.log.config_store import ConfigStore
from turnlog.events.log.install import Installer
from turnlog.events.log.layout import Layout
from turnlog.events.log.logs import Logs
from turnlog.events.log.meter import Meter
from turnlog.events.log.topics import Topics, shard_of


class Store:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster = cluster
        self.layout = layout
        self.topics = Topics(layout.prefix)
        self.admin = Admin(cluster)
        self.sender = Sender(cluster)
        self.config = ConfigStore(cluster, self.sender, self.topics.config)
        self.installer = Installer(self.admin, self.config, layout, cluster.config.timeout)
        self.meter = Meter()
        self.shards = 0
        self.catalog: Catalog
        self.logs: Logs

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
        self.catalog = Catalog(self.cluster, self.topics.catalog, shards)
        self.logs = Logs(self.cluster, self.topics, shards, self.catalog)

    async def apply_topic_settings(self) -> None:
        """Bring the fixed topics into line with the layout, which a setting may have changed."""
        await self.installer.apply_settings(self.shards)

    async def create_conversation_topic(self, name: str) -> bool:
        """Whether it was new. Raises `NoRoom` if the brokers are full, and another `Unavailable` for other refusals."""
        return await self.installer.create(name, self.layout.conversation_topic())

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
        store.close()
