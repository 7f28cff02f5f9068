"""A range of one conversation's encoded events, from exactly where its entry says that they are."""

import asyncio
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from turnlog.events.domain import codec
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.model import Event
from turnlog.events.domain.names import slug
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, PAGE_BYTES, Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition, TopicMissing
from turnlog.events.log import segments
from turnlog.events.log.archive import Archive
from turnlog.events.log.entry import LIVE, Entry
from turnlog.events.log.topics import Topics, shard_of
from turnlog.events.tasks import Recent

RANGE_EVENTS = 256
RANGE_BYTES = 256 << 10
"""A range takes no further event once it is this large."""
EVENTS_BETWEEN_YIELDS = 16

_NEAR = 64
_NEAR_AMONG_LARGE = 3
_NO_CEILING = 1 << 62
_BYTES_PER_EVENT = 700
_PROBE_BYTES = 4 << 10
_TOPICS_MARKED = 10_000
_MARKS_KEPT = 3


class Range(NamedTuple):
    values: list[bytes]
    is_last: bool
    """Nothing that was acknowledged before the read comes after it."""
    end: int = 0
    """For the last range of a topic: the offset at which the topic ended."""


class Mark(NamedTuple):
    """From this offset of a topic on, the next event has this number."""

    number: int
    offset: int


def decode(conversation_id: str, values: Sequence[bytes], after: int) -> list[Event]:
    """The events that follow number `after`. Stops at anything unknown or out of place; it never skips."""
    events = []
    for number, value in enumerate(values, after + 1):
        try:
            event = codec.decode_event(value)
        except codec.Undecodable as error:
            raise _undecodable(conversation_id, number, error) from error
        if event.number != number or event.conversation_id != conversation_id:
            found = f"{slug(event.conversation_id)}.{event.number}"
            raise UnreadableLog(f"the log of {slug(conversation_id)} has {found} where event {number} belongs")
        events.append(event)
    return events


async def decode_gently(conversation_id: str, values: Sequence[bytes], after: int) -> list[Event]:
    """Like `decode`, letting other work run in between."""
    events = decode(conversation_id, values[:EVENTS_BETWEEN_YIELDS], after)
    while len(events) < len(values):
        await asyncio.sleep(0)
        events += decode(
            conversation_id, values[len(events) : len(events) + EVENTS_BETWEEN_YIELDS], after + len(events)
        )
    return events


def _undecodable(conversation_id: str, number: int, error: codec.Undecodable) -> UnreadableLog:
    advice = "; upgrade turnlog" if error.code == "unknown_schema" else ""
    return UnreadableLog(f"event {number} of {slug(conversation_id)}: {error.reason}{advice}")


def _number_of(entry: Entry, value: bytes | None, expected: int) -> int:
    try:
        return codec.number_of(value or b"")
    except codec.Undecodable as error:
        raise _undecodable(entry.conversation_id, expected, error) from error


