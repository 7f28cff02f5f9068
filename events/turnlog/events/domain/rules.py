"""The conversation rules: what a submission becomes, and what time does. Pure; the clock is an argument."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

from turnlog.events.domain import approvals, blobs, codec, handoffs, limits, memory_rules, routes
from turnlog.events.domain import model as m
from turnlog.events.domain.draft import STORE as STORE
from turnlog.events.domain.draft import Accepted as Accepted
from turnlog.events.domain.draft import Decision as Decision
from turnlog.events.domain.draft import Draft, about, derived_id
from turnlog.events.domain.draft import Duplicate as Duplicate
from turnlog.events.domain.draft import Policy as Policy
from turnlog.events.domain.draft import Refusal as Refusal
from turnlog.events.domain.head import Head, OpenQuestion
from turnlog.events.domain.index import Kind

DELETED_REASON = "the conversation was deleted"

_FILLED_BY_STORE = frozenset(m.Event.model_fields) - {"extensions"}
_NOT_CONTENT: dict[type[m.Event], frozenset[str]] = {
    m.ConversationForked: _FILLED_BY_STORE | {"name", "attributes", "application"},
    m.QuestionAsked: _FILLED_BY_STORE | {"groups"},
    m.NoteWritten: _FILLED_BY_STORE | {"as_of", "sources"},
    m.ConversationAssigned: _FILLED_BY_STORE | {"previous"},
    **dict.fromkeys(
        (*m.OUTCOME_STATUS, m.StepRecorded, m.QuestionHandedOff), _FILLED_BY_STORE | {"question_number", "agent"}
    ),
}
# The deadline of a question for people. The questions topic has no way to say that there is none.
_NO_DEADLINE = datetime(2200, 1, 1, tzinfo=UTC)
_canonical = json.JSONEncoder(sort_keys=True, default=lambda v: v.hex() if isinstance(v, bytes) else v.__dict__).encode
NO_SOURCE = Refusal("not_found", "there is no such conversation to fork")


def digest(event: m.Event) -> bytes:
    """Equal for two events that say the same, whatever the store filled in."""
    ignored = _NOT_CONTENT.get(type(event), _FILLED_BY_STORE)
    # In the schema's order, which never changes: imports have stored ids that are made of this.
    values = (event.__dict__[name] for name in codec.field_names(type(event)) if name not in ignored)
    content = [m.RECORD_NAMES[type(event)], *values]
    return hashlib.blake2b(_canonical(content).encode(), digest_size=12).digest()


def acting_owner(head: Head, submission: m.Event, policy: Policy) -> str:
    """Whose submission this is. What could begin a conversation is the default owner's unless it says otherwise."""
    if submission.owner:
        return submission.owner
    begins = isinstance(submission, m.Beginning | m.QuestionAsked | m.InteractionRecorded)
    return policy.default_owner if begins or not head.owner else head.owner


def needs_source(head: Head, submission: m.Event) -> bool:
    return isinstance(submission, m.ConversationForked) and not submission.copied and head.version == 0


def decide(
    head: Head,
    submission: m.Event,
    now: datetime,
    policy: Policy,
    earlier: m.Event | None = None,
    source: Head | None = None,
) -> Decision:
    """`earlier` is the stored event that has the submission's id, if any.

    `source` is the head of the conversation that a fork names. Only the fork's first event is decided here.
    """
    owner = acting_owner(head, submission, policy)
    if head.version and owner != head.owner:
        return Refusal("not_owner", "the conversation belongs to another owner")
    if head.deleted:
        if isinstance(submission, m.ConversationDeleted):
            return Duplicate(head.version)
        return Refusal("deleted", "the conversation was deleted, and its id is not used again")
    if isinstance(submission, m.QuestionAsked) and (head.assignment or not submission.agent):
        submission = submission.model_copy(update={"agent": handoffs.addressed(head, submission, policy, earlier)})
    elif isinstance(earlier, m.ConversationAssigned) and getattr(submission, "agent", None) == "":
        submission = submission.model_copy(update={"agent": earlier.agent})
    if earlier:
        if digest(earlier) == digest(submission) or memory_rules.is_same_note(earlier, submission):
            return Duplicate(earlier.number)
        return Refusal("id_conflict", f"conflict: event {earlier.number} has the same event id and other content")
    if not _is_at(head, submission.expected_version):
        return Refusal("version_conflict", f"the version is {head.version}, not {submission.expected_version}")
    for blob_id in () if submission.copied else blobs.needed_by(submission):
        if not all(map(head.events.with_id, blobs.chunk_ids(blob_id))):
            return Refusal("invalid_field", f"the attachment {blob_id} is not in this conversation; upload it first")

    draft = Draft(head, owner, now)
    if isinstance(submission, m.Beginning):
        if head.version:
            return Refusal("already_exists", "the conversation already exists")
        if isinstance(submission, m.ConversationForked) and not submission.copied:
            return _fork(draft, submission, owner, source)
        return draft.accepted(draft.add(submission))
    if isinstance(submission, m.MemoryEvent):
        return memory_rules.decide(draft, submission)
    if not head.version:
        if isinstance(submission, m.QuestionAsked | m.InteractionRecorded | m.BlobStored):
            draft.derive(m.ConversationCreated, occurred_at=submission.occurred_at, copied=submission.copied)
        elif not (isinstance(submission, m.ConversationDeleted) and submission.copied):
            return Refusal("not_found", "there is no such conversation")
    return _continue(draft, submission, policy)


