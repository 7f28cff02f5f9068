"""The two ways to write: in a fenced transaction, or with an idempotent producer."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import structlog

from turnlog.events.kafka import types as k
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.interface import Address, Connection, RecordBatch
from turnlog.events.tasks import Batcher

R = TypeVar("R")
Outbox = Mapping[k.Partition, Sequence[k.Outgoing]]

_BATCH_BYTES = 900_000
_REQUEST_BYTES = 16 << 20
_TRANSACTION_SECONDS = 30
# A broken connection has no code.
_COORDINATOR_GONE = (Code.NONE, Code.COORDINATOR_NOT_AVAILABLE, Code.NOT_COORDINATOR)
_SEQUENCES = 1 << 31
# The broker has forgotten a producer that was idle for long, and has written nothing of this batch.
_PRODUCER_FORGOTTEN = (Code.UNKNOWN_PRODUCER_ID, Code.OUT_OF_ORDER_SEQUENCE_NUMBER)

log = structlog.get_logger("turnlog")


def _rounds(outgoing: Outbox) -> Iterator[dict[k.Partition, Sequence[k.Outgoing]]]:
    """Split into requests of a size that brokers accept, with one batch per partition in each."""
    taken = dict.fromkeys((where for where, messages in outgoing.items() if messages), 0)
    while taken:
        request: dict[k.Partition, Sequence[k.Outgoing]] = {}
        total = 0
        for where, first in list(taken.items()):
            messages, stop, size = outgoing[where], first, 0
            while stop < len(messages):
                key, value, headers = messages[stop]
                size += len(key or b"") + len(value or b"") + sum(len(h[1] or b"") + 24 for h in headers) + 24
                if size > _BATCH_BYTES and stop > first:
                    break
                stop += 1
            request[where], taken[where], total = messages[first:stop], stop, total + size
            if stop == len(messages):
                del taken[where]
            if total > _REQUEST_BYTES:
                break
        yield request


class Transactions:
    """The holder of a transactional id. After an error it must be aborted, or thrown away and a new one opened."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._coordinator: Address | None = None
        self._producer = k.ProducerId(-1, -1)
        self._sequences: defaultdict[k.Partition, int] = defaultdict(int)
        self._joined: set[k.Partition] = set()

    @classmethod
    async def open(cls, cluster: Cluster, name: str) -> "Transactions":
        """Fence every earlier holder. When this returns, their last transaction is settled."""
        self = cls(cluster, name)
        self._producer = await self._next_epoch()
        return self

    async def _next_epoch(self) -> k.ProducerId:
        start = partial(self._ask_coordinator, lambda c: c.init_producer(self._name, _TRANSACTION_SECONDS))
        return await self._cluster.retrying(start)

    async def send(self, outgoing: Outbox, patience: float | None = None) -> dict[k.Partition, list[int]]:
        """Add to the open transaction, or begin one. Returns each message's offset.

        After `patience` seconds a topic that still fails while others were written is given up, and the fault names it.
        """
        if new := [where for where, messages in outgoing.items() if messages and where not in self._joined]:
            join = partial(self._ask_coordinator, lambda c: c.join_transaction(self._name, self._producer, new))
            await self._cluster.retrying(join, patience=0.5 if patience is None else min(patience, 0.5))
            self._joined.update(new)
        offsets: defaultdict[k.Partition, list[int]] = defaultdict(list)
        for request in _rounds(outgoing):
            batches = {p: RecordBatch(messages, self._producer, self._sequences[p]) for p, messages in request.items()}
            for where, first in (await self._cluster.produce(batches, self._name, patience)).items():
                count = len(request[where])
                self._sequences[where] = (self._sequences[where] + count) % _SEQUENCES
                offsets[where].extend(range(first, first + count))
        return offsets

    async def commit(self) -> None:
        # Never resent: a delayed first copy could end the next transaction. A new epoch is the safe retry.
        await self._ask_coordinator(lambda c: c.end_transaction(self._name, self._producer, commit=True))
        self._joined.clear()

    async def abort(self) -> None:
        """Undo what a `send`, failed or not, has added. Unless this raises, the holder can be used again."""
        if not self._joined:
            return
        end = partial(self._ask_coordinator, lambda c: c.end_transaction(self._name, self._producer, commit=False))
        await self._cluster.retrying(end)
        # A new epoch shuts out requests that are still on their way, and starts every sequence afresh.
        renewed = await self._next_epoch()
        if renewed != (self._producer.id, self._producer.epoch + 1):
            raise k.Fenced(f"another producer may have held {self._name} meanwhile")
        self._producer = renewed
        self._sequences.clear()
        self._joined.clear()

    def forget(self, where: k.Partition) -> None:
        """Drop what is remembered about a topic that will never be written again."""
        self._sequences.pop(where, None)

    async def _ask_coordinator(self, call: Callable[[Connection], Awaitable[R]]) -> R:
        limit = self._cluster.config.timeout / 2
        address = self._coordinator or await self._cluster.anywhere(lambda c: c.coordinator(self._name), limit)
        try:
            self._coordinator = address
            return await self._cluster.at(address, call, limit)
        except k.BrokerFault as fault:
            if fault.code in _COORDINATOR_GONE:
                self._coordinator = None
            raise


class Sender:
    """Writes outside transactions, in call order per partition. A lost acknowledgement does not cause a second copy."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._queues: dict[k.Partition, Batcher[k.Outgoing, int]] = {}

    def send(self, where: k.Partition, message: k.Outgoing) -> asyncio.Future[int]:
        """Queues at once; the future gives the offset."""
        if where not in self._queues:
            self._queues[where] = Batcher(_PartitionProducer(self._cluster, where).write)
        return self._queues[where].call(message)

    def close(self) -> None:
        for queue in self._queues.values():
            queue.close()


class _PartitionProducer:
    """An idempotent producer for one partition, with one batch under way at a time."""

    def __init__(self, cluster: Cluster, where: k.Partition) -> None:
        self._cluster = cluster
        self._where = where
        self._producer: k.ProducerId | None = None
        self._sequence = 0
        self._is_refused_an_id = False

    async def write(self, messages: list[k.Outgoing]) -> list[int]:
        offsets: list[int] = []
        for request in _rounds({self._where: messages}):
            records = request[self._where]
            try:
                first = await self._write_batch(records)
            except k.BrokerFault as fault:
                if fault.code not in _PRODUCER_FORGOTTEN:
                    raise
                first = await self._write_batch(records)
            offsets.extend(range(first, first + len(records)))
        return offsets

    async def _write_batch(self, records: Sequence[k.Outgoing]) -> int:
        if self._producer is None and not self._is_refused_an_id:
            self._producer, self._sequence = await self._new_producer(), 0
        # After a failure nobody knows whether the sequence was used, so the id is kept only after a success.
        producer, self._producer = self._producer, None
        batch = RecordBatch(records, producer, self._sequence) if producer else RecordBatch(records)
        first = (await self._cluster.produce({self._where: batch}, None))[self._where]
        if not producer and not self._is_refused_an_id:
            self._is_refused_an_id = True
            log.warning("this Kafka user lacks IdempotentWrite, so a record may be sent twice", topic=self._where.topic)
        self._producer, self._sequence = producer, (self._sequence + len(records)) % _SEQUENCES
        return first

    async def _new_producer(self) -> k.ProducerId | None:
        try:
            return await self._cluster.anywhere(lambda c: c.init_producer(None, 0), self._cluster.config.timeout / 3)
        except k.NotAuthorised:
            # Since Kafka 2.8 the right to write any topic is enough. Before, it took a right on the cluster.
            return None
