"""Handing each conversation's first open question to its agent, and keeping its deadline. It does no I/O."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from turnlog.events.domain import codec, routes, rules
from turnlog.events.domain.head import Head, OpenQuestion
from turnlog.events.domain.model import Event
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.slot import Slot

_NEVER = datetime.max.replace(tzinfo=UTC)
_RECENT_EVENTS = 6
_RECENT_BYTES = 16 << 10
_AGENTS_COUNTED = 100
# Staff read through turnlog, so like the agents of its runtime they need no topic.
_PEOPLE = frozenset({routes.HUMAN})


class Dispatched(NamedTuple):
    """What the questions topic says of a conversation."""

    question_id: str
    agent: str
    cancel_requested: bool
    topic: str
    leg: int


class Open(NamedTuple):
    """A conversation that has open questions. This is kept even while its slot is not."""

    owner: str
    due: datetime
    agents: tuple[str, ...]
    """Of each of its open questions."""
    dispatched: Dispatched | None


class Dispatcher:
    """Keeps the questions topic in step with the conversations' heads."""

    def __init__(self, placement: Placement, policy: rules.Policy, dispatches: Iterable[Dispatch]) -> None:
        self._placement = placement
        self._policy = policy
        self._next_due = _NEVER
        self._by_agent = Counter[str]()
        self._by_owner = Counter[str]()
        self._served = _PEOPLE
        self.open: dict[str, Open] = {}
        for each in dispatches:
            dispatched = Dispatched(each.question_id, each.agent, each.cancel_requested, each.log_topic, each.leg)
            self._set(each.conversation_id, Open(each.owner, each.deadline, (each.agent,), dispatched))

    def by_agent(self) -> dict[str, int]:
        return dict(self._by_agent.most_common(_AGENTS_COUNTED))

    def open_questions_of(self, head: Head) -> int:
        """Of this conversation's owner, with the conversation as this head has it."""
        counted = self.open.get(head.conversation_id)
        return self._by_owner[head.owner] + len(head.queue) - (len(counted.agents) if counted else 0)

    def needs_topic(self, conversation_id: str) -> bool:
        """Whether its question is for an agent that turnlog's runtime does not serve, and which reads the topic."""
        found = self.open.get(conversation_id)
        return bool(found and found.dispatched and found.dispatched.agent not in self._served)

    def set_served(self, agents: frozenset[str]) -> list[str]:
        """Gives the conversations whose questions this affects."""
        agents |= _PEOPLE
        changed, self._served = agents ^ self._served, agents
        if not changed:
            return []
        questions = ((name, each.dispatched) for name, each in self.open.items())
        return [
            name
            for name, dispatched in questions
            if dispatched and not dispatched.topic and dispatched.agent in changed
        ]

    def overdue(self, horizon: datetime) -> list[str]:
        if horizon < self._next_due:
            return []
        self._next_due = min((each.due for each in self.open.values()), default=_NEVER)
        return [name for name, each in self.open.items() if each.due <= horizon]

    def postpone(self, conversation_id: str, now: datetime, seconds: float) -> None:
        """For a conversation that cannot be served now."""
        if found := self.open.get(conversation_id):
            self._set(conversation_id, found._replace(due=now + timedelta(seconds=seconds)))

    def update(self, slot: Slot, event_at: Callable[[int], Event | None]) -> list[int]:
        """Gives the numbers of the events that must be fetched first, if any must."""
        name, head, placement = slot.conversation_id, slot.head, self._placement
        before = self.open[name].dispatched if name in self.open else None
        if (turn := rules.turn(head)) is None:
            dispatched, missing = None, list[int]()
            if before:
                placement.batch.withdraw(name)
        else:
            dispatched, missing = self._dispatch(slot, turn, before, event_at)
        due = rules.due(head, self._policy)
        agents = tuple(each.agent for each in head.queue)
        self._set(name, Open(head.owner, due, agents, dispatched) if due else None)
        if self.needs_topic(name) and not slot.is_live:
            placement.budget.needed[name] = None
        else:
            placement.budget.needed.pop(name, None)
        return missing

    def _dispatch(
        self, slot: Slot, turn: OpenQuestion, before: Dispatched | None, event_at: Callable[[int], Event | None]
    ) -> tuple[Dispatched | None, list[int]]:
        head, topic = slot.head, self._placement.topic(slot) if slot.is_live else ""
        *callers, leg = turn.legs
        wanted = Dispatched(turn.event_id, leg.agent, turn.cancel is not None, topic, leg.number)
        # Our own runtime does not care that a topic has come since. A program that answers for people may need it.
        is_ours = leg.agent in self._served and leg.agent not in _PEOPLE
        if before == wanted or (before == wanted._replace(topic="") and is_ours):
            return before, []
        question, delegation = event_at(turn.number), event_at(leg.number) if callers else None
        if question is None or (callers and delegation is None):
            return before, [turn.number, leg.number] if callers else [turn.number]
        deadline = rules.due(head, self._policy)
        assert deadline
        assert head.turn_began
        is_new_turn = not turn.route and (before is None or before.question_id != turn.event_id)
        dispatch = Dispatch(
            conversation_id=slot.conversation_id,
            question_id=turn.event_id,
            agent=leg.agent,
            owner=head.owner,
            number=turn.number,
            version=head.version,
            log_topic=topic,
            log_start=slot.entry.start,
            since_ms=int(head.turn_began.timestamp() * 1000),
            deadline_ms=int(deadline.timestamp() * 1000),
            cancel_requested=wanted.cancel_requested,
            recent=_recent(slot) if is_new_turn and head.turn_began == head.active_at else (),
            resumes=turn.resumes[-1] if turn.resumes else 0,
            leg=leg.number,
            callers=tuple(each.number for each in callers),
        )
        value = slot.recent.get(turn.number)
        if turn.route:
            question, value = routes.as_put_to(leg.agent, question, delegation), None
        self._placement.batch.dispatch(question, value or codec.encode(question), dispatch)
        return wanted, []

    def _set(self, conversation_id: str, now_open: Open | None) -> None:
        if before := self.open.pop(conversation_id, None):
            _count(self._by_owner, before.owner, -len(before.agents))
            for agent in before.agents:
                _count(self._by_agent, agent, -1)
        if now_open:
            self.open[conversation_id] = now_open
            self._next_due = min(self._next_due, now_open.due)
            _count(self._by_owner, now_open.owner, len(now_open.agents))
            self._by_agent.update(now_open.agents)


def _count(counts: Counter[str], name: str, change: int) -> None:
    counts[name] += change
    if not counts[name]:
        del counts[name]


def _recent(slot: Slot) -> tuple[bytes, ...]:
    values: list[bytes] = []
    size = 0
    for back in range(_RECENT_EVENTS):
        value = slot.recent.get(slot.head.version - back)
        if value is None or (size := size + len(value)) > _RECENT_BYTES:
            break
        values.append(value)
    return tuple(reversed(values))
