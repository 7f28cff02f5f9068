"""From a file to parcels. The format is told by the content, never by the name."""

import gzip
import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, cast

from turnlog.events.domain import limits, submissions
from turnlog.events.domain.model import BlobStored, ConversationDeleted, Event, Json, Submission
from turnlog.events.domain.rules import STORE, digest
from turnlog.service.transfer import bundles, container, messages
from turnlog.service.transfer.assets import Assets
from turnlog.service.transfer.dialects import records
from turnlog.service.transfer.dialects.shapes import quoted
from turnlog.service.transfer.json_values import Extent, Value, json_values
from turnlog.service.transfer.model import BadRecord, DocumentRecord, Item, Packer, Parcel, Setting, parcels_of

Found = tuple[str, Submission | Item]

_EVENTS_KEPT, _BYTES_KEPT = 1000, 8 << 20
_ENCODING_ADVICE = "; if the file is in another encoding, give --encoding"
_canonical = json.JSONEncoder(sort_keys=True).encode


class _Source:
    """One file, zip file or folder that is being read."""

    def __init__(self, owner: str, encoding: str | None, on_progress: Callable[[float], None]) -> None:
        self._owner = owner
        self._encoding = encoding
        self._on_progress = on_progress
        self._copies = Counter[str]()
        self._assets: Assets | None = None

    def file(self, file: io.BufferedReader) -> Iterator[Item]:
        with _or_bad("the file") as bad:
            if file.peek(4).startswith(bundles.ZIP_MAGICS):
                with bundles.zip_bundle(file) as bundle:
                    yield from self.bundle(bundle)
            else:
                size = _size_of(file)
                for item in self._contents(file, ""):
                    self._on_progress(file.tell() / size if size and not file.closed else 0)
                    yield item
        yield from bad

    def bundle(self, bundle: bundles.Bundle) -> Iterator[Item]:
        names, self._assets = bundle.conversation_files(), Assets(bundle)
        done, total = 0, max(1, sum(bundle.sizes[name] for name in names))
        for name in names:
            with _or_bad(name) as bad, bundle.open(name) as member:
                for item in self._contents(cast(io.BufferedReader, member), f"{name}, "):
                    self._on_progress((done + (bundle.sizes[name] if member.closed else member.tell())) / total)
                    yield item
            yield from bad
            done += bundle.sizes[name]

    def _contents(self, file: io.BufferedReader, within: str) -> Iterator[Item]:
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = io.BufferedReader(cast(io.RawIOBase, gzip.open(file)))  # noqa: SIM115
        if not (head := file.peek(4)[:4]):
            raise limits.Invalid("it is empty")
        if head in bundles.ZIP_MAGICS:
            raise limits.Invalid("it is a zip file within another packed file; unpack the outer one")
        if head == container.MAGIC:
            return _parcels(container.read_container(file))
        # Bytes that do not decode become lone surrogates, so that only their own record is refused.
        text = io.TextIOWrapper(file, self._encoding or json.detect_encoding(head), "surrogateescape")
        return _parcels(self._from_json(text, within))

    def _from_json(self, text: IO[str], within: str) -> Iterator[Found]:
        for each in _with_messages_joined(json_values(text)):
            where = f"{within}line {each.line}{_id_of(each.value)}"
            try:
                if each.error:
                    raise limits.Invalid(each.error)
                for item in _items(where, each.value, self._owner, self._copies, self._assets):
                    yield where, item
            except limits.Invalid as invalid:
                advice = _ENCODING_ADVICE if invalid.code == "invalid_text" else ""
                yield where, BadRecord(where=where, reason=invalid.reason + advice)


def read_file(
    file: io.BufferedReader,
    owner: str,
    encoding: str | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Item]:
    """`owner` is for conversations that name none. Without an `encoding`, text is in one of JSON's own."""
    return _Source(owner, encoding, on_progress).file(file)


def read_folder(
    folder: Path, owner: str, encoding: str | None = None, on_progress: Callable[[float], None] = lambda share: None
) -> Iterator[Item]:
    """As `read_file` reads a zip file of it."""
    with _or_bad("the folder") as bad:
        yield from _Source(owner, encoding, on_progress).bundle(bundles.folder_bundle(folder))
    yield from bad


@contextmanager
def _or_bad(where: str) -> Iterator[list[BadRecord]]:
    """Gives a list that afterwards holds what kept a whole file from being read, if anything did."""
    bad: list[BadRecord] = []
    try:
        yield bad
    except limits.Invalid as invalid:
        bad.append(BadRecord(where=where, reason=invalid.reason))
    except PermissionError as error:
        bad.append(BadRecord(where=where, reason=f"it cannot be read: {error.strerror}"))
    except bundles.READ_ERRORS as error:
        bad.append(BadRecord(where=where, reason=f"it is cut short or damaged: {error}"))


def _size_of(file: io.BufferedReader) -> int:
    if not file.seekable():
        return 0
    start, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    return size


