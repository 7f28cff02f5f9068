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
from turnlog.events.log.catalog import Entry
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.position import NUDGE_HEADER
from turnlog.events.log.topics import Topics
from turnlog.events.writer.intake import ORIGIN_HEADER, Item, record_size
from turnlog.events.writer.options import WriterOptions

_MAX_KEPT_PAYLOAD = 4 << 20
_MAX_KEPT_ENVELOPE = 64 << 10
_MAX_REQUEST_ID = 256


class Batch:
    def __init__(self, topics: Topics, shard: int, options: WriterOptions) -> None:
        self._topics = topics
        self._shard = shard
        self._answers_as_json = options.answers_as_json
        self._registry = options.registry
        self.outgoing: defaultdict[Partition, list[Outgoing]] = defaultdict(list)
        self.entries: dict[str, Entry] = {}
        """Catalog entries that changed."""
        self.to_archive: defaultdict[str, list[bytes]] = defaultdict(list)
        self.expected: dict[Partition, int] = {}
        """Where records must land, if the logs were read whole."""
        self.retired: list[str] = []
        self.accepted: list[m.Event] = []
        self.refusal_codes: list[str] = []

    def __bool__(self) -> bool:
        return bool(self.outgoing or self.entries)

    def add(self, topic: str, message: Outgoing) -> None:
        """To this shard's partition of a fixed topic."""
        self.outgoing[Partition(topic, self._shard)].append(message)

    def logged(self, event: m.Event, value: bytes) -> Outgoing:
        source = f"/{self._topics.prefix}/{slug(event.conversation_id)}"
        return Outgoing(event.conversation_id.encode(), value, codec.headers(event, source))

    def _shared(self, message: Outgoing) -> Outgoing:
        return self._registry.framed(message) if self._registry else message

    def announce(self, events: Sequence[m.Event]) -> list[Outgoing]:
        """Copy accepted events to the shared topics, and return them as their log holds them."""
        messages = [self.logged(event, codec.encode(event)) for event in events]
        self.accepted += events
        for event, message in zip(events, messages, strict=True):
            self.add(self._topics.events, self._shared(message))
            if isinstance(event, m.Outcome) and not event.copied:
                self.add(self._topics.answers, self._answer(event, message))
        return messages

    def _answer(self, outcome: m.Outcome, message: Outgoing) -> Outgoing:
        headers = [
            *message.headers,
            ("question_id", outcome.question_id.encode()),
            ("interaction_id", interaction_id(outcome.conversation_id, outcome.question_number).encode()),
            ("status", m.OUTCOME_STATUS[type(outcome)].encode()),
        ]
        if not self._answers_as_json:
            return self._shared(message._replace(headers=headers))
        headers = [(name, b"application/json" if name == "content-type" else value) for name, value in headers]
        return Outgoing(message.key, json.dumps(codec.to_json(outcome), ensure_ascii=False).encode(), headers)

    def dispatch(self, question: m.QuestionAsked, dispatch: Dispatch) -> None:
        message = self._shared(self.logged(question, codec.encode(question)))
        self.add(self._topics.questions, message._replace(headers=[*message.headers, *dispatch.headers()]))

    def withdraw(self, conversation_id: str) -> None:
        self.add(self._topics.questions, Outgoing(conversation_id.encode(), None))

    def forward(self, item: Item, shard: int, value: bytes | None = None) -> None:
        assert item.record
        headers = [header for header in item.record.headers if header[0] != ORIGIN_HEADER]
        headers.append((ORIGIN_HEADER, item.origin.encode()))
        message = Outgoing(item.record.key, value or item.record.value, headers)
        self.outgoing[Partition(self._topics.inbox, shard)].append(message)

    def receipt(self, item: Item, receipt: Receipt) -> None:
        if item.record:
            request = (item.record.header(REQUEST_HEADER) or "")[:_MAX_REQUEST_ID]
            headers = [(REQUEST_HEADER, request.encode())] if request else []
            value = receipt.model_dump_json(exclude_defaults=True).encode()
            self.add(self._topics.receipts, Outgoing(item.conversation_id.encode(), value, headers))

    def refuse(self, item: Item, refusal: Refusal, *, keep_text: bool = True) -> None:
        if (record := item.record) is None:
            return
        self.refusal_codes.append(refusal.code)
        ids = {"conversation_id": item.conversation_id, "event_id": item.content.event_id}
        self.receipt(item, Receipt(status="refused", code=refusal.code, reason=refusal.reason, **ids))
        payload = record.value or b""
        report = {
            **refusal._asdict(),
            **ids,
            "origin": item.origin,
            "submission": base64.b64encode(payload).decode()
            if keep_text and len(payload) < _MAX_KEPT_PAYLOAD
            else None,
        }
        fits = record_size(record) - len(payload) <= _MAX_KEPT_ENVELOPE
        headers: Headers = [*(record.headers if fits else ()), ("code", refusal.code.encode())]
        self.add(self._topics.rejected, Outgoing(record.key if fits else None, json.dumps(report).encode(), headers))

    def nudge(self) -> None:
        """A segment closes only when something is appended, and text in an open one is never trimmed or compacted."""
        for topic in (self._topics.inbox, self._topics.questions, self._topics.archive):
            self.add(topic, Outgoing(b"", None, [(NUDGE_HEADER, b"1")]))
