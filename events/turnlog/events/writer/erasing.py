"""Deleting many conversations: all of an owner's, or those idle for too long. Both queue ordinary deletions."""

import asyncio
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from turnlog.events.domain.model import ConversationDeleted, ErasureRequested, Event
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.rules import STORE, Policy
from turnlog.events.log.catalog import DELETED
from turnlog.events.log.store import Store
from turnlog.events.writer.batch import Batch
from turnlog.events.writer.homes import Homes
from turnlog.events.writer.intake import Intake, Item

_AT_ONCE = 200


@dataclass
class _Erasure:
    item: Item
    owner: str
    remaining: list[str] | None = None
    under_way: list[str] = field(default_factory=list)
    deleted: int = 0


class Erasures:
    """A request stays waiting in the inbox position until its last deletion, so a successor takes it up again."""

    def __init__(self, store: Store, policy: Policy, intake: Intake, homes: Homes) -> None:
        self._store = store
        self._policy = policy
        self._intake = intake
        self._homes = homes
        self._open: list[_Erasure] = []

    def __bool__(self) -> bool:
        return bool(self._open)

    def begin(self, batch: Batch, item: Item, request: ErasureRequested, now: datetime) -> None:
        batch.add(
            self._store.topics.catalog, self._homes.catalog.put_erasure(request.owner, request.occurred_at or now)
        )
        self._open.append(_Erasure(item, request.owner))

    def advance(self, batch: Batch, now: datetime) -> None:
        for erasure in list(self._open):
            if any(conversation_id in self._intake.lines for conversation_id in erasure.under_way):
                continue
            if erasure.remaining is None:
                if self._earlier_submissions_wait(erasure):
                    continue
                entries = self._homes.catalog.entries()
                erasure.remaining = [
                    e.conversation_id for e in entries if e.owner == erasure.owner and e.state != DELETED
                ]
            erasure.under_way, erasure.remaining = erasure.remaining[:_AT_ONCE], erasure.remaining[_AT_ONCE:]
            erasure.deleted += len(erasure.under_way)
            for conversation_id in erasure.under_way:
                self._intake.add(_deletion(conversation_id, "owner_erased"))
            if not erasure.under_way:
                self._finish(batch, erasure, now)

    def _earlier_submissions_wait(self, erasure: _Erasure) -> bool:
        """A conversation or a fork that is still being made must be made first, or it would be missed."""
        assert erasure.item.record
        return any(
            item.record
            and item.record.offset < erasure.item.record.offset
            and isinstance(item.content, Event)
            and (item.content.owner or self._policy.default_owner) == erasure.owner
            for line in self._intake.lines.values()
            for item in line
        )

    def _finish(self, batch: Batch, erasure: _Erasure, now: datetime) -> None:
        erased_by, event_id = now + self._store.layout.erasure_window, erasure.item.content.event_id
        batch.receipt(
            erasure.item, Receipt(status="accepted", event_id=event_id, deleted=erasure.deleted, erased_by=erased_by)
        )
        self._intake.done(erasure.item)
        self._open.remove(erasure)

    async def queue_expired(self, idle_for: timedelta, now: datetime) -> None:
        cutoff = now - idle_for
        for count, entry in enumerate(self._homes.catalog.entries()):
            if entry.state != DELETED and entry.active_at <= cutoff.timestamp():
                while len(self._intake.lines) > 5 * _AT_ONCE:
                    await asyncio.sleep(0.1)
                self._intake.add(_deletion(entry.conversation_id, "expired", cutoff))
            if count % 1000 == 0:
                await asyncio.sleep(0)


def _deletion(conversation_id: str, reason: str, idle_since: datetime | None = None) -> Item:
    # An id that a caller had used already would get the deletion refused.
    event_id = f"{STORE}-{uuid.uuid4().hex}"
    event = ConversationDeleted(conversation_id=conversation_id, event_id=event_id, actor=STORE, reason=reason)
    return Item(event, conversation_id, idle_since=idle_since)
