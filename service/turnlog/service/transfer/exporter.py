"""Writes the logs out. It reads only Kafka, one conversation after another."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import IO

from turnlog.events.domain import codec
from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.model import ConversationDeleted, Event, Json
from turnlog.events.domain.transcript import transcribe
from turnlog.events.log import feed
from turnlog.events.log.reader import LogPart
from turnlog.events.log.store import Store
from turnlog.service.transfer.container import container_writer
from turnlog.service.transfer.messages import messages_of
from turnlog.service.transfer.model import SETTING_KINDS, Setting


@dataclass
class Exported:
    conversations: int = 0
    events: int = 0
    deletions: int = 0
    settings: int = 0
    unreadable: list[str] = field(default_factory=list)


async def export(
    store: Store,
    file: IO[bytes],
    form: str,
    owner: str | None,
    conversation_id: str | None,
    on_progress: Callable[[Exported], None],
) -> Exported:
    """`form` is avro, jsonl or openai. Only the first two are backups, and only of everything do they hold settings."""
    report = Exported()

    def line(value: Json) -> None:
        file.write(json.dumps(value).encode() + b"\n")

    def as_line(item: Event | Setting) -> None:
        line({"type": "setting", **item._asdict()} if isinstance(item, Setting) else codec.to_json(item))

    write, finish = container_writer(file) if form == "avro" else (as_line, file.flush)
    if form != "openai" and owner is None and conversation_id is None:
        for key, value in (await store.config.items()).items():
            if key.partition("/")[0] in SETTING_KINDS:
                write(Setting(key, value))
                report.settings += 1
    async for events in _logs(store, owner, conversation_id):
        if isinstance(events, UnreadableLog):
            report.unreadable.append(str(events))
            continue
        is_deleted = isinstance(events[0], ConversationDeleted)
        if form != "openai":
            for event in events:
                write(event)
            report.deletions += is_deleted
        elif not is_deleted:
            line(_as_messages(events))
        report.conversations += not is_deleted
        report.events += 0 if is_deleted else len(events)
        on_progress(report)
    finish()
    return report


async def _logs(
    store: Store, owner: str | None, conversation_id: str | None
) -> AsyncIterator[Sequence[Event] | UnreadableLog]:
    if conversation_id is not None:
        log = await store.logs.read(conversation_id)
        if owner not in (None, log[0].owner):
            raise NotFound("not_owner", "the conversation belongs to another owner")
        yield log
        return
    for shard in range(store.shards):
        async with aclosing(feed.log_parts(store, shard, owner)) as parts:
            log = []
            async for part in parts:
                if not isinstance(part, LogPart):
                    log = []
                    yield part[1]
                elif (log := log + part.events) and part.is_last:
                    yield log
                    log = []


def _as_messages(events: Sequence[Event]) -> Json:
    transcript = transcribe(events)
    assert transcript.conversation
    about = transcript.conversation.model_dump(
        mode="json", include={"conversation_id", "name", "owner", "create_time", "attributes"}
    )
    return about | {"messages": [message for item in transcript.interactions() for message in messages_of(item)]}