def _is_at(head: Head, version: int | None) -> bool:
    """Chunks since do not count, nor the beginning that they caused: a write's own go before it."""
    if version is None or version == head.version:
        return True
    after = version or int(1 in head.events.with_id(derived_id(head.conversation_id, 1)))
    return 0 < after < head.version and all(kind == Kind.CHUNK for _, kind, _ in head.events.rows(after))


def _continue(draft: Draft, submission: m.Event, policy: Policy) -> Decision:
    head = draft.head
    match submission:
        case m.QuestionAsked():
            return _ask(draft, submission, policy)
        case m.AgentEvent():
            return _attempt(draft, submission, policy)
        case m.ConversationAssigned():
            return handoffs.assign(draft, submission, policy)
        case m.ApprovalDecided():
            return _decide_approval(draft, submission)
        case m.CancelRequested() if not _cancels_pause(head, submission):
            if isinstance(found := _open_question(head, submission.question_id), Refusal):
                return found
        case m.ConversationCleared() if head.queue:
            return Refusal("busy", "the conversation has open questions; cancel them or wait")
        case m.InteractionAmended() | m.InteractionRetracted() | m.FeedbackGiven():
            if any(item.number == submission.interaction_number for item in head.queue):
                return Refusal("busy", "the question is still open; cancel it or wait")
            if not head.is_visible(submission.interaction_number):
                return Refusal("not_found", "there is no such interaction")
        case m.ConversationDeleted():
            while draft.head.queue:
                draft.close_first(m.QuestionCancelled, reason=DELETED_REASON)
    return draft.accepted(draft.add(submission))


def _ask(draft: Draft, question: m.QuestionAsked, policy: Policy) -> Decision:
    if not question.copied:
        draft.close_unanswerable(is_question_coming=True)
    queue = draft.head.queue
    if queue and not question.copied:
        if question.if_busy == "reject":
            return Refusal("busy", f"the conversation is busy: {len(queue)} questions are open")
        if len(queue) >= policy.max_waiting:
            return Refusal("too_many_waiting", f"{len(queue)} questions are open, which is the limit")
        if question.if_busy == "interrupt":
            for item in queue:
                if item.cancel is None:
                    draft.derive(m.CancelRequested, question_id=item.event_id, reason="interrupted")
    return draft.accepted(draft.add(question))


def _open_question(head: Head, question_id: str) -> OpenQuestion | Refusal:
    for item in head.queue:
        if item.event_id == question_id:
            return item
    if head.events.with_id(question_id):
        return Refusal("already_closed", "the question already has its outcome")
    return Refusal("not_found", "there is no such question")


def _attempt(draft: Draft, event: m.AgentEvent, policy: Policy) -> Decision:
    head = draft.head
    if isinstance(found := _open_question(head, event.question_id), Refusal):
        return found
    if isinstance(sender := handoffs.sender_of(found, event), Refusal):
        return sender
    if found.agent == routes.HUMAN and (refusal := handoffs.begin_reply(draft, found, event)):
        return refusal
    # Waiting questions follow their conversation to another agent, so a copy of that comes out of turn.
    if found is not draft.head.queue[0] and not (found.copied and isinstance(event, m.QuestionHandedOff)):
        return Refusal("not_its_turn", "an earlier question has no outcome yet")
    if isinstance(event, m.QuestionHandedOff):
        return handoffs.hand_off(draft, found, sender, event, policy)
    if isinstance(event, m.StepRecorded):
        return _step(draft, found, sender, event, policy)
    assert isinstance(event, m.Outcome)
    if sender.step_id:
        number = handoffs.return_to_caller(draft, found, sender, event)
    else:
        number = draft.add(event, **about(found, event))
    if draft.head.pauses is not head.pauses and (excess := approvals.excess_of(draft.head.pauses)):
        return Refusal("too_many_pauses", excess)
    if not event.copied:
        draft.close_unanswerable()
    return draft.accepted(number)


