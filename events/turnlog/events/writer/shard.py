"""One term as the owner of a shard: fence, load, then work, one transaction at a time.

Any error ends the term and throws its memory away. The next term starts again from what Kafka holds.
"""

import asyncio
import contextlib
import time
from datetime import UTC, datetime

import structlog

from turnlog.events.domain import codec
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import ErasureRequested
from turnlog.events.domain.rules import Refusal
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import Partition
from turnlog.events.log.dispatch import OpenQuestions
from turnlog.events.log.position import Position, read_position
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, together
from turnlog.events.writer.batch import Batch
from turnlog.events.writer.conversations import Conversations
from turnlog.events.writer.erasing import Erasures
from turnlog.events.writer.homes import Homes
from turnlog.events.writer.intake import Intake, Item
from turnlog.events.writer.options import WriterOptions

_TICK = 0.2
_IDLE_TICK = 1.0
_TRIM_SECONDS = 10.0

log = structlog.get_logger("turnlog.writer")


class ShardWriter:
    def __init__(self, store: Store, shard: int, options: WriterOptions, stop: asyncio.Event) -> None:
        self._store = store
        self._shard = shard
        self._options = options
        self._stop = stop
        self._woken = asyncio.Event()
        self._retired = asyncio.Event()
        self._committed = Position()
        self._next_nudge = self._next_tick = 0.0
        self._intake = Intake(store, shard, self._woken.set, options.registry)
        self._homes = Homes(store, shard, options.live_topics)
        self._conversations = Conversations(store, options.policy, self._intake, self._homes, self._woken.set)
        self._erasures = Erasures(store, options.policy, self._intake, self._homes)

    async def run(self, outage: Outage) -> None:
        """Returns when told to stop."""
        store = self._store
        transactions = await Transactions.open(store.cluster, store.topics.transactional_id(self._shard))
        # A broker that was frozen while another took its place would still answer as the leader.
        store.cluster.forget_leaders()
        self._committed = await read_position(store, self._shard)
        await self._intake.resume(self._committed)
        await self._homes.load(self._committed.retiring)
        questions = OpenQuestions()
        await Table(store.cluster, Partition(store.topics.questions, self._shard), questions.apply).refresh()
        self._conversations.deadlines.update({name: dispatch.deadline for name, dispatch in questions.items()})
        log.debug("took over a shard", shard=self._shard, position=self._committed.oldest)
        try:
            chores = (self._remove_retired(), self._trim_inbox(), self._expire_idle(), self._wake_at_stop())
            await together(self._work(transactions, outage), self._intake.read(), *chores)
        finally:
            await self._conversations.tasks.cancel()

    async def _work(self, transactions: Transactions, outage: Outage) -> None:
        while not self._stop.is_set():
            self._woken.clear()
            if self._conversations.failure:
                raise self._conversations.failure
            await self._commit(self._decide(datetime.now(UTC)), transactions)
            outage.over()
            self._conversations.park_idlest()
            self._conversations.start_errands()
            if not self._intake.touched:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _TICK if self._conversations.deadlines or self._erasures else _IDLE_TICK
                    ):
                        await self._woken.wait()

    def _decide(self, now: datetime) -> Batch:
        batch = Batch(self._store.topics, self._shard, self._options)
        if (clock := time.monotonic()) >= self._next_tick:
            self._next_tick = clock + _TICK / 2
            self._conversations.touch_overdue(now)
        if clock >= self._next_nudge:
            self._next_nudge = clock + self._store.layout.segment_age.total_seconds()
            batch.nudge()
        strays, self._intake.strays = self._intake.strays, []
        for item in strays:
            self._route(batch, item, now)
        self._conversations.serve_touched(batch, now)
        self._erasures.advance(batch, now)
        return batch

    def _route(self, batch: Batch, item: Item, now: datetime) -> None:
        content = item.content
        if isinstance(content, ErasureRequested):
            if content.shard == self._shard:
                self._erasures.begin(batch, item, content, now)
                return
            for shard in range(self._store.shards):
                batch.forward(
                    item, shard, codec.encode(content.model_copy(update={"shard": shard, "occurred_at": now}))
                )
        elif item.conversation_id:
            batch.forward(item, self._store.shard_of(item.conversation_id))
        else:
            assert isinstance(content, Unreadable)
            batch.refuse(item, Refusal(content.code, content.reason))
        self._intake.done(item)

    async def _commit(self, batch: Batch, transactions: Transactions) -> None:
        homes = self._homes
        # Taken before any wait, so that it describes exactly this batch.
        position = Position(
            *self._intake.position(),
            retiring=tuple(sorted(homes.retiring.union(batch.retired))),
            live=len(homes.live),
            parked=homes.parked,
            holdup=next(iter(self._conversations.holdups.values()), ""),
        )
        # Records that only wait are not worth a transaction: a successor reads them again anyway.
        if not batch and position[2:] == self._committed[2:]:
            return
        await homes.seal(batch, transactions)
        batch.add(self._store.topics.positions, position.message())
        offsets = await transactions.send(batch.outgoing)
        for where, expected in batch.expected.items():
            if offsets[where][0] != expected:
                raise Unavailable(f"{where.topic} goes on past where it was read to end")
        await transactions.commit()
        self._committed = position
        self._store.meter.committed(batch.accepted, batch.refusal_codes)
        for topic in batch.retired:
            transactions.forget(Partition(topic))
            homes.retiring.add(topic)
            self._retired.set()

    async def _wake_at_stop(self) -> None:
        await self._stop.wait()
        self._woken.set()
        await asyncio.Event().wait()

    async def _remove_retired(self) -> None:
        outage = Outage("removing topics", shard=self._shard)
        while True:
            self._retired.clear()
            while topics := sorted(self._homes.retiring)[:200]:
                await outage.outlast(lambda: self._store.admin.delete(topics))
                self._homes.retiring.difference_update(topics)
            await self._retired.wait()

    async def _trim_inbox(self) -> None:
        outage, trimmed = Outage("trimming the inbox", shard=self._shard), 0
        while True:
            await asyncio.sleep(min(_TRIM_SECONDS, self._store.layout.segment_age.total_seconds()))
            if (oldest := self._committed.oldest) > trimmed:
                try:
                    await self._store.admin.trim(Partition(self._store.topics.inbox, self._shard), oldest)
                except Unavailable as error:
                    await outage.wait(error)
                else:
                    outage.over()
                    trimmed = oldest

    async def _expire_idle(self) -> None:
        while idle_for := self._options.expire_idle_after:
            await self._erasures.queue_expired(idle_for, datetime.now(UTC))
            self._woken.set()
            await asyncio.sleep(min(3600, idle_for.total_seconds() / 4))
        await asyncio.Event().wait()
