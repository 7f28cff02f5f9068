"""One term as the owner of a shard: fence, load, then step the machine and commit, one transaction at a time.

Any error ends the term and throws its memory away. The next term starts again from what Kafka holds.
"""

import asyncio
import contextlib
from datetime import UTC, datetime

import structlog

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import Partition
from turnlog.events.log.catalog import CatalogShard
from turnlog.events.log.dispatch import read_open_questions
from turnlog.events.log.position import read_position
from turnlog.events.log.presence import agents_of
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Tasks, together
from turnlog.events.writer.batch import Batch
from turnlog.events.writer.budget import TopicBudget, Troubles, share_of
from turnlog.events.writer.commit import Committer
from turnlog.events.writer.flows import Job
from turnlog.events.writer.intake import Intake, resume
from turnlog.events.writer.machine import Machine
from turnlog.events.writer.mover import Mover
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.pending import Item
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.requests import Seal

_TRIM_SECONDS = 10.0
_PRESENCE_SECONDS = 1.0
_REMOVALS_AT_ONCE = 200

log = structlog.get_logger("turnlog.writer")


class ShardWriter:
    """Joins one shard's machine to Kafka. Keep one while the shard is ours, and `run` it once for each term."""

    def __init__(self, store: Store, shard: int, options: WriterOptions, stop: asyncio.Event) -> None:
        self._store = store
        self._shard = shard
        self._options = options
        self._stop = stop
        self._troubles = Troubles()
        self._catalog = CatalogShard(store.cluster, Partition(store.topics.catalog, shard), store.archive, store.shards)

    async def run(self, outage: Outage) -> None:
        """Returns when told to stop."""
        transactions = await Transactions.open(self._store.cluster, self._store.topics.transactional_id(self._shard))
        await self._take_over(transactions)
        log.debug("took over a shard", shard=self._shard, position=self._committed.oldest)
        try:
            chores = (self._remove_retired(), self._trim_inbox(), self._watch_agents(), self._wake_at_stop())
            await together(self._work(outage), self._intake.read(), *chores)
        finally:
            await self._jobs.cancel()

    async def _take_over(self, transactions: Transactions) -> None:
        store, shard, options = self._store, self._shard, self._options
        # A broker that was frozen while another took its place would still answer as the leader.
        store.cluster.forget_leaders()
        positions, archive = Partition(store.topics.positions, shard), Partition(store.topics.archive, shard)
        positions_end, archive_end = await store.cluster.ends([positions, archive])
        self._committed = await read_position(store, shard)
        pending = await resume(store, shard, self._committed)
        await self._catalog.take_over()
        if not self._catalog.offset and (self._committed.live or self._committed.parked):
            # Going on would take every conversation for new, and remove its topic as an orphan.
            raise Unavailable(f"{store.topics.catalog} is empty, though this store has conversations; was it deleted?")
        questions, questions_end = await read_open_questions(store, shard)

        self._budget = TopicBudget(share_of(options.live_topics, shard, store.shards), self._troubles)
        self._budget.retiring.update(self._committed.retiring)
        batch = Batch(store.topics, shard, options, archive_end, self._catalog.offset)
        # The first batch writes to all that was read here, which proves that none of it was read short.
        batch.expected |= {positions: positions_end, Partition(store.topics.questions, shard): questions_end}
        placement = Placement(store.topics, self._budget, batch, self._committed.parked)
        self._machine = Machine(
            shard, store.shards, store.layout, options, self._catalog, placement, pending, questions.values()
        )
        self._machine.set_served(agents_of(await store.presence.alive(_PRESENCE_SECONDS)))
        self._intake = Intake(store, shard, pending, options.registry, self._add)
        self._mover = Mover(store, shard, self._catalog, options.registry)
        self._committer = Committer(store, shard, transactions, self._catalog, placement)
        self._jobs = Tasks()
        self._failure: Exception | None = None
        self._woken, self._retired = asyncio.Event(), asyncio.Event()

    async def _work(self, outage: Outage) -> None:
        while not self._stop.is_set():
            self._woken.clear()
            if self._failure:
                raise self._failure
            batch, position = self._machine.step(datetime.now(UTC), self._committed, self._mover.holdup)
            self._intake.note_step()
            # Submissions that only wait are not worth a transaction: a successor reads them again anyway.
            if batch or not position.says_the_same_as(self._committed):
                await self._committer.commit(batch, position)
                self._committed = position
                outage.over()
                if position.retiring:
                    self._retired.set()
            await self._start(self._machine.flows.take_jobs())
            if seconds := self._machine.seconds_to_next_step:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._woken.wait()
            else:
                await asyncio.sleep(0)

    def _add(self, item: Item) -> None:
        self._machine.add(item)
        self._woken.set()

    async def _start(self, jobs: list[Job]) -> None:
        seals = {job: job.request.slot for job in jobs if isinstance(job.request, Seal)}
        for job in jobs:
            if job not in seals:
                self._jobs.start(self._perform(job))
        # A seal is a transaction too, so it is made here, between the others.
        await self._committer.seal(list(seals.values()))
        for job in seals:
            self._machine.flows.deliver(job, None)

    async def _perform(self, job: Job) -> None:
        try:
            self._machine.flows.deliver(job, await self._mover.perform(job.request))
        except Exception as error:
            self._failure = error
        self._woken.set()

    async def _watch_agents(self) -> None:
        while True:
            await asyncio.sleep(_PRESENCE_SECONDS)
            self._machine.set_served(agents_of(await self._store.presence.alive(_PRESENCE_SECONDS / 2)))

    async def _wake_at_stop(self) -> None:
        await self._stop.wait()
        self._woken.set()
        await asyncio.Event().wait()

    async def _remove_retired(self) -> None:
        outage = Outage("removing topics", shard=self._shard)
        while True:
            self._retired.clear()
            # Only what a committed position names: the batch under way may yet fail.
            while topics := [each for each in self._committed.retiring if each in self._budget.retiring][
                :_REMOVALS_AT_ONCE
            ]:
                await outage.outlast(lambda: self._store.admin.delete(topics))
                self._budget.retiring.difference_update(topics)
                self._woken.set()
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
