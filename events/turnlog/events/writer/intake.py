"""Reads a shard of the inbox, and turns each record into an item for the machine."""

import asyncio
from collections.abc import Callable

import structlog

from turnlog.events.domain import limits
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import ErasureRequested
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.kafka.types import Outgoing, Partition, Record
from turnlog.events.log.poller import poll
from turnlog.events.log.position import NUDGE_HEADER, Position
from turnlog.events.log.registry import Registry, read_submission
from turnlog.events.log.store import Store
from turnlog.events.writer.pending import ORIGIN_HEADER, Item, Pending, record_size

# The largest event takes about 5.5 MB as JSON with every character escaped. Anything larger is not even parsed.
_MAX_RAW_BYTES = 6_000_000
# In one transaction. A burst then passes the roles in a stream, and not as one lump that each waits for in turn.
_CONVERSATIONS_AT_ONCE = 48
_ITEMS_AT_ONCE = 256

log = structlog.get_logger("turnlog.writer")


async def resume(store: Store, shard: int, position: Position) -> Pending:
    where = Partition(store.topics.inbox, shard)
    start, (end,) = await store.cluster.start(where), await store.cluster.ends([where])
    if end < position.next:
        # Only a write tells an inbox that has lost records from a deposed broker's short answer.
        end = await store.sender.send(where, Outgoing(b"", None, [(NUDGE_HEADER, b"1")]))
    if not start <= position.oldest <= position.next <= end:
        log.error("the inbox lost records", shard=shard, position=position.oldest, start=start, end=end)
        position = Position(start) if position.next > end else position
    return Pending(position, max(start, position.oldest))


class Intake:
    """Feeds the machine from the inbox, a transaction's worth at a time."""

    def __init__(
        self, store: Store, shard: int, pending: Pending, registry: Registry | None, add: Callable[[Item], None]
    ) -> None:
        self._cluster = store.cluster
        self._where = Partition(store.topics.inbox, shard)
        self._pending = pending
        self._registry = registry
        self._add = add
        self._stepped = asyncio.Event()
        self._untaken: list[str] = []

    def note_step(self) -> None:
        """The machine has taken all that was added."""
        self._untaken.clear()
        self._stepped.set()

    async def read(self) -> None:
        pending = self._pending
        async for polled in poll(self._cluster, self._where, pending.offset, None):
            if polled.is_gap:
                raise Unavailable(f"{self._where.topic} no longer holds the offset {pending.offset}")
            if self._registry:
                await self._registry.look_up(polled.records)
            for record in polled.records:
                while pending.is_full or self._has_enough():
                    pending.offset, pending.behind_at = record.offset, record.time
                    self._stepped.clear()
                    await self._stepped.wait()
                if not pending.was_done(record.offset) and not (record.value is None and record.header(NUDGE_HEADER)):
                    self._add(item := item_of(record, self._where.number, self._registry))
                    self._untaken.append(item.conversation_id)
            pending.offset = polled.next_offset
            if polled.is_at_end:
                pending.behind_at = None
            elif polled.records:
                pending.behind_at = polled.records[-1].time

    def _has_enough(self) -> bool:
        count = len(self._untaken)
        return count >= _ITEMS_AT_ONCE or (
            count >= _CONVERSATIONS_AT_ONCE and len(set(self._untaken)) >= _CONVERSATIONS_AT_ONCE
        )


def item_of(record: Record, shard: int, registry: Registry | None) -> Item:
    origin = (record.header(ORIGIN_HEADER) or f"{shard}:{record.offset}:{record.timestamp_ms}")[:64]
    if (size := record_size(record)) > _MAX_RAW_BYTES:
        reason = f"the event is too large: {size:,} bytes, and the size limit is {limits.MAX_EVENT_BYTES:,}"
        return Item(Unreadable("too_large", reason), "", record, origin)
    content = read_submission(record.value, registry)
    if isinstance(content, Unreadable):
        # The key is the best guess at whose text this is, which matters if that conversation was deleted.
        key = record.key if record.key and len(record.key) <= limits.MAX_ID_BYTES else b""
        return Item(content, content.conversation_id or key.decode(errors="ignore"), record, origin)
    if not content.event_id:
        content = content.model_copy(update={"event_id": f"inbox:{origin}"})
    conversation_id = "" if isinstance(content, ErasureRequested) else content.conversation_id
    return Item(content, conversation_id, record, origin, content.owner)
