"""The order of a commit, and of a seal. Any error ends the writer's term."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.producer import Outbox, Transactions
from turnlog.events.kafka.types import BrokerFault, Outgoing, Partition
from turnlog.events.log.catalog import CatalogShard
from turnlog.events.log.position import Position
from turnlog.events.log.store import Store
from turnlog.events.writer.batch import MARKER, Batch
from turnlog.events.writer.budget import LiveTopic, Trouble
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.slot import Slot

# How long the rest of a transaction waits for one topic.
_PATIENCE = 2.0


class Unwritable(Unavailable):
    """One conversation's topic ended the term. The next term goes round it."""


class Committer:
    """Writes one shard's batches, each in one fenced transaction."""

    def __init__(
        self, store: Store, shard: int, transactions: Transactions, catalog: CatalogShard, placement: Placement
    ) -> None:
        self._store = store
        self._shard = shard
        self._transactions = transactions
        self._catalog = catalog
        self._placement = placement

    async def commit(self, batch: Batch, position: Position) -> None:
        # 1. The position joins the work that it describes: events, receipts, dispatches, segments and entries.
        batch.add(self._store.topics.positions, position.message())
        # 2. All of it is sent, and must land where the machine counted on. A short read would use a number twice.
        with self._blaming(batch.conversations, is_seal=False):
            await self._send(batch.outbox, batch.expected)
        # 3. The commit makes it visible, all at once.
        await self._transactions.commit()
        # 4. Only now does memory that outlives the term learn of it. Then the shard starts the batch's requests.
        if batch.catalog_records:
            self._catalog.absorb(
                batch.catalog_records, batch.end_of(Partition(self._store.topics.catalog, self._shard))
            )
        for page in batch.directory_pages:
            self._catalog.keep_page(*page)
        for topic in batch.retired:
            self._transactions.forget(Partition(topic))
        self._store.meter.committed(batch.accepted, batch.refusal_codes)

    async def seal(self, slots: list[Slot]) -> None:
        """Write one record to each topic, see where it lands, and abort, so that no reader ever meets it."""
        unproven = {self._placement.topic(slot): slot for slot in slots if slot.is_live and not slot.is_verified}
        if not unproven:
            return
        probes = {Partition(topic): [Outgoing(None, None)] for topic in unproven}
        with self._blaming({topic: slot.conversation_id for topic, slot in unproven.items()}, is_seal=True):
            await self._send(probes, {Partition(topic): slot.end for topic, slot in unproven.items()})
        await self._transactions.abort()
        for slot in unproven.values():
            slot.end, slot.is_verified = slot.end + 1 + MARKER, True
            self._placement.budget.live.setdefault(slot.conversation_id, LiveTopic(slot.entry.active_at)).end = slot.end

    async def _send(self, outbox: Outbox, expected: Mapping[Partition, int]) -> None:
        offsets = await self._transactions.send(outbox, patience=_PATIENCE)
        for where, offset in expected.items():
            if offsets[where][0] != offset:
                raise Unavailable(f"{where.topic} ends at {offsets[where][0]}, and was read to end at {offset}")

    @contextmanager
    def _blaming(self, conversations: Mapping[str, str], *, is_seal: bool) -> Iterator[None]:
        try:
            yield
        except BrokerFault as fault:
            if fault.code == Code.INVALID_TIMESTAMP:
                raise Unavailable(
                    f"Kafka refuses this writer's times; is its machine's clock right? ({fault})"
                ) from fault
            if fault.topic not in conversations:
                raise
            trouble = Trouble(str(fault), fault.topic, is_unsealable=is_seal, may_pass=fault.retriable)
            self._placement.budget.troubles.add(conversations[fault.topic], time.time(), trouble)
            raise Unwritable(str(fault)) from fault
