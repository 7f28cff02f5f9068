"""What the writer must know of a conversation to decide on a submission: a pure fold of its events."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from rpds import HashTrieMap, HashTrieSet

from turnlog.events.domain import model as m

_FILLED_BY_STORE = frozenset(m.Event.model_fields) - {"extensions"}
_NOT_CONTENT: dict[type[m.Event], frozenset[str]] = {
    m.ConversationForked: _FILLED_BY_STORE | {"name", "attributes", "application"},
    m.QuestionAsked: _FILLED_BY_STORE | {"groups"},
    **dict.fromkeys((*m.OUTCOME_STATUS, m.StepRecorded), _FILLED_BY_STORE | {"question_number", "agent"}),
}
_canonical = json.JSONEncoder(sort_keys=True, default=lambda v: v.hex() if isinstance(v, bytes) else v.__dict__).encode


class OpenQuestion(NamedTuple):
    asked: m.QuestionAsked
    cancel: m.CancelRequested | None = None

    @property
    def size(self) -> int:
        """Roughly, in memory."""
        return 2000 + len(self.asked.text) + len(self.asked.prompt) + sum(len(a.data) for a in self.asked.attachments)


class State(NamedTuple):
    conversation_id: str
    owner: str = ""
    version: int = 0
    deleted: bool = False
    active_at: datetime | None = None
    seen: HashTrieMap[str, tuple[int, bytes]] = HashTrieMap()
    """By event id: the number and the content's digest."""
    finished: HashTrieSet[int] = HashTrieSet()
    """The numbers of the visible interactions that are not open."""
    queue: tuple[OpenQuestion, ...] = ()
    """The open questions, in order. It is the first one's turn."""
    turn_began: datetime | None = None
    granted: frozenset[str] = frozenset()
    """The exclusive steps of the question whose turn it is."""


def digest(event: m.Event) -> bytes:
    """Equal for two events that say the same, whatever the store filled in."""
    ignored = _NOT_CONTENT.get(type(event), _FILLED_BY_STORE)
    content = [m.RECORD_NAMES[type(event)], *(value for name, value in event.__dict__.items() if name not in ignored)]
    return hashlib.blake2b(_canonical(content).encode(), digest_size=12).digest()


def fold(conversation_id: str, events: Iterable[m.Event]) -> State:
    state = State(conversation_id)
    for event in events:
        state = evolve(state, event)
    return state


def evolve(state: State, event: m.Event) -> State:
    finished, queue, turn_began, granted = state.finished, state.queue, state.turn_began, state.granted
    match event:
        case m.InteractionRecorded():
            finished = finished.insert(event.number)
        case m.QuestionAsked():
            queue, turn_began = (*queue, OpenQuestion(event)), turn_began or event.recorded_at
        case m.Outcome():
            finished, queue, granted = finished.insert(event.question_number), queue[1:], frozenset()
            turn_began = event.recorded_at if queue else None
        case m.StepRecorded() if event.exclusive:
            granted |= {event.step_id}
        case m.CancelRequested():
            queue = tuple(
                OpenQuestion(item.asked, item.cancel or event) if item.asked.event_id == event.question_id else item
                for item in queue
            )
        case m.InteractionRetracted():
            finished = finished.discard(event.interaction_number)
        case m.ConversationCleared():
            finished = HashTrieSet()
        case m.ConversationDeleted():
            return State(state.conversation_id, event.owner, event.number, deleted=True, active_at=event.recorded_at)
    # A fork's copies keep their older times.
    is_older = state.active_at and event.copied and event.recorded_at and event.recorded_at < state.active_at
    seen = state.seen.insert(event.event_id, (event.number, digest(event)))
    return State(
        state.conversation_id,
        event.owner,
        event.number,
        False,
        state.active_at if is_older else event.recorded_at,
        seen,
        finished,
        queue,
        turn_began,
        granted,
    )
