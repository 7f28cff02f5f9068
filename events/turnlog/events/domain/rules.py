"""The conversation rules: what a submission becomes, and what time does. Pure; the clock is an argument."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from turnlog.events.domain import codec, limits
from turnlog.events.domain import model as m
from turnlog.events.domain.forks import copy_history
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.state import OpenQuestion, State, digest, evolve

STORE = "turnlog"
DELETED_REASON = "the conversation was deleted"


@dataclass(frozen=True)
class Policy:
    default_owner: str = "local"
    default_agent: str = "search"
    question_deadline: timedelta = timedelta(hours=1)
    cancel_grace: timedelta = timedelta(seconds=5)
    max_waiting: int = 1000


class Accepted(NamedTuple):
    events: Sequence[m.Event]
    number: int
    """That of the submitted event, among those that came with it."""
    state: State


class Duplicate(NamedTuple):
    number: int


class Refusal(NamedTuple):
    code: str
    reason: str


Decision = Accepted | Duplicate | Refusal


class ForkSource(NamedTuple):
    """The log that a fork copies; empty if there is none."""

    events: Sequence[m.Event]
    owner_erased_at: datetime | None = None


class _Draft:
    """Numbers events onto a state."""

    def __init__(self, state: State, owner: str, now: datetime) -> None:
        self.state = state
        self.events: list[m.Event] = []
        self._owner = owner
        self._now = now

    def add(self, event: m.Event, **filled: Any) -> int:
        number = self.state.version + 1
        update = {
            "number": number,
            "owner": self._owner,
            "actor": event.actor or filled.get("agent") or self._owner,
            "occurred_at": event.occurred_at or self._now,
            "recorded_at": self._now,
            **filled,
        }
        self.append(event.model_copy(update=update))
        return number

    def append(self, event: m.Event) -> None:
        self.events.append(event)
        self.state = evolve(self.state, event)

    def derive(self, kind: type[m.Event], **fields: Any) -> None:
        """Add an event that the store itself causes."""
        conversation_id = self.state.conversation_id
        # Copies keep their ids, so the id must not recur in a fork.
        event_id = f"{STORE}-{hashlib.sha256(id_bytes(conversation_id)).hexdigest()[:8]}-{self.state.version + 1}"
        self.add(kind(conversation_id=conversation_id, event_id=event_id, actor=STORE, **fields))

    def close_first(self, kind: type[m.Outcome], **fields: Any) -> None:
        asked = self.state.queue[0].asked
        self.derive(kind, **_about(asked), question_id=asked.event_id, **fields)

    def close_cancelled(self) -> None:
        """Close the questions that were cancelled while they waited, as their turns come."""
        while self.state.queue and (cancel := self.state.queue[0].cancel):
            self.close_first(m.QuestionCancelled, reason=cancel.reason)

    def accepted(self, number: int) -> Accepted:
        return Accepted(self.events, number, self.state)


def _about(asked: m.QuestionAsked) -> dict[str, Any]:
    """What the store fills in on a step or an outcome."""
    return {
        "question_number": asked.number,
        "agent": asked.agent,
        "traceparent": asked.traceparent,
        "copied": asked.copied,
    }


def acting_owner(state: State, submission: m.Event, policy: Policy) -> str:
    """Whose submission this is. What could begin a conversation is the default owner's unless it says otherwise."""
    if submission.owner:
        return submission.owner
    begins = isinstance(submission, m.Beginning | m.QuestionAsked | m.InteractionRecorded)
    return policy.default_owner if begins or not state.owner else state.owner


def needs_source(state: State, submission: m.Event) -> bool:
    return isinstance(submission, m.ConversationForked) and not submission.copied and state.version == 0


def decide(
    state: State, submission: m.Event, now: datetime, policy: Policy, source: ForkSource | None = None
) -> Decision:
    owner = acting_owner(state, submission, policy)
    if state.version and owner != state.owner:
        return Refusal("not_owner", "the conversation belongs to another owner")
    if state.deleted:
        if isinstance(submission, m.ConversationDeleted):
            return Duplicate(state.version)
        return Refusal("deleted", "the conversation was deleted, and its id is not used again")
    if isinstance(submission, m.QuestionAsked) and not submission.agent:
        submission = submission.model_copy(update={"agent": policy.default_agent})
    if earlier := state.seen.get(submission.event_id):
        if earlier[1] == digest(submission):
            return Duplicate(earlier[0])
        return Refusal("id_conflict", f"conflict: event {earlier[0]} has the same event id and other content")
    if submission.expected_version not in (None, state.version):
        return Refusal("version_conflict", f"the version is {state.version}, not {submission.expected_version}")

    draft = _Draft(state, owner, now)
    if isinstance(submission, m.Beginning):
        if state.version:
            return Refusal("already_exists", "the conversation already exists")
        if isinstance(submission, m.ConversationForked) and not submission.copied:
            return _fork(draft, submission, owner, source or ForkSource(()))
        return draft.accepted(draft.add(submission))
    if not state.version:
        if isinstance(submission, m.QuestionAsked | m.InteractionRecorded):
            draft.derive(m.ConversationCreated, occurred_at=submission.occurred_at, copied=submission.copied)
        elif not (isinstance(submission, m.ConversationDeleted) and submission.copied):
            return Refusal("not_found", "there is no such conversation")
    return _continue(draft, submission, policy)


