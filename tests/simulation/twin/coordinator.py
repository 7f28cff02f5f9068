"""The transaction coordinator: producer ids, fencing, and the markers that end a transaction."""

import asyncio
import itertools
from dataclasses import dataclass, field

from tests.simulation.twin.partition import Refusal
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.types import ProducerId


@dataclass
class _Holder:
    producer: ProducerId
    timeout: float
    partitions: dict = field(default_factory=dict)
    """Those of the open transaction, as an ordered set."""
    markers_due: int = 0
    last_was_commit: bool | None = None
    expiry: asyncio.TimerHandle | None = None


class Coordinator:
    def __init__(self, log_of, marker_delay):
        self._log_of = log_of
        self._marker_delay = marker_delay
        self._holders = {}
        self._ids = itertools.count(1)

    def init_producer(self, name, timeout):
        if name is None:
            return ProducerId(next(self._ids), 0)
        if (holder := self._holders.get(name)) is None:
            holder = self._holders[name] = _Holder(ProducerId(next(self._ids), 0), timeout)
            return holder.producer
        if holder.partitions:
            self._fence_and_abort(holder)
        if holder.markers_due:
            raise Refusal(Code.CONCURRENT_TRANSACTIONS)
        holder.producer, holder.last_was_commit = _next_epoch(holder.producer), None
        return holder.producer

    def join(self, name, producer, partitions):
        holder = self._holder(name, producer)
        if not holder.partitions:
            holder.expiry = asyncio.get_running_loop().call_later(holder.timeout, self._fence_and_abort, holder)
        holder.partitions.update(dict.fromkeys(partitions))

    def verify(self, name, producer, where):
        """As brokers do since Kafka 3.6, before they take a transactional batch."""
        holder = self._holders.get(name)
        if holder is None or holder.producer != producer:
            raise Refusal(Code.INVALID_PRODUCER_EPOCH)
        if where not in holder.partitions:
            raise Refusal(Code.INVALID_TXN_STATE)

    def end(self, name, producer, *, commit):
        holder = self._holder(name, producer)
        if holder.partitions:
            self._finish(holder, commit=commit)
        elif holder.last_was_commit != commit:
            raise Refusal(Code.INVALID_TXN_STATE)

    def _holder(self, name, producer):
        holder = self._holders.get(name)
        if holder is None or holder.producer.id != producer.id:
            raise Refusal(Code.INVALID_PRODUCER_ID_MAPPING)
        if holder.producer.epoch != producer.epoch:
            raise Refusal(Code.INVALID_PRODUCER_EPOCH)
        if holder.markers_due:
            raise Refusal(Code.CONCURRENT_TRANSACTIONS)
        return holder

    def _fence_and_abort(self, holder):
        holder.producer = _next_epoch(holder.producer)
        self._finish(holder, commit=False)

    def _finish(self, holder, *, commit):
        """The outcome is fixed and answered now. Each partition learns of it a little later, at its own moment."""
        holder.expiry.cancel()
        partitions, holder.partitions = holder.partitions, {}
        holder.markers_due, holder.last_was_commit = len(partitions), commit
        for where in partitions:
            asyncio.get_running_loop().call_later(self._marker_delay(), self._mark, holder, where, commit)

    def _mark(self, holder, where, commit):
        holder.markers_due -= 1
        if log := self._log_of(where):
            log.mark(holder.producer, commit=commit)


def _next_epoch(producer):
    return producer._replace(epoch=producer.epoch + 1)
