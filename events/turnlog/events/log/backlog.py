"""What is waiting in a store: submissions for the writer, events for a projection, questions for agents."""

import json
import time
from collections import Counter
from datetime import datetime
from functools import partial
from typing import NamedTuple

from turnlog.events.domain.model import Frozen
from turnlog.events.kafka.partitions import Table, read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition
from turnlog.events.log.dispatch import Dispatch, OpenQuestions
from turnlog.events.log.position import NUDGE_HEADER, read_position
from turnlog.events.log.store import Store

_REJECTIONS_LOOKED_AT = 200


class Waiting(NamedTuple):
    """What one role has yet to do in one shard."""

    position: int
    """It changes whenever the role moves."""
    records: int = 0
    """An estimate when there are thousands."""
    oldest_seconds: float = 0


class WriterShard(NamedTuple):
    waiting: Waiting
    holdup: str
    live_topics: int
    parked_conversations: int
    open_questions: dict[str, int] | None
    """By agent, waiting ones included. None from a writer of the first release."""


class Rejection(Frozen, extra="ignore"):
    time: datetime
    conversation_id: str = ""
    code: str
    reason: str


class Backlog:
    """Looks at how far the roles have come. Keep one: of the questions it reads only what is new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._questions = [OpenQuestions() for _ in range(store.shards)]
        self._tables = [
            Table(store.cluster, where, questions.apply, questions.clear)
            for where, questions in zip(store.partitions(store.topics.questions), self._questions, strict=True)
        ]

    async def writer(self, shard: int) -> WriterShard:
        position = await read_position(self._store, shard)
        unread = await self._waiting(Partition(self._store.topics.inbox, shard), position.next)
        waiting = unread._replace(records=unread.records + len(position.waiting))
        return WriterShard(waiting, position.holdup, position.live, position.parked, position.open_questions)

    async def projection(self, shard: int, position: int) -> Waiting:
        return await self._waiting(Partition(self._store.topics.events, shard), position)

    async def dispatches(self) -> list[Dispatch]:
        """The questions whose turn has come, oldest first: at most one for each conversation."""
        for table in self._tables:
            await table.refresh()
        return sorted((each for shard in self._questions for each in shard.values()), key=lambda each: each.since_ms)

    async def open_questions(self) -> Counter[str]:
        """By agent, waiting ones included."""
        dispatches, total = await self.dispatches(), Counter[str]()
        for shard in range(self._store.shards):
            counted = (await read_position(self._store, shard)).open_questions or {}
            dispatched = Counter(d.agent for d in dispatches if self._store.shard_of(d.conversation_id) == shard)
            total += Counter(counted) | dispatched
        return total

    async def rejections(self) -> list[Rejection]:
        """The last hundred or so of each shard, newest first."""
        cluster, found = self._store.cluster, []
        for where in self._store.partitions(self._store.topics.rejected):
            start, (end,) = await cluster.start(where), await cluster.ends([where])
            async for fetched in read_to_end(cluster, where, max(start, end - _REJECTIONS_LOOKED_AT)):
                found += [Rejection(time=record.time, **json.loads(record.value or b"")) for record in fetched.records]
        return sorted(found, key=lambda rejection: rejection.time, reverse=True)

    async def _waiting(self, where: Partition, offset: int) -> Waiting:
        fetch = partial(self._store.cluster.fetch, where)
        try:
            fetched = await fetch(offset)
        except OffsetExpired:
            fetched = await fetch(await self._store.cluster.start(where))
        if not (records := [record for record in fetched.records if record.header(NUDGE_HEADER) is None]):
            return Waiting(offset)
        age = max(0, time.time() - records[0].timestamp_ms / 1000)
        return Waiting(offset, len(records) + fetched.end - fetched.next_offset, age)
