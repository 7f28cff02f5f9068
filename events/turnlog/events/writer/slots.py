"""The slots of a shard's conversations: loading them, starting their flows and moves, and dropping idle ones."""

from collections import OrderedDict

import structlog

from turnlog.events.domain.errors import NotFound, UnreadableLog
from turnlog.events.domain.head import Head
from turnlog.events.domain.names import slug
from turnlog.events.log import directory
from turnlog.events.log.catalog import CatalogShard, NotInMemory, as_entry
from turnlog.events.log.entry import DELETED, LIVE, PARKED, RESERVED, Entry
from turnlog.events.log.inspection import Orphan, is_in_use
from turnlog.events.writer import forks, moves
from turnlog.events.writer.budget import LiveTopic, Trouble
from turnlog.events.writer.dispatcher import Dispatcher
from turnlog.events.writer.flows import Flows
from turnlog.events.writer.placement import Placement, seconds_of
from turnlog.events.writer.requests import Flow, Load, Loaded, Pause, TakeSurvey
from turnlog.events.writer.slot import Move, Phase, RecentValues, Slot

CACHE_BYTES = 48 << 20
_SHORT_READS = 5
_MOVABLE = (Phase.UNLOADED, Phase.LOADING, Phase.READY, Phase.FETCHING, Phase.AWAITING_TOPIC)

log = structlog.get_logger("turnlog.writer")


def without_log(conversation_id: str, entry: Entry | None, damage: str = "") -> Loaded:
    """For a conversation that does not exist, was deleted, or cannot be read."""
    head = Head(conversation_id)
    if entry and entry.state != RESERVED:
        head = Head(conversation_id, entry.owner, entry.version, deleted=entry.state == DELETED)
    return Loaded(entry, head, RecentValues(head.version), damage=damage)


