"""The submissions that the writer has read from the inbox and not yet finished with."""

from dataclasses import dataclass
from datetime import UTC, datetime

from turnlog.events.domain.model import Submission
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.kafka.types import Record
from turnlog.events.log.position import Position

ORIGIN_HEADER = "turnlog_origin"
MAX_HELD_BYTES = 32 << 20
BYTES_PER_ITEM = 2048
# Even an empty header takes room, in a record that the writer may have to forward, or copy to the rejected topic.
_BYTES_PER_HEADER = 8


@dataclass(slots=True, eq=False)
class Item:
    """One submission on its way through the writer."""

    content: Submission | Unreadable | None
    """None while it is set aside: it waits in the inbox, and is read again when its turn comes."""
    conversation_id: str
    record: Record | None = None
    """None for what the writer asks of itself."""
    origin: str = ""
    """partition:offset:timestamp of the place in the inbox where it first landed."""
    owner: str = ""
    """The owner that it names, if any."""
    idle_since: datetime | None = None
    """For an expiry: drop it if the conversation was active after this."""
    erasure: int | None = None
    """For a deletion that is part of an owner's erasure: the offset of that request."""
    is_done: bool = False

    @property
    def offset(self) -> int:
        return self.record.offset if self.record else -1


def record_size(record: Record) -> int:
    headers = sum(_BYTES_PER_HEADER + len(name.encode()) + len(value or b"") for name, value in record.headers)
    return len(record.key or b"") + len(record.value or b"") + headers


class Pending:
    """Keeps account of a shard of the inbox: how far it is read, what is not done, and how much memory that takes."""

    def __init__(self, resumed: Position, offset: int) -> None:
        self._resumed = resumed
        self._resumed_waiting = frozenset(resumed.waiting)
        self._held: dict[int, tuple[Item, int]] = {}
        self._held_bytes = 0
        self.offset = offset
        """The next offset to read."""
        self.behind_at: datetime | None = datetime.min.replace(tzinfo=UTC)
        """The time of the last record that was read, while there are more."""

    def __len__(self) -> int:
        return len(self._held)

    def items(self) -> list[Item]:
        return [item for item, _ in self._held.values()]

    @property
    def is_full(self) -> bool:
        return self._held_bytes > MAX_HELD_BYTES

    def was_done(self, offset: int) -> bool:
        """By an earlier writer, or an earlier term of this one."""
        return offset < self._resumed.next and offset not in self._resumed_waiting

    def hold(self, item: Item) -> None:
        """Also when its record has changed size."""
        assert item.record
        size = record_size(item.record) + BYTES_PER_ITEM
        self._held_bytes += size - self._held.get(item.offset, (item, 0))[1]
        self._held[item.offset] = item, size

    def set_aside(self, item: Item) -> None:
        assert item.record
        item.content, item.record = None, item.record._replace(key=None, value=None, headers=())
        self.hold(item)

    def done(self, item: Item) -> None:
        item.is_done = True
        if item.record:
            self._held_bytes -= self._held.pop(item.offset)[1]

    @property
    def furthest(self) -> int:
        """How far the inbox has been read, in this term or an earlier one."""
        return max(self.offset, self._resumed.next)

    def position(self) -> Position:
        unread = [offset for offset in self._resumed.waiting if offset >= self.offset]
        return Position(next=self.furthest, waiting=(*self._held, *unread))

    def horizon(self, now: datetime) -> datetime:
        """The time up to which the inbox has been read. No deadline passes ahead of an answer that is waiting in it."""
        return now if self.behind_at is None else min(now, self.behind_at)
