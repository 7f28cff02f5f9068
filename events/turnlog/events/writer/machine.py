"""The writer's state machine: submissions and results go in, batches and requests come out. It does no I/O."""

import contextlib
from collections import deque
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any

from turnlog.events.domain import codec, rules
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.log.catalog import CatalogShard
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.layout import Layout
from turnlog.events.log.position import Position
from turnlog.events.log.topics import shard_of
from turnlog.events.writer import forks, moves, upkeep
from turnlog.events.writer.batch import Batch
from turnlog.events.writer.dispatcher import Dispatcher
from turnlog.events.writer.erasures import Erasures
from turnlog.events.writer.flows import Flows
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.pending import BYTES_PER_ITEM, Item, Pending, record_size
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.requests import Flow, Pause, ReadEvents, ReadSubmission
from turnlog.events.writer.slot import Phase, Slot
from turnlog.events.writer.slots import Slots

MOST_WAITING_ITEMS = 8000
_ITEMS_AT_ONCE = 256
_RELOADS_AT_ONCE = 20
_LONGEST_AWAITED_LOG = 256
_RETRY_SECONDS = 10.0
_STRIKES_TO_WAIT_OUT = 3
_PLAN_SECONDS = 0.02
_TOO_MUCH = rules.Refusal("too_many_waiting", "the conversation cannot be served just now, and too much waits for it")


