"""Serves each conversation's line: applies the rules, and adds the results to a batch.

Nothing here waits. What needs I/O first (loading a state, making a topic, reading a fork's source) becomes an
errand, which holds up only its own conversation. While it runs nothing else touches that conversation.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial

import structlog

from turnlog.events.domain import model as m
from turnlog.events.domain import rules
from turnlog.events.domain.errors import NotFound, Unavailable, UnreadableLog
from turnlog.events.domain.names import slug
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.state import State, fold
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.log.catalog import DELETED
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.store import Store
from turnlog.events.tasks import Recent, Tasks
from turnlog.events.writer.batch import Batch
from turnlog.events.writer.homes import History, Homes
from turnlog.events.writer.intake import Intake, Item

Errand = Callable[[], Awaitable[None]]

_CACHE_BYTES = 64 << 20
_BYTES_PER_EVENT = 300
_ERRANDS_AT_ONCE = 200
_PARKED_AT_ONCE = 50
_NO_ROOM = rules.Refusal("too_many_waiting", "the brokers take no more topics, and too much is waiting for one")

log = structlog.get_logger("turnlog.writer")


class Conversations:
    def __init__(self, store: Store, policy: rules.Policy, intake: Intake, homes: Homes, wake: Callable[[], None]):
        self._store = store
        self._policy = policy
        self._intake = intake
        self._homes = homes
        self._wake = wake
        self._states: Recent[str, State] = Recent(_CACHE_BYTES)
        self._pinned: dict[str, State] = {}
        """States that must not be evicted before their conversation is served."""
        self._damaged: dict[str, str] = {}
        self._turned_away: set[str] = set()
        self._parking: dict[str, History | None] = {}
        self._errands: dict[str, Errand] = {}
        self._unstarted: list[str] = []
        self._slots = asyncio.Semaphore(_ERRANDS_AT_ONCE)
        self.tasks = Tasks()
        self.deadlines: dict[str, datetime] = {}
        self.holdups: dict[str, str] = {}
        self.failure: Exception | None = None

    def serve_touched(self, batch: Batch, now: datetime) -> None:
        for conversation_id in self._intake.take_touched():
            if conversation_id not in self._errands:
                self._serve(batch, conversation_id, now)

    def touch_overdue(self, now: datetime) -> None:
        horizon = self._intake.horizon(now)
        self._intake.touched.update({name: None for name, due in self.deadlines.items() if due <= horizon})

    def park_idlest(self) -> None:
        if len(self._parking) >= _PARKED_AT_ONCE:
            return
        busy = (self.deadlines, self._errands, self._intake.lines, self._parking)
        idle = (name for name in self._homes.live if not any(name in group for group in busy))
        for conversation_id in self._homes.to_park(len(self._parking), idle):
            self._parking[conversation_id] = None
            self._later(conversation_id, partial(self._load, conversation_id))
            if len(self._parking) >= _PARKED_AT_ONCE:
                break

    def start_errands(self) -> None:
        """Only between transactions: an errand must see everything that was decided before it."""
        while self._unstarted:
            self.tasks.start(self._run_errand(self._unstarted.pop(0)))

    def _serve(self, batch: Batch, conversation_id: str, now: datetime) -> None:
        damage, to_park = self._damaged.pop(conversation_id, None), self._parking.pop(conversation_id, None)
        if (before := self._state(conversation_id, damage)) is None:
            self._later(conversation_id, partial(self._load, conversation_id))
            return
        state, line = before, self._intake.lines.get(conversation_id)
        if to_park and not line and not state.queue:
            self._homes.park(batch, state, to_park)
            self._states.drop(conversation_id)
            return
        while line and (after := self._submit(batch, state, line[0], now, damage)):
            state = after
            self._intake.done(line.popleft())
        self._turned_away.discard(conversation_id)
        if not line:
            self._intake.lines.pop(conversation_id, None)
            if expired := rules.expire(state, now, self._policy, self._intake.horizon(now)):
                state = self._accept(batch, expired, None) or state
        if damage:
            self._abandon(batch, conversation_id)
            return
        self._schedule(batch, before, state)
        if conversation_id in self._errands:
            self._pinned[conversation_id] = state
        elif state.version and not state.deleted:
            text = sum(item.size for item in state.queue)
            self._states.put(conversation_id, state, state.version * _BYTES_PER_EVENT + text + 1000)

    def _state(self, conversation_id: str, damage: str | None) -> State | None:
        state = self._pinned.pop(conversation_id, None) or self._states.get(conversation_id)
        self._states.drop(conversation_id)
        if state and not damage:
            return state
        if (entry := self._homes.entry(conversation_id)) is None:
            return State(conversation_id)
        if entry.state == DELETED or damage:
            return State(conversation_id, entry.owner, entry.version, deleted=entry.state == DELETED)
        return None

    def _abandon(self, batch: Batch, conversation_id: str) -> None:
        """Stop tending a conversation whose log cannot be read, until something else is submitted to it."""
        if self.deadlines.pop(conversation_id, None):
            batch.withdraw(conversation_id)
        if conversation_id in self._homes.live:
            self._homes.live.move_to_end(conversation_id)

    def _submit(self, batch: Batch, state: State, item: Item, now: datetime, damage: str | None) -> State | None:
        """The state after this item, or None if the item must wait for an errand."""
        content = item.content
        if isinstance(content, Unreadable):
            if failed := rules.fail_invalid_answer(state, content.answers, content.reason, now):
                if (after := self._accept(batch, failed, None)) is None:
                    return None
                state = after
            batch.refuse(item, rules.Refusal(content.code, content.reason), keep_text=not state.deleted)
            return state
        assert isinstance(content, m.Event)
        if item.idle_since and (state.queue or damage or (state.active_at or now) > item.idle_since):
            return state
        decision: rules.Decision
        if damage and not state.deleted and not isinstance(content, m.ConversationDeleted):
            decision = rules.Refusal("unreadable_log", damage)
        elif isinstance(item.fork_source, rules.Refusal):
            decision = item.fork_source
        elif item.fork_source is None and rules.needs_source(state, content):
            self._later(state.conversation_id, partial(self._read_source, item))
            return None
        else:
            decision = rules.decide(state, content, now, self._policy, self._with_erasure(item.fork_source))
        if state.conversation_id in self._turned_away and isinstance(decision, rules.Accepted):
            decision = decision if self._homes.can_take(decision.state, decision.events) else _NO_ROOM
        match decision:
            case rules.Refusal():
                batch.refuse(item, decision, keep_text=not state.deleted)
            case rules.Duplicate(number):
                batch.receipt(item, self._receipt("duplicate", state, content.event_id, number, now))
            case rules.Accepted():
                return self._accept(batch, decision, item, damaged=damage is not None)
        return state

    def _with_erasure(self, source: rules.ForkSource | None) -> rules.ForkSource | None:
        if source and source.events:
            return source._replace(owner_erased_at=self._homes.catalog.erased_at(source.events[0].owner))
        return source

    def _accept(self, batch: Batch, accepted: rules.Accepted, item: Item | None, damaged: bool = False) -> State | None:
        events, number, state = accepted
        if not self._homes.can_take(state, events):
            self._later(state.conversation_id, partial(self._make_topic, state.conversation_id))
            return None
        messages = batch.announce(events)
        removing: tuple[str, ...] = ()
        if state.deleted:
            removing = self._homes.erase(batch, state, damaged=damaged)
        else:
            self._homes.write(batch, state, events, messages)
        if item and state.active_at:
            event = events[number - events[0].number]
            more = {"occurred_at": event.occurred_at, "agent": getattr(event, "agent", "")[:64], "topics": removing}
            batch.receipt(item, self._receipt("accepted", state, event.event_id, number, state.active_at, **more))
        return state

    def _receipt(self, status: str, state: State, event_id: str, number: int, now: datetime, **more: m.Json) -> Receipt:
        return Receipt(
            status=status,
            conversation_id=state.conversation_id,
            event_id=event_id,
            number=number,
            version=state.version,
            owner=state.owner,
            erased_by=now + self._store.layout.erasure_window if state.deleted else None,
            **more,
        )

    def _schedule(self, batch: Batch, before: State, state: State) -> None:
        """Hand the agents the question whose turn it now is, and note when its time is up."""
        conversation_id = state.conversation_id
        was_tended = conversation_id in self.deadlines
        if deadline := rules.due(state, self._policy):
            self.deadlines[conversation_id] = deadline
        else:
            self.deadlines.pop(conversation_id, None)
        turn = rules.turn(state)
        if turn == rules.turn(before) and (was_tended or turn is None):
            return
        if turn is None:
            batch.withdraw(conversation_id)
            return
        assert deadline
        assert state.turn_began
        asked, entry = state.queue[0].asked, self._homes.live[conversation_id]
        where = (state.version, self._homes.topic(entry), entry.start)
        times = (int(state.turn_began.timestamp() * 1000), int(deadline.timestamp() * 1000))
        about = (asked.event_id, asked.agent, asked.owner, asked.number)
        batch.dispatch(asked, Dispatch(conversation_id, *about, *where, *times, turn[1]))

    def _later(self, conversation_id: str, errand: Errand) -> None:
        self._errands[conversation_id] = errand
        self._unstarted.append(conversation_id)

    async def _run_errand(self, conversation_id: str) -> None:
        pause = 0.05
        while True:
            try:
                async with self._slots:
                    await self._errands[conversation_id]()
            except Unavailable as error:
                if not self.holdups:
                    log.warning("a conversation has to wait", conversation=slug(conversation_id), error=str(error))
                self.holdups[conversation_id] = str(error)
                self._wake()
                await asyncio.sleep(pause := min(pause * 2, 2))
                continue
            except UnreadableLog as error:
                log.error("a conversation cannot be served", conversation=slug(conversation_id), error=str(error))
                self._damaged[conversation_id] = str(error)
            except Exception as error:
                self.failure = error
            break
        self.holdups.pop(conversation_id, None)
        del self._errands[conversation_id]
        self._intake.touched[conversation_id] = None
        self._wake()

    async def _make_topic(self, conversation_id: str) -> None:
        try:
            await self._homes.make_topic(conversation_id)
        except Unavailable:
            # Waiting would never end: the answers that would let topics be parked lie further on in the inbox.
            if not (self._intake.is_full and self._homes.is_out_of_room):
                raise
            self._turned_away.add(conversation_id)

    async def _load(self, conversation_id: str) -> None:
        entry = self._homes.entry(conversation_id)
        assert entry
        history = await self._homes.history(entry)
        self._pinned[conversation_id] = fold(conversation_id, history.events)
        if conversation_id in self._parking:
            self._parking[conversation_id] = history

    async def _read_source(self, item: Item) -> None:
        assert isinstance(item.content, m.ConversationForked)
        try:
            item.fork_source = rules.ForkSource(await self._store.logs.read(item.content.source_conversation_id))
        except NotFound:
            item.fork_source = rules.ForkSource(())
        except UnreadableLog as error:
            item.fork_source = rules.Refusal("unreadable_log", str(error))
