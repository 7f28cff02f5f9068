"""A head as the archive stores it: one record, and one more for each full page of its index.

A snapshot only spares work. A head that is missing, or cannot be read, is made again from the log.
"""

import json
from typing import NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from turnlog.events.domain.head import Head
from turnlog.events.domain.index import EventIndex
from turnlog.events.domain.names import slug

_FORMAT = 1
_heads = TypeAdapter(Head)


class Snapshot(NamedTuple):
    head: Head
    pages: tuple[int, ...] = ()
    """The offsets in the archive of those pages of its index that are stored."""


def head_key(conversation_id: str) -> bytes:
    return f"{slug(conversation_id)}/head".encode()


def page_key(conversation_id: str, place: int) -> bytes:
    return f"{slug(conversation_id)}/index/{place}".encode()


def encode(snapshot: Snapshot) -> bytes:
    fields = snapshot.head._asdict()
    del fields["events"]
    if not any(snapshot.head.memory):
        del fields["memory"]  # A release that does not know the field could not read the snapshot.
    described = to_json({"format": _FORMAT, "pages": snapshot.pages, "head": fields})
    return len(described).to_bytes(4) + described + snapshot.head.events.last


def decode(value: bytes) -> Snapshot | None:
    """The head's index lacks its full pages, which the caller fetches."""
    end = 4 + int.from_bytes(value[:4])
    try:
        described = json.loads(value[4:end])
        if described["format"] != _FORMAT:
            return None
        head = _heads.validate_python(described["head"])
    except (ValueError, LookupError, TypeError):
        return None
    return Snapshot(head._replace(events=EventIndex((), value[end:])), tuple(described["pages"]))
