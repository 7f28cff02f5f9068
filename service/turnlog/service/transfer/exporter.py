"""Writes the logs out. It reads Kafka one conversation after another, and holds no log whole.

A long log can turn out damaged, or be deleted, while it is read. So it waits in a temporary file until it is whole.
"""

import base64
import json
import shutil
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, repeat
from tempfile import SpooledTemporaryFile
from typing import IO

from turnlog.events.domain import codec, items
from turnlog.events.domain.errors import NotFound, UnreadableLog, not_owner
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.memory import without_text
from turnlog.events.domain.memory_rules import holds_only_notes
from turnlog.events.domain.model import Event, Json, NoteErased, NoteWritten
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.events.log import feed
from turnlog.events.log.blobs import Blobs
from turnlog.events.log.entry import DELETED, Entry
from turnlog.events.log.reader import LogPart
from turnlog.events.log.store import Store
from turnlog.projector.queries.selection import Selection
from turnlog.service.transfer.container import MAX_BLOCK_BYTES, container_writer
from turnlog.service.transfer.dialects.shapes import media_part, text_part
from turnlog.service.transfer.model import SETTING_KINDS, DocumentRecord, Setting

_SPOOLED_IN_MEMORY = 4 << 20
_INTERACTIONS_AT_ONCE = 32
_LENGTH_BYTES = 4
_ABOUT = {"conversation_id", "name", "owner", "create_time", "attributes"}
# With no conversation_id, since several lines may come of one conversation.
_ABOUT_A_TURN = {"interaction_id", "owner", "agent", "status", "attributes", "feedback"}
_TURNS_OF_CONTEXT = 10
# With room for the records that share its block of an Avro file.
_LARGEST_PASSAGE = MAX_BLOCK_BYTES - (1 << 20)

Parts = AsyncIterator[LogPart | tuple[Entry, UnreadableLog]]


@dataclass
class Exported:
    conversations: int = 0
    events: int = 0
    deletions: int = 0
    settings: int = 0
    passages: int = 0
    """Of ingested documents."""
    unreadable: list[str] = field(default_factory=list)


async def export(
    store: Store,
    file: IO[bytes],
    form: str,
    owner: str | None,
    conversation_id: str | None,
    on_progress: Callable[[Exported], None],
    selection: Selection | None = None,
    documents: AsyncIterable[DocumentRecord] | None = None,
) -> Exported:
    """`form` is avro, jsonl or openai. Only the first two are backups, and only of everything do they hold settings."""
    report = Exported()
    selection = None if selection is None or selection.is_everything else selection

    def as_line(item: Event | Setting | DocumentRecord) -> None:
        kind = "setting" if isinstance(item, Setting) else "documents"
        fields = codec.to_json(item) if isinstance(item, Event) else {"type": kind, **item._asdict()}
        file.write(json.dumps(fields).encode() + b"\n")

    write, finish = container_writer(file) if form == "avro" else (as_line, file.flush)
    if form != "openai" and owner is None and conversation_id is None and selection is None:
        for key, value in (await store.config.items()).items():
            if key.partition("/")[0] in SETTING_KINDS:
                write(Setting(key, value))
                report.settings += 1
    if documents:
        # First, so that a restored answer is never read while the documents that say who may read it are missing.
        await _write_documents(documents, write, report)
    async with aclosing(_parts(store, owner, conversation_id)) as parts:
        async for first in parts:
            log = _parts_of_log(first, parts)
            try:
                if selection:
                    count = await _write_selected(store, log, selection, file, None if form == "openai" else write)
                elif form == "openai":
                    count = await _write_messages(store, log, file)
                else:
                    count = await _write_events(log, write)
            except UnreadableLog as error:
                report.unreadable.append(str(error))
                continue
            report.conversations += bool(count)
            report.deletions += not count and form != "openai" and selection is None
            report.events += count
            on_progress(report)
    finish()
    return report


async def _write_documents(
    documents: AsyncIterable[DocumentRecord], write: Callable[[DocumentRecord], None], report: Exported
) -> None:
    async for record in documents:
        if len(json.dumps(record.value)) > _LARGEST_PASSAGE:
            limit = f"the size limit for a passage in a backup is {_LARGEST_PASSAGE:,} bytes of JSON"
            report.unreadable.append(f"the passage {record.id[:80]!r} of {record.index_name} is too large: {limit}")
        else:
            write(record)
            report.passages += record.kind == "passage"


async def _parts(
    store: Store, owner: str | None, conversation_id: str | None
) -> AsyncGenerator[LogPart | tuple[Entry, UnreadableLog]]:
    if conversation_id is None:
        for shard in range(store.shards):
            async with aclosing(feed.log_parts(store, shard, owner)) as parts:
                async for part in parts:
                    yield part
        return
    entry = await store.reader.entry(conversation_id)
    if owner not in (None, entry.owner):
        raise not_owner()
    async for part in _log_of(store, entry):
        yield part


async def _log_of(store: Store, entry: Entry) -> AsyncIterator[LogPart]:
    async for events in store.reader.pages(entry.conversation_id):
        yield LogPart(entry, events, is_last=False)
    yield LogPart(entry, [], is_last=True)


