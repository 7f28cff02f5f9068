"""Forking in bounded steps. The source stays writable; the fork does not exist until its log is whole."""

from collections.abc import Callable
from datetime import UTC, datetime

from turnlog.events.domain import codec, rules
from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.head import Head
from turnlog.events.domain.model import ConversationForked
from turnlog.events.writer.moves import remove_spare_segments
from turnlog.events.writer.placement import Placement, Segments, cost_of, seconds_of
from turnlog.events.writer.requests import CopyRange, Flow, ReadRecords, ReadSource
from turnlog.events.writer.slot import RecentValues, Slot


def forked(
    placement: Placement, slot: Slot, fork: ConversationForked, decide: Callable[[Head | None], rules.Decision]
) -> Flow[rules.Decision]:
    """A short fork is only decided, to be written like any other events. A long one is stored by the time this ends."""
    try:
        source = yield from ReadSource(fork.source_conversation_id)
        if not isinstance(first := decide(source.head), rules.Accepted):
            return first
        assert source.head
        copier = ForkCopier(source.head, first.head, fork.through_number)
        copies = yield from CopyRange(copier, source.owner_erased_at)
        if copier.is_done:
            last = rules.finish_fork(copier.head, datetime.fromtimestamp(placement.now, UTC))
            return rules.Accepted([*first.events, *copies.events, *last.events], first.number, last.head)
        written, values, cost = Segments(), [*map(codec.encode, first.events), *copies.values], 0
        while not copier.is_done:
            placement.write_segments(slot, written, values)
            if written.offsets:
                placement.put(slot, spare=len(written.offsets))
            cost += cost_of(values)
            values = (yield from CopyRange(copier, source.owner_erased_at)).values
    except (NotFound, UnreadableLog) as error:
        remove_spare_segments(placement, slot)
        return rules.NO_SOURCE if isinstance(error, NotFound) else rules.Refusal("unreadable_log", str(error))
    last = rules.finish_fork(copier.head, datetime.fromtimestamp(placement.now, UTC))
    values += map(codec.encode, last.events)
    placement.write_segments(slot, written, values)
    slot.head, slot.recent, slot.since_head = last.head, RecentValues(last.head.version), cost + cost_of(values)
    placement.switch_to_archive(slot, written, wants_topic=True, unannounced=last.head.version)
    placement.store_head_if_due(slot)
    return first._replace(head=last.head)


def announced(placement: Placement, slot: Slot) -> Flow[None]:
    """Copy a long fork's events to the events topic. Nothing is added to it meanwhile, to keep their order."""
    while slot.entry.unannounced:
        records = yield from ReadRecords(slot.conversation_id, slot.head.version - slot.entry.unannounced)
        placement.batch.announce_copies(records)
        placement.put(slot, unannounced=slot.entry.unannounced - len(records))
    placement.budget.want(slot.conversation_id, seconds_of(slot.head))
