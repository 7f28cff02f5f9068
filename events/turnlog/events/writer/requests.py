"""What the machine asks of the world.

Work that needs I/O is a *flow*: a generator that yields a request and is sent its result. A request starts only once
the batch in which it was made is committed, so each stretch of a flow between two yields is one bounded transaction.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.head import Head
from turnlog.events.domain.model import Event
from turnlog.events.kafka.types import Outgoing
from turnlog.events.log.entry import Entry
from turnlog.events.log.inspection import Orphan
from turnlog.events.writer.pending import Item
from turnlog.events.writer.slot import RecentValues, Slot

T = TypeVar("T")
Flow = Generator["Request[Any]", Any, T]


class Request(Generic[T]):
    """`result = yield from request` gives a typed result, or raises what the I/O raised."""

    def __iter__(self) -> Flow[T]:
        result: T = yield self
        return result


class Loaded(NamedTuple):
    entry: Entry | None
    head: Head
    recent: RecentValues
    index_pages: tuple[int, ...] = ()
    end: int = 0
    since_head: int = 0
    damage: str = ""
    """Why the log cannot be read, if it cannot. Then the head has only what the entry tells."""


class Survey(NamedTuple):
    entries: list[Entry]
    """Those that have a topic or unfinished work, and the most recent of those that want one."""
    has_more: bool


class Source(NamedTuple):
    head: Head | None
    owner_erased_at: datetime | None


class Copies(NamedTuple):
    events: list[Event]
    values: list[bytes]


@dataclass
class Pause(Request[None]):
    seconds: float


@dataclass
class Load(Request[Loaded]):
    conversation_id: str


@dataclass
class ReadValues(Request[list[bytes]]):
    """The next range of a log, encoded. It is never empty."""

    conversation_id: str
    after: int


@dataclass
class ReadRecords(Request[list[Outgoing]]):
    """The same, as a topic holds them."""

    conversation_id: str
    after: int


@dataclass
class ReadEvents(Request[list[Event]]):
    """The same, decoded."""

    conversation_id: str
    after: int
    limit: int


@dataclass
class ReadSubmission(Request[Item]):
    """An item that was set aside, whole again."""

    item: Item


@dataclass
class MakeTopic(Request[int | None]):
    """Gives the offset at which the topic ends, or None if it was there already and cannot hold a log."""

    topic: str


@dataclass
class Seal(Request[None]):
    """Prove, with a write that is then aborted, that the slot's topic ends where it was read to end."""

    slot: Slot


@dataclass
class ReadSource(Request[Source]):
    conversation_id: str


@dataclass
class CopyRange(Request[Copies]):
    """Give the copier the next range of its source."""

    copier: ForkCopier
    owner_erased_at: datetime | None


@dataclass
class LookUp(Request[bytes | None]):
    """A record of the catalog that is no conversation's entry."""

    key: bytes


@dataclass
class Scan(Request[list[Entry]]):
    """The shard's next few entries that match. Yield the same request until it gives none."""

    matches: Callable[[Entry], bool]
    holding: bytes = b""
    """Text that a stored entry must hold, to spare decoding the rest."""
    count: int = 0
    """How many it has given since it last started."""
    progress: Any = field(default=None, repr=False)
    """The mover's own."""


@dataclass
class TakeSurvey(Request[Survey]):
    most_wanting: int
    all_parked_want: bool


@dataclass
class ReadPages(Request[dict[int, bytes]]):
    """Those of these pages of the directory that have changed, brought up to date."""

    pages: range


@dataclass
class FindOrphans(Request[list[Orphan]]):
    pass
