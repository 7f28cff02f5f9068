"""Reads a shard of the inbox, and sorts its submissions into one line per conversation."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from turnlog.events.domain import limits
from turnlog.events.domain.model import ErasureRequested, Submission
from turnlog.events.domain.rules import ForkSource, Refusal
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.kafka.types import Partition, Record
from turnlog.events.log.position import NUDGE_HEADER, Position
from turnlog.events.log.registry import Registry, read_submission
from turnlog.events.log.store import Store

ORIGIN_HEADER = "turnlog_origin"
# The largest event takes about 5.5 MB as JSON with every character escaped. Anything larger is not even parsed.
_MAX_RAW_BYTES = 6_000_000
_MAX_HELD_BYTES = 32 << 20
_BYTES_PER_ITEM = 2048
# In one transaction. A burst then passes the roles in a stream, and not as one lump that each waits for in turn.
_CONVERSATIONS_AT_ONCE = 48

log = structlog.get_logger("turnlog.writer")


@dataclass(slots=True, eq=False)
class Item:
    content: Submission | Unreadable
    conversation_id: str
    record: Record | None = None
    """None for what the writer asks of itself."""
    origin: str = ""
    """partition:offset:timestamp of the place in the inbox where it first landed."""
    fork_source: ForkSource | Refusal | None = None
    idle_since: datetime | None = None
    """For an expiry: drop it if the conversation was active after this."""


def record_size(record: Record) -> int:
    return len(record.key or b"") + len(record.value or b"") + sum(len(k) + len(v or b"") for k, v in record.headers)


class Intake:
    def __init__(self, store: Store, shard: int, wake: Callable[[], None], registry: Registry | None) -> None:
        self._store = store
        self._shard = shard
        self._where = Partition(store.topics.inbox, shard)
        self._wake = wake
        self._registry = registry
        self._held: dict[int, int] = {}
        self._held_bytes = 0
        self._room = asyncio.Event()
        self._looked = asyncio.Event()
        self._behind_at: datetime | None = datetime.min.replace(tzinfo=UTC)
        self._resumed = Position()
        self._offset = 0
        self.lines: dict[str, deque[Item]] = {}
        self.touched: dict[str, None] = {}
        """The conversations to look at next, in order."""
        self.strays: list[Item] = []
        """What belongs to another shard, or to no conversation."""

    async def resume(self, position: Position) -> None:
        start, (end,) = await self._store.cluster.start(self._where), await self._store.cluster.ends([self._where])
        if not start <= position.oldest <= position.next <= end:
            log.error("the inbox lost records", shard=self._shard, position=position.oldest, start=start, end=end)
            position = Position(start) if position.next > end else position
        self._resumed, self._offset = position, max(start, position.oldest)

    def position(self) -> tuple[int, tuple[int, ...]]:
        """The next offset, and those below it that are not done."""
        unread = [offset for offset in self._resumed.waiting if offset >= self._offset]
        return max(self._offset, self._resumed.next), (*self._held, *unread)

    def horizon(self, now: datetime) -> datetime:
        """The time up to which the inbox has been read. No deadline passes ahead of an answer that is waiting in it."""
        return now if self._behind_at is None else min(now, self._behind_at)

    @property
    def is_full(self) -> bool:
        return self._held_bytes > _MAX_HELD_BYTES

    async def read(self) -> None:
        waiting = set(self._resumed.waiting)
        while True:
            while self.is_full:
                self._room.clear()
                await self._room.wait()
            wait = LONG_POLL if self._behind_at is None else 0.1
            page = await self._store.cluster.poll(self._where, self._offset, wait)
            if self._registry:
                await self._registry.look_up(page.records)
            for record in page.records:
                if len(self.touched) >= _CONVERSATIONS_AT_ONCE:
                    await self._pause_before(record)
                if record.offset >= self._resumed.next or record.offset in waiting:
                    self._take(record)
            self._offset = page.next_offset
            if page.next_offset >= page.end:
                self._behind_at = None
            elif page.records:
                self._behind_at = page.records[-1].time
            if page.records:
                self._wake()

    async def _pause_before(self, record: Record) -> None:
        self._offset, self._behind_at = record.offset, record.time
        self._looked.clear()
        self._wake()
        await self._looked.wait()

    def take_touched(self) -> dict[str, None]:
        touched, self.touched = self.touched, {}
        self._looked.set()
        return touched

    def add(self, item: Item) -> None:
        self.lines.setdefault(item.conversation_id, deque()).append(item)
        self.touched[item.conversation_id] = None

    def done(self, item: Item) -> None:
        if item.record:
            self._held_bytes -= self._held.pop(item.record.offset)
            self._room.set()

    def _take(self, record: Record) -> None:
        if record.value is None and record.header(NUDGE_HEADER):
            return
        size = record_size(record)
        self._held[record.offset] = size + _BYTES_PER_ITEM
        self._held_bytes += size + _BYTES_PER_ITEM
        origin = record.header(ORIGIN_HEADER) or f"{self._shard}:{record.offset}:{record.timestamp_ms}"
        item = _sorted_out(record, origin[:64], size, self._registry)
        if item.conversation_id and self._store.shard_of(item.conversation_id) == self._shard:
            self.add(item)
        else:
            self.strays.append(item)


def _sorted_out(record: Record, origin: str, size: int, registry: Registry | None) -> Item:
    if size > _MAX_RAW_BYTES:
        reason = f"the event is too large: {size:,} bytes, and the size limit is {limits.MAX_EVENT_BYTES:,}"
        return Item(Unreadable("too_large", reason), "", record, origin)
    content = read_submission(record.value, registry)
    if isinstance(content, Unreadable):
        # The key is the best guess at whose text this is, which matters if that conversation was deleted.
        key = record.key if record.key and len(record.key) <= limits.MAX_ID_BYTES else b""
        return Item(content, content.conversation_id or key.decode(errors="ignore"), record, origin)
    if not content.event_id:
        content = content.model_copy(update={"event_id": f"inbox:{origin}"})
    return Item(content, "" if isinstance(content, ErasureRequested) else content.conversation_id, record, origin)
