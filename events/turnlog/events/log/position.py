"""How far a shard's writer has come. It is committed in the same transaction as the work that it describes."""

import json
from typing import NamedTuple

from turnlog.events.kafka.partitions import last_record
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log.store import Store

NUDGE_HEADER = "turnlog_nudge"
"""Marks an empty record that the writer appends only so that the topic's open segment can close."""


class Position(NamedTuple):
    next: int = 0
    waiting: tuple[int, ...] = ()
    """Inbox offsets below `next` that are still to be done, because their conversation was not ready."""
    retiring: tuple[str, ...] = ()
    """Topics that the catalog no longer names, and that may still exist."""
    live: int = 0
    parked: int = 0
    holdup: str = ""
    """Why some conversations are waiting, if it is for more than a moment."""
    open_questions: dict[str, int] | None = None
    """By agent, waiting ones included. The first release did not count them."""

    @property
    def oldest(self) -> int:
        return min(self.waiting, default=self.next)

    def says_the_same_as(self, other: "Position") -> bool:
        """Apart from how far the inbox has been read."""
        return self._replace(next=other.next, waiting=other.waiting) == other

    def message(self) -> Outgoing:
        return Outgoing(b"position", json.dumps(self._asdict(), separators=(",", ":")).encode())


async def read_position(store: Store, shard: int) -> Position:
    record = await last_record(store.cluster, Partition(store.topics.positions, shard))
    if record is None or record.value is None:
        return Position()
    fields = {name: value for name, value in json.loads(record.value).items() if name in Position._fields}
    fields.update(waiting=tuple(fields["waiting"]), retiring=tuple(fields["retiring"]))
    return Position(**fields)
