"""Reading a conversation's log, whether it is in its topic or parked in the archive."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence

from turnlog.events import archive, codec
from turnlog.events.catalog import DELETED, LIVE, Catalog, Entry
from turnlog.events.errors import NotFound, UnreadableLog
from turnlog.events.kafka.cluster import NEW_TOPIC_PATIENCE, Cluster
from turnlog.events.kafka.reading import read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition, Record, TopicMissing
from turnlog.events.model import Event
from turnlog.events.names import Topics, shard_of, slug
from turnlog.events.tasks import Recent

_READ_AHEAD = 64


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

    async def read_entry(self, entry: Entry) -> tuple[Entry, list[Event]]:
        """Follows a conversation that is parked, revived or deleted meanwhile. A deleted one has no events."""
        patience = 0.0
        while entry.state != DELETED:
            try:
                return entry, decode_log(entry.conversation_id, await self.values(entry, patience))
            except UnreadableLog:
                latest = await self._catalog.find(entry.conversation_id) or entry
                if latest == entry and patience:
                    raise
                entry, patience = latest, NEW_TOPIC_PATIENCE if latest == entry else 0
        return entry, []

    async def read_many(self, entries: Iterable[Entry]) -> AsyncGenerator[tuple[Entry, list[Event] | UnreadableLog]]:
        """Many logs, in the order given, reading ahead. One that cannot be read does not stop the rest."""

        async def one(entry: Entry) -> tuple[Entry, list[Event] | UnreadableLog]:
            try:
                return await self.read_entry(entry)
            except UnreadableLog as error:
                return entry, error

        ahead: deque[asyncio.Task[tuple[Entry, list[Event] | UnreadableLog]]] = deque()
        try:
            for entry in entries:
                ahead.append(asyncio.create_task(one(entry)))
                # Refilled in bursts, so that the reads travel together.
                while len(ahead) == 2 * _READ_AHEAD:
                    for _ in range(_READ_AHEAD):
                        yield await ahead.popleft()
            while ahead:
                yield await ahead.popleft()
        finally:
            for task in ahead:
                task.cancel()
            await asyncio.gather(*ahead, return_exceptions=True)

    async def values(self, entry: Entry, patience: float = NEW_TOPIC_PATIENCE) -> list[bytes]:
        """The encoded events, from exactly where the entry says."""
        return (await self.values_and_end(entry, patience))[0]

    async def values_and_end(
        self, entry: Entry, patience: float = NEW_TOPIC_PATIENCE
    ) -> tuple[list[bytes], int | None]:
        """With the offset at which its topic was read to end, if it has one."""
        end = None
        if entry.state == LIVE:
            topic = self._topics.conversation(entry.conversation_id, entry.generation)
            values, end = await self.topic_values(topic, entry.start, patience)
        else:
            values = [value for index in range(len(entry.chunks)) for value in await self._chunk(entry, index)]
        if len(values) < entry.version:
            raise UnreadableLog(f"{slug(entry.conversation_id)} has {len(values)} of its {entry.version} events")
        return values, end

    async def topic_values(
        self, topic: str, offset: int, patience: float = NEW_TOPIC_PATIENCE, *, one_page: bool = False
    ) -> tuple[list[bytes], int]:
        """The encoded events from an offset to the end, and the offset to go on from."""
        values: list[bytes] = []
        try:
            async for page in read_to_end(self._cluster, Partition(topic), offset, patience):
                values.extend(record.value or b"" for record in page.records)
                offset = page.next_offset
                if one_page and values:
                    break
        except TopicMissing as error:
            raise UnreadableLog(f"the topic {topic} is missing") from error
        except OffsetExpired as error:
            raise UnreadableLog(f"the topic {topic} has lost records; check its retention") from error
        return values, offset

    async def _chunk(self, entry: Entry, index: int) -> Iterable[bytes]:
        shard, offset = shard_of(entry.conversation_id, self._shards), entry.chunks[index]
        async with self._archive_locks[shard]:
            if (chunk := self._chunks.get((shard, offset))) is None:
                chunk = await self._fetch_chunks(shard, offset)
        if chunk is None or chunk.value is None or chunk.key != archive.chunk_key(entry.conversation_id, index):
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