class Machine:
    """Decides everything that one shard's writer does. Each `step` gives the next transaction."""

    def __init__(
        self,
        shard: int,
        shards: int,
        layout: Layout,
        options: WriterOptions,
        catalog: CatalogShard,
        placement: Placement,
        pending: Pending,
        dispatches: Iterable[Dispatch],
    ) -> None:
        self._shard, self._shards = shard, shards
        self._layout = layout
        self._policy = options.policy
        self._placement = placement
        self._budget = placement.budget
        self._pending = pending
        self.flows = Flows()
        self._dispatcher = Dispatcher(placement, options.policy, dispatches)
        self._slots = Slots(catalog, placement, self._dispatcher, self.flows, shards)
        self._erasures = Erasures(placement, pending, options.policy, layout.erasure_window, self._enqueue)
        self._arrived: list[Item] = []
        # The questions topic has only each conversation's first question, and may be a step behind its log.
        self._to_reload = deque(self._dispatcher.open)
        self._next_nudge = self._planned_at = 0.0
        self._upkeep = [
            self._slots.survey(),
            upkeep.keep_directory(placement, catalog),
            upkeep.sweep_orphans(self._slots.remove_orphan),
            *([self._erasures.expire_idle(options.expire_idle_after)] if options.expire_idle_after else ()),
        ]

    def add(self, item: Item) -> None:
        self._pending.hold(item)
        self._arrived.append(item)

    def set_served(self, agents: frozenset[str]) -> None:
        """The agents that turnlog's own runtime serves. Any other is given a topic to read."""
        self._to_reload += self._dispatcher.set_served(agents)

    @property
    def seconds_to_next_step(self) -> float:
        """Unless a submission or a result comes first."""
        if self._arrived or self._slots.any_touched or self.flows.has_results:
            return 0
        if self._budget.awaited or self._to_reload:
            return _PLAN_SECONDS
        return 0.1 if self._dispatcher.open or self._budget.has_work or self._pending.is_full else 1.0

    def step(self, now: datetime, committed: Position, holdup: str) -> tuple[Batch, Position]:
        """The batch before this one must have been committed."""
        self._placement.now = now.timestamp()
        self._slots.drop_idle()
        while self._upkeep:
            self.flows.start(self._upkeep.pop())
        self.flows.resume()
        self._take_arrivals(now)
        self._keep_time(now)
        for slot in self._slots.take_touched():
            self._serve(slot, now)
        # Either way, since the clock may have been set back.
        if self._budget.awaited or abs(self._placement.now - self._planned_at) > _PLAN_SECONDS:
            self._planned_at = self._placement.now
            self._slots.begin_moves()
        if self._pending.is_full:
            self._make_room()
        batch = self._placement.batch
        self._placement.batch = batch.close()
        return batch, self._pending.position()._replace(
            retiring=tuple(sorted(self._budget.retiring)),
            live=len(self._budget.live) if self._budget.is_surveyed else committed.live,
            parked=self._placement.parked,
            holdup=holdup or self._budget.problem,
            open_questions=self._dispatcher.by_agent(),
        )

    def _enqueue(self, item: Item) -> None:
        self._slots.touch(item.conversation_id).queue.append(item)

    def _take_arrivals(self, now: datetime) -> None:
        arrived, self._arrived = self._arrived, []
        self._budget.count_submissions(len(arrived), self._placement.now)
        for item in arrived:
            content = item.content
            if item.conversation_id and shard_of(item.conversation_id, self._shards) == self._shard:
                self._enqueue(item)
            elif isinstance(content, m.ErasureRequested) and content.shard == self._shard:
                self.flows.start(self._erasures.erase_owner(item, content))
            else:
                self._pass_on(item, now)

    def _pass_on(self, item: Item, now: datetime) -> None:
        """What belongs to another shard, to every shard, or to no conversation."""
        content, batch = item.content, self._placement.batch
        if isinstance(content, m.ErasureRequested):
            for shard in range(self._shards):
                batch.forward(
                    item, shard, codec.encode(content.model_copy(update={"shard": shard, "occurred_at": now}))
                )
        elif item.conversation_id:
            batch.forward(item, shard_of(item.conversation_id, self._shards))
        else:
            assert isinstance(content, Unreadable)
            batch.refuse(item, rules.Refusal(content.code, content.reason))
        self._pending.done(item)

    def _keep_time(self, now: datetime) -> None:
        if self._placement.now >= self._next_nudge:
            self._next_nudge = self._placement.now + self._layout.segment_age.total_seconds()
            self._placement.batch.nudge()
        reloads = [self._to_reload.popleft() for _ in range(min(_RELOADS_AT_ONCE, len(self._to_reload)))]
        overdue = self._dispatcher.overdue(self._pending.horizon(now))
        for name in (*reloads, *overdue, *self._budget.out_of_patience(self._placement.now)):
            self._slots.touch(name)

    def _serve(self, slot: Slot, now: datetime) -> None:
        if slot.phase is Phase.UNLOADED:
            self._slots.load(slot)
        elif slot.phase is Phase.AWAITING_TOPIC and slot.conversation_id not in self._budget.awaited:
            self._slots.enter(slot, Phase.READY)
        obstacle = self._obstacle(slot)
        if slot.phase not in (Phase.READY, Phase.DAMAGED):
            return
        for _ in range(_ITEMS_AT_ONCE):
            if not slot.queue or not self._submit(slot, slot.queue[0], now, obstacle):
                break
            self._pending.done(slot.queue.popleft())
        else:
            self._slots.touch(slot.conversation_id)
        if obstacle and not slot.head.deleted:
            self._dispatcher.postpone(slot.conversation_id, now, _RETRY_SECONDS)
        else:
            if not slot.queue and (expired := rules.expire(slot.head, now, self._policy, self._pending.horizon(now))):
                self._accept(slot, expired)
            self._flush(slot)
            missing = self._dispatcher.update(slot, partial(_event_at, slot))
            if missing and slot.phase is Phase.READY:
                self._slots.enter(slot, Phase.FETCHING, _fetched(slot, missing))
        slot.in_hand.clear()
        self._slots.served(slot)

    def _obstacle(self, slot: Slot) -> rules.Refusal | None:
        """Why nothing can be written to it. A topic that refuses writes is left for the archive, if it can be."""
        if slot.phase is Phase.DAMAGED:
            return rules.Refusal("unreadable_log", slot.damage)
        trouble = self._budget.troubles.get(slot.conversation_id)
        if trouble is None or slot.phase is not Phase.READY:
            return None
        if not slot.is_live or trouble.topic != self._placement.topic(slot):
            return None
        rest = trouble.until - self._placement.now
        if not trouble.is_unsealable or rest <= 0:
            self._slots.evacuate(slot)
        elif trouble.may_pass and trouble.strikes < _STRIKES_TO_WAIT_OUT:
            self._slots.enter(slot, Phase.EVACUATING, _paused(rest))
        else:
            return rules.Refusal("unwritable_log", f"the conversation's topic cannot be written: {trouble.reason}")
        return None

    def _submit(self, slot: Slot, item: Item, now: datetime, obstacle: rules.Refusal | None) -> bool:
        """False if the item must wait, in which case the slot has entered another phase."""
        content, head, batch = item.content, slot.head, self._placement.batch
        if content is None:
            self._slots.enter(slot, Phase.FETCHING, self._restored(item))
            return False
        if isinstance(content, Unreadable):
            if not obstacle and (failed := rules.fail_invalid_answer(head, content.answers, content.reason, now)):
                self._accept(slot, failed)
            batch.refuse(item, rules.Refusal(content.code, content.reason), keep_text=not head.deleted)
            return True
        assert isinstance(content, m.Event)
        if item.idle_since and (head.queue or obstacle or (head.active_at or now) > item.idle_since):
            return True
        decision: rules.Decision | None
        if not obstacle or head.deleted:
            decision = self._decide(slot, item, content, now)
        elif isinstance(content, m.ConversationDeleted):
            decision = rules.decide(head, content, now, self._policy)
        elif slot.phase is Phase.READY and head.events.with_id(content.event_id):
            # Its log can still be read, and the retry of what is stored must not be told that nothing was.
            decision = self._decide(slot, item, content, now)
            decision = obstacle if isinstance(decision, rules.Accepted) else decision
        else:
            decision = obstacle
        if decision is None:
            return False
        if isinstance(decision, rules.Accepted):
            if not obstacle and self._must_wait(slot, decision):
                return False
            self._accept(slot, decision, item, is_damaged=obstacle is not None)
        else:
            self._decline(slot, item, decision, now)
        slot.fork = None
        return True

    def _decide(self, slot: Slot, item: Item, event: m.Event, now: datetime) -> rules.Decision | None:
        """None if something must be read first."""
        if slot.fork:
            return slot.fork
        if isinstance(event, m.ConversationForked) and rules.needs_source(slot.head, event):
            self._slots.enter(slot, Phase.FORKING, self._fork(slot, item, event, now))
            return None
        candidates = {number: _event_at(slot, number) for number in slot.head.events.with_id(event.event_id)}
        if not all(candidates.values()):
            self._slots.enter(slot, Phase.FETCHING, _fetched(slot, list(candidates)))
            return None
        earlier = next((each for each in candidates.values() if each and each.event_id == event.event_id), None)
        decision = rules.decide(slot.head, event, now, self._policy, earlier)
        most, asks = self._policy.max_open_questions, isinstance(event, m.QuestionAsked) and not event.copied
        if asks and isinstance(decision, rules.Accepted) and self._dispatcher.open_questions_of(decision.head) > most:
            return rules.Refusal("too_many_waiting", f"the owner has {most:,} open questions, which is the limit")
        return decision

    def _must_wait(self, slot: Slot, accepted: rules.Accepted) -> bool:
        if accepted.head.deleted:
            if slot.is_live and not slot.is_verified:
                self._slots.enter(slot, Phase.SEALING, moves.sealed(slot))
                return True
            return False
        could_have_topic = not (slot.is_live or slot.move or slot.unwritten) and self._wants_topic(accepted.events)
        is_short = slot.head.version <= _LONGEST_AWAITED_LOG
        if could_have_topic and is_short and self._budget.await_topic(slot.conversation_id, self._placement.now):
            self._slots.enter(slot, Phase.AWAITING_TOPIC)
            return True
        return False

    def _wants_topic(self, events: Iterable[m.Event]) -> bool:
        """What is imported stays in the archive, unless every conversation is to have a topic."""
        return self._budget.limit is None or not all(event.copied for event in events)

    def _accept(self, slot: Slot, accepted: rules.Accepted, item: Item | None = None, is_damaged: bool = False) -> None:
        events, number, head = accepted
        if item and not slot.head.version:
            slot.entry = slot.entry._replace(born=max(0, item.offset))
        slot.unwritten += self._placement.batch.announce(events)
        slot.in_hand.update((event.number, event) for event in events)
        slot.head = head
        removing: tuple[str, ...] = ()
        if head.deleted:
            removing = self._placement.erase(slot, is_damaged=is_damaged, erasure=item.erasure if item else None)
        if item:
            self._acknowledge(slot, item, events[number - events[0].number], removing)

    def _flush(self, slot: Slot) -> None:
        if slot.unwritten:
            first = slot.head.version - len(slot.unwritten) + 1
            events = (slot.in_hand[number] for number in range(first, slot.head.version + 1))
            self._placement.flush(slot, wants_topic=self._wants_topic(events))

    def _acknowledge(self, slot: Slot, item: Item, event: m.Event, removing: tuple[str, ...] = ()) -> None:
        assert slot.head.active_at
        about = {"occurred_at": event.occurred_at, "agent": getattr(event, "agent", "")[:64], "topics": removing}
        if isinstance(event, m.QuestionAsked):
            about["ahead"] = len(slot.head.queue) - 1
        self._receipt(slot, item, "accepted", event.event_id, event.number, slot.head.active_at, **about)

    def _decline(self, slot: Slot, item: Item, decision: rules.Refusal | rules.Duplicate, now: datetime) -> None:
        assert item.content
        if isinstance(decision, rules.Refusal):
            self._placement.batch.refuse(item, decision, keep_text=not slot.head.deleted)
        else:
            self._receipt(slot, item, "duplicate", item.content.event_id, decision.number, now)

    def _receipt(
        self, slot: Slot, item: Item, status: str, event_id: str, number: int, now: datetime, **more: Any
    ) -> None:
        head = slot.head
        receipt = Receipt(
            status=status,
            conversation_id=head.conversation_id,
            event_id=event_id,
            number=number,
            version=head.version,
            owner=head.owner,
            erased_by=now + self._layout.erasure_window if head.deleted else None,
            **more,
        )
        self._placement.batch.receipt(item, receipt)

    def _fork(self, slot: Slot, item: Item, fork: m.ConversationForked, now: datetime) -> Flow[None]:
        # It must see the mark of any erasure that came before it.
        while self._erasures.any_before(item, rules.acting_owner(slot.head, fork, self._policy)) or slot.move:
            yield from Pause(0.05)
        slot.entry = slot.entry._replace(born=item.offset)
        decide = partial(rules.decide, slot.head, fork, now, self._policy, None)
        decision = yield from forks.forked(self._placement, slot, fork, decide)
        if not isinstance(decision, rules.Accepted):
            self._decline(slot, item, decision, now)
        elif not slot.head.version:
            slot.fork = decision
            return
        else:
            # It is stored, so it is not refused whatever happens now. What is left is announced at its next load.
            with contextlib.suppress(UnreadableLog):
                yield from forks.announced(self._placement, slot)
            self._acknowledge(slot, item, decision.events[0])
            if slot.entry.unannounced:
                self._slots.enter(slot, Phase.UNLOADED)
        self._pending.done(slot.queue.popleft())

    def _restored(self, item: Item) -> Flow[None]:
        whole = yield from ReadSubmission(item)
        item.content, item.record = whole.content, whole.record
        self._pending.hold(item)

    def _make_room(self) -> None:
        """What waits for a conversation that is stuck must not keep the others' submissions from being read."""
        for item in reversed(self._pending.items()):
            slot = self._slots.get(item.conversation_id)
            if not (slot and slot.is_stuck(self._placement.now) and item.content and item.record):
                continue
            if item is slot.queue[0] and slot.phase is Phase.FORKING:
                continue
            if len(self._pending) > MOST_WAITING_ITEMS and item is slot.queue[-1] and len(slot.queue) > 1:
                self._placement.batch.refuse(item, _TOO_MUCH)
                self._pending.done(slot.queue.pop())
            elif record_size(item.record) > BYTES_PER_ITEM // 2:
                self._pending.set_aside(item)


def _paused(seconds: float) -> Flow[None]:
    yield from Pause(seconds)


def _event_at(slot: Slot, number: int) -> m.Event | None:
    if (event := slot.in_hand.get(number)) is None and (value := slot.recent.get(number)):
        event = slot.in_hand[number] = codec.decode_event(value)
    return event


def _fetched(slot: Slot, numbers: list[int]) -> Flow[None]:
    found: dict[int, m.Event] = {}
    for number in numbers:
        # Retries of old events tend to come in runs, as when an import is run again.
        events = yield from ReadEvents(slot.conversation_id, number - 1, max(1, min(_ITEMS_AT_ONCE, len(slot.queue))))
        found.update((event.number, event) for event in events)
    slot.in_hand.update(found)
