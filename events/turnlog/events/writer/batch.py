"""The records of one transaction, gathered without I/O."""

import base64
import json
from collections import defaultdict
from collections.abc import Sequence

from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.names import interaction_id, slug
from turnlog.events.domain.receipts import REQUEST_HEADER, Receipt
from turnlog.events.domain.rules import Refusal
from turnlog.events.kafka.types import Headers, Outgoing, Partition
from turnlog.events.log.catalog import Stored
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.position import NUDGE_HEADER
from turnlog.events.log.topics import Topics
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.pending import ORIGIN_HEADER, Item, record_size

# The marker that ends a transaction takes one offset in each partition that it wrote.
MARKER = 1
_MAX_KEPT_PAYLOAD = 4 << 20
_MAX_KEPT_ENVELOPE = 64 << 10
_MAX_REQUEST_ID = 256


def log_record(topics: Topics, event: m.Event, value: bytes) -> Outgoing:
    """An event as its conversation's topic holds it."""
    source = f"/{topics.prefix}/{slug(event.conversation_id)}"
    return Outgoing(event.conversation_id.encode(), value, codec.headers(event, source))


class Batch:
    """Everything that one transaction will write.

    Only this writer appends to the shard's archive and catalog, so it knows each record's offset before it is sent.
    """

    def __init__(self, topics: Topics, shard: int, options: WriterOptions, archive_end: int, catalog_end: int) -> None:
        self._topics = topics
        self._shard = shard
        self._options = options
        self._archive = Partition(topics.archive, shard)
        self._catalog = Partition(topics.catalog, shard)
        self._archive_end, self._catalog_end = archive_end, catalog_end
        self._catalog_values: dict[bytes, bytes | None] = {}
        self.outbox: defaultdict[Partition, list[Outgoing]] = defaultdict(list)
        self.expected: dict[Partition, int] = {}
        """Where each partition's first record must land, or the transaction is not committed."""
        self.conversations: dict[str, str] = {}
        """Whose each of the written topics is."""
        self.retired: list[str] = []
        self.accepted: list[m.Event] = []
        self.refusal_codes: list[str] = []
        self.catalog_records: list[Stored] = []
        self.directory_pages: list[tuple[int, int, bytes]] = []

    def __bool__(self) -> bool:
        return bool(self.outbox or self._catalog_values or self.retired)

    def close(self) -> "Batch":
        """Add the catalog's records, of which each key gets only its last. Gives the next batch."""
        for offset, (key, value) in enumerate(self._catalog_values.items(), self._catalog_end):
            self._add_at(self._catalog, self._catalog_end, Outgoing(key, value))
            if value:
                self.catalog_records.append(Stored(offset, key, value))
        return Batch(self._topics, self._shard, self._options, self.end_of(self._archive), self.end_of(self._catalog))

    def end_of(self, where: Partition) -> int:
        """The offset at which the archive or the catalog will end once this is committed."""
        count = len(self.outbox.get(where, ()))
        return (self._archive_end if where == self._archive else self._catalog_end) + count + (MARKER if count else 0)

    def add(self, topic: str, record: Outgoing) -> None:
        """To this shard's partition of a fixed topic."""
        self.outbox[Partition(topic, self._shard)].append(record)

    def add_to_archive(self, key: bytes, value: bytes | None, headers: Headers = ()) -> int:
        """Gives its offset."""
        self._add_at(self._archive, self._archive_end, Outgoing(key, value, headers))
        return self._archive_end + len(self.outbox[self._archive]) - 1

    def add_to_catalog(self, key: bytes, value: bytes | None) -> None:
        self._catalog_values[key] = value

    def add_to_topic(self, conversation_id: str, topic: str, end: int, records: Sequence[Outgoing]) -> int:
        """To a conversation's topic that ends at `end`. Gives where it will end once this is committed."""
        if not records:
            return end
        where = Partition(topic)
        self.conversations[topic] = conversation_id
        self.outbox[where].extend(records)
        return self.expected.setdefault(where, end) + len(self.outbox[where]) + MARKER

    def _add_at(self, where: Partition, end: int, record: Outgoing) -> None:
        self.expected.setdefault(where, end)
        self.outbox[where].append(record)

    def _shared(self, record: Outgoing) -> Outgoing:
        return self._options.registry.framed(record) if self._options.registry else record

    def announce(self, events: Sequence[m.Event]) -> list[Outgoing]:
        """Copy accepted events to the shared topics, and return them as their log holds them."""
        records = [log_record(self._topics, event, codec.encode(event)) for event in events]
        self.accepted += events
        self.announce_copies(records)
        for event, record in zip(events, records, strict=True):
            if isinstance(event, m.Outcome) and not event.copied:
                self.add(self._topics.answers, self._answer(event, record))
        return records

    def announce_copies(self, records: Sequence[Outgoing]) -> None:
        for record in records:
            self.add(self._topics.events, self._shared(record))

    def _answer(self, outcome: m.Outcome, record: Outgoing) -> Outgoing:
        headers = [
            *record.headers,
            ("question_id", outcome.question_id.encode()),
            ("interaction_id", interaction_id(outcome.conversation_id, outcome.question_number).encode()),
            ("status", m.OUTCOME_STATUS[type(outcome)].encode()),
        ]
        if not self._options.answers_as_json:
            return self._shared(record._replace(headers=headers))
        headers = [(name, b"application/json" if name == "content-type" else value) for name, value in headers]
        return Outgoing(record.key, json.dumps(codec.to_json(outcome), ensure_ascii=False).encode(), headers)

    def dispatch(self, question: m.Event, value: bytes, dispatch: Dispatch) -> None:
        record = self._shared(log_record(self._topics, question, value))
        self.add(self._topics.questions, record._replace(headers=[*record.headers, *dispatch.headers()]))

    def withdraw(self, conversation_id: str) -> None:
        self.add(self._topics.questions, Outgoing(conversation_id.encode(), None))

    def forward(self, item: Item, shard: int, value: bytes | None = None) -> None:
        assert item.record
        headers = [header for header in item.record.headers if header[0] != ORIGIN_HEADER]
        headers.append((ORIGIN_HEADER, item.origin.encode()))
        record = Outgoing(item.record.key, value or item.record.value, headers)
        self.outbox[Partition(self._topics.inbox, shard)].append(record)

    def receipt(self, item: Item, receipt: Receipt) -> None:
        if item.record:
            request = (item.record.header(REQUEST_HEADER) or "")[:_MAX_REQUEST_ID]
            headers = [(REQUEST_HEADER, request.encode())] if request else []
            value = receipt.model_dump_json(exclude_defaults=True).encode()
            self.add(self._topics.receipts, Outgoing(item.conversation_id.encode(), value, headers))

    def refuse(self, item: Item, refusal: Refusal, *, keep_text: bool = True) -> None:
        if (record := item.record) is None:
            return
        assert item.content
        self.refusal_codes.append(refusal.code)
        ids = {"conversation_id": item.conversation_id, "event_id": item.content.event_id}
        self.receipt(item, Receipt(status="refused", code=refusal.code, reason=refusal.reason, **ids))
        payload = record.value or b""
        kept = base64.b64encode(payload).decode() if keep_text and len(payload) < _MAX_KEPT_PAYLOAD else None
        report = {**refusal._asdict(), **ids, "origin": item.origin, "submission": kept}
        fits = record_size(record) - len(payload) <= _MAX_KEPT_ENVELOPE
        headers: Headers = [*(record.headers if fits else ()), ("code", refusal.code.encode())]
        self.add(self._topics.rejected, Outgoing(record.key if fits else None, json.dumps(report).encode(), headers))

    def nudge(self) -> None:
        """A log segment closes only when something is appended, and an open one is never trimmed or compacted."""
        headers = [(NUDGE_HEADER, b"1")]
        self.add_to_archive(b"", None, headers)
        self.add_to_catalog(b"", None)
        for topic in (self._topics.inbox, self._topics.questions):
            self.add(topic, Outgoing(b"", None, headers))
