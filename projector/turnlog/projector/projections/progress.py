"""The runner's notes, in each generation's progress index: how far each shard has come, and what is not indexed."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.projector.projections.indices import StoredDocument
from turnlog.projector.projections.projection import Document

# The first release's index has a strict mapping, and this is its one field for anything but an offset.
_FREE_FIELD = "rebuild"
_KEPT_ONLY = {"type": "object", "enabled": False}
_EPOCH_SHIFT = 44

PROGRESS_BODY: dict[str, Any] = {
    "mappings": {"dynamic": "strict", "properties": {"offset": _KEPT_ONLY, _FREE_FIELD: _KEPT_ONLY}}
}
PROGRESS_TUNINGS = {
    "number_of_shards": "1",
    # A crash then takes back only the latest notes, which repeats work and loses none.
    "translog.durability": "async",
    # Progress is read by id, and the audit refreshes before it searches the other notes.
    "refresh_interval": "10s",
}

HOLE_PREFIX = "hole."
"""With a slug, names the note on a conversation that progress has passed although it is not wholly indexed."""


class LastEvent(NamedTuple):
    """Enough to find an event in the feed again, and to tell it from another in its place."""

    position_before: int
    slug: str
    recorded_at: int


class Progress(NamedTuple):
    """How far one shard of one generation has come."""

    position: int = 0
    """Every event before it in the feed is indexed, or its conversation is noted as a hole."""
    epoch: int = 0
    """A position never moves back within an epoch."""
    needs_replay: bool = False
    last_event: LastEvent | None = None
    last_documents: Mapping[str, tuple[str, int]] = {}
    """By kind, the id and version last stored. With `last_event`, they show whether a server has lost its tail."""
    marked_by: int = 1
    """The projection's version in the projector that marked it."""

    def abandoned(self) -> "Progress":
        """Readers then wait until the logs have been replayed."""
        return Progress(epoch=self.epoch + 1, needs_replay=True)

    def document(self, kind: str, shard: int) -> Document:
        rest = {name: value for name, value in self._asdict().items() if name != "position"}
        source = json.dumps({"offset": self.position, _FREE_FIELD: rest}).encode()
        return Document(kind, str(shard), (self.epoch << _EPOCH_SHIFT) + self.position, source)


def progress_from(stored: StoredDocument | None) -> Progress:
    if stored is None:
        return Progress()
    rest = note_from(stored.source)
    return Progress(
        position=stored.source["offset"],
        epoch=rest.get("epoch", 0),
        needs_replay=rest.get("needs_replay", False),
        last_event=LastEvent(*rest["last_event"]) if rest.get("last_event") else None,
        last_documents={kind: tuple(last) for kind, last in rest.get("last_documents", {}).items()},
        marked_by=rest.get("marked_by", 1),
    )


def note(kind: str, name: str, value: Mapping[str, Any] | None) -> Document:
    """Any other note, of which the last written is kept. None removes it."""
    return Document(kind, name, 1, b"" if value is None else json.dumps({_FREE_FIELD: value}).encode())


def note_from(source: Mapping[str, Any]) -> dict[str, Any]:
    value: dict[str, Any] = source.get(_FREE_FIELD, {})
    return value
