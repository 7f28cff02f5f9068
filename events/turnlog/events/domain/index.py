"""Sixteen bytes for each event of a conversation: enough to know which events to read, without reading any."""

import hashlib
import struct
from collections.abc import Iterator, Set
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

from turnlog.events.domain.names import id_bytes

# A fingerprint of the event's id, its kind, and a value whose meaning depends on the kind.
_ROW = struct.Struct("<7sBq")
_KIND_AT = 7
ROW_BYTES = _ROW.size
ROWS_PER_PAGE = 4096
# Up to this many, a search of the bytes for each is quicker than one pass over the rows.
_FEW = 16


class Kind(IntEnum):
    OTHER = 0
    INTERACTION = 1
    """Begins an interaction. The value is its time, in microseconds."""
    TRACE = 2
    """Begins a trace, which is neither counted nor history."""
    CHANGE = 3
    """An outcome, a handoff, a request to cancel, a decision, feedback or an amendment.

    From here on, the value is the interaction's number.
    """
    RETRACTION = 4
    STEP = 5
    CHUNK = 6
    """Part of a blob. It has no value."""
    NOTE = 7
    NOTE_ERASURE = 8
    """The value is the note's number."""


def _fingerprint(event_id: str) -> bytes:
    return hashlib.blake2b(id_bytes(event_id), digest_size=_KIND_AT).digest()


def row_of(event_id: str, kind: Kind, value: int) -> bytes:
    return _ROW.pack(_fingerprint(event_id), kind, value)


class EventIndex(NamedTuple):
    """One row for each event, in order. Full pages never change, so they are stored once and shared between heads."""

    pages: tuple[bytes, ...] = ()
    last: bytes = b""

    def extended(self, rows: bytes) -> "EventIndex":
        pages, last, page_bytes = self.pages, self.last + rows, ROWS_PER_PAGE * ROW_BYTES
        while len(last) >= page_bytes:
            pages, last = (*pages, last[:page_bytes]), last[page_bytes:]
        return EventIndex(pages, last)

    def row(self, number: int) -> tuple[int, int]:
        """The kind and the value of an event that exists."""
        page, place = divmod(number - 1, ROWS_PER_PAGE)
        _, kind, value = _ROW.unpack_from(self.pages[page] if page < len(self.pages) else self.last, place * ROW_BYTES)
        return kind, value

    def rows(self, after: int = 0) -> Iterator[tuple[int, int, int]]:
        """The number, kind and value of each event past a number."""
        for before, page in self._pages_after(after):
            skipped = max(0, after - before)
            for number, (_, kind, value) in enumerate(
                _ROW.iter_unpack(page[skipped * ROW_BYTES :]), before + skipped + 1
            ):
                yield number, kind, value

    def with_id(self, event_id: str) -> list[int]:
        """The events that may have this id. Only reading them tells for certain."""
        return self._matches(_fingerprint(event_id), 0, 0)

    def about(self, kind: Kind, interactions: Set[int]) -> list[int]:
        """The events of one kind that concern any of these interactions."""
        if len(interactions) <= _FEW:
            patterns = ((_ROW.pack(b"", kind, number)[_KIND_AT:], number) for number in interactions)
            return sorted(found for pattern, after in patterns for found in self._matches(pattern, _KIND_AT, after))
        found: list[int] = []
        for before, page in self._pages_after(min(interactions)):
            values = [value for _, _, value in _ROW.iter_unpack(page)] if kind in page[_KIND_AT::ROW_BYTES] else []
            places = compress(range(len(values)), map(interactions.__contains__, values))
            found += [before + place + 1 for place in places if page[place * ROW_BYTES + _KIND_AT] == kind]
        return found

    def of_kind(self, kind: Kind, after: int = 0) -> list[int]:
        found = []
        for before, page in self._pages_after(after):
            kinds = page[_KIND_AT::ROW_BYTES]
            place = kinds.find(kind, max(0, after - before))
            while place >= 0:
                found.append(before + place + 1)
                place = kinds.find(kind, place + 1)
        return found

    def _matches(self, pattern: bytes, column: int, after: int) -> list[int]:
        found = []
        for before, page in self._pages_after(after):
            at = page.find(pattern)
            while at >= 0:
                if at % ROW_BYTES == column:
                    found.append(before + at // ROW_BYTES + 1)
                at = page.find(pattern, at + 1)
        return found

    def _pages_after(self, after: int) -> Iterator[tuple[int, bytes]]:
        """Each page that may hold a later event, with the count of events before it."""
        for place in range(min(after // ROWS_PER_PAGE, len(self.pages)), len(self.pages)):
            yield place * ROWS_PER_PAGE, self.pages[place]
        yield len(self.pages) * ROWS_PER_PAGE, self.last