def _continue(draft: _Draft, submission: m.Event, policy: Policy) -> Decision:
    state = draft.state
    match submission:
        case m.QuestionAsked():
            return _ask(draft, submission, policy)
        case m.AgentEvent():
            return _attempt(draft, submission)
        case m.CancelRequested():
            if isinstance(found := _open_question(state, submission.question_id), Refusal):
                return found
        case m.ConversationCleared() if state.queue:
            return Refusal("busy", "the conversation has open questions; cancel them or wait")
        case m.InteractionAmended() | m.InteractionRetracted() if submission.interaction_number not in state.finished:
            if any(item.asked.number == submission.interaction_number for item in state.queue):
                return Refusal("busy", "the question is still open; cancel it or wait")
            return Refusal("not_found", "there is no such interaction")
        case m.ConversationDeleted():
            while draft.state.queue:
                draft.close_first(m.QuestionCancelled, reason=DELETED_REASON)
    return draft.accepted(draft.add(submission))


def _ask(draft: _Draft, question: m.QuestionAsked, policy: Policy) -> Decision:
    queue = draft.state.queue
    if queue and not question.copied:
        if question.if_busy == "reject":
            return Refusal("busy", f"the conversation is busy: {len(queue)} questions are open")
        if len(queue) >= policy.max_waiting:
            return Refusal("too_many_waiting", f"{len(queue)} questions are open, which is the limit")
        if question.if_busy == "interrupt":
            for item in queue:
                if item.cancel is None:
                    draft.derive(m.CancelRequested, question_id=item.asked.event_id, reason="interrupted")
    return draft.accepted(draft.add(question))


def _open_question(state: State, question_id: str) -> OpenQuestion | Refusal:
    for item in state.queue:
        if item.asked.event_id == question_id:
            return item
    if question_id in state.seen:
        return Refusal("already_closed", "the question already has its outcome")
    return Refusal("not_found", "there is no such question")


def _attempt(draft: _Draft, event: m.AgentEvent) -> Decision:
    state = draft.state
    if isinstance(found := _open_question(state, event.question_id), Refusal):
        return found
    if found is not state.queue[0]:
        return Refusal("not_its_turn", "an earlier question has no outcome yet")
    if isinstance(event, m.StepRecorded) and event.exclusive and event.step_id in state.granted:
        return Refusal("already_granted", "the step was granted to another attempt")
    about = _about(found.asked)
    number = draft.add(event, **about | {"traceparent": event.traceparent or about["traceparent"]})
    if isinstance(event, m.Outcome) and not event.copied:
        draft.close_cancelled()
    return draft.accepted(number)


def _fork(draft: _Draft, fork: m.ConversationForked, owner: str, source: ForkSource) -> Decision:
    events, erased_at = source
    # Until every shard has erased an owner, one of them could still fork what another is about to delete.
    erased = erased_at and any(event.recorded_at and event.recorded_at <= erased_at for event in events)
    if not events or erased:
        return Refusal("not_found", "there is no such conversation to fork")
    if events[0].owner != owner:
        return Refusal("not_owner", "the conversation to fork belongs to another owner")
    original, copies = copy_history(events, fork)
    draft.add(
        fork,
        name=fork.name or original.name,
        attributes=original.attributes if fork.attributes is None else fork.attributes,
        application=fork.application or original.application,
    )
    try:
        # Amendments add up, so what is taken from the source can outgrow any one event.
        limits.check_size(len(codec.encode(draft.events[0])))
    except limits.Invalid as error:
        return Refusal(error.code, f"with the source's name and attributes, {error.reason}; give the fork its own")
    for copy in copies:
        draft.append(copy)
    while draft.state.queue:
        draft.close_first(m.QuestionCancelled, reason="it was still open when the conversation was forked")
    return draft.accepted(1)


def turn(state: State) -> tuple[str, bool] | None:
    """The id of the question that an agent should be working on, and whether it should stop."""
    if not state.queue or state.queue[0].asked.copied:
        return None
    return state.queue[0].asked.event_id, state.queue[0].cancel is not None


def due(state: State, policy: Policy) -> datetime | None:
    """When the store closes the question whose turn it is, unless its agent does so first."""
    if not state.queue or state.turn_began is None:
        return None
    asked, cancel = state.queue[0]
    deadline = state.turn_began + _allowed(asked, policy)
    if cancel and cancel.recorded_at and not cancel.copied:
        return min(deadline, cancel.recorded_at + policy.cancel_grace)
    return deadline


def _allowed(asked: m.QuestionAsked, policy: Policy) -> timedelta:
    if asked.deadline_ms is None or asked.copied:
        return policy.question_deadline
    return timedelta(milliseconds=asked.deadline_ms)


def expire(state: State, now: datetime, policy: Policy, horizon: datetime | None = None) -> Accepted | None:
    """Close the question whose time was up by `horizon`, which is now unless the inbox is behind."""
    if (deadline := due(state, policy)) is None or (horizon or now) < deadline:
        return None
    draft = _Draft(state, state.owner, now)
    asked, cancel = state.queue[0]
    if cancel is None:
        seconds = _allowed(asked, policy).total_seconds()
        reason = f"no answer came from the agent '{asked.agent}' within {seconds:g} s; is it running?"
        draft.close_first(m.QuestionFailed, code="deadline", reason=reason)
    draft.close_cancelled()
    return draft.accepted(state.version + 1)


def fail_invalid_answer(state: State, question_id: str, reason: str, now: datetime) -> Accepted | None:
    """Fail the question that a refused answer was meant for, if it is still its turn."""
    if not state.queue or state.queue[0].asked.event_id != question_id:
        return None
    draft = _Draft(state, state.owner, now)
    draft.close_first(m.QuestionFailed, code="invalid_answer", reason=f"the agent's answer was refused: {reason}")
    draft.close_cancelled()
    return draft.accepted(state.version + 1)