class Slots:
    """One slot for each conversation that is in use. Every change of phase is made here."""

    def __init__(
        self, catalog: CatalogShard, placement: Placement, dispatcher: Dispatcher, flows: Flows, shards: int
    ) -> None:
        self._catalog = catalog
        self._placement = placement
        self._budget = placement.budget
        self._dispatcher = dispatcher
        self._flows = flows
        self._capacity = CACHE_BYTES // shards
        self._weight = 0
        self._slots: OrderedDict[str, Slot] = OrderedDict()
        self._touched: dict[str, None] = {}

    @property
    def any_touched(self) -> bool:
        return bool(self._touched)

    def touch(self, conversation_id: str) -> Slot:
        """Have it served in the next step."""
        self._touched[conversation_id] = None
        if (slot := self._slots.get(conversation_id)) is None:
            slot = Slot(conversation_id, Entry(conversation_id, "", RESERVED), Head(conversation_id))
            self._slots[conversation_id] = slot
        return slot

    def take_touched(self) -> list[Slot]:
        touched, self._touched = self._touched, {}
        return [self._slots[name] for name in touched]

    def get(self, conversation_id: str) -> Slot | None:
        return self._slots.get(conversation_id)

    def served(self, slot: Slot) -> None:
        """Count its memory, and begin whatever upkeep it now needs."""
        if slot.phase is Phase.DAMAGED and not slot.move:
            slot.phase = Phase.UNLOADED
        elif slot.entry.small >= moves.SEGMENTS_TO_MERGE and self._can_merge(slot):
            self._begin_move(slot, Move.MERGE)
        self._weight += (weight := slot.current_weight()) - slot.weight
        slot.weight = weight
        self._slots.move_to_end(slot.conversation_id)

    def drop_idle(self) -> None:
        """Only between transactions, when the catalog has every entry."""
        for _ in range(len(self._slots)):
            if self._weight <= self._capacity:
                return
            name, slot = next(iter(self._slots.items()))
            if slot.is_idle and name not in self._touched:
                self._weight -= self._slots.pop(name).weight
            else:
                self._slots.move_to_end(name)

    def enter(self, slot: Slot, phase: Phase, flow: Flow[None] | None = None) -> None:
        """With a flow, the slot is ready again when that ends, unless it is damaged or has gone to another phase."""

        def run(flow: Flow[None]) -> Flow[None]:
            try:
                yield from flow
            except (NotFound, UnreadableLog) as error:
                # It is not found if another writer has deleted it. Then our next commit is fenced.
                self._damaged(slot, str(error))
            if slot.phase is phase:
                slot.phase = Phase.DAMAGED if slot.damage else Phase.READY
            self.touch(slot.conversation_id)

        slot.phase, slot.phase_began = phase, self._placement.now
        if flow:
            self._flows.start(run(flow))

    def load(self, slot: Slot) -> None:
        try:
            entry = self._entry_in_memory(slot.conversation_id)
            if entry is None or entry.state in (DELETED, RESERVED):
                self._take(slot, without_log(slot.conversation_id, entry))
                return
        except NotInMemory:
            pass
        self.enter(slot, Phase.LOADING, self._load(slot))

    def evacuate(self, slot: Slot) -> None:
        def flow() -> Flow[None]:
            while slot.move:
                yield from Pause(0.05)
            if slot.is_live:
                yield from moves.to_archive(self._placement, slot, lambda: True, wants_topic=True)
                self._budget.want(slot.conversation_id, seconds_of(slot.head))

        self.enter(slot, Phase.EVACUATING, flow())

    def begin_moves(self) -> None:
        plan = self._budget.plan(self._placement.now, self._can_move, self._can_park)
        for name in plan.to_archive:
            self._begin_move(self.touch(name), Move.TO_ARCHIVE)
        for name in plan.to_topic:
            self._begin_move(self.touch(name), Move.TO_TOPIC)

    def survey(self) -> Flow[None]:
        """Learn which conversations have topics and which want them, and again if more want them than are kept."""
        budget = self._budget
        while True:
            budget.has_dropped_wants = False
            survey = yield from TakeSurvey(budget.most_wanting, all_parked_want=budget.limit is None)
            for entry in map(self._latest, survey.entries):
                name = entry.conversation_id
                wants_topic = entry.wants_topic or budget.limit is None
                if entry.state == LIVE:
                    budget.live.setdefault(name, LiveTopic(entry.active_at))
                elif entry.state == PARKED and wants_topic and name not in budget.wanted:
                    budget.want(name, entry.active_at)
                if (entry.has_unfinished_move or entry.awaits_import) and not budget.is_surveyed:
                    if entry.making:
                        budget.making.add(name)
                    self.touch(name)
            budget.is_surveyed = True
            budget.has_dropped_wants |= survey.has_more
            while budget.wanted or not (budget.has_dropped_wants and budget.has_room):
                yield from Pause(1)

    def remove_orphan(self, orphan: Orphan) -> Flow[None]:
        assert orphan.conversation_id is not None
        while (slot := self.touch(orphan.conversation_id)).phase in (Phase.UNLOADED, Phase.LOADING) and not slot.damage:
            yield from Pause(0.05)
        is_ours_to_remove = slot.phase is Phase.READY and orphan.topic not in self._budget.retiring
        if is_ours_to_remove and not is_in_use(slot.entry, orphan.generation):
            log.warning("removing a topic that is no conversation's log", topic=orphan.topic)
            self._placement.give_up_topic(slot, orphan.generation)

    def _entry_in_memory(self, conversation_id: str) -> Entry | None:
        return as_entry(self._catalog.peek(directory.digest_of_slug(slug(conversation_id))))

    def _latest(self, entry: Entry) -> Entry:
        slot = self._slots.get(entry.conversation_id)
        if slot and slot.phase not in (Phase.UNLOADED, Phase.LOADING):
            return slot.entry
        try:
            return self._entry_in_memory(entry.conversation_id) or entry
        except NotInMemory:
            return entry

    def _load(self, slot: Slot) -> Flow[None]:
        name = slot.conversation_id
        for _ in range(_SHORT_READS):
            loaded = yield from Load(name)
            known = self._budget.live.get(name)
            if loaded.damage or not known or loaded.end >= (known.end or 0):
                break
            yield from Pause(0.2)
        else:
            loaded = without_log(name, loaded.entry, f"the topic of {slug(name)} ends before events that were written")
        self._take(slot, loaded)

    def _take(self, slot: Slot, loaded: Loaded) -> None:
        name, budget = slot.conversation_id, self._budget
        slot.entry, slot.head, slot.recent = loaded.entry or Entry(name, "", RESERVED), loaded.head, loaded.recent
        slot.index_pages, slot.end, slot.since_head = loaded.index_pages, loaded.end, loaded.since_head
        slot.phase, slot.damage, slot.is_verified = Phase.READY, "", False
        if slot.is_live:
            slot.is_verified = budget.live.setdefault(name, LiveTopic(slot.entry.active_at)).end == loaded.end
        else:
            budget.live.pop(name, None)
        planned, slot.move = slot.move, None
        if loaded.damage:
            self._damaged(slot, loaded.damage)
        self._tidy(slot)
        if loaded.damage:
            self._end_move(slot)
        elif slot.entry.making:
            self._begin_move(slot, Move.TO_TOPIC)
        elif planned:
            self._begin_move(slot, planned)
        if slot.entry.unannounced and not loaded.damage:
            self.enter(slot, Phase.FORKING, forks.announced(self._placement, slot))

    def _tidy(self, slot: Slot) -> None:
        """After a move that an earlier term did not finish."""
        moves.remove_spare_segments(self._placement, slot)
        is_resting = self._budget.troubles.is_resting(slot.conversation_id, self._placement.now)
        if slot.entry.making and (is_resting or slot.damage):
            self._placement.give_up_topic(slot, slot.entry.making)
            self._budget.making.discard(slot.conversation_id)
        if not slot.damage:
            self._placement.store_head_if_due(slot)

    def _damaged(self, slot: Slot, reason: str) -> None:
        log.error("a conversation cannot be served", conversation=slug(slot.conversation_id), error=reason)
        slot.phase, slot.damage = Phase.DAMAGED, reason
        # Or the idlest conversation, if it cannot be read, would be chosen for parking again and again.
        troubles = self._budget.troubles
        troubles.add(slot.conversation_id, self._placement.now, troubles.get(slot.conversation_id) or Trouble(reason))

    def _can_move(self, conversation_id: str) -> bool:
        slot = self._slots.get(conversation_id)
        return slot is None or (not slot.move and slot.phase in _MOVABLE)

    def _can_merge(self, slot: Slot) -> bool:
        is_resting = self._budget.troubles.is_resting(slot.conversation_id, self._placement.now)
        return slot.phase is Phase.READY and not slot.move and not is_resting

    def _can_park(self, conversation_id: str, may_be_in_use: bool) -> bool:
        slot = self._slots.get(conversation_id)
        is_in_use = conversation_id in self._dispatcher.open or bool(slot and slot.queue)
        if is_in_use and (not may_be_in_use or self._dispatcher.needs_topic(conversation_id)):
            return False
        return self._can_move(conversation_id)

    def _begin_move(self, slot: Slot, move: Move) -> None:
        """If the slot is not loaded, it begins when that is done."""
        slot.move = move
        if move is not Move.MERGE:
            (self._budget.making if move is Move.TO_TOPIC else self._budget.parking).add(slot.conversation_id)
        if slot.phase not in (Phase.UNLOADED, Phase.LOADING):
            deleted = NotFound("deleted", "the conversation was deleted")
            self._flows.start(self._move(slot, move), lambda: deleted if slot.head.deleted else None)

    def _move(self, slot: Slot, move: Move) -> Flow[None]:
        name, placement = slot.conversation_id, self._placement
        try:
            if move is Move.MERGE:
                yield from moves.merged(placement, slot)
            elif move is Move.TO_ARCHIVE and slot.is_live:
                yield from moves.to_archive(
                    placement, slot, lambda: not self._dispatcher.needs_topic(name), wants_topic=False
                )
            elif move is Move.TO_TOPIC and slot.entry.state in (PARKED, RESERVED):
                yield from moves.to_topic(placement, slot, lambda: self.touch(name))
            elif move is Move.TO_TOPIC:
                self._budget.forget_wishes(name)
        except NotFound:
            pass
        except UnreadableLog as error:
            self._budget.troubles.add(name, placement.now, Trouble(str(error)))
        self._end_move(slot)
        self.touch(name)

    def _end_move(self, slot: Slot) -> None:
        slot.move = None
        self._budget.making.discard(slot.conversation_id)
        self._budget.parking.discard(slot.conversation_id)
        self._budget.awaited.pop(slot.conversation_id, None)
