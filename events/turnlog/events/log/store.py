"""One install on one Kafka cluster: what every role and client opens first."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import KafkaConfig, Partition, TopicMissing
from turnlog.events.log.catalog import Catalog
from turnlog.events.log.config_store import ConfigStore
from turnlog.events.log.layout import DEFAULT_SHARDS, Layout
from turnlog.events.log.logs import Logs
from turnlog.events.log.meter import Meter
from turnlog.events.log.topics import Topics, shard_of

FORMAT = 1
log = structlog.get_logger("turnlog")


class Store:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.cluster = cluster
        self.layout = layout
        self.topics = Topics(layout.prefix)
        self.admin = Admin(cluster)
        self.sender = Sender(cluster)
        self.config = ConfigStore(cluster, self.sender, self.topics.config)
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
        deadline = time.monotonic() + self.cluster.config.timeout / 2
        while (shards := await self._installed_shards(salvage)) is None:
            if install:
                await self._install()
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Kafka has no turnlog under the prefix '{self.layout.prefix}'; "
                    "start `turnlog up` or `turnlog run writer`"
                )
            await asyncio.sleep(0.05)
        self.shards = shards
        self.catalog = Catalog(self.cluster, self.topics.catalog, shards)
        self.logs = Logs(self.cluster, self.topics, shards, self.catalog)

    async def apply_topic_settings(self) -> None:
        """Bring the fixed topics into line with the layout, which a setting may have changed."""
        wanted = self.layout.fixed_topics(self.shards) | {self.topics.config: self.layout.config_topic()}
        if changed := await self.admin.ensure_configs({name: spec.configs for name, spec in wanted.items()}):
            log.info("changed topic settings", topics=changed)

    async def _installed_shards(self, salvage: bool) -> int | None:
        fixed = list(self.layout.fixed_topics(1))
        counts = await self.admin.partition_counts([self.topics.config, *fixed])
        try:
            record = await self.config.get("install") if self.topics.config in counts else None
        except TopicMissing:
            return None
        if record is None or len(counts) <= len(fixed):
            return None
        shards: int = record["shards"]
        if record["format"] > FORMAT:
            raise Misconfigured(f"this store has format {record['format']}, which needs a newer turnlog")
        if self.layout.shards not in (None, shards):
            raise Misconfigured(
                f"shards is set to {self.layout.shards}, but this store was installed with {shards}. The count "
                "decides where each conversation lives: remove the setting, or export and import under a new prefix"
            )
        for topic in fixed:
            if counts[topic] > shards and not salvage:
                raise Misconfigured(
                    f"{topic} has {counts[topic]} partitions, but this store was installed with {shards} shards, "
                    "so its records would be misrouted. docs/operations.md says how to recover"
                )
        return shards if all(counts[topic] >= shards for topic in fixed) else None

    async def _install(self) -> None:
        await self.admin.create(self.topics.config, self.layout.config_topic())
        await self.config.add("install", {"format": FORMAT, "shards": self.layout.shards or DEFAULT_SHARDS})
        shards = (await self.config.get("install"))["shards"]
        specs = self.layout.fixed_topics(shards)
        await asyncio.gather(*(self.admin.create(name, spec) for name, spec in specs.items()))
        # A broker that creates topics on demand may have made some for an early producer or subscriber.
        for topic, count in (await self.admin.partition_counts(list(specs))).items():
            if count < shards:
                await self.admin.grow(topic, shards)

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
