"""Moving a log in bounded steps: to a topic, to the archive, or into fewer segments. Each is a flow, with no I/O.

The log stays readable and writable throughout. The last step takes the newest events from memory and switches the
entry, in one transaction. A flow is given `NotFound` if its conversation is deleted meanwhile.
"""

from collections.abc import Callable

from turnlog.events.domain.errors import NotFound, Unavailable, UnreadableLog
from turnlog.events.kafka.types import BrokerFault
from turnlog.events.log.install import NoRoom, TopicRefused
from turnlog.events.log.ranges import decode
from turnlog.events.writer.batch import log_record
from turnlog.events.writer.budget import Trouble
from turnlog.events.writer.placement import Placement, Segments
from turnlog.events.writer.requests import Flow, MakeTopic, Pause, ReadRecords, ReadValues, Seal
from turnlog.events.writer.slot import Slot

SEGMENTS_TO_MERGE = 16
_PAUSE_AFTER_FAULT = 1.0


def to_topic(placement: Placement, slot: Slot, touch: Callable[[], object]) -> Flow[None]:
    """`touch` has the conversation's submissions decided in the present batch."""
    name, was_interrupted = slot.conversation_id, bool(slot.entry.making)
    generation = slot.entry.making or slot.entry.next_generation
    topic = placement.topic(slot, generation)
    placement.put(slot, making=generation)
    try:
        start = yield from _made(placement, topic)
        # An interrupted move may have left a part of the log there, which a stock reader would meet twice.
        if start is None or (start and was_interrupted):
            placement.give_up_topic(slot, generation)
            return
        if not slot.head.version:
            touch()
            yield from _offered(placement, slot, start)
            return
        copied, end = 0, start
        while (rest := slot.recent.after(copied)) is None:
            records = yield from ReadRecords(name, copied)
            end = placement.batch.add_to_topic(name, topic, end, records)
            copied += len(records)
        records = [log_record(placement.topics, *each) for each in zip(decode(name, rest, copied), rest, strict=True)]
        placement.switch_to_topic(slot, start, placement.batch.add_to_topic(name, topic, end, records))
    except NotFound:
        # The deletion retired it too, but perhaps before it was made.
        placement.retire(topic)
    except UnreadableLog as error:
        placement.give_up_topic(slot, generation)
        placement.budget.troubles.add(name, placement.now, Trouble(str(error)))
    except Unavailable as refusal:
        placement.budget.refused(str(refusal), placement.now, is_full=isinstance(refusal, NoRoom))
        if not isinstance(refusal, NoRoom):
            placement.budget.troubles.add(name, placement.now, Trouble(str(refusal)))
        if was_interrupted:
            placement.give_up_topic(slot, generation)
        else:
            placement.put(slot, making=0)


def _offered(placement: Placement, slot: Slot, start: int) -> Flow[None]:
    """No entry names a log without events. The waiting submission takes the topic in this batch, or it is given up."""
    slot.empty_topic = start
    placement.budget.awaited.pop(slot.conversation_id, None)
    yield from Pause(0)
    if slot.entry.making:
        slot.empty_topic = None
        placement.give_up_topic(slot, slot.entry.making)


def _made(placement: Placement, topic: str) -> Flow[int | None]:
    """Tries until the brokers make the topic or plainly refuse it."""
    while True:
        began = placement.now
        try:
            start = yield from MakeTopic(topic)
        except Unavailable as error:
            if isinstance(error, NoRoom | TopicRefused) or (isinstance(error, BrokerFault) and not error.retriable):
                raise
            placement.budget.refused(str(error), placement.now, is_full=False)
            yield from Pause(_PAUSE_AFTER_FAULT)
        else:
            placement.budget.made(placement.now - began)
            return start


def to_archive(placement: Placement, slot: Slot, may_finish: Callable[[], bool], *, wants_topic: bool) -> Flow[None]:
    """If `may_finish` says no at the last step, or it raises `UnreadableLog`, it has undone its work."""
    yield from sealed(slot)
    written = Segments()
    try:
        while (rest := slot.recent.after(written.version)) is None:
            values = yield from ReadValues(slot.conversation_id, written.version)
            placement.write_segments(slot, written, values)
            placement.put(slot, spare=len(written.offsets))
    except UnreadableLog:
        remove_spare_segments(placement, slot)
        raise
    if may_finish():
        placement.write_segments(slot, written, rest)
        placement.switch_to_archive(slot, written, wants_topic=wants_topic)
    else:
        remove_spare_segments(placement, slot)


def sealed(slot: Slot) -> Flow[None]:
    """A broker that no longer leads can answer a read with less than there is. A topic is left only on proof."""
    if not slot.is_verified:
        yield from Seal(slot)


def merged(placement: Placement, slot: Slot) -> Flow[None]:
    keep = len(slot.entry.chunks) - slot.entry.small
    before, values = slot.entry.firsts[keep] - 1, list[bytes]()
    while (rest := slot.recent.after(before + len(values))) is None:
        values += yield from ReadValues(slot.conversation_id, before + len(values))
    written = Segments.of(slot, keep)
    placement.write_segments(slot, written, values + rest)
    # Only the last can still grow.
    written.small = min(written.small, 1)
    placement.switch_to_archive(slot, written)


def remove_spare_segments(placement: Placement, slot: Slot) -> None:
    """Those of a move that will not be finished."""
    if slot.entry.spare:
        placement.remove_segments(slot, 0)
        placement.put(slot, spare=0)
