"""The one way to follow a conversation: its log up to the end, and then each event as it comes."""

import asyncio
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from functools import partial

from turnlog.events.domain import codec
from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.model import ConversationDeleted, Event, QuestionCancelled
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.rules import DELETED_REASON, STORE
from turnlog.events.kafka.types import Record
from turnlog.events.log.catalog import Catalog
from turnlog.events.log.entry import Entry
from turnlog.events.log.listener import Listener
from turnlog.events.log.reader import Reader
from turnlog.events.log.registry import single_object
from turnlog.events.log.topics import shard_of
from turnlog.events.tasks import Outage

_HELD_BYTES = 64 << 10
_PAGE_EVENTS = 64
_DELETION = "turnlog.ConversationDeleted"


def deletion_of(entry: Entry) -> ConversationDeleted:
    """A deleted conversation has no log. This stands for it in a replay."""
    at = datetime.fromtimestamp(entry.active_at, UTC)
    return ConversationDeleted(
        conversation_id=entry.conversation_id,
        event_id=f"{STORE}-deleted",
        number=entry.version,
        owner=entry.owner,
        actor=STORE,
        occurred_at=at,
        recorded_at=at,
    )


def ends_a_conversation(event: Event) -> bool:
    """Only these are shown of a deleted conversation. The other copies that a shared topic still holds stay unread."""
    closes_a_question = isinstance(event, QuestionCancelled) and event.actor == STORE and event.reason == DELETED_REASON
    return closes_a_question or isinstance(event, ConversationDeleted)


class _Mailbox:
    """A follower's next few events. One that falls behind loses them and reads the log, so it costs no memory."""

    def __init__(self, woken: asyncio.Event) -> None:
        self._woken = woken
        self._records: list[Record] = []
        self._size = 0
        self.has_missed_some = True

    def put(self, record: Record | None) -> None:
        self._woken.set()
        self._size += len(record.value or b"") if record else 0
        if record is None or self._size > _HELD_BYTES:
            self._records, self._size, self.has_missed_some = [], 0, True
        else:
            self._records.append(record)

    @property
    def has_deletion(self) -> bool:
        return bool(self._records) and self._records[-1].header("ce_type") == _DELETION

    def take(self) -> list[Event]:
        records, self._records, self._size = self._records, [], 0
        try:
            return [codec.decode_event(single_object(record)) for record in records]
        except codec.Undecodable as error:
            raise UnreadableLog(f"the events topic holds what cannot be read: {error.reason}") from error


class Tails:
    """Follows any number of conversations, with one poll of the events topic for each shard."""

    def __init__(self, catalog: Catalog, reader: Reader, events: Listener, shards: int) -> None:
        self._catalog = catalog
        self._reader = reader
        self._events = events
        self._shards = shards

    async def follow(
        self, conversation_id: str, after: int, woken: asyncio.Event | None = None
    ) -> AsyncGenerator[list[Event]]:
        """The events past a number, each once, up to the conversation's deletion. It need not exist yet.

        It waits out outages. An empty page says that there is no more for now; setting `woken` brings another.
        """
        woken, outage = woken or asyncio.Event(), Outage("following a conversation")
        mailbox, shard = _Mailbox(woken), shard_of(conversation_id, self._shards)
        async with self._events.listening(shard, id_bytes(conversation_id), mailbox.put):
            while True:
                woken.clear()
                if mailbox.has_deletion:
                    *before, deletion = filter(ends_a_conversation, mailbox.take())
                    yield [*(event for event in before if event.number > after), deletion]
                    return
                if mailbox.has_missed_some:
                    mailbox.has_missed_some = False
                    events = await outage.outlast(partial(self._from_log, conversation_id, after))
                    mailbox.has_missed_some |= bool(events)
                else:
                    events = [event for event in mailbox.take() if event.number > after]
                    if events and events[0].number != after + 1:
                        mailbox.has_missed_some = True
                        continue
                yield events
                if not events:
                    await woken.wait()
                elif isinstance(events[-1], ConversationDeleted):
                    return
                else:
                    after = events[-1].number

    async def close(self) -> None:
        await self._events.close()

    async def _from_log(self, conversation_id: str, after: int) -> list[Event]:
        try:
            return await self._reader.read(conversation_id, after, _PAGE_EVENTS, _HELD_BYTES)
        except NotFound as error:
            entry = await self._catalog.find(conversation_id) if error.code == "deleted" else None
            return [deletion_of(entry)] if entry else []
