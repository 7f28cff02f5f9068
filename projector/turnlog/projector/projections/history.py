"""From events to documents and back. Pure, so that a replay gives the same documents."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from turnlog.events.domain.codec import microseconds
from turnlog.events.domain.model import Event, Json
from turnlog.events.domain.names import interaction_id, slug
from turnlog.events.domain.transcript import Conversation, Draft, Interaction, Transcript
from turnlog.projector.projections.mappings import CONVERSATIONS, HIDDEN, INTERACTIONS

TOMBSTONE = json.dumps({HIDDEN: True}).encode()
_FINAL_VERSION = 1 << 62
_RECENT_ACTIVITY = 16
_MOST_TERMS = 200
_LONGEST_TERM = 1024

_dump = json.JSONEncoder(separators=(",", ":")).encode


class Document(NamedTuple):
    kind: str
    id: str
    version: int
    """OpenSearch keeps the highest, so writing twice or out of order changes nothing."""
    source: bytes


class View(NamedTuple):
    """What the projector knows of one conversation."""

    transcript: Transcript = Transcript()
    activity: tuple[int, ...] = ()
    """When it began, and its latest times of activity. `queries.conversations` pages by them."""


def project(view: View, events: Iterable[Event], written: int = 0) -> tuple[View, list[Document]]:
    """The view after these events, and the documents that changed with those numbered above `written`."""
    draft, activity = Draft(view.transcript), view.activity
    changed: set[int] = set()
    for event in events:
        numbers = draft.add(event)
        if event.number > written:
            changed.update(numbers)
        if (time := microseconds(draft.update_time)) not in activity[-1:]:
            activity = (*activity[:1], *activity[1:][-_RECENT_ACTIVITY:], time)
    transcript = draft.transcript()
    if (conversation := transcript.conversation) is None:
        return view, []
    documents = [
        _interaction_document(transcript.visible[number])
        if number in transcript.visible
        else _tombstone(conversation.conversation_id, number)
        for number in sorted(changed)
    ]
    source = _source(conversation, active_at=activity[-1], recent_activity=activity)
    documents.append(Document(CONVERSATIONS, slug(conversation.conversation_id), conversation.version, source))
    return View(transcript, activity), documents


def erase(conversation_id: str, version: int) -> list[Document]:
    """Tombstones for every document that a conversation of this many events could have had."""
    interactions = [_tombstone(conversation_id, number) for number in range(2, version)]
    return [*interactions, Document(CONVERSATIONS, slug(conversation_id), _FINAL_VERSION, TOMBSTONE)]


def _tombstone(conversation_id: str, number: int) -> Document:
    return Document(INTERACTIONS, interaction_id(conversation_id, number), _FINAL_VERSION, TOMBSTONE)


def _interaction_document(interaction: Interaction) -> Document:
    return Document(INTERACTIONS, interaction.interaction_id, interaction.version, _source(interaction))


def _source(item: Conversation | Interaction, **more: Any) -> bytes:
    source = item.__pydantic_serializer__.to_json(item, exclude_none=True)
    if item.attributes:
        terms = (term for term in _terms("", item.attributes) if len(term) <= _LONGEST_TERM)
        more["attribute_terms"] = list(islice(terms, _MOST_TERMS))
    return source[:-1] + b"," + _dump(more)[1:].encode() if more else source


def attribute_term(path: str, value: Json) -> str:
    """Attributes can be any JSON, which no mapping fits. They are found by terms such as `user.plan=pro`."""
    return f"{path}={value if isinstance(value, str) else _dump(value)}"


def _terms(path: str, value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _terms(f"{path}.{key}" if path else key, part)
    elif isinstance(value, list):
        for part in value:
            yield from _terms(path, part)
    else:
        yield attribute_term(path, value)


def conversation_from(source: dict[str, Any]) -> Conversation:
    return Conversation.model_validate({name: source[name] for name in source.keys() & Conversation.model_fields})


def interaction_from(source: dict[str, Any]) -> Interaction:
    return Interaction.model_validate({name: source[name] for name in source.keys() & Interaction.model_fields})
