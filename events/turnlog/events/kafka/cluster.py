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
from turnlog.events.kafka.interface import (
    EARLIEST,
    LATEST,
    Address,
    Connection,
    FetchQuery,
    Leader,
    Metadata,
    OffsetQuery,
    RecordBatch,
    Results,
    Transport,
)
from turnlog.events.kafka.leaders import Leaders
from turnlog.events.kafka.pool import Pool, Quota
from turnlog.events.kafka.wire.transport import WireTransport
from turnlog.events.kafka.witnesses import Witnesses
from turnlog.events.tasks import Batcher

T = TypeVar("T")
R = TypeVar("R")
LeaderCall = Callable[[Connection, dict[k.Partition, T]], Awaitable[Results[R]]]

PAGE_BYTES = 1 << 20
# Brokers learn of a new topic a little after it is made, so "unknown topic" is believed only after this long.
NEW_TOPIC_PATIENCE = 3.0


def transport_for(config: k.KafkaConfig) -> Transport:
    return config.transport or WireTransport(config)


class Cluster:
    """A client of one Kafka cluster, which takes each request to the broker that can answer it.

    It opens nothing until it is used, and never asks a broker to create a topic on the side.
    """

    def __init__(self, config: k.KafkaConfig) -> None:
        self.config = config
        self._seeds = [_address(text) for text in config.bootstrap.split(",")]
        self._brokers: dict[int, Address] = {}
        self._leaders = Leaders()
        self._witnesses = Witnesses(self._metadata_of)
        self._pool = Pool(transport_for(config))
        self.is_replicated = False
        self._fetches = Batcher(self._fetch_many, concurrency=4)
        self._offsets = Batcher(self._offsets_many, concurrency=2)

    def close(self) -> None:
        self._fetches.close()
        self._offsets.close()
        self._pool.close()

    async def at(
        self,
        address: Address,
        call: Callable[[Connection], Awaitable[R]],
        limit: float | None = None,
        quota: Quota = "requests",
    ) -> R:
        """One request to one broker, tried once."""
        return await self._pool.request(address, call, limit or self.config.timeout, quota)

    def _any_broker(self) -> Address:
        known = list(self._brokers.values())
        # Now and then a seed, in case every broker has moved.
        return random.choice(known if known and random.random() < 0.9 else self._seeds)

    async def anywhere(
        self, call: Callable[[Connection], Awaitable[R]], limit: float | None = None, quota: Quota = "requests"
    ) -> R:
        return await self.retrying(lambda: self.at(self._any_broker(), call, limit, quota))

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
        return self._learn(found)

    async def _metadata_of(self, node: int, topics: list[str]) -> Metadata:
        """As one broker sees it, be it behind the others."""
        found = await self.at(self._brokers[node], lambda c: c.metadata(topics), self.config.timeout / 2)
        self._learn(found)
        return found

    def _learn(self, found: Metadata) -> Metadata:
        """Take in a broker's answer, and return it with the newest leaders that we have heard of."""
        self._brokers.update(found.brokers)
        self._witnesses.alive = found.brokers
        self.is_replicated |= any(count > 1 for count in found.replicas.values())
        newest = {
            topic: self._leaders.learn(topic, leaders) if isinstance(leaders, list) else leaders
            for topic, leaders in found.leaders.items()
        }
        return found._replace(leaders=newest)

    def forget_leaders(self) -> None:
        """Ask again who leads each partition, before it is next used."""
        self._leaders.doubt_all()

    async def _once(
        self,
        items: Mapping[k.Partition, T],
        call: LeaderCall[T, R],
        quota: Quota,
        wait: float = 0,
        *,
        witnessed: bool = False,
    ) -> Results[R]:
        """Send each leader its share, once. Every partition gets a result or a fault.

        With `witnessed`, a result counts only if the other replicas know of no newer leader.
        """
        known = {where.topic: self._leaders.trusted(where.topic) for where in items}
        unknown = [topic for topic, leaders in known.items() if leaders is None]
        fresh = (await self.metadata(unknown)).leaders if unknown else {}
        shares: defaultdict[Address, dict[k.Partition, T]] = defaultdict(dict)
        asked: dict[k.Partition, Leader] = {}
        results: Results[R] = {}
        for where, item in items.items():
            leaders = fresh.get(where.topic) or known[where.topic] or []
            if isinstance(leaders, k.BrokerFault):
                results[where] = leaders
            elif where.number < len(leaders) and leaders[where.number].node in self._brokers:
                asked[where] = leaders[where.number]
                shares[self._brokers[asked[where].node]][where] = item
            else:
                results[where] = k.BrokerFault(f"{where.topic} has no leader for {where.number}", retriable=True)

        async def send(address: Address, share: dict[k.Partition, T]) -> None:
            try:
                results.update(await self.at(address, lambda c: call(c, share), self.config.timeout / 2 + wait, quota))
            except k.BrokerFault as fault:
                results.update(dict.fromkeys(share, fault))

        if witnessed and self.is_replicated:
            sending = asyncio.gather(*(send(address, share) for address, share in shares.items()))
            objections, _ = await asyncio.gather(self._witnesses.objections(asked), sending)
            results.update(objections)
        elif len(shares) == 1:
            await send(*shares.popitem())
        else:
            await asyncio.gather(*(send(address, share) for address, share in shares.items()))
        for where in items:
            # A throttled fetch is answered with nothing at all.
            if where not in results:
                results[where] = k.BrokerFault(f"Kafka left {where.topic} out of its answer", retriable=True)
            if isinstance(results[where], k.BrokerFault):
                self._leaders.doubt(where.topic)
            else:
                self._leaders.confirm(where.topic)
        return results

    async def on_leaders(
        self,
        items: Mapping[k.Partition, T],
        call: LeaderCall[T, R],
        quota: Quota = "requests",
        patience: float | None = None,
    ) -> dict[k.Partition, R]:
        """Succeed for every partition, repeating only those that failed, or raise.

        Once some have succeeded and `patience` seconds have passed, the fault of another is final, and names its topic.
        """
        done: dict[k.Partition, R] = {}
        began = time.monotonic()

        async def attempt() -> dict[k.Partition, R]:
            faults = {}
            rest = {where: item for where, item in items.items() if where not in done}
            for where, result in (await self._once(rest, call, quota)).items():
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
        self, batches: Mapping[k.Partition, RecordBatch], transaction: str | None, patience: float | None = None
    ) -> dict[k.Partition, int]:
        """The first offset of each batch, once every in-sync replica has it."""
        return await self.on_leaders(batches, lambda c, share: c.produce(share, transaction), "produce", patience)

    async def fetch(
        self, where: k.Partition, offset: int, *, size: int = PAGE_BYTES, patience: float = NEW_TOPIC_PATIENCE
    ) -> k.Fetched:
        """What is there now. Concurrent calls travel in one request."""
        return await self._page(where, partial(self._fetches.call, (where, offset, size)), patience)

    async def poll(self, where: k.Partition, offset: int, wait: float) -> k.Fetched:
        """Like `fetch`, but waits up to `wait` seconds for something to come."""

        async def attempt() -> k.Fetched:
            results = await self._once(
                {where: (offset, PAGE_BYTES)}, partial(self._ask_records, wait=wait), "fetch", wait
            )
            if isinstance(page := results[where], k.BrokerFault):
                raise page
            return page

        page = await self._page(where, attempt)
        if self.is_replicated and wait and page.next_offset == offset:
            # Nothing ever comes to a leader that has missed its deposal. Asking for the end finds the new one.
            await self.ends([where])
        return page

    async def _page(
        self, where: k.Partition, attempt: Callable[[], Awaitable[k.Fetched]], patience: float = NEW_TOPIC_PATIENCE
    ) -> k.Fetched:
        try:
            return await self.retrying(attempt, patience)
        except k.OffsetExpired:
            if not self.is_replicated:
                raise
        # The offset may only be news to a leader that has missed its deposal.
        await self.ends([where], patience)
        return await self.retrying(attempt, patience)

    async def ends(self, partitions: Iterable[k.Partition], patience: float = NEW_TOPIC_PATIENCE) -> list[int]:
        """The offset past every record of each partition, open transactions included."""
        return await asyncio.gather(*(self.retrying(partial(self._offsets.call, p), patience) for p in partitions))

    async def settled_end(self, where: k.Partition) -> int:
        """The offset before any open transaction, whose records may not have reached its other partitions yet.

        Whoever reads those others and then follows this partition must follow it from here.
        """
        return (await self.on_leaders({where: LATEST}, partial(self._ask_offsets, settled=True)))[where]

    async def start(self, where: k.Partition) -> int:
        return (await self.on_leaders({where: EARLIEST}, self._ask_offsets))[where]

    async def first_key(self, where: k.Partition) -> bytes | None:
        """The key of a partition's first record, be it committed, aborted or undecided. None if there is none."""
        offset = await self.start(where)
        while True:
            wanted = {where: (offset, 1)}
            fetched = (await self.on_leaders(wanted, partial(self._ask_records, committed=False), "fetch"))[where]
            if fetched.records:
                return fetched.records[0].key
            if fetched.next_offset == offset:
                return None
            offset = fetched.next_offset

    # Reads name the leader's epoch, so that a broker which knows another one refuses rather than answers short.

    async def _ask_records(
        self, connection: Connection, share: dict[k.Partition, tuple[int, int]], wait: float = 0, committed: bool = True
    ) -> Results[k.Fetched]:
        wanted = {
            where: FetchQuery(offset, size, self._leaders.epoch(where)) for where, (offset, size) in share.items()
        }
        return await connection.fetch(wanted, wait, committed=committed)

    async def _ask_offsets(
        self, connection: Connection, share: dict[k.Partition, int], settled: bool = False
    ) -> Results[int]:
        wanted = {where: OffsetQuery(which, self._leaders.epoch(where)) for where, which in share.items()}
        return await connection.offsets(wanted, settled=settled)

    async def _offsets_many(self, wanted: list[k.Partition]) -> list[int | TurnlogError]:
        found = await self._once(dict.fromkeys(wanted, LATEST), self._ask_offsets, "requests", witnessed=True)
        return [found[where] for where in wanted]

    async def _fetch_many(self, wanted: list[tuple[k.Partition, int, int]]) -> list[k.Fetched | TurnlogError]:
        pages: dict[tuple[k.Partition, int, int], k.Fetched | TurnlogError] = {}
        # A request names a partition once, so other offsets of the same one wait for the next round.
        while rest := {item[0]: item[1:] for item in wanted if item not in pages}:
            for where, page in (await self._once(rest, self._ask_records, "fetch")).items():
                pages[where, *rest[where]] = page
        return [pages[item] for item in wanted]


def _address(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    if not host or "/" in host or not port.isdigit() or int(port) > 65535:
        raise Misconfigured("TURNLOG_KAFKA must be host:port, or several of them separated by commas")
    return host.strip("[]"), int(port)