def _step(draft: Draft, asked: OpenQuestion, sender: routes.Leg, step: m.StepRecorded, policy: Policy) -> Decision:
    if step.exclusive and routes.grant_of(asked.route, sender.agent, step) in draft.head.granted:
        return Refusal("already_granted", "the step was granted to another attempt")
    refusal = handoffs.check_step(asked, sender, step, policy)
    return refusal or draft.accepted(draft.add(step, **about(asked, step) | {"agent": sender.agent}))


def _cancels_pause(head: Head, cancel: m.CancelRequested) -> bool:
    """The head keeps no copied pause, so a copy is taken at its word."""
    if cancel.copied:
        return any(map(head.is_visible, head.events.with_id(cancel.question_id)))
    return any(each.question_id == cancel.question_id for each in head.pauses)


def _decide_approval(draft: Draft, decided: m.ApprovalDecided) -> Decision:
    """The decision and the question that carries on are stored together, so there is never one without the other."""
    head, number = draft.head, approvals.number_of(decided)
    pause = next((each for each in head.pauses if each.number == number and each.decider), None)
    if not head.is_visible(number):
        return Refusal("not_found", "there is no such approval")
    if decided.copied:
        if pause or any(each.number == number for each in head.queue):
            return Refusal("invalid_field", "a copied decision can only be about a copied approval")
        return draft.accepted(draft.add(decided))
    if pause is None:
        return Refusal("already_closed", "the interaction awaits no decision")
    if problem := approvals.objection_to(decided, pause, head.owner, draft.now):
        return Refusal(*problem)
    draft.close_unanswerable(is_question_coming=True)
    number = draft.add(decided)
    draft.derive(m.QuestionAsked, text="", agent=pause.agent, groups=head.groups, traceparent=decided.traceparent)
    return draft.accepted(number)


def _fork(draft: Draft, fork: m.ConversationForked, owner: str, source: Head | None) -> Decision:
    if source is None or source.metadata is None:
        return NO_SOURCE
    if source.owner != owner:
        return Refusal("not_owner", "the conversation to fork belongs to another owner")
    original = source.metadata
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
    return draft.accepted(1)


def finish_fork(head: Head, now: datetime) -> Accepted:
    """Close the questions that were copied without an outcome."""
    draft = Draft(head, head.owner, now)
    while draft.head.queue:
        draft.close_first(m.QuestionCancelled, reason="it was still open when the conversation was forked")
    return draft.accepted(1)


def turn(head: Head) -> OpenQuestion | None:
    """The question that an agent should be working on."""
    return head.queue[0] if head.queue and not head.queue[0].copied else None


def due(head: Head, policy: Policy) -> datetime | None:
    """When the store closes the question whose turn it is, unless its agent does so first."""
    if not head.queue or head.turn_began is None:
        return None
    asked = head.queue[0]
    is_for_people = asked.agent == routes.HUMAN and not asked.copied
    deadline = _NO_DEADLINE if is_for_people and not asked.deadline_ms else head.turn_began + _allowed(asked, policy)
    if asked.cancel and asked.cancel.recorded_at:
        return min(deadline, asked.cancel.recorded_at + (timedelta() if is_for_people else policy.cancel_grace))
    return deadline


def _allowed(asked: OpenQuestion, policy: Policy) -> timedelta:
    if asked.deadline_ms is None or asked.copied:
        return policy.question_deadline
    return timedelta(milliseconds=asked.deadline_ms)


def expire(head: Head, now: datetime, policy: Policy, horizon: datetime | None = None) -> Accepted | None:
    """Close the question whose time was up by `horizon`, which is now unless the inbox is behind."""
    if (deadline := due(head, policy)) is None or (horizon or now) < deadline:
        return None
    draft = Draft(head, head.owner, now)
    asked = head.queue[0]
    if asked.cancel is None:
        seconds = _allowed(asked, policy).total_seconds()
        hint = "" if asked.agent == routes.HUMAN else "; is it running?"
        reason = f"no answer came from the agent '{asked.legs[-1].agent}' within {seconds:g} s{hint}"
        draft.close_first(m.QuestionFailed, code="deadline", reason=reason)
    draft.close_unanswerable()
    return draft.accepted(head.version + 1)


def fail_invalid_answer(head: Head, question_id: str, reason: str, now: datetime) -> Accepted | None:
    """Fail the question that a refused answer was meant for, if it is still its turn."""
    if not head.queue or head.queue[0].event_id != question_id:
        return None
    # A person can try again. And where several agents have had the question, it is not known whose answer this was.
    if head.queue[0].agent == routes.HUMAN or head.queue[0].route:
        return None
    draft = Draft(head, head.owner, now)
    draft.close_first(m.QuestionFailed, code="invalid_answer", reason=f"the agent's answer was refused: {reason}")
    draft.close_unanswerable()
    return draft.accepted(head.version + 1)
