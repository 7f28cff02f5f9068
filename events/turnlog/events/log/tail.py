"""Reading one conversation's log a little at a time, wherever it moves."""

from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.model import Event
from turnlog.events.log.catalog import DELETED, LIVE
from turnlog.events.log.feed import deletion_of
from turnlog.events.log.logs import decode_log
from turnlog.events.log.store import Store


class LogTail:
    def __init__(self, store: Store, conversation_id: str) -> None:
        self._store = store
        self._conversation_id = conversation_id
        self._topic = ""
        self._offset = self._number_at_offset = 0
        self.version = 0

    async def more(self) -> list[Event]:
        """The next events, or none at the log's end. A deleted conversation gives just its deletion."""
        store, name = self._store, self._conversation_id
        if (entry := await store.catalog.find(name)) is None:
            return []
        events = None
        if entry.state == LIVE:
            if (topic := store.topics.conversation(name, entry.generation)) != self._topic:
                self._topic, self._offset, self._number_at_offset = topic, entry.start, 0
            events = await self._from_topic()
        if events is None:
            if entry.state not in (LIVE, DELETED) and entry.version <= self.version:
                return []
            entry, whole = await store.logs.read_entry(entry)
            events = [deletion_of(entry)] if entry.state == DELETED else whole[self.version :]
        self.version = events[-1].number if events else self.version
        return events

    async def _from_topic(self) -> list[Event] | None:
        """None if the topic has gone meanwhile."""
        while True:
            try:
                values, offset = await self._store.logs.topic_values(self._topic, self._offset, 0, enough_bytes=1)
            except UnreadableLog:
                return None
            known = self.version - self._number_at_offset
            self._offset, self._number_at_offset = offset, self._number_at_offset + len(values)
            if not values or known < len(values):
                return decode_log(self._conversation_id, values[max(known, 0) :], self.version) if known >= 0 else None
