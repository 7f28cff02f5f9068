"""A conversation's entry in the catalog: whose it is, and where its events are."""

import json
from typing import NamedTuple

from turnlog.events.domain.errors import NotFound

LIVE = "live"
"""Its events are in its topic."""
PARKED = "parked"
"""Its events are in the archive."""
DELETED = "deleted"
RESERVED = "reserved"
"""It does not exist yet, but the writer has begun to make something for it. No reader sees such an entry."""

# Readers of the first release take every "c:" key for a conversation, so a reservation has a prefix of its own.
CONVERSATION_PREFIX, RESERVATION_PREFIX = b"c:", b"r:"


class Entry(NamedTuple):
    """The fields up to `damaged` are those of the first release, whose readers ignore the rest."""

    conversation_id: str
    owner: str
    state: str
    version: int = 0
    """Exact unless the conversation is live, when its log has at least this many events."""
    active_at: int = 0
    """Seconds since 1970. While live, it may be up to an hour behind."""
    generation: int = 0
    """Names its present or last topic; 0 if it never had one."""
    start: int = 0
    """The offset at which the log begins in that topic."""
    chunks: tuple[int, ...] = ()
    """While parked: the offset of each of its segments in the archive."""
    damaged: bool = False
    """It was deleted with a log that could not be read, so `version` may be too low."""
    firsts: tuple[int, ...] = ()
    """The number of each segment's first event. The first release did not record them."""
    small: int = 0
    """How many of its last segments are small enough to be merged."""
    head_version: int = 0
    """The version of its stored head; 0 if it has none."""
    head_offset: int = 0
    mark: tuple[int, ...] = ()
    """While live: a late event's number, and the offset from which it is the next in the topic."""
    wants_topic: bool = False
    """It is parked because it overflowed, and not because it was idle or imported."""
    making: int = 0
    """The generation of a topic that is being made for it."""
    spent: int = 0
    """The last generation whose topic was given up unused. No topic's name is used twice."""
    spare: int = 0
    """How many segments a move that has not finished has written."""
    unannounced: int = 0
    """How many of a fork's last events are still to be copied to the events topic."""
    born: int = 0
    """The offset in the inbox of the submission that began it."""
    erased_by: int | None = None
    """The offset in the inbox of the owner's erasure that deleted it."""
    awaits_import: bool = False
    """Its first open question was imported. No agent is given that, so only this tells a new writer of its deadline."""

    @property
    def key(self) -> bytes:
        return (RESERVATION_PREFIX if self.state == RESERVED else CONVERSATION_PREFIX) + self.conversation_id.encode()

    @property
    def has_unfinished_move(self) -> bool:
        return bool(self.making or self.spare or self.unannounced)

    @property
    def next_generation(self) -> int:
        return max(self.generation, self.spent) + 1

    def encode(self) -> bytes:
        fields = {
            name: value for name, value, default in zip(_STORED, self[1:], _DEFAULTS, strict=True) if value != default
        }
        return _dump(fields).encode()


_STORED = Entry._fields[1:]
_DEFAULTS = tuple(Entry._field_defaults.get(name) for name in _STORED)
_dump = json.JSONEncoder(separators=(",", ":")).encode


def is_entry(key: bytes) -> bool:
    return key.startswith((CONVERSATION_PREFIX, RESERVATION_PREFIX))


def decode_entry(key: bytes, value: bytes) -> Entry:
    fields = {
        name: tuple(part) if isinstance(part, list) else part
        for name, part in json.loads(value).items()
        if name in _STORED
    }
    return Entry(key[len(CONVERSATION_PREFIX) :].decode(), **fields)  # type: ignore[arg-type]


def existing(entry: Entry | None) -> Entry:
    if entry is None:
        raise NotFound("not_found", "there is no such conversation")
    if entry.state == DELETED:
        raise NotFound("deleted", "the conversation was deleted")
    return entry
