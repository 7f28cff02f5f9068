"""All that the writer holds of one conversation."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from turnlog.events.domain.head import Head
from turnlog.events.domain.model import Event
from turnlog.events.domain.rules import Accepted
from turnlog.events.kafka.types import Outgoing
from turnlog.events.log.entry import LIVE, Entry
from turnlog.events.writer.pending import Item

RECENT_BYTES = 16 << 10
# A move ends by taking the events that came while it ran from memory, so more are kept meanwhile.
RECENT_BYTES_WHILE_MOVING = 1 << 20
_STUCK_SECONDS = 2.0
_BYTES_PER_SLOT = 2000
_BYTES_PER_VALUE = 50


class Phase(Enum):
    """What a conversation's submissions are waiting for. docs/architecture.md has the diagram."""

    UNLOADED = auto()
    """Only its id is known."""
    LOADING = auto()
    READY = auto()
    """Nothing: they are decided as they come."""
    FETCHING = auto()
    """An old event that the next decision needs, or a submission that was set aside."""
    AWAITING_TOPIC = auto()
    """A topic, for a moment at most. Then they go to the archive."""
    SEALING = auto()
    """Proof that the whole topic was read, before the conversation is deleted."""
    FORKING = auto()
    """The copy of a fork's source."""
    EVACUATING = auto()
    """The move of its log to the archive, from a topic that cannot be written."""
    DAMAGED = auto()
    """Nothing: they are refused, but for a deletion. The next one makes the writer load it again."""


class Move(Enum):
    """A copy of a conversation's log that is made behind, in steps, while it is read and written."""

    TO_TOPIC = auto()
    TO_ARCHIVE = auto()
    MERGE = auto()


class RecentValues:
    """The last events of a log, encoded. They spare most moves, retries and dispatches a read."""

    def __init__(self, version: int = 0) -> None:
        self._values: deque[bytes] = deque()
        self.version = version
        self.size = 0

    def extend(self, values: list[bytes]) -> None:
        self._values += values
        self.version += len(values)
        self.size += sum(map(len, values)) + _BYTES_PER_VALUE * len(values)

    def trim(self, most_bytes: int) -> None:
        while self.size > most_bytes:
            self.size -= len(self._values.popleft()) + _BYTES_PER_VALUE

    def after(self, number: int) -> list[bytes] | None:
        """Every event past a number, or None if some are no longer here."""
        skipped = len(self._values) - (self.version - number)
        return list(islice(self._values, skipped, None)) if skipped >= 0 else None

    def get(self, number: int) -> bytes | None:
        back = self.version - number
        return self._values[-1 - back] if 0 <= back < len(self._values) else None

    def __len__(self) -> int:
        return len(self._values)


@dataclass(slots=True, eq=False)
class Slot:
    """One conversation in the writer's memory. An idle one can be dropped at any time, and loaded again."""

    conversation_id: str
    entry: Entry
    head: Head
    phase: Phase = Phase.UNLOADED
    phase_began: float = 0.0
    move: Move | None = None
    queue: deque[Item] = field(default_factory=deque)
    recent: RecentValues = field(default_factory=RecentValues)
    unwritten: list[Outgoing] = field(default_factory=list)
    """Events that are accepted, and not yet given a place in the batch."""
    in_hand: dict[int, Event] = field(default_factory=dict)
    """Events that were just accepted or fetched, by number."""
    end: int = 0
    """While live: the offset that the next record in its topic must get."""
    is_verified: bool = False
    """A write has landed at `end`, which proves that the topic was read to its real end."""
    index_pages: tuple[int, ...] = ()
    """The offsets of those pages of its head's index that are stored."""
    since_head: int = 0
    """The cost of reading the events since its head was last stored, in bytes."""
    empty_topic: int | None = None
    """For a conversation that is yet to begin: the offset at which the topic that was just made for it ends."""
    fork: Accepted | None = None
    """A short fork, copied in memory, that waits to be written."""
    damage: str = ""
    weight: int = 0
    """As last counted in the writer's total."""

    @property
    def is_live(self) -> bool:
        return self.entry.state == LIVE

    @property
    def is_idle(self) -> bool:
        return self.phase in (Phase.READY, Phase.UNLOADED) and not self.queue and not self.move

    def is_stuck(self, now: float) -> bool:
        return bool(self.queue) and self.phase is not Phase.READY and now - self.phase_began > _STUCK_SECONDS

    def current_weight(self) -> int:
        return _BYTES_PER_SLOT + self.head.weight + self.recent.size + 80 * len(self.entry.chunks)
