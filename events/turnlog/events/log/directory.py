"""The directory: a hash table, kept in the archive, that says where in the catalog topic each key's record is.

It is written again every so often. Its root, in the catalog topic itself, names the pages and says how far they reach.
"""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from turnlog.events.domain.names import slug
from turnlog.events.log.entry import CONVERSATION_PREFIX, DELETED, LIVE, RESERVED, decode_entry, is_entry

ROOT_KEY = b"directory"
PAGES = 256
NO_PAGE = -1

_DIGEST_BYTES = 12
_ROW = struct.Struct(f"<{_DIGEST_BYTES}sqIB")


class Standing(IntEnum):
    """What a new writer must know of an entry, so that it can find those that need it without reading the rest."""

    NO_CONVERSATION = 0
    DELETED = 1
    PARKED = 2
    WANTS_TOPIC = 3
    LIVE = 4
    UNFINISHED = 5


class Row(NamedTuple):
    digest: bytes
    offset: int
    active_at: int
    standing: int


class Root(NamedTuple):
    through: int = 0
    """Every catalog record before this offset is in the pages."""
    pages: tuple[int, ...] = (NO_PAGE,) * PAGES
    """The offset of each page in the archive."""

    def encode(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, value: bytes) -> "Root":
        fields = json.loads(value)
        return cls(fields["through"], tuple(fields["pages"]))


def page_key(page: int) -> bytes:
    return b"#directory/%d" % page


def digest_of_slug(name: str) -> bytes:
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()


def digest_of_key(key: bytes) -> bytes:
    """Entries are filed by slug, so that an interaction's id or a topic's name leads to its conversation."""
    return digest_of_slug(slug(key[len(CONVERSATION_PREFIX) :].decode()) if is_entry(key) else key.decode())


def page_of(digest: bytes) -> int:
    return digest[0] % PAGES


def row_for(digest: bytes, offset: int, key: bytes, value: bytes) -> Row:
    if not is_entry(key):
        return Row(digest, offset, 0, Standing.NO_CONVERSATION)
    entry = decode_entry(key, value)
    if entry.has_unfinished_move or entry.awaits_import:
        standing = Standing.UNFINISHED
    elif entry.wants_topic:
        standing = Standing.WANTS_TOPIC
    else:
        by_state = {LIVE: Standing.LIVE, DELETED: Standing.DELETED, RESERVED: Standing.NO_CONVERSATION}
        standing = by_state.get(entry.state, Standing.PARKED)
    return Row(digest, offset, entry.active_at, standing)


def _place_of(page: bytes | bytearray, digest: bytes) -> int | None:
    at = page.find(digest)
    while at > 0 and at % _ROW.size:
        at = page.find(digest, at + 1)
    return None if at < 0 else at


def find(page: bytes | bytearray, digest: bytes) -> Row | None:
    return None if (at := _place_of(page, digest)) is None else Row(*_ROW.unpack_from(page, at))


def put(page: bytearray, changes: Iterable[Row]) -> None:
    for row in changes:
        if (at := _place_of(page, row.digest)) is None:
            page += _ROW.pack(*row)
        else:
            _ROW.pack_into(page, at, *row)


def standings(page: bytes | bytearray) -> bytes:
    return bytes(page[_ROW.size - 1 :: _ROW.size])


def rows(page: bytes | bytearray, standing: Standing) -> Iterator[Row]:
    column = standings(page)
    place = column.find(standing)
    while place >= 0:
        yield Row(*_ROW.unpack_from(page, place * _ROW.size))
        place = column.find(standing, place + 1)