async def _parts_of_log(part: LogPart | tuple[Entry, UnreadableLog], others: Parts) -> AsyncIterator[LogPart]:
    """The parts of the one log that begins with `part`."""
    while isinstance(part, LogPart):
        yield part
        if part.is_last:
            return
        part = await anext(others)
    raise part[1]


async def _write_events(log: AsyncIterator[LogPart], write: Callable[[Event], None]) -> int:
    """How many events it had. Of a deleted conversation only the deletion is written, and it counts as none."""
    count, erased = 0, set[int]()
    with SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
        async for part in log:
            if part.entry.state == DELETED:
                write(part.events[-1])
                return 0
            count += len(part.events)
            erased.update(event.note_number for event in part.events if isinstance(event, NoteErased))
            if part.is_last:
                for event in chain(_spooled(spool), part.events):
                    write(without_text(event) if isinstance(event, NoteWritten) and event.number in erased else event)
            else:
                for value in map(codec.encode, part.events):
                    spool.write(len(value).to_bytes(_LENGTH_BYTES) + value)
    return count


def _spooled(spool: IO[bytes]) -> Iterator[Event]:
    spool.seek(0)
    while length := spool.read(_LENGTH_BYTES):
        yield codec.decode_event(spool.read(int.from_bytes(length)))


async def _write_messages(store: Store, log: AsyncIterator[LogPart], file: IO[bytes]) -> int:
    """How many events it had. A deleted conversation has none, and is left out."""
    head, last_events = await _folded(log)
    if head is None or holds_only_notes(head):
        return 0
    about = head.conversation().model_dump(mode="json", include=_ABOUT)
    with SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
        try:
            with _line_of_messages(spool, about) as add:
                async for interaction in _interactions(store, head, last_events):
                    add(await _whole_messages(store, interaction))
        except NotFound:
            return 0
        spool.seek(0)
        shutil.copyfileobj(spool, file)
    return head.version


async def _write_selected(
    store: Store,
    log: AsyncIterator[LogPart],
    selection: Selection,
    file: IO[bytes],
    write: Callable[[Event], None] | None,
) -> int:
    """How many events it had, or 0 if no turn is selected. With `write` it writes those, else a line a turn."""
    head, last_events = await _folded(log)
    if head is None:
        return 0
    recent: deque[Interaction] = deque(maxlen=_TURNS_OF_CONTEXT + 1)
    try:
        with SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
            async for interaction in _interactions(store, head, last_events):
                recent.append(interaction)
                if selection.matches(interaction):
                    if write:
                        return await _write_events(
                            _log_of(store, await store.reader.entry(head.conversation_id)), write
                        )
                    with _line_of_messages(spool, interaction.model_dump(mode="json", include=_ABOUT_A_TURN)) as add:
                        for turn in recent:
                            add(await _whole_messages(store, turn))
            count = head.version if spool.tell() else 0
            spool.seek(0)
            shutil.copyfileobj(spool, file)
            return count
    except NotFound:
        return 0


@contextmanager
def _line_of_messages(file: IO[bytes], about: dict[str, Json]) -> Iterator[Callable[[list[items.Item]], None]]:
    """Gives a function that adds messages to the line, which is never held whole."""
    separators = chain([""], repeat(", "))
    file.write(json.dumps(about | {"messages": []}).removesuffix("]}").encode())
    yield lambda messages: file.writelines((next(separators) + json.dumps(each)).encode() for each in messages)
    file.write(b"]}\n")


async def _whole_messages(store: Store, interaction: Interaction) -> list[items.Item]:
    """With their large values in place, and a question's attachments as parts of its message."""
    blobs = Blobs(store.reader)
    messages = list(items.of(await blobs.whole(interaction)))
    place = next((place for place, each in enumerate(messages) if each.get("role") == "user"), None)
    if not interaction.attachments:
        return messages
    said = (messages[place].get("content") if place is not None else None) or []
    parts = [
        text_part(each) if isinstance(each, str) else each for each in (said if isinstance(said, list) else [said])
    ]
    for each in interaction.attachments:
        blob = await blobs.get(interaction.conversation_id, each.attachment_id) if each.attachment_id else None
        parts.append(
            media_part(each.media_type, base64.b64encode(blob.content).decode() if blob else each.url, each.name)
        )
    if place is None:
        return [{"role": "user", "content": parts}, *messages]
    messages[place] = messages[place] | {"content": parts}
    return messages


async def _folded(log: AsyncIterator[LogPart]) -> tuple[Head | None, list[Event]]:
    """Its head, or None if it is deleted, and the events of its last part."""
    head, events = None, list[Event]()
    async for part in log:
        if part.entry.state == DELETED:
            return None, []
        head, events = advance(head or Head(part.entry.conversation_id), part.events), part.events
    return head, events


async def _interactions(store: Store, head: Head, last_events: list[Event]) -> AsyncIterator[Interaction]:
    numbers = head.visible()
    if len(last_events) == head.version:
        # The whole log came in one part, as most do, so nothing is read again.
        folded: dict[int, Interaction] = {}
        for event in last_events:
            apply(folded, event)
        for number in numbers:
            yield folded[number]
        return
    for start in range(0, len(numbers), _INTERACTIONS_AT_ONCE):
        for interaction in await store.reader.interactions(head, numbers[start : start + _INTERACTIONS_AT_ONCE]):
            yield interaction