def _id_of(record: Json) -> str:
    """For formats whose files are often one long line."""
    is_named = isinstance(record, dict) and ("mapping" in record or "conversations" in record or "title" in record)
    return f" (id {quoted(name)})" if is_named and (name := messages.id_in(record)) else ""


def _with_messages_joined(values: Iterable[Value]) -> Iterator[Value]:
    """Bare messages, in one array or one to a line, are gathered into conversations."""
    for array, group in groupby(values, lambda each: each.array):
        bare: list[Json] = []
        first_line, extent = 0, Extent()
        for each in group:
            if records.is_message(each.value):
                bare.append(each.value)
                first_line, extent = first_line or each.line, extent.plus(each.extent)
                if extent.excess:
                    problem = f"the bare messages from here on are one conversation, which is {extent.excess}"
                    yield Value(first_line, error=f"{problem}; nothing after line {each.line} was read")
                    return
            else:
                yield each._replace(value={"messages": each.value}) if isinstance(each.value, list) else each
        for conversation in records.conversations_of(bare):
            yield Value(first_line, conversation, array=array)


def _items(
    where: str, record: Json, owner: str, copies: Counter[str], assets: Assets | None
) -> Iterable[Submission | Item]:
    if not isinstance(record, dict):
        raise limits.Invalid("it is not a JSON object")
    if record.get("type") == "setting" and isinstance(record.get("key"), str):
        return [Setting(record["key"], record.get("value"))]
    if record.get("type") == "documents" and not records.is_conversation(record):
        return [DocumentRecord(**{name: record.get(name, "") for name in DocumentRecord._fields}).checked()]
    if "type" in record and not records.is_conversation(record):
        # A question that the store asked has no text, which only a copy may lack.
        return [submissions.from_json(record | {"copied": True} if record.get("actor") == STORE else record)]
    record = records.in_openai_dialect(record)
    limits.check_json("the record", record)
    _check_lengths(record)
    name = messages.id_in(record) or _name_from_content(record, owner, copies)
    # A conversation goes in whole or not at all, so all of it is checked first. A long one is then made again.
    make_events = partial(messages.events_of, record, name, owner, assets.filled if assets else list)
    return parcels_of((where, event) for event in _kept_if_short(make_events()) or make_events())


def _check_lengths(record: dict[str, Json]) -> None:
    """Refuse a field that no event can hold, before copies of it are made."""
    for key, value in record.items():
        if key not in messages.MESSAGE_KEYS and (length := messages.characters(value)) > limits.MAX_EVENT_BYTES:
            limit = f"the size limit for a conversation's fields is {limits.MAX_EVENT_BYTES:,} bytes"
            raise limits.Invalid(f"the field {quoted(key)} is too large: {length:,} characters, and {limit}")


def _kept_if_short(events: Iterable[Event]) -> list[Event] | None:
    """Checks them all. Raises `limits.Invalid`."""
    kept: list[Event] | None = []
    size = 0
    for event in events:
        submissions.checked(event)
        size += len(event.content) if isinstance(event, BlobStored) else messages.characters(event.__dict__)
        if kept is not None and len(kept) < _EVENTS_KEPT and size <= _BYTES_KEPT:
            kept.append(event)
        else:
            kept = None
    return kept


def _name_from_content(record: dict[str, Json], owner: str, copies: Counter[str]) -> str:
    """So that a second run finds the same conversation. Equal records stay apart."""
    hashed = hashlib.sha256()
    for piece in _pieces([owner, record], depth=3):
        hashed.update(piece.encode())
    content = hashed.hexdigest()[:24]
    copies[content] += 1
    return f"import-{content}" + (f"-{copies[content]}" if copies[content] > 1 else "")


def _pieces(value: Json, depth: int) -> Iterator[str]:
    """The text of `json.dumps(value, sort_keys=True)`, a message at a time: its escapes can be 12 times the source."""
    if depth and isinstance(value, list):
        yield "["
        for place, item in enumerate(value):
            yield ", " if place else ""
            yield from _pieces(item, depth - 1)
        yield "]"
    elif depth and isinstance(value, dict):
        yield "{"
        for place, key in enumerate(sorted(value)):
            yield f"{', ' if place else ''}{_canonical(key)}: "
            yield from _pieces(value[key], depth - 1)
        yield "}"
    else:
        yield _canonical(value)


def _parcels(found: Iterable[Found]) -> Iterator[Item]:
    """An export holds each conversation's events together."""
    packer = Packer()
    for where, item in found:
        if isinstance(item, Event):
            yield from packer.add(where, _as_copy(item))
        elif isinstance(item, Parcel):
            yield from packer.finish()
            yield item
        elif isinstance(item, Setting | DocumentRecord | BadRecord):
            yield item
        else:
            yield BadRecord(where=where, reason="a request to erase an owner is not imported")
    yield from packer.finish()


def _as_copy(event: Event) -> Event:
    # The version keeps a backup from being woven into a conversation that has gone another way.
    expected = event.number - 1 if event.number and not isinstance(event, ConversationDeleted) else None
    event_id = event.event_id or f"imported-{digest(event).hex()}"
    return event.model_copy(update={"copied": True, "expected_version": expected, "event_id": event_id})
