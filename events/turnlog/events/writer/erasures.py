"""Deleting many conversations: all of an owner's, or those idle for too long. Both queue ordinary deletions."""

import hashlib
import json
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from turnlog.events.domain.model import ConversationDeleted, ErasureRequested
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.rules import STORE, Policy
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.writer.pending import Item, Pending
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.requests import Flow, LookUp, Pause, Scan

_RECHECK_SECONDS = 0.02
_MOST_UNFINISHED = 200
_LONGEST_BETWEEN_EXPIRIES = 3600


def owner_key(owner: str) -> bytes:
    """In the catalog: when the owner was last erased."""
    return b"o:" + hashlib.sha256(owner.encode()).hexdigest().encode()


def erased_at(record: bytes | None) -> datetime | None:
    return datetime.fromisoformat(json.loads(record)["erased_at"]) if record else None


def _request_key(request: ErasureRequested) -> bytes:
    """In the catalog: the receipt of an erasure that is finished."""
    return b"e:" + hashlib.sha256(json.dumps([request.owner, request.event_id]).encode()).hexdigest().encode()


class Erasures:
    """An erasure stays waiting in the inbox position until its last deletion, so a successor takes it up again."""

    def __init__(
        self, placement: Placement, pending: Pending, policy: Policy, window: timedelta, add: Callable[[Item], None]
    ) -> None:
        self._placement = placement
        self._pending = pending
        self._policy = policy
        self._window = window
        self._add = add
        self._under_way: list[Item] = []

    def any_before(self, item: Item, owner: str) -> bool:
        return any(each.owner == owner and each.offset < item.offset for each in self._under_way)

    def erase_owner(self, item: Item, request: ErasureRequested) -> Flow[None]:
        self._under_way.append(item)
        # A conversation or a fork that is still being made must be made first, or it would be missed.
        earlier = [each for each in self._pending.items() if each.offset < item.offset and self._is_of(each, request)]
        yield from _until_done(earlier)
        # A retry must spare what the owner has written since.
        if finished := (yield from LookUp(_request_key(request))):
            receipt = Receipt.model_validate_json(finished).model_copy(update={"status": "duplicate"})
        else:
            record = json.dumps({"erased_at": (request.occurred_at or self._now()).isoformat()})
            self._placement.batch.add_to_catalog(owner_key(request.owner), record.encode())
            deleted = yield from self._delete_owners(item, request.owner)
            receipt = Receipt(
                status="accepted", event_id=request.event_id, deleted=deleted, erased_by=self._now() + self._window
            )
            self._placement.batch.add_to_catalog(
                _request_key(request), receipt.model_dump_json(exclude_defaults=True).encode()
            )
        self._placement.batch.receipt(item, receipt)
        self._pending.done(item)
        self._under_way.remove(item)

    def expire_idle(self, idle_for: timedelta) -> Flow[None]:
        while True:
            yield from self._expire(self._now() - idle_for)
            yield from Pause(min(_LONGEST_BETWEEN_EXPIRIES, idle_for.total_seconds() / 4))

    def _expire(self, cutoff: datetime) -> Flow[None]:
        scan = Scan(lambda entry: entry.state != DELETED and entry.active_at <= cutoff.timestamp())
        unfinished: list[Item] = []
        while entries := (yield from scan):
            unfinished += [self._delete(entry, "expired", idle_since=cutoff) for entry in entries]
            yield from _until_done(unfinished, _MOST_UNFINISHED)

    def _delete_owners(self, item: Item, owner: str) -> Flow[int]:
        def is_covered(entry: Entry) -> bool:
            if entry.state == DELETED:
                return entry.erased_by == item.offset
            # An offset further than any that was read is one of an inbox that has since been made again.
            began_afterwards = item.offset < entry.born < self._pending.furthest
            return not began_afterwards

        scan = Scan(lambda entry: entry.owner == owner and is_covered(entry), json.dumps(owner).encode())
        unfinished: list[Item] = []
        while entries := (yield from scan):
            remaining = (entry for entry in entries if entry.state != DELETED)
            unfinished += [self._delete(entry, "owner_erased", erasure=item.offset) for entry in remaining]
            yield from _until_done(unfinished, _MOST_UNFINISHED)
        yield from _until_done(unfinished)
        return scan.count

    def _delete(
        self, entry: Entry, reason: str, idle_since: datetime | None = None, erasure: int | None = None
    ) -> Item:
        # An id that a caller had used already would get the deletion refused.
        event_id, name = f"{STORE}-{uuid.uuid4().hex}", entry.conversation_id
        event = ConversationDeleted(conversation_id=name, event_id=event_id, actor=STORE, reason=reason)
        self._add(item := Item(event, name, idle_since=idle_since, erasure=erasure))
        return item

    def _is_of(self, item: Item, request: ErasureRequested) -> bool:
        return (item.owner or self._policy.default_owner) == request.owner

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._placement.now, UTC)


def _until_done(items: list[Item], but_for: int = 0) -> Flow[None]:
    while True:
        items[:] = [item for item in items if not item.is_done]
        if len(items) <= but_for:
            return
        yield from Pause(_RECHECK_SECONDS)
