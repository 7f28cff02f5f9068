"""From a file to parcels. The format is told by the content, never by the name."""

import codecs
import gzip
import hashlib
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO, cast

from turnlog.events.domain import limits, submissions
from turnlog.events.domain.model import ConversationDeleted, Event, Json, Submission
from turnlog.events.domain.state import digest
from turnlog.service.transfer import container, messages
from turnlog.service.transfer.json_values import Value, json_values
from turnlog.service.transfer.model import BadRecord, Item, Parcel, Setting

Found = tuple[str, Submission | Item]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_file(file: io.BufferedReader, owner: str) -> Iterator[Item]:
    """`owner` is for conversations that name none."""
    try:
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = io.BufferedReader(cast(io.RawIOBase, gzip.open(file)))  # noqa: SIM115
        if not (head := file.peek(4)):
            yield BadRecord(where="the file", reason="it is empty")
        found = container.read_container(file) if head.startswith(container.MAGIC) else _from_json(file, head, owner)
        yield from _parcels(found)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        yield BadRecord(where="the file", reason=f"it is cut short or damaged: {error}")


def _from_json(file: IO[bytes], head: bytes, owner: str) -> Iterator[Found]:
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), json.detect_encoding(head[:4]))
    # Bytes that are not UTF-8 become lone surrogates, so that only their own record is refused.
    text = io.TextIOWrapper(file, encoding, "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass")
    copies = Counter[str]()
    for line, record, error, _ in _with_messages_joined(json_values(text)):
        where = f"line {line}"
        try:
            yield where, BadRecord(where=where, reason=error) if error else _item(where, record, owner, copies)
        except limits.Invalid as invalid:
            advice = "; is the file in another encoding?" if invalid.code == "invalid_text" else ""
            yield where, BadRecord(where=where, reason=invalid.reason + advice)


def _with_messages_joined(values: Iterable[Value]) -> Iterator[Value]:
    """Bare messages, in one array or one to a line, are one conversation."""
    for array, group in groupby(values, lambda each: each.array):
        bare: list[Value] = []
        for each in group:
            if isinstance(each.value, dict) and "role" in each.value:
                bare.append(each)
            else:
                yield each._replace(value={"messages": each.value}) if isinstance(each.value, list) else each
        if bare:
            yield Value(bare[0].line, {"messages": [each.value for each in bare]}, array=array)


def _item(where: str, record: Json, owner: str, copies: Counter[str]) -> Submission | Item:
    if not isinstance(record, dict):
        raise limits.Invalid("it is not a JSON object")
    if record.get("type") == "setting" and isinstance(record.get("key"), str):
        return Setting(record["key"], record.get("value"))
    if "type" in record and not any(key in record for key in messages.MESSAGE_KEYS):
        return submissions.from_json(record)
    limits.check_json("the record", record)
    # Made of the content, so that a second run finds the same conversation. Equal records stay apart.
    content = hashlib.sha256(json.dumps([owner, record], sort_keys=True).encode()).hexdigest()[:24]
    copies[content] += 1
    name = f"import-{content}" + (f"-{copies[content]}" if copies[content] > 1 else "")
    events = messages.events_of(record, name, owner)
    for event in events:
        submissions.checked(event)
    return Parcel([(where, event) for event in events])


def _parcels(found: Iterable[Found]) -> Iterator[Item]:
    """An export holds each conversation's events together."""
    events: list[tuple[str, Event]] = []
    for where, item in found:
        if isinstance(item, Event):
            if events and events[0][1].conversation_id != item.conversation_id:
                yield Parcel(events)
                events = []
            # The version keeps a backup from being woven into a conversation that has gone another way.
            expected = item.number - 1 if item.number and not isinstance(item, ConversationDeleted) else None
            event_id = item.event_id or f"imported-{digest(item).hex()}"
            events.append(
                (where, item.model_copy(update={"copied": True, "expected_version": expected, "event_id": event_id}))
            )
        elif isinstance(item, Parcel | Setting | BadRecord):
            yield item
        else:
            yield BadRecord(where=where, reason="a request to erase an owner is not imported")
    if events:
        yield Parcel(events)
