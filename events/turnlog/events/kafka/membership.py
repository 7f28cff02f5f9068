"""Sharing shards between processes, through a consumer group."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from turnlog.events.kafka.cluster import transport_for
from turnlog.events.kafka.interface import Assigned
from turnlog.events.kafka.types import BrokerFault, KafkaConfig
from turnlog.events.tasks import Outage, Tasks, together

Work = Callable[[int], Coroutine[Any, Any, None]]


async def hold_membership(
    config: KafkaConfig, group: str, topic: str, session: float, assigned: Assigned, protocol: str = ""
) -> None:
    """Be a member until cancelled, telling `assigned` which shards are ours. The group reads nothing."""
    outage = Outage("group membership", group=group)

    def joined(shards: frozenset[int]) -> None:
        outage.over()
        assigned(shards)

    while True:
        try:
            await transport_for(config).join_group(group, topic, session, joined, protocol)
        except BrokerFault as fault:
            assigned(frozenset())
            await outage.wait(fault)


class ShardTasks:
    """Keeps one task running for each shard that is ours."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._current: dict[int, asyncio.Task[None]] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tasks = Tasks()

    def assign(self, shards: frozenset[int]) -> None:
        for shard in sorted(self._current.keys() - shards):
            self._current.pop(shard).cancel()
        for shard in sorted(shards - self._current.keys()):
            self._current[shard] = self.tasks.start(self._work(shard))
            self._current[shard].add_done_callback(self._ended)

    async def raise_first_failure(self) -> None:
        """A shard that died must end the process, or the group would leave it with us for ever."""
        await self._failure

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)


async def serve_shards(
    config: KafkaConfig,
    group: str,
    topic: str,
    session: float,
    work: Work,
    stop: asyncio.Event,
    drain: float = 6.0,
    protocol: str = "",
) -> None:
    """Run `work` for each shard that the group gives us. After `stop`, let it wind up, and only then leave."""
    shards = ShardTasks(work)

    async def wind_up() -> None:
        await stop.wait()
        await shards.tasks.finish(drain)

    try:
        membership = hold_membership(config, group, topic, session, shards.assign, protocol)
        await together(membership, wind_up(), shards.raise_first_failure())
    finally:
        await shards.tasks.cancel()
