"""Sharing shards between processes, through a consumer group."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from turnlog.events.kafka.types import BrokerFault, KafkaConfig
from turnlog.events.kafka.wire import security_options
from turnlog.events.tasks import Outage, Tasks, together

Assigned = Callable[[frozenset[int]], None]
Work = Callable[[int], Coroutine[Any, Any, None]]


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, assigned: Assigned) -> None:
        self._consumer = consumer
        self._assigned = assigned

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """A rebalance revokes everything. Work goes on, and only what is not given back stops."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._assigned(frozenset(partition.partition for partition in assigned))


async def hold_membership(config: KafkaConfig, group: str, topic: str, session: float, assigned: Assigned) -> None:
    """Be a member until cancelled, telling `assigned` which shards are ours. The group reads nothing."""
    outage = Outage("group membership", group=group)
    while True:
        consumer = AIOKafkaConsumer(
            bootstrap_servers=config.bootstrap.split(","),
            group_id=group,
            enable_auto_commit=False,
            session_timeout_ms=int(session * 1000),
            heartbeat_interval_ms=int(min(session / 4, 1.0) * 1000),
            request_timeout_ms=int((session + config.timeout) * 1000),
            retry_backoff_ms=250,
            **security_options(config),
        )
        try:
            consumer.subscribe([topic], listener=_Listener(consumer, assigned))
            await consumer.start()
            outage.over()
            while True:
                # Nothing comes, as all is paused: this shows that we are alive, and raises the group's errors.
                await consumer.getmany(timeout_ms=30_000)
        except (KafkaError, OSError) as error:
            problem = BrokerFault(f"cannot join {group}: {error}")
        finally:
            with contextlib.suppress(TimeoutError, KafkaError):
                await asyncio.wait_for(consumer.stop(), 3)
        assigned(frozenset())
        await outage.wait(problem)


class ShardTasks:
    """Keeps one task running for each shard that is ours."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._current: dict[int, asyncio.Task[None]] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tasks = Tasks()

    def assign(self, shards: frozenset[int]) -> None:
        for shard in self._current.keys() - shards:
            self._current.pop(shard).cancel()
        for shard in shards - self._current.keys():
            self._current[shard] = self.tasks.start(self._work(shard))
            self._current[shard].add_done_callback(self._ended)

    async def raise_first_failure(self) -> None:
        """A shard that died must end the process, or the group would leave it with us for ever."""
        await self._failure

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)


async def serve_shards(
    config: KafkaConfig, group: str, topic: str, session: float, work: Work, stop: asyncio.Event, drain: float = 6.0
) -> None:
    """Run `work` for each shard that the group gives us. After `stop`, let it wind up, and only then leave."""
    shards = ShardTasks(work)

    async def wind_up() -> None:
        await stop.wait()
        await shards.tasks.finish(drain)

    try:
        membership = hold_membership(config, group, topic, session, shards.assign)
        await together(membership, wind_up(), shards.raise_first_failure())
    finally:
        await shards.tasks.cancel()
