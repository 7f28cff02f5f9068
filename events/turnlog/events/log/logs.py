"""Reading a conversation's log, whether it is in its topic or parked in the archive."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from math import inf

from turnlog.events.domain import codec
from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.model import Event
from turnlog.events.domain.names import slug
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition, Record, TopicMissing
from turnlog.events.log import segments as archive
from turnlog.events.log.catalog import DELETED, LIVE, Catalog, Entry
from turnlog.events.log.topics import Topics, shard_of
from turnlog.events.tasks import Recent, stop_all

_READ_AHEAD = 64
_LONGEST_READ_AHEAD = 256 << 10

Read = tuple[Entry, list[Event] | UnreadableLog]


class _TooLong(Exception):
    """The log has more bytes than the reader would hold."""


def decode_log(conversation_id: str, values: Sequence[bytes], after: int = 0) -> list[Event]:
    """The events that follow number `after`. Stops at anything unknown or out of place; it never skips."""
    events = []
    for number, value in enumerate(values, after + 1):
        try:
            event = codec.decode_event(value)
        except codec.Undecodable as error:
            advice = "; upgrade turnlog" if error.code == "unknown_schema" else ""
            raise UnreadableLog(f"event {number} of {slug(conversation_id)}: {error.reason}{advice}") from error
        if event.number != number or event.conversation_id != conversation_id:
            found = f"{slug(event.conversation_id)}.{event.number}"
            raise UnreadableLog(f"the log of {slug(conversation_id)} has {found} where event {number} belongs")
        events.append(event)
    return events


def existing(entry: Entry | None) -> Entry:
    if entry is None:
        raise NotFound("not_found", "there is no such conversation")
    if entry.state == DELETED:
        raise NotFound("deleted", "the conversation was deleted")
    return entry


class Logs:
    def __init__(self, cluster: Cluster, topics: Topics, shards: int, catalog: Catalog) -> None:
        self._cluster = cluster
        self._topics = topics
        self._shards = shards
        self._catalog = catalog
        # One fetch brings the chunks of many conversations, and a replay wants them next.
        self._chunks: Recent[tuple[int, int], Record] = Recent(8 << 20)
        self._archive_locks = [asyncio.Lock() for _ in range(shards)]

    async def read(self, conversation_id: str) -> list[Event]:
        """Every event that was acknowledged before this call."""
        entry, events = await self.read_entry(existing(await self._catalog.find(conversation_id)))
        existing(entry)
        return events

    async def read_entry(self, entry: Entry, most_bytes: float = inf) -> tuple[Entry, list[Event]]:
        """Follows a conversation that is parked, revived or deleted meanwhile. A deleted one has no events."""
        patience = 0.0
        while entry.state != DELETED:
            try:
                values, _ = await self.values_and_end(entry, patience, most_bytes)
                return entry, decode_log(entry.conversation_id, values)
            except UnreadableLog:
                latest = await self._catalog.find(entry.conversation_id) or entry
                if latest == entry and patience:
                    raise
                entry, patience = latest, NEW_TOPIC_PATIENCE if latest == entry else 0
        return entry, []

    async def read_many(self, entries: Iterable[Entry]) -> AsyncGenerator[Read]:
        """Many logs, in the order given, reading short ones ahead. One that cannot be read does not stop the rest."""

        async def one(entry: Entry, most_bytes: float) -> Read:
            try:
                return await self.read_entry(entry, most_bytes)
            except UnreadableLog as error:
                return entry, error

        async def if_short(entry: Entry) -> Read | Entry:
            try:
                return await one(entry, _LONGEST_READ_AHEAD)
            except _TooLong:
                return entry

        async def take_next() -> Read:
            found = await ahead.popleft()
            return await one(found, inf) if isinstance(found, Entry) else found

        ahead: deque[asyncio.Task[Read | Entry]] = deque()
        try:
            for entry in entries:
                ahead.append(asyncio.create_task(if_short(entry)))
                # Refilled in bursts, so that the reads travel together.
                while len(ahead) == 2 * _READ_AHEAD:
                    for _ in range(_READ_AHEAD):
                        yield await take_next()
            while ahead:
                yield await take_next()
        finally:
            await stop_all(ahead)

    async def values_and_end(
        self, entry: Entry, patience: float = NEW_TOPIC_PATIENCE, most_bytes: float = inf
    ) -> tuple[list[bytes], int | None]:
        """The encoded events, from exactly where the entry says, and the offset at which its topic, if any, ended."""
        end = None
        if entry.state == LIVE:
            topic = self._topics.conversation(entry.conversation_id, entry.generation)
            values, end = await self.topic_values(topic, entry.start, patience, enough_bytes=most_bytes)
        else:
            values = await self._archived_values(entry, most_bytes)
        if sum(map(len, values)) >= most_bytes:
            raise _TooLong
        if len(values) < entry.version:
            raise UnreadableLog(f"{slug(entry.conversation_id)} has {len(values)} of its {entry.version} events")
        return values, end

    async def topic_values(
        self, topic: str, offset: int, patience: float = NEW_TOPIC_PATIENCE, *, enough_bytes: float = inf
    ) -> tuple[list[bytes], int]:
        """The encoded events from an offset to the end, or until a page brings enough, and the offset to go on from."""
        values: list[bytes] = []
        try:
            async for page in read_to_end(self._cluster, Partition(topic), offset, patience):
                values.extend(record.value or b"" for record in page.records)
                offset = page.next_offset
                enough_bytes -= sum(len(record.value or b"") for record in page.records)
                if enough_bytes <= 0:
                    break
        except TopicMissing as error:
            raise UnreadableLog(f"the topic {topic} is missing") from error
        except OffsetExpired as error:
            raise UnreadableLog(f"the topic {topic} has lost records; check its retention") from error
        return values, offset

    async def _archived_values(self, entry: Entry, enough_bytes: float) -> list[bytes]:
        values: list[bytes] = []
        for index in range(len(entry.chunks)):
            chunk = list(await self._chunk(entry, index))
            values += chunk
            enough_bytes -= sum(map(len, chunk))
            if enough_bytes <= 0:
                break
        return values

    async def _chunk(self, entry: Entry, index: int) -> Iterable[bytes]:
        shard, offset = shard_of(entry.conversation_id, self._shards), entry.chunks[index]
        async with self._archive_locks[shard]:
            if (chunk := self._chunks.get((shard, offset))) is None:
                chunk = await self._fetch_chunks(shard, offset)
        if chunk is None or chunk.value is None or chunk.key != archive.segment_key(entry.conversation_id, index):
            raise UnreadableLog(f"chunk {index} of {slug(entry.conversation_id)} is missing from the archive")
        return archive.unpack(chunk.value)

    async def _fetch_chunks(self, shard: int, offset: int) -> Record | None:
        try:
            async for page in read_to_end(self._cluster, Partition(self._topics.archive, shard), offset):
                for record in page.records:
                    self._chunks.put((shard, record.offset), record, len(record.value or b"") + 200)
                break
        except OffsetExpired:
            return None
        return self._chunks.get((shard, offset))
