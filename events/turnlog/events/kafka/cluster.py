"""Connections to a cluster: finds each partition's leader, and retries within a deadline."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from turnlog.events.domain.errors import Misconfigured, TurnlogError
from turnlog.events.kafka import types as k
from turnlog.events.kafka.codes import ABOUT_THE_PRODUCER, Code
from turnlog.events.kafka.wire import Address, Connection, Metadata, Results
from turnlog.events.tasks import Batcher, Recent

T = TypeVar("T")
R = TypeVar("R")
LeaderCall = Callable[[Connection, dict[k.Partition, T]], Awaitable[Results[R]]]

PAGE_BYTES = 1 << 20
# Brokers learn of a new topic a little after it is made, so "unknown topic" is believed only after this long.
NEW_TOPIC_PATIENCE = 3.0
_IDLE_CONNECTIONS = 8
_LEADERS_KEPT = 20_000


class Cluster:
    """Opens nothing until it is used, and never asks a broker to create a topic on the side."""

    def __init__(self, config: k.KafkaConfig) -> None:
        self.config = config
        self._seeds = [_address(text) for text in config.bootstrap.split(",")]
        self._brokers: dict[int, Address] = {}
        self._leaders: Recent[str, list[int]] = Recent(_LEADERS_KEPT)
        self._idle: defaultdict[Address, list[Connection]] = defaultdict(list)
        self._closed = False
        self.is_replicated = False
        self._fetches = Batcher(self._fetch_many, concurrency=4)
        self._offsets = Batcher(self._offsets_many, concurrency=2)

    def close(self) -> None:
        self._closed = True
        self._fetches.close()
        self._offsets.close()
        while self._idle:
            for connection in self._idle.popitem()[1]:
                connection.close()

    async def at(self, address: Address, call: Callable[[Connection], Awaitable[R]], limit: float | None = None) -> R:
        """One request to one broker, tried once. A connection is never shared, so a long poll delays nothing."""
        idle, connection = self._idle[address], None
        try:
            async with asyncio.timeout(limit or self.config.timeout):
                while idle and not idle[-1].is_open:
                    idle.pop().close()
                connection = idle.pop() if idle else await Connection.open(address, self.config)
                try:
                    result = await call(connection)
                except k.BrokerFault as fault:
                    if fault.code:  # A proper answer: the connection is still good.
                        connection = self._release(address, connection)
                    raise
                connection = self._release(address, connection)
                return result
        except TimeoutError as error:
            raise k.BrokerFault(f"Kafka at {address[0]}:{address[1]} did not answer", retriable=True) from error
        finally:
            if connection:
                connection.close()

    def _release(self, address: Address, connection: Connection) -> Connection | None:
        """Keep it for reuse, or hand it back to be closed."""
        if self._closed or len(self._idle[address]) >= _IDLE_CONNECTIONS:
            return connection
        self._idle[address].append(connection)
        return None

    def _any_broker(self) -> Address:
        known = list(self._brokers.values())
        # Now and then a seed, in case every broker has moved.
        return random.choice(known if known and random.random() < 0.9 else self._seeds)

    async def anywhere(self, call: Callable[[Connection], Awaitable[R]], limit: float | None = None) -> R:
        return await self.retrying(lambda: self.at(self._any_broker(), call, limit))

    async def retrying(self, attempt: Callable[[], Awaitable[R]], patience: float = NEW_TOPIC_PATIENCE) -> R:
        """Repeat an attempt while its faults are passing ones, until the timeout."""
        began, pause = time.monotonic(), 0.001
        while True:
            try:
                return await attempt()
            except k.BrokerFault as fault:
                limit = patience if isinstance(fault, k.TopicMissing) else self.config.timeout
                if not fault.retriable or time.monotonic() - began >= limit:
                    raise
                await asyncio.sleep(pause)
                pause = min(pause * (1.3 if fault.code == Code.CONCURRENT_TRANSACTIONS else 3), 0.25)

    async def metadata(self, topics: list[str] | None) -> Metadata:
        """With None, of every topic: not for a hot path."""
        # A short limit for each try, so that one frozen broker does not use up the whole timeout.
        found = await self.anywhere(lambda c: c.metadata(topics), None if topics is None else self.config.timeout / 3)
        self._brokers.update(found.brokers)
        self.is_replicated |= any(count > 1 for count in found.replicas.values())
        for topic, leaders in found.leaders.items():
            if isinstance(leaders, list):
                self._leaders.put(topic, leaders)
        return found

    def forget_leaders(self) -> None:
        self._leaders = Recent(_LEADERS_KEPT)

    async def _once(self, items: Mapping[k.Partition, T], call: LeaderCall[T, R], wait: float = 0) -> Results[R]:
        """Send each leader its share, once. Every partition gets a result or a fault."""
        unknown = list({where.topic for where in items if where.topic not in self._leaders})
        fresh = (await self.metadata(unknown)).leaders if unknown else {}
        shares: defaultdict[Address, dict[k.Partition, T]] = defaultdict(dict)
        results: Results[R] = {}
        for where, item in items.items():
            leaders = fresh.get(where.topic) or self._leaders.get(where.topic) or []
            if isinstance(leaders, k.BrokerFault):
                results[where] = leaders
            elif where.number < len(leaders) and leaders[where.number] in self._brokers:
                shares[self._brokers[leaders[where.number]]][where] = item
            else:
                results[where] = k.BrokerFault(f"{where.topic} has no leader for {where.number}", retriable=True)

        async def send(address: Address, share: dict[k.Partition, T]) -> None:
            try:
                results.update(await self.at(address, lambda c: call(c, share), self.config.timeout / 2 + wait))
            except k.BrokerFault as fault:
                results.update(dict.fromkeys(share, fault))

        if len(shares) == 1:
            await send(*shares.popitem())
        else:
            await asyncio.gather(*(send(address, share) for address, share in shares.items()))
        for where in items:
            # A throttled fetch is answered with nothing at all.
            if where not in results:
                results[where] = k.BrokerFault(f"Kafka left {where.topic} out of its answer", retriable=True)
            if isinstance(results[where], k.BrokerFault):
                self._leaders.drop(where.topic)
        return results

    async def on_leaders(
        self, items: Mapping[k.Partition, T], call: LeaderCall[T, R], patience: float | None = None
    ) -> dict[k.Partition, R]:
        """Succeed for every partition, repeating only those that failed, or raise.

        Once some have succeeded and `patience` seconds have passed, the fault of another is final, and names its topic.
        """
        done: dict[k.Partition, R] = {}
        began = time.monotonic()

        async def attempt() -> dict[k.Partition, R]:
            faults = {}
            for where, result in (await self._once({p: v for p, v in items.items() if p not in done}, call)).items():
                if isinstance(result, k.BrokerFault):
                    faults[where] = result
                else:
                    done[where] = result
            if not faults:
                return done
            where, fault = min(faults.items(), key=lambda item: (item[1].retriable, bool(item[1].topic)))
            is_overdue = patience is not None and time.monotonic() - began >= patience
            if done and is_overdue and fault.code not in ABOUT_THE_PRODUCER:
                raise type(fault)(str(fault), code=fault.code, topic=where.topic)
            raise fault

        return await self.retrying(attempt)

    async def produce(
        self, batches: Mapping[k.Partition, bytes], transaction: str | None, patience: float | None = None
    ) -> dict[k.Partition, int]:
        """The first offset of each batch, once every in-sync replica has it."""
        return await self.on_leaders(batches, lambda c, share: c.produce(share, transaction), patience)

    async def fetch(
        self, where: k.Partition, offset: int, *, size: int = PAGE_BYTES, patience: float = NEW_TOPIC_PATIENCE
    ) -> k.Fetched:
        """What is there now. Concurrent calls travel in one request."""
        return await self.retrying(partial(self._fetches.call, (where, offset, size)), patience)

    async def poll(self, where: k.Partition, offset: int, wait: float) -> k.Fetched:
        """Like `fetch`, but waits up to `wait` seconds for something to come."""

        async def attempt() -> k.Fetched:
            results = await self._once({where: (offset, PAGE_BYTES)}, lambda c, share: c.fetch(share, wait), wait)
            if isinstance(page := results[where], k.BrokerFault):
                raise page
            return page

        return await self.retrying(attempt)

    async def ends(self, partitions: Iterable[k.Partition], patience: float = NEW_TOPIC_PATIENCE) -> list[int]:
        """The offset past every record of each partition, open transactions included."""
        return await asyncio.gather(*(self.retrying(partial(self._offsets.call, p), patience) for p in partitions))

    async def settled_end(self, where: k.Partition) -> int:
        """The offset before any open transaction, whose records may not have reached its other partitions yet.

        Whoever reads those others and then follows this partition must follow it from here.
        """
        return (await self.on_leaders({where: -1}, partial(Connection.offsets, settled=True)))[where]

    async def start(self, where: k.Partition) -> int:
        return (await self.on_leaders({where: -2}, Connection.offsets))[where]

    async def first_key(self, where: k.Partition) -> bytes | None:
        """The key of a partition's first record, be it committed, aborted or undecided. None if there is none."""
        offset = await self.start(where)
        while True:
            wanted = {where: (offset, 1)}
            fetched = (await self.on_leaders(wanted, partial(Connection.fetch, committed=False)))[where]
            if fetched.records:
                return fetched.records[0].key
            if fetched.next_offset == offset:
                return None
            offset = fetched.next_offset

    async def _offsets_many(self, wanted: list[k.Partition]) -> list[int | TurnlogError]:
        found = await self._once(dict.fromkeys(wanted, -1), Connection.offsets)
        return [found[where] for where in wanted]

    async def _fetch_many(self, wanted: list[tuple[k.Partition, int, int]]) -> list[k.Fetched | TurnlogError]:
        pages: dict[tuple[k.Partition, int, int], k.Fetched | TurnlogError] = {}
        # A request names a partition once, so other offsets of the same one wait for the next round.
        while rest := {item[0]: item[1:] for item in wanted if item not in pages}:
            for where, page in (await self._once(rest, Connection.fetch)).items():
                pages[where, *rest[where]] = page
        return [pages[item] for item in wanted]


def _address(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    if not host or "/" in host or not port.isdigit() or int(port) > 65535:
        raise Misconfigured("TURNLOG_KAFKA must be host:port, or several of them separated by commas")
    return host.strip("[]"), int(port)
