"""Where a conversation's events are put: in its topic or in the archive, with its entry and its stored head.

Making and deleting topics is not fenced. So a topic is made only after a committed entry has named it, deleted only
after a committed transaction has retired it, and no name is used twice.
"""

from collections.abc import Sequence
from typing import Any

from turnlog.events.domain import index
from turnlog.events.domain.head import Head
from turnlog.events.kafka.types import Outgoing
from turnlog.events.log import segments, snapshots
from turnlog.events.log.entry import DELETED, LIVE, PARKED, RESERVED
from turnlog.events.log.topics import Topics
from turnlog.events.writer.batch import MARKER, Batch
from turnlog.events.writer.budget import LiveTopic, TopicBudget
from turnlog.events.writer.slot import RECENT_BYTES, RECENT_BYTES_WHILE_MOVING, Slot

BYTES_BETWEEN_HEADS = 512 << 10
_LEAST_COST_OF_AN_EVENT = 4 << 10
OPEN_SEGMENT_BYTES = 8 << 10
"""Up to this size the last segment is written again with each new event, so that a short log is one record."""
_SMALL_SEGMENT_BYTES = 32 << 10
_LARGEST_HEAD = 4 << 20
_ACTIVITY_PRECISION = 3600


def seconds_of(head: Head) -> float:
    return head.active_at.timestamp() if head.active_at else 0.0


def cost_of(values: Sequence[bytes]) -> int:
    """Of reading these events again. A head is stored after every 128 small ones, and sooner after large ones."""
    return sum(max(len(value), _LEAST_COST_OF_AN_EVENT) for value in values)


