"""What a projection is: a pure function from a conversation's changes to documents, and the shape of their indices."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from turnlog.events.domain.head import Head
from turnlog.events.domain.transcript import Interaction

# A tombstone holds nothing but this flag. It outranks a late write for ever, which a delete does for a minute.
HIDDEN = "hidden"
TOMBSTONE = json.dumps({HIDDEN: True}).encode()
FINAL_VERSION = 1 << 62
VISIBLE = {"bool": {"must_not": {"term": {HIDDEN: True}}}}


class Change(NamedTuple):
    """Some of what has become of one conversation. A large change comes in several parts."""

    conversation_id: str
    interactions: Mapping[int, Interaction | None]
    """By number, as they now stand. None: it was retracted, cleared or deleted, or the number never began one."""
    head: Head | None = None
    """The conversation itself. Only the last part has it."""
    since: int = 0
    """The indices already show the events up to this number."""
    forked_at: datetime | None = None
    """As the conversation's head has it, for the parts that come without that."""


class Document(NamedTuple):
    """One document, as a projection wants it stored."""

    kind: str
    id: str
    """The conversation's slug, alone or before a dot."""
    version: int
    """The number of the last event that changed it. The highest is kept, so a repeat or a late write does no harm."""
    source: bytes
    """JSON with `conversation_id` and, for an interaction, `number`; or `TOMBSTONE`. Empty removes the document."""
    model_input: str = ""
    """Text from which `Projection.complete` makes the rest of the source."""

    @property
    def slug(self) -> str:
        return self.id.partition(".")[0]


class RefusedDocument(NamedTuple):
    """A document that sending again will not get stored."""

    document: Document
    cause: str


def tombstone(kind: str, document_id: str) -> Document:
    return Document(kind, document_id, FINAL_VERSION, TOMBSTONE)


class Projection(ABC):
    """Says what some indices hold. The runner follows, replays, rebuilds, verifies and mends them."""

    name: str
    """Names the group in which projectors share its shards."""
    version: int
    """Raise it with any change to the documents or the indices. Projectors then rebuild."""
    kinds: tuple[str, ...]
    """Each names an index of documents, and its alias `PREFIX-KIND`."""
    progress_kind: str
    """Names the index in which the runner keeps its own notes."""
    summary_kind: str | None = None
    """The kind, if any, with one document for each conversation: its id is the slug, and its version the head's."""
    model_fields: tuple[str, ...] = ()
    """The fields that `complete` adds. They are not compared with the logs, but what they were made from is."""
    relatives: tuple[str, str] | None = None
    """A wildcard and an exact pattern for indices that this projection replaces, without the store's prefix."""

    @abstractmethod
    def documents(self, change: Change) -> list[Document]:
        """Pure, so that a replay gives the same documents."""

    @abstractmethod
    async def index_body(self, kind: str) -> dict[str, Any]:
        """The mappings of one index, and the settings that it cannot do without."""

    async def complete(self, documents: Sequence[Document]) -> tuple[list[Document], list[RefusedDocument]]:
        """For documents with `model_input`: add what a model makes of it."""
        return list(documents), []
