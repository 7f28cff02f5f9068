"""The two ways to write: in a fenced transaction, or at least once."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from turnlog.events.kafka import types as k
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.wire import Address, Connection, encode_batch
from turnlog.events.tasks import Batcher

R = TypeVar("R")
Outbox = Mapping[k.Partition, Sequence[k.Outgoing]]

_BATCH_BYTES = 900_000
_REQUEST_BYTES = 16 << 20
_TRANSACTION_SECONDS = 30
# A broken connection has no code.
_COORDINATOR_GONE = (Code.NONE, Code.COORDINATOR_NOT_AVAILABLE, Code.NOT_COORDINATOR)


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
            batches = {p: encode_batch(messages, self._producer, self._sequences[p]) for p, messages in request.items()}
            for where, first in (await self._cluster.produce(batches, self._name, patience)).items():
                count = len(request[where])
                self._sequences[where] = (self._sequences[where] + count) % (1 << 31)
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
    """Writes at least once, in call order per partition. Readers drop repeats by id."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._queues: dict[k.Partition, Batcher[k.Outgoing, int]] = {}

    def send(self, where: k.Partition, message: k.Outgoing) -> asyncio.Future[int]:
        """Queues at once; the future gives the offset."""
        if where not in self._queues:
            self._queues[where] = Batcher(partial(self._write, where))
        return self._queues[where].call(message)

    def close(self) -> None:
        for queue in self._queues.values():
            queue.close()

    async def _write(self, where: k.Partition, messages: list[k.Outgoing]) -> list[int]:
        offsets: list[int] = []
        for request in _rounds({where: messages}):
            first = (await self._cluster.produce({where: encode_batch(request[where])}, None))[where]
            offsets.extend(range(first, first + len(request[where])))
        return offsets
