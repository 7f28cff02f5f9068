"""Pauses: answers that await an approval or a reply, and what a conversation keeps of them meanwhile. Pure.

A pause ends its turn. Whatever ends the wait is followed by a new question, which resumes the earlier ones.
"""

from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, ValidationError

from turnlog.events.domain import model as m
from turnlog.events.domain.names import interaction_id, slug, split_interaction_id

AWAITING_APPROVAL, AWAITING_INPUT = "awaiting_approval", "awaiting_input"
APPROVE, REJECT = "approve", "reject"
PENDING, EXPIRED = "pending", "expired"
# The key in an answer's `details`. Without it the flags are only labels, as they were before there were pauses.
PAUSE = "pause"
MOST_PENDING = 100
MOST_RESUMED = 1000
LONGEST_SECONDS = 10 * 365 * 24 * 3600

Decider = Literal["staff", "customer"]


class ApprovalCall(m.Frozen):
    """One thing that would be done, with its exact arguments."""

    tool: str = Field(min_length=1)
    arguments: dict[str, m.Json] = Field(default_factory=dict)
    call_id: str = Field("", description="The agent's own name for the call.")


class ApprovalRequest(m.Frozen):
    calls: tuple[ApprovalCall, ...] = Field(min_length=1)
    decider: Decider = "staff"
    expires_in: Annotated[float, Field(gt=0, le=LONGEST_SECONDS)] | None = None
    """Seconds from the answer."""


class ApprovalState(m.Frozen):
    """What has become of the approval that an answer asked for."""

    approval_id: str = Field(description="The id of the interaction that asked for it.")
    status: str = Field(description="pending, approved, rejected, expired, cancelled, or copied by a fork or import.")
    decider: str = Field(description="Who may decide: staff or customer.")
    requested_at: datetime
    expires_at: datetime | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None
    reason: str = ""
    resumed_as: str | None = Field(None, description="The interaction that carries on after the decision.")

    def status_at(self, now: datetime) -> str:
        """No event marks an expiry, so what is stored goes on saying `pending`."""
        return EXPIRED if self.status == PENDING and _has_passed(self.expires_at, now) else self.status


class Pause(NamedTuple):
    """A wait that can still be ended, as the head keeps it."""

    question_id: str
    questions: tuple[int, ...]
    """The numbers of the question that paused and, before it, of those that it resumed."""
    agent: str
    decider: str = ""
    """Empty: it awaits a reply."""
    expires_at: datetime | None = None
    is_decided: bool = False
    """Only between a decision and the question that the store adds straight after it."""

    @property
    def number(self) -> int:
        return self.questions[-1]

    def has_expired(self, now: datetime) -> bool:
        return _has_passed(self.expires_at, now)


def _has_passed(time: datetime | None, now: datetime) -> bool:
    return time is not None and time <= now


def is_pause(answer: m.Provenance) -> bool:
    is_flagged = AWAITING_APPROVAL in answer.flags or AWAITING_INPUT in answer.flags
    return is_flagged and isinstance(answer.details, dict) and PAUSE in answer.details


def request_of(answer: m.Provenance) -> ApprovalRequest | None:
    """None also for a request that is not valid, which only an answer stored before there were pauses can hold."""
    if AWAITING_APPROVAL not in answer.flags or not is_pause(answer):
        return None
    try:
        return ApprovalRequest.model_validate(answer.details[PAUSE])
    except ValidationError:
        return None


def problem_with(answer: m.QuestionAnswered) -> str:
    """Why a new answer's pause cannot be stored, if it cannot."""
    if AWAITING_APPROVAL not in answer.flags:
        return ""
    if AWAITING_INPUT in answer.flags:
        return f"flags may hold {AWAITING_APPROVAL} or {AWAITING_INPUT}, and not both"
    try:
        ApprovalRequest.model_validate(answer.details[PAUSE])
    except ValidationError as error:
        problem = error.errors(include_input=False, include_url=False)[0]
        return f"{'.'.join(map(str, ('details', PAUSE, *problem['loc'])))[:120]}: {problem['msg']}"
    return ""


def number_of(decided: m.ApprovalDecided) -> int:
    """Of the interaction that it decides, or 0 if its id names none in this conversation."""
    name, number = split_interaction_id(decided.approval_id) or ("", 0)
    return number if name == slug(decided.conversation_id) else 0


def state_after(answer: m.QuestionAnswered, *, was_cancelled: bool) -> ApprovalState | None:
    if (request := request_of(answer)) is None:
        return None
    assert answer.occurred_at
    return ApprovalState(
        approval_id=interaction_id(answer.conversation_id, answer.question_number),
        status="cancelled" if was_cancelled else "copied" if answer.copied else PENDING,
        decider=request.decider,
        requested_at=answer.occurred_at,
        expires_at=answer.occurred_at + timedelta(seconds=request.expires_in) if request.expires_in else None,
    )


def state_changed_by(state: ApprovalState, event: m.CancelRequested | m.ApprovalDecided) -> ApprovalState:
    if state.status not in (PENDING, "copied"):
        return state
    if isinstance(event, m.CancelRequested):
        return state.model_copy(update={"status": "cancelled"})
    update = {
        "status": "approved" if event.decision == APPROVE else "rejected",
        "decided_by": event.actor,
        "decided_at": event.occurred_at,
        "reason": event.reason,
        "resumed_as": None if event.copied else interaction_id(event.conversation_id, event.number + 1),
    }
    return state.model_copy(update=update)


def pauses_after(pauses: tuple[Pause, ...], answer: m.QuestionAnswered, resumed: tuple[int, ...]) -> tuple[Pause, ...]:
    """With the one that this answer begins. Those that have expired make room, and only one awaits a reply."""
    assert answer.recorded_at
    pause = Pause(answer.question_id, (*resumed, answer.question_number), answer.agent)
    kept = [each for each in pauses if not each.has_expired(answer.recorded_at)]
    if state := state_after(answer, was_cancelled=False):
        return (*kept, pause._replace(decider=state.decider, expires_at=state.expires_at))
    return (*(each for each in kept if each.decider), pause) if AWAITING_INPUT in answer.flags else pauses


def excess_of(pauses: tuple[Pause, ...]) -> str:
    """Which of the limits on a head's size these pauses pass, if any."""
    if sum(bool(each.decider) for each in pauses) > MOST_PENDING:
        return f"{MOST_PENDING} approvals are pending in the conversation, which is the limit"
    if any(len(each.questions) > MOST_RESUMED for each in pauses):
        return f"the question has paused {MOST_RESUMED:,} times, which is the limit"
    return ""


def objection_to(decided: m.ApprovalDecided, pause: Pause, owner: str, now: datetime) -> tuple[str, str] | None:
    """A refusal's code and reason. Whoever may write to the inbox is trusted to know who is staff."""
    if pause.has_expired(now):
        return EXPIRED, "the approval has expired"
    if pause.decider == "staff" and not decided.actor:
        return "missing_field", "actor is missing: it must name the member of staff who decided"
    if pause.decider == "customer" and decided.actor not in ("", owner):
        return "forbidden", "only the conversation's owner may decide this approval"
    return None


def awaiting_reply(pauses: tuple[Pause, ...]) -> Pause | None:
    return next((each for each in pauses if not each.decider), None)


def without(pauses: tuple[Pause, ...], number: int) -> tuple[Pause, ...]:
    return tuple(each for each in pauses if each.number != number)
