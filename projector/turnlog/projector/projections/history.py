"""The projection of history: a document for each conversation, and one for each interaction."""

import json
from collections.abc import Iterator
from datetime import UTC
from itertools import islice
from typing import Any

from turnlog.events.domain.head import Head
from turnlog.events.domain.model import Json
from turnlog.events.domain.names import slug
from turnlog.events.domain.transcript import Conversation, Interaction
from turnlog.projector.projections import mappings
from turnlog.projector.projections.mappings import CONVERSATIONS, HAS_SOURCES, INTERACTIONS
from turnlog.projector.projections.projection import Change, Document, Projection, tombstone

_MOST_TERMS = 200
LONGEST_TERM = 1024

_dump = json.JSONEncoder(separators=(",", ":")).encode


class HistoryProjection(Projection):
    """What listing, history and search by words read."""

    name = "projector"
    version = mappings.VERSION
    kinds = (CONVERSATIONS, INTERACTIONS)
    progress_kind = "progress"
    summary_kind = CONVERSATIONS

    def documents(self, change: Change) -> list[Document]:
        name = slug(change.conversation_id)
        documents = [
            Document(INTERACTIONS, item.interaction_id, item.version, _source(item, **_usage(item, change)))
            if item
            else tombstone(INTERACTIONS, f"{name}.{number}")
            for number, item in change.interactions.items()
        ]
        if change.head:
            documents.append(_conversation_document(name, change.head))
        return documents

    async def index_body(self, kind: str) -> dict[str, Any]:
        return mappings.index_body(kind)


HISTORY = HistoryProjection()


def _conversation_document(name: str, head: Head) -> Document:
    if head.deleted:
        return tombstone(CONVERSATIONS, name)
    # `queries.conversations` pages by the times of activity.
    groups = {"groups": head.groups} if head.groups else {}
    notes = {mappings.NOTES: [each.number for each in head.memory.notes]} if head.memory.notes else {}
    source = _source(head.conversation(), active_at=head.activity[-1], recent_activity=head.activity, **groups, **notes)
    return Document(CONVERSATIONS, name, head.version, source)


def _usage(item: Interaction, change: Change) -> dict[str, Any]:
    """A fork's copies have no rows, since their tokens were spent once, in the original."""
    if not item.spending or (change.forked_at and item.time < change.forked_at):
        return {}
    shared = {"owner": item.owner, "day": item.time.astimezone(UTC).date().isoformat()}
    return {mappings.USAGE_ROWS: [spend.__dict__ | shared for spend in item.spending]}


def _source(item: Conversation | Interaction, **more: Any) -> bytes:
    source = item.__pydantic_serializer__.to_json(item, exclude_none=True)
    if isinstance(item, Interaction):
        more |= {name: len(getattr(item, field)) for field, name in mappings.LENGTHS.items()}
        if item.sources:
            more[HAS_SOURCES] = True
    if item.attributes:
        more["attribute_terms"] = indexed_terms(item.attributes)
    return source[:-1] + b"," + _dump(more)[1:].encode() if more else source


def attribute_term(path: str, value: Json) -> str:
    """Attributes can be any JSON, which no mapping fits. They are found by terms such as `user.plan=pro`."""
    return f"{path}={value if isinstance(value, str) else _dump(value)}"


def indexed_terms(attributes: Json) -> list[str]:
    return list(islice((term for term in attribute_terms(attributes) if len(term) <= LONGEST_TERM), _MOST_TERMS))


def attribute_terms(value: Json, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from attribute_terms(part, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for part in value:
            yield from attribute_terms(part, path)
    else:
        yield attribute_term(path, value)


def conversation_from(source: dict[str, Any]) -> Conversation:
    return Conversation.model_validate({name: source[name] for name in source.keys() & Conversation.model_fields})


def interaction_from(source: dict[str, Any]) -> Interaction:
    return Interaction.model_validate({name: source[name] for name in source.keys() & Interaction.model_fields})