class Ranges:
    """Finds events by number in a topic or in the archive. It raises `UnreadableLog` if they have moved."""

    def __init__(self, cluster: Cluster, topics: Topics, archive: Archive, shards: int) -> None:
        self._cluster = cluster
        self._topics = topics
        self._archive = archive
        self._shards = shards
        self._marks: Recent[str, tuple[Mark, ...]] = Recent(_TOPICS_MARKED)
        self._firsts: Recent[tuple[str, tuple[int, ...]], tuple[int, ...]] = Recent(100_000)

    async def read(
        self, entry: Entry, after: int, limit: int, *, patience: float = NEW_TOPIC_PATIENCE, read_ahead: bool = False
    ) -> Range:
        """Up to `limit` events past a number. Unless it is the last, a range has at least one."""
        if entry.state == LIVE:
            topic = self._topics.conversation(entry.conversation_id, entry.generation)
            try:
                found = await self._from_topic(entry, Partition(topic), after, limit, patience)
            except TopicMissing as error:
                raise UnreadableLog(f"the topic {topic} is missing") from error
            except OffsetExpired as error:
                raise UnreadableLog(f"the topic {topic} has lost records; check its retention") from error
        else:
            found = await self._from_archive(entry, after, limit, read_ahead)
        for number, value in enumerate(found.values, after + 1):
            if (actual := _number_of(entry, value, number)) != number:
                name = slug(entry.conversation_id)
                raise UnreadableLog(f"the log of {name} has {name}.{actual} where event {number} belongs")
        return found

    async def firsts(self, entry: Entry) -> tuple[int, ...]:
        """The first number of each segment. Where the first release parked the log, they have to be counted."""
        if len(entry.firsts) == len(entry.chunks):
            return entry.firsts
        if len(entry.chunks) == 1:
            return (1,)
        if (firsts := self._firsts.get((entry.conversation_id, entry.chunks))) is None:
            firsts = (1,)
            for place in range(len(entry.chunks) - 1):
                firsts = (*firsts, firsts[-1] + len(await self._segment(entry, place, read_ahead=False)))
            self._firsts.put((entry.conversation_id, entry.chunks), firsts, len(firsts))
        return firsts

    async def _from_archive(self, entry: Entry, after: int, limit: int, read_ahead: bool) -> Range:
        taken = _Taken(min(limit, entry.version - after))
        firsts = await self.firsts(entry) if after < entry.version else ()
        while not taken.is_full:
            wanted = after + len(taken.values) + 1
            place = bisect_right(firsts, wanted) - 1
            values = (await self._segment(entry, place, read_ahead))[wanted - firsts[place] :] if firsts else []
            if not values:
                raise _short(entry, wanted - 1)
            taken.add(values)
        return Range(taken.values, after + len(taken.values) >= entry.version)

    async def _segment(self, entry: Entry, place: int, read_ahead: bool) -> list[bytes]:
        name = entry.conversation_id
        shard, key = shard_of(name, self._shards), segments.segment_key(name, place)
        if (segment := await self._archive.value(shard, entry.chunks[place], key, read_ahead=read_ahead)) is None:
            raise UnreadableLog(f"segment {place} of {slug(name)} is missing from the archive")
        return segments.unpack(segment)

    async def _from_topic(
        self, entry: Entry, where: Partition, after: int, limit: int, patience: float, start: Mark | None = None
    ) -> Range:
        began = reached = start or await self._seek(entry, where, after + 1, patience)
        size = min(PAGE_BYTES, (after + 1 - began.number + limit) * _BYTES_PER_EVENT + _PROBE_BYTES)
        taken, is_last = _Taken(limit), True
        async for fetched in read_to_end(self._cluster, where, began.offset, patience, size=size):
            unwanted = min(len(fetched.records), max(0, after + 1 - reached.number))
            used = unwanted + taken.add([record.value or b"" for record in fetched.records[unwanted:]])
            if used < len(fetched.records):
                reached, is_last = Mark(reached.number + used, fetched.records[used].offset), False
                break
            reached = Mark(reached.number + used, fetched.next_offset)
            if taken.is_full and fetched.next_offset < fetched.end:
                is_last = False
                break
            is_among_large = not taken.values and any(len(each.value or b"") >= RANGE_BYTES for each in fetched.records)
            if is_among_large and (nearer := await self._leap(entry, where, reached, after + 1, patience)) != reached:
                return await self._from_topic(entry, where, after, limit, patience, nearer)
        if is_last and reached.number <= entry.version:
            raise _short(entry, reached.number - 1)
        known = self._marks.get(where.topic) or ()
        self._marks.put(where.topic, tuple(dict.fromkeys((reached, began, *known)))[:_MARKS_KEPT])
        return Range(taken.values, is_last, reached.offset)

    async def _seek(self, entry: Entry, where: Partition, number: int, patience: float) -> Mark:
        """A mark at most a little before this number.

        Transaction markers take offsets too, so no sum gives an event's offset. But they are spread evenly enough
        that a guess between two marks comes close, and each event carries its number, which corrects the guess.
        """
        marks = [Mark(1, entry.start), *(self._marks.get(where.topic) or ())]
        if entry.mark:
            marks.append(Mark(*entry.mark))
        low = max(mark for mark in marks if mark.number <= number)
        high = min((mark for mark in marks if mark.number > number), default=None)
        ceiling = high.offset if high else _NO_CEILING
        while number - low.number > _NEAR and ceiling - low.offset > _NEAR:
            offsets_per_event = (high.offset - low.offset) / (high.number - low.number) if high else 1
            guess = low.offset + max(1, int((number - _NEAR // 2 - low.number) * offsets_per_event))
            if guess >= ceiling - _NEAR // 2:
                guess = (low.offset + ceiling) // 2
            found = await self._probe(entry, where, guess, patience)
            if found and found.number <= number:
                low = found
            else:
                high, ceiling = found, guess
        return low

    async def _leap(self, entry: Entry, where: Partition, low: Mark, number: int, patience: float) -> Mark:
        """A closer mark, for where even a few events are too much to read through, as a blob's chunks are.

        Each event takes at least one offset, so no leap goes too far.
        """
        while (left := number - low.number) > _NEAR_AMONG_LARGE:
            found = await self._probe(entry, where, low.offset + left, patience)
            if not (found and low.number < found.number <= number):
                break
            low = found
        return low

    async def _probe(self, entry: Entry, where: Partition, offset: int, patience: float) -> Mark | None:
        """None past the last event."""
        try:
            async for fetched in read_to_end(self._cluster, where, offset, patience, size=_PROBE_BYTES):
                for record in fetched.records:
                    return Mark(_number_of(entry, record.value, 0), offset)
        except OffsetExpired:
            pass
        return None


class _Taken:
    """The values of a range so far."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self.values: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return len(self.values) >= self._limit or self._size >= RANGE_BYTES

    def add(self, values: Sequence[bytes]) -> int:
        """How many of them it had room for."""
        for count, value in enumerate(values):
            if self.is_full:
                return count
            self.values.append(value)
            self._size += len(value)
        return len(values)


def _short(entry: Entry, found: int) -> UnreadableLog:
    return UnreadableLog(f"{slug(entry.conversation_id)} has {found} of its {entry.version} events")
