"""OpenAI's chat messages as interactions. Pure.

A turn runs from one user message to the next. Its messages are kept whole, so they come out as they went in.
"""

from collections.abc import Callable, Iterator
from typing import Any

from turnlog.events.domain import codec, limits, overflow
from turnlog.events.domain.items import KEPT, Item, label_for, said_in
from turnlog.events.domain.model import BlobStored, ConversationCreated, Event, InteractionRecorded, Json
from turnlog.events.domain.submissions import validated
from turnlog.service.transfer import blanks
from turnlog.service.transfer.model import time_in

MESSAGE_KEYS = ("messages", "traj", "conversation")
_NO_KNOWN_FORMAT = (
    "it is neither an event of a turnlog export nor an object with a list of `messages`, "
    "ShareGPT's `conversations` or ChatGPT's `mapping`"
)
_TIMES = ("create_time", "created_at", "created", "timestamp")
# In characters, each of which may be escaped in `details` and repeated in the text. Most turns are spared an encoding.
_SURELY_FITS = limits.MAX_EVENT_BYTES // 32
_ROLES = ("user", "assistant", "system", "developer", "tool", "function")
_OURS = ("conversation_id", "name", "owner", "create_time", "attributes")


def id_in(record: dict[str, Json]) -> str:
    return _first_text(record, "conversation_id", "id")


def events_of(
    record: dict[str, Json],
    conversation_id: str,
    default_owner: str,
    with_files: Callable[[list[Item]], list[Item]] = list,
) -> Iterator[Event]:
    """`with_files` gives a turn the files that it only points to. Raises `limits.Invalid`."""
    key = next((name for name in MESSAGE_KEYS if isinstance(record.get(name), list)), None)
    if key is None:
        raise limits.Invalid(_NO_KNOWN_FORMAT)
    for number, message in enumerate(record[key], 1):
        if not isinstance(message, dict) or not isinstance(message.get("role", message.get("type")), str):
            raise limits.Invalid(f"message {number} is not an object with a role")
        if message.get("role", "user") not in _ROLES:
            raise limits.Invalid(f"the role of message {number} is none of {', '.join(_ROLES)}")
    for fields in (record, *record[key]):
        if unread := [name for name in _TIMES if fields.get(name) and not time_in(fields, name)]:
            raise limits.Invalid(f"{unread[0]} is neither an ISO 8601 time nor seconds since 1970")
    common: dict[str, Any] = {
        "conversation_id": conversation_id,
        "owner": _first_text(record, "owner", "user") or default_owner,
        "copied": True,
    }
    began = time_in(record, *_TIMES) or next(filter(None, (time_in(each, *_TIMES) for each in record[key])), None)
    attributes = record.get("attributes")
    if others := {name: value for name, value in record.items() if name not in (key, *_OURS)}:
        attributes = others if attributes is None else others | {"attributes": attributes}
    created = {"event_id": "imported", "name": _first_text(record, "name", "title"), "attributes": attributes}
    yield validated(ConversationCreated, common | created | {"occurred_at": began})
    stored_chunks: set[str] = set()
    for number, turn in enumerate(_turns(record[key]), 1):
        blanks.check(turn, number)
        time = next(filter(None, (time_in(each, *_TIMES) for each in turn)), began)
        fields = {"event_id": f"imported-{number}", "occurred_at": time, **said_in(turn)}
        try:
            event, chunks = _fitted(common | fields, with_files(turn))
        except limits.Invalid as invalid:
            raise limits.Invalid(f"turn {number}: {invalid.reason}", invalid.code) from None
        for chunk in chunks:
            if chunk.event_id not in stored_chunks:
                stored_chunks.add(chunk.event_id)
                yield chunk.model_copy(update={"copied": True, "occurred_at": time})
        yield event


def _fitted(fields: dict[str, Any], turn: list[Item]) -> tuple[InteractionRecorded, list[BlobStored]]:
    """A turn that fits in `details` goes there, as it always has, so a file that was imported before adds nothing."""
    if (length := characters(turn)) <= limits.MAX_EVENT_BYTES:
        event = validated(InteractionRecorded, fields | {"details": {KEPT: turn}})
        if length <= _SURELY_FITS or len(codec.encode(event)) <= limits.MAX_EVENT_BYTES:
            return event, []
    return overflow.fitted(validated(InteractionRecorded, fields | {"extensions": label_for(turn)}))


def characters(value: Json) -> int:
    """Fewer than the bytes that it takes in an event, and counted without making a copy of it."""
    if isinstance(value, dict):
        return sum(map(len, value)) + sum(map(characters, value.values()))
    if isinstance(value, list):
        return sum(map(characters, value))
    return len(value) if isinstance(value, str) else 1


def _first_text(record: dict[str, Json], *names: str) -> str:
    return next((str(value) for value in map(record.get, names) if type(value) in (str, int) and value != ""), "")


def _turns(messages: list[dict[str, Json]]) -> Iterator[list[dict[str, Json]]]:
    turn: list[dict[str, Json]] = []
    has_user = False
    for message in messages:
        if message.get("role") == "user":
            if has_user:
                yield turn
                turn = []
            has_user = True
        turn.append(message)
    if turn:
        yield turn
