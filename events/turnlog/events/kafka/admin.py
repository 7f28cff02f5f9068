"""Making, configuring, trimming and removing topics. Every call is safe to repeat."""

from collections.abc import Iterable, Mapping

from turnlog.events.domain.errors import TurnlogError
from turnlog.events.kafka import types as k
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.interface import Connection
from turnlog.events.tasks import Batcher


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._creations = Batcher(self._create_many, most=200)

    def close(self) -> None:
        self._creations.close()

    async def create(self, topic: str, spec: k.TopicSpec) -> bool:
        """Whether it was new. Concurrent calls travel in one request."""
        return await self._cluster.retrying(lambda: self._creations.call((topic, spec)))

    async def _create_many(self, topics: list[tuple[str, k.TopicSpec]]) -> list[bool | TurnlogError]:
        faults = await self._cluster.anywhere(lambda c: c.create_topics(dict(topics)), 30, "topics")

        def result_for(name: str) -> bool | TurnlogError:
            if name not in faults:
                return True
            return False if faults[name].code == Code.TOPIC_ALREADY_EXISTS else faults[name]

        return [result_for(name) for name, _ in topics]

    async def grow(self, topic: str, partitions: int) -> None:
        await self._cluster.anywhere(lambda c: c.add_partitions(topic, partitions), 30, "topics")

    async def delete(self, topics: list[str]) -> None:
        async def attempt(connection: Connection) -> None:
            for fault in (await connection.delete_topics(topics)).values():
                if not isinstance(fault, k.TopicMissing):
                    raise fault

        await self._cluster.anywhere(attempt, 30, "topics")

    async def partition_counts(self, topics: list[str] | None) -> dict[str, int]:
        """Of the topics that exist. With None, of every topic in the cluster: not for a hot path."""
        counts = {}
        for topic, leaders in (await self._cluster.metadata(topics)).leaders.items():
            if isinstance(leaders, list):
                counts[topic] = len(leaders)
            elif not isinstance(leaders, k.TopicMissing):
                raise leaders
        return counts

    async def configs(self, topics: Iterable[str], keys: Iterable[str]) -> dict[str, dict[str, str]]:
        """The values in force, for the topics that exist."""
        names, wanted = list(topics), list(keys)
        return await self._cluster.anywhere(lambda c: c.configs(names, wanted)) if names else {}

    async def ensure_configs(self, wanted: Mapping[str, Mapping[str, str]]) -> list[str]:
        """Set these values, keeping a topic's other settings. Returns the topics that changed."""
        current = await self._cluster.anywhere(lambda c: c.configs(wanted, None))
        changed = [topic for topic, configs in current.items() if not wanted[topic].items() <= configs.items()]
        for topic in changed:
            await self._replace_configs(topic, {**current[topic], **wanted[topic]})
        return changed

    async def _replace_configs(self, topic: str, configs: dict[str, str]) -> None:
        await self._cluster.anywhere(lambda c: c.replace_configs(topic, configs))

    async def trim(self, where: k.Partition, before: int) -> None:
        await self._cluster.on_leaders({where: before}, lambda c, share: c.delete_records(share))
