"""What the rules decide with and decide on: the policy, a decision, and the draft of the events that it adds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from turnlog.events.domain import model as m
from turnlog.events.domain.head import Head, OpenQuestion, advance
from turnlog.events.domain.names import id_bytes

STORE = "turnlog"
_LEFT_OPEN_BY_IMPORT = "it was imported without its outcome, and the conversation has gone on"


@dataclass(frozen=True)
class Policy:
    default_owner: str = "local"
    default_agent: str = "search"
    question_deadline: timedelta = timedelta(hours=1)
    cancel_grace: timedelta = timedelta(seconds=5)
    max_waiting: int = 1000
    """Open questions in one conversation."""
    max_open_questions: int = 100_000
    """Open questions of one owner, in one shard."""
    max_hops: int = 8
    """Handoffs of one question, and the delegations that are under way in it."""


class Accepted(NamedTuple):
    events: Sequence[m.Event]
    number: int
    """That of the submitted event, among those that came with it."""
    head: Head


class Duplicate(NamedTuple):
    number: int


class Refusal(NamedTuple):
    code: str
    reason: str


Decision = Accepted | Duplicate | Refusal


class Draft:
    """The events that one decision adds, and the head after them."""

    def __init__(self, head: Head, owner: str, now: datetime) -> None:
        self.head = head
        self.events: list[m.Event] = []
        self._owner = owner
        self.now = now

    def add(self, event: m.Event, **filled: Any) -> int:
        number = self.head.version + 1
        update = {
            "number": number,
            "owner": self._owner,
            "actor": event.actor or filled.get("agent") or self._owner,
            "occurred_at": event.occurred_at or self.now,
            "recorded_at": self.now,
            **filled,
        }
        self.events.append(event.model_copy(update=update))
        self.head = advance(self.head, self.events[-1:])
        return number

    def derive(self, kind: type[m.Event], **fields: Any) -> None:
        """Add an event that the store itself causes."""
        conversation_id = self.head.conversation_id
        event_id = derived_id(conversation_id, self.head.version + 1)
        self.add(kind(conversation_id=conversation_id, event_id=event_id, actor=STORE, **fields))

    def close_first(self, kind: type[m.Outcome], **fields: Any) -> None:
        asked = self.head.queue[0]
        self.derive(kind, **about(asked), question_id=asked.event_id, **fields)

    def close_unanswerable(self, *, is_question_coming: bool = False) -> None:
        """Close the questions that no agent will get: those cancelled while they waited, and copies in the way."""
        while queue := self.head.queue:
            if queue[0].copied and (is_question_coming or not all(each.copied for each in queue)):
                self.close_first(m.QuestionCancelled, reason=_LEFT_OPEN_BY_IMPORT)
            elif queue[0].cancel and not is_question_coming:
                self.close_first(m.QuestionCancelled, reason=queue[0].cancel.reason)
            else:
                return

    def accepted(self, number: int) -> Accepted:
        return Accepted(self.events, number, self.head)


def about(asked: OpenQuestion, event: m.Event | None = None) -> dict[str, Any]:
    """What the store fills in on a step or an outcome."""
    return {
        "question_number": asked.number,
        "agent": asked.agent,
        "traceparent": (event and event.traceparent) or asked.traceparent,
        "copied": asked.copied,
    }


def derived_id(conversation_id: str, number: int) -> str:
    """Of an event that the store itself causes. Copies keep their ids, so it must not recur in a fork."""
    return f"{STORE}-{hashlib.sha256(id_bytes(conversation_id)).hexdigest()[:8]}-{number}"
