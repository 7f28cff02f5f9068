"""Where a shard's conversations live: making topics, parking, reviving and retiring them.

Making and deleting topics is not fenced. So no topic name is used twice, and a topic is deleted
only after a committed transaction has retired it.
"""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.model import Event
from turnlog.events.domain.state import State
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log import segments as archive
from turnlog.events.log.catalog import DELETED, LIVE, PARKED, Entry
from turnlog.events.log.install import NoRoom
from turnlog.events.log.layout import KEEP_FOREVER
from turnlog.events.log.logs import decode_log
from turnlog.events.log.store import Store
from turnlog.events.log.whole_catalog import CatalogShard
from turnlog.events.writer.batch import Batch

_ACTIVITY_PRECISION = 3600
# Long enough for parking to make room, if anything can be parked.
_ROOM_PATIENCE = 10.0


class History(NamedTuple):
    events: Sequence[Event] = ()
    values: Sequence[bytes] = ()


class _NewTopic(NamedTuple):
    generation: int
    start: int
    history: History


class Homes:
    def __init__(self, store: Store, shard: int, budget: int | None) -> None:
        self._store = store
        self._archive = Partition(store.topics.archive, shard)
        self._budget = None if budget is None else max(1, budget // store.shards)
        self._room: int | None = None
        """The budget while the broker refuses new topics."""
        self._refused_since: float | None = None
        self._read_to: dict[str, int] = {}
        """For topics that were read and not written since: the offset that the next event must get."""
        self._new: dict[str, _NewTopic] = {}
        self.catalog = CatalogShard(store.cluster, Partition(store.topics.catalog, shard))
        self.live: OrderedDict[str, Entry] = OrderedDict()
        """Idlest first."""
        self.parked = 0
        self.retiring: set[str] = set()

    async def load(self, retiring: Iterable[str]) -> None:
        await self.catalog.refresh()
        live = []
        for entry in self.catalog.entries():
            self.parked += entry.state == PARKED
            if entry.state == LIVE:
                live.append(entry)
        self.live.update((entry.conversation_id, entry) for entry in sorted(live, key=lambda entry: entry.active_at))
        self.retiring.update(retiring)

    def entry(self, conversation_id: str) -> Entry | None:
        return self.live.get(conversation_id) or self.catalog.get(conversation_id)

    def topic(self, entry: Entry) -> str:
        return self._store.topics.conversation(entry.conversation_id, entry.generation)

    async def history(self, entry: Entry) -> History:
        values, end = await self._store.logs.values_and_end(entry)
        if end is not None:
            self._read_to[entry.conversation_id] = end
        return History(decode_log(entry.conversation_id, values), values)

    def can_take(self, state: State, events: Sequence[Event]) -> bool:
        """Whether these events can be written now, or `make_topic` must come first."""
        known = state.conversation_id in self.live or state.conversation_id in self._new
        return known or state.deleted or self._goes_to_archive(events)

    @property
    def is_out_of_room(self) -> bool:
        return self._refused_since is not None and time.monotonic() - self._refused_since > _ROOM_PATIENCE

    def _goes_to_archive(self, events: Sequence[Event]) -> bool:
        return self._budget is not None and all(event.copied for event in events)

    async def make_topic(self, conversation_id: str) -> None:
        entry, admin = self.entry(conversation_id), self._store.admin
        history = await self.history(entry) if entry else History()
        generation = entry.generation + 1 if entry else 1
        topic, start = self._store.topics.conversation(conversation_id, generation), 0
        try:
            is_new = await self._store.create_conversation_topic(topic)
        except NoRoom:
            self._refused_since = self._refused_since or time.monotonic()
            if self._budget is not None:
                self._room = min(len(self.live) * 9 // 10, self._budget)
            raise
        self._room = self._refused_since = None
        # This also waits until the topic's leader is ready for it.
        (end,) = await self._store.cluster.ends([Partition(topic)])
        if not is_new:
            # An earlier try made it, or a broker that creates topics on demand did, with its own settings.
            if (await admin.partition_counts([topic])).get(topic, 1) != 1:
                raise UnreadableLog(f"the topic {topic} already exists with several partitions; delete it")
            await admin.ensure_configs({topic: KEEP_FOREVER})
            start = end
        self._new[conversation_id] = _NewTopic(generation, start, history)

    def write(self, batch: Batch, state: State, events: Sequence[Event], messages: list[Outgoing]) -> None:
        """Add events to their conversation's log. `state` is the state after them."""
        conversation_id = state.conversation_id
        entry = self.entry(conversation_id)
        if new := self._new.pop(conversation_id, None):
            messages = [*map(batch.logged, *new.history), *messages]
            self._vacate(batch, entry)
            entry = Entry(conversation_id, state.owner, LIVE, generation=new.generation, start=new.start)
        elif entry is None or entry.state != LIVE:
            self.parked += entry is None
            batch.to_archive[conversation_id].extend(message.value or b"" for message in messages)
            self._put(batch, entry or Entry(conversation_id, state.owner, PARKED), state)
            return
        where = Partition(self.topic(entry))
        batch.outgoing[where].extend(messages)
        if (end := self._read_to.pop(conversation_id, None)) is not None:
            batch.expected[where] = end
        if _seconds(state) - entry.active_at >= _ACTIVITY_PRECISION:
            entry = self._put(batch, entry, state)
        self.live[conversation_id] = entry
        self.live.move_to_end(conversation_id)

    def erase(self, batch: Batch, state: State, *, damaged: bool) -> tuple[str, ...]:
        """Give up a deleted conversation's history. Returns the topics that will go."""
        conversation_id = state.conversation_id
        entry = self.entry(conversation_id) or Entry(conversation_id, state.owner, DELETED)
        self._new.pop(conversation_id, None)
        already = len(batch.retired)
        self._vacate(batch, entry)
        if entry.state == PARKED:
            # A revival that was cut short may have left its copy in the next topic.
            batch.retired.append(self.topic(entry._replace(generation=entry.generation + 1)))
        self._put(batch, entry._replace(state=DELETED, start=0, chunks=(), damaged=damaged), state)
        return tuple(batch.retired[already:])

    def to_park(self, under_way: int, idle: Iterable[str]) -> Iterator[str]:
        budget = self._budget if self._room is None else self._room
        return islice(idle, 0 if budget is None else max(0, len(self.live) - budget - under_way))

    def park(self, batch: Batch, state: State, history: History) -> None:
        entry = self.live[state.conversation_id]
        self._vacate(batch, entry)
        self.parked += 1
        batch.to_archive[state.conversation_id].extend(history.values)
        self._put(batch, entry._replace(state=PARKED, start=0), state)

    def _vacate(self, batch: Batch, entry: Entry | None) -> None:
        if entry and entry.state == LIVE:
            del self.live[entry.conversation_id]
            self._read_to.pop(entry.conversation_id, None)
            batch.retired.append(self.topic(entry))
        elif entry and entry.state == PARKED:
            self.parked -= 1
            batch.to_archive.pop(entry.conversation_id, None)
            for index in range(len(entry.chunks)):
                batch.outgoing[self._archive].append(Outgoing(archive.segment_key(entry.conversation_id, index), None))

    def _put(self, batch: Batch, entry: Entry, state: State) -> Entry:
        entry = batch.entries[entry.conversation_id] = entry._replace(version=state.version, active_at=_seconds(state))
        self.catalog.put(entry)
        return entry

    async def seal(self, batch: Batch, transaction: Transactions) -> None:
        """Finish the catalog's part of a batch. Chunks go first, because their entries hold their offsets."""
        chunks = [
            (conversation_id, Outgoing(archive.segment_key(conversation_id, index), chunk))
            for conversation_id, values in batch.to_archive.items()
            for index, chunk in enumerate(
                map(archive.pack, archive.split(values)), len(batch.entries[conversation_id].chunks)
            )
        ]
        if chunks:
            offsets = await transaction.send({self._archive: [message for _, message in chunks]})
            for (conversation_id, _), offset in zip(chunks, offsets[self._archive], strict=True):
                entry = batch.entries[conversation_id]
                batch.entries[conversation_id] = entry._replace(chunks=(*entry.chunks, offset))
        for entry in batch.entries.values():
            batch.add(self._store.topics.catalog, self.catalog.put(entry))


def _seconds(state: State) -> int:
    return int(state.active_at.timestamp()) if state.active_at else 0