class Placement:
    """Adds to the open batch whatever it takes to store, move or erase a conversation's log."""

    def __init__(self, topics: Topics, budget: TopicBudget, batch: Batch, parked: int) -> None:
        self.topics = topics
        self.budget = budget
        self.batch = batch
        self.parked = parked
        """How many of the shard's conversations are in the archive."""
        self.now = 0.0

    def topic(self, slot: Slot, generation: int | None = None) -> str:
        return self.topics.conversation(slot.conversation_id, generation or slot.entry.generation)

    def put(self, slot: Slot, **changes: Any) -> None:
        """Change its entry."""
        before, head = slot.entry, slot.head
        # The head of a deleted or damaged conversation has no time.
        active_at = int(seconds_of(head)) or before.active_at
        slot.entry = before._replace(owner=head.owner, version=head.version, active_at=active_at, **changes)
        self.parked += (slot.entry.state == PARKED) - (before.state == PARKED)
        ends_reservation = before.state == RESERVED and slot.entry.state != RESERVED
        # A reservation that holds nothing was never written.
        if ends_reservation and (before.has_unfinished_move or before.spent):
            self.batch.add_to_catalog(before.key, None)
        self.batch.add_to_catalog(slot.entry.key, slot.entry.encode())

    def flush(self, slot: Slot, *, wants_topic: bool) -> None:
        """Give the accepted events their place."""
        records, slot.unwritten = slot.unwritten, []
        values = [record.value or b"" for record in records]
        slot.recent.extend(values)
        slot.since_head += cost_of(values)
        if slot.empty_topic is not None:
            self.switch_to_topic(slot, slot.empty_topic, slot.empty_topic)
        if slot.is_live:
            self._append_to_topic(slot, records)
        else:
            self._append_to_archive(slot, values, wants_topic or slot.entry.wants_topic)
        if (awaits_import := bool(slot.head.queue and slot.head.queue[0].copied)) != slot.entry.awaits_import:
            self.put(slot, awaits_import=awaits_import)
        self.store_head_if_due(slot)
        slot.recent.trim(RECENT_BYTES_WHILE_MOVING if slot.move else RECENT_BYTES)

    def store_head_if_due(self, slot: Slot) -> None:
        name, head = slot.conversation_id, slot.head
        if slot.since_head < BYTES_BETWEEN_HEADS:
            return
        slot.since_head = 0
        if len(snapshots.encode(snapshots.Snapshot(head))) > _LARGEST_HEAD:
            return
        for place in range(len(slot.index_pages), len(head.events.pages)):
            slot.index_pages += (self.batch.add_to_archive(snapshots.page_key(name, place), head.events.pages[place]),)
        value = snapshots.encode(snapshots.Snapshot(head, slot.index_pages))
        offset = self.batch.add_to_archive(snapshots.head_key(name), value)
        self.put(slot, head_version=head.version, head_offset=offset, mark=_mark(slot) if slot.is_live else ())

    def write_segments(self, slot: Slot, written: "Segments", values: Sequence[bytes]) -> None:
        for run in segments.split(values):
            key, segment = segments.segment_key(slot.conversation_id, len(written.offsets)), segments.pack(run)
            written.offsets.append(self.batch.add_to_archive(key, segment))
            written.firsts.append(written.version + 1)
            written.version += len(run)
            written.small = written.small + 1 if len(segment) < _SMALL_SEGMENT_BYTES else 0

    def switch_to_archive(self, slot: Slot, written: "Segments", **changes: Any) -> None:
        """From a topic, from nothing, or from other segments."""
        assert written.version == slot.head.version
        if slot.is_live:
            self._leave_topic(slot)
        self.remove_segments(slot, len(written.offsets))
        place = {"chunks": tuple(written.offsets), "firsts": tuple(written.firsts), "small": written.small}
        self.put(slot, state=PARKED, start=0, mark=(), spare=0, **place, **changes)

    def switch_to_topic(self, slot: Slot, start: int, end: int) -> None:
        """To the topic that was being made, which now holds the whole log."""
        self.remove_segments(slot, 0)
        slot.end, slot.is_verified, slot.empty_topic = end, True, None
        self.budget.making.discard(slot.conversation_id)
        self.budget.forget_wishes(slot.conversation_id)
        self.budget.live[slot.conversation_id] = LiveTopic(seconds_of(slot.head), end)
        place = {"generation": slot.entry.making, "start": start, "chunks": (), "firsts": (), "small": 0}
        self.put(
            slot, state=LIVE, making=0, wants_topic=False, mark=_mark(slot) if slot.entry.head_version else (), **place
        )

    def give_up_topic(self, slot: Slot, generation: int) -> None:
        """One that was never the conversation's log. Its name is spent."""
        self.retire(self.topic(slot, generation))
        making = 0 if slot.entry.making == generation else slot.entry.making
        self.put(slot, making=making, spent=max(slot.entry.spent, generation))

    def remove_segments(self, slot: Slot, keep: int) -> None:
        for place in range(keep, max(len(slot.entry.chunks), slot.entry.spare)):
            self.batch.add_to_archive(segments.segment_key(slot.conversation_id, place), None)

    def erase(self, slot: Slot, *, is_damaged: bool, erasure: int | None) -> tuple[str, ...]:
        """Give up all that is stored of a deleted conversation. Returns the topics that will go."""
        name, entry, already = slot.conversation_id, slot.entry, len(self.batch.retired)
        if slot.is_live:
            self._leave_topic(slot)
        if entry.making:
            self.retire(self.topic(slot, entry.making))
        self.remove_segments(slot, 0)
        if entry.head_version:
            self.batch.add_to_archive(snapshots.head_key(name), None)
        for place in range(entry.head_version // index.ROWS_PER_PAGE):
            self.batch.add_to_archive(snapshots.page_key(name, place), None)
        self.budget.forget_wishes(name)
        slot.unwritten.clear()
        slot.empty_topic = None
        slot.recent.trim(0)
        kept = ("version", "active_at", "generation", "spent")
        cleared = {field: default for field, default in entry._field_defaults.items() if field not in kept}
        self.put(slot, **cleared | {"state": DELETED, "damaged": is_damaged, "erased_by": erasure})
        return tuple(self.batch.retired[already:])

    def retire(self, topic: str) -> None:
        self.batch.retired.append(topic)
        self.budget.retiring.add(topic)

    def _leave_topic(self, slot: Slot) -> None:
        self.budget.live.pop(slot.conversation_id, None)
        self.budget.parking.discard(slot.conversation_id)
        self.retire(self.topic(slot))

    def _append_to_topic(self, slot: Slot, records: list[Outgoing]) -> None:
        slot.end = self.batch.add_to_topic(slot.conversation_id, self.topic(slot), slot.end, records)
        slot.is_verified = True
        self.budget.live[slot.conversation_id] = LiveTopic(seconds_of(slot.head), slot.end)
        if seconds_of(slot.head) - slot.entry.active_at >= _ACTIVITY_PRECISION:
            self.put(slot)

    def _append_to_archive(self, slot: Slot, values: list[bytes], wants_topic: bool) -> None:
        entry = slot.entry
        written = Segments.of(slot, len(entry.chunks))
        with_last = slot.recent.after(entry.firsts[-1] - 1) if entry.chunks else None
        if with_last is not None and sum(map(len, with_last)) <= OPEN_SEGMENT_BYTES:
            written, values = Segments.of(slot, len(entry.chunks) - 1), with_last
        self.write_segments(slot, written, values)
        self.switch_to_archive(slot, written, wants_topic=wants_topic)
        if wants_topic:
            self.budget.want(slot.conversation_id, seconds_of(slot.head))


class Segments:
    """A log's segments in the archive, while they are being written."""

    def __init__(self) -> None:
        self.offsets: list[int] = []
        self.firsts: list[int] = []
        self.version = 0
        """The number of the last event in them."""
        self.small = 0

    @classmethod
    def of(cls, slot: Slot, count: int) -> "Segments":
        """The first of those that its entry names."""
        entry, self = slot.entry, cls()
        self.offsets, self.firsts = list(entry.chunks[:count]), list(entry.firsts[:count])
        self.version = entry.firsts[count] - 1 if count < len(entry.chunks) else entry.version
        self.small = max(0, entry.small - (len(entry.chunks) - count))
        return self


def _mark(slot: Slot) -> tuple[int, int]:
    """Just past the last record, since this batch may add more before its marker."""
    return slot.head.version + 1, slot.end - MARKER
