"""Checks with a partition's other replicas that its leader still leads.

A broker that is cut off from the rest does not hear of its deposal, and goes on saying that nothing is new. With three
replicas of which two must confirm a write, both of the others know of a new leader that has confirmed one.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping

from turnlog.events.kafka.interface import NO_EPOCH, Leader, Metadata
from turnlog.events.kafka.types import BrokerFault, Partition
from turnlog.events.tasks import stop_all

# Seconds before the next broker is asked as well. The first may yet answer.
_PATIENCE = 0.5


class Witnesses:
    def __init__(self, describe: Callable[[int, list[str]], Awaitable[Metadata]]) -> None:
        self._describe = describe
        self._silent_since: dict[int, float] = {}
        self.alive: Collection[int] = ()
        """The brokers that the latest metadata lists."""

    async def objections(self, leaders: Mapping[Partition, Leader]) -> dict[Partition, BrokerFault]:
        """A fault for each partition whose leader has been replaced, or may have been."""
        groups: defaultdict[tuple[int, frozenset[int]], dict[Partition, Leader]] = defaultdict(dict)
        for where, leader in leaders.items():
            if leader.epoch != NO_EPOCH and (others := frozenset(leader.replicas) - {leader.node}):
                groups[leader.node, others][where] = leader
        found = await asyncio.gather(*(self._check(*key, group) for key, group in groups.items()))
        return {where: fault for faults in found for where, fault in faults.items()}

    async def _check(
        self, node: int, others: frozenset[int], leaders: dict[Partition, Leader]
    ) -> dict[Partition, BrokerFault]:
        heard = await self._first_testimony(node, others, sorted({where.topic for where in leaders}))
        faults = {}
        for where, leader in leaders.items():
            if heard is None:
                cause = f"no other replica of {where.topic} confirms that broker {node} still leads it"
                faults[where] = BrokerFault(cause, retriable=True)
            elif _epoch(heard, where) > leader.epoch:
                faults[where] = BrokerFault(f"{where.topic} has a new leader for {where.number}", retriable=True)
        return faults

    async def _first_testimony(self, leader: int, others: frozenset[int], topics: list[str]) -> Metadata | None:
        """The leader is asked last. Its own word counts only if the cluster has given up every other replica."""

        async def hear(node: int) -> Metadata | None:
            # Until it answers, so that one which is frozen goes last too.
            self._silent_since[node] = time.monotonic()
            try:
                found = await self._describe(node, topics)
            except BrokerFault:
                return None
            self._silent_since.pop(node, None)
            return found if node != leader or others.isdisjoint(found.brokers) else None

        waiting = [*sorted(others.intersection(self.alive), key=lambda node: self._silent_since.get(node, 0)), leader]
        asking: set[asyncio.Task[Metadata | None]] = set()
        try:
            while waiting or asking:
                if waiting:
                    asking.add(asyncio.create_task(hear(waiting.pop(0))))
                done, asking = await asyncio.wait(asking, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if found := task.result():
                        return found
            return None
        finally:
            await stop_all(asking)


def _epoch(metadata: Metadata, where: Partition) -> int:
    leaders = metadata.leaders.get(where.topic)
    return leaders[where.number].epoch if isinstance(leaders, list) and where.number < len(leaders) else NO_EPOCH
