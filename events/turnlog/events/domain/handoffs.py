"""The rules for questions that pass between agents: handoffs, delegations, and the people who take over. Pure."""

from typing import Any

from turnlog.events.domain import approvals, codec, limits, usage
from turnlog.events.domain import model as m
from turnlog.events.domain.draft import Decision, Draft, Policy, Refusal, about
from turnlog.events.domain.head import Head, OpenQuestion
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.routes import (
    ANSWERED_BELOW,
    DELEGATION,
    DELEGATION_LABEL,
    DELEGATION_RESULT,
    HUMAN,
    Leg,
    delegate_of,
)

_LONGEST_REASON = 1000


def addressed(head: Head, question: m.QuestionAsked, policy: Policy, earlier: m.Event | None) -> str:
    """The agent that a new question goes to."""
    named, assignment = question.agent, head.assignment
    if question.copied:
        return named or policy.default_agent
    # A retry is the same question, wherever the conversation has gone since.
    follows = assignment and (earlier or (named != assignment.agent and assignment.takes(named)))
    return (present_agent(head, earlier) if follows or not named else "") or named or policy.default_agent


def present_agent(head: Head, earlier: m.Event | None) -> str:
    """The one that a conversation is with, if any. A reply goes to whoever asked for it, unless people have it."""
    if isinstance(earlier, m.QuestionAsked):
        return earlier.agent
    assigned = head.assignment.agent if head.assignment else ""
    pause = approvals.awaiting_reply(head.pauses) if head.pauses else None
    return pause.agent if pause and assigned != HUMAN else assigned


def waiting_for_people(head: Head) -> list[OpenQuestion]:
    """The questions that one reply can answer: those for people, up to the first that is for another agent."""
    waiting = []
    for asked in head.queue:
        if asked.agent != HUMAN or asked.copied:
            break
        waiting.append(asked)
    return waiting


def is_with_people(head: Head) -> bool:
    return bool(waiting_for_people(head)) or (head.assignment is not None and head.assignment.agent == HUMAN)


def sender_of(asked: OpenQuestion, event: m.AgentEvent) -> Leg | Refusal:
    """Whose event this is, among the agents that have the question. Any other has lost it, and comes too late."""
    if (route := asked.route) is None:
        return Leg(asked.agent)
    if asked.copied:
        return Leg(event.agent or asked.agent)
    label = event.extensions.get(DELEGATION_LABEL)
    for leg in route.legs:
        if leg.agent == event.agent and label in (None, leg.label):
            return leg
    # An agent written without turnlog need not name itself, except where it could be taken for a person or a caller.
    if not (event.agent or asked.agent == HUMAN or route.has_returned):
        return route.legs[-1]
    return Refusal("handed_off", f"the question has passed to the agent '{route.legs[-1].agent}'")


def unless_claimed(head: Head, actor: str) -> Refusal | None:
    if head.assignment and head.assignment.assignee not in ("", actor):
        return Refusal("already_claimed", f"the conversation is claimed by {head.assignment.assignee}")
    return None


def assign(draft: Draft, event: m.ConversationAssigned, policy: Policy) -> Decision:
    """Staff claim a conversation, let go of it, or give it to an agent."""
    head = draft.head
    if event.copied:
        return draft.accepted(draft.add(event))
    if not event.force and (refusal := unless_claimed(head, event.actor or head.owner)):
        return refusal
    agent = event.agent or head.last_agent or policy.default_agent
    # With no agent named, it is a hand-back, which must not take the conversation from whoever has it by now.
    if not event.agent and not is_with_people(head):
        return Refusal("handed_off", "the conversation is not with people, so there is nothing to hand back")
    number = draft.add(event, agent=agent, previous=head.last_agent, actor=event.actor or head.owner)
    _move_followers(draft, event.note)
    return draft.accepted(number)


def hand_off(draft: Draft, asked: OpenQuestion, sender: Leg, event: m.QuestionHandedOff, policy: Policy) -> Decision:
    if asked.copied:
        return draft.accepted(draft.add(event, **about(asked, event)))
    if sender.step_id:
        return Refusal("invalid_handoff", "a delegate answers the agent that asked it, and cannot hand off")
    if event.to == asked.agent:
        return Refusal("invalid_handoff", f"the question is already with the agent '{event.to}'")
    if event.to != HUMAN and (asked.route.handoffs if asked.route else 0) >= policy.max_hops:
        return _too_many_hops(policy)
    number = draft.add(event, **about(asked, event))
    # An agent that carries out an approval may be at work while people have the conversation, which it leaves to them.
    if not (draft.head.assignment and draft.head.assignment.agent == HUMAN):
        draft.derive(m.ConversationAssigned, agent=event.to, previous=asked.agent)
        _move_followers(draft, "")
    return draft.accepted(number)


def _move_followers(draft: Draft, note: str) -> None:
    """The open questions go where they would go if they were asked now."""
    assignment = draft.head.assignment
    assert assignment
    for asked in draft.head.queue:
        # Only the agent that asked for an approval can carry it out, so it keeps that question until it hands it off.
        is_kept = asked.copied or (asked.follows_decision and not asked.legs[0].number)
        follows = (asked.agent == HUMAN or assignment.takes(asked.agent)) and not is_kept
        if follows and asked.agent != assignment.agent:
            draft.derive(
                m.QuestionHandedOff, **about(asked), question_id=asked.event_id, to=assignment.agent, note=note
            )


def check_step(asked: OpenQuestion, sender: Leg, step: m.StepRecorded, policy: Policy) -> Refusal | None:
    if asked.copied or step.kind not in (DELEGATION, DELEGATION_RESULT):
        return None
    agent, legs = delegate_of(step), asked.legs
    if step.kind == DELEGATION_RESULT:
        return Refusal("invalid_field", f"only the store records a step of the kind {DELEGATION_RESULT}")
    if not limits.AGENT_NAME.fullmatch(agent):
        return Refusal("invalid_field", f"the agent to delegate to {limits.AGENT_NAME_RULE}")
    if not (isinstance(text := step.data.get("text"), str) and text):
        return Refusal("missing_field", "the text to delegate is empty")
    if agent == HUMAN:
        return Refusal("invalid_handoff", "an agent cannot wait for people; hand off to them instead")
    if sender != legs[-1]:
        return Refusal("busy", f"the agent '{legs[-1].agent}' has yet to answer an earlier delegation")
    if any(leg.agent == agent for leg in legs):
        return Refusal("too_many_hops", f"the agent '{agent}' is waiting for this answer, so it would wait for itself")
    if (asked.route.handoffs if asked.route else 0) + len(legs) > policy.max_hops:
        return _too_many_hops(policy)
    return None


def _too_many_hops(policy: Policy) -> Refusal:
    return Refusal("too_many_hops", f"the question has made {policy.max_hops} hops, which is the limit (max_hops)")


def return_to_caller(draft: Draft, asked: OpenQuestion, delegate: Leg, outcome: m.Outcome) -> int:
    """A delegate's outcome is not the question's. It becomes a step in the journal of the agent that asked."""
    caller = asked.legs[asked.legs.index(delegate) - 1]
    labels = usage.label_for(usage.spends_of(outcome.model_copy(update={"agent": delegate.agent})))
    labels |= {DELEGATION_LABEL: caller.label} if caller.label else {}

    def step(result: dict[str, Any], sources: tuple[m.Source, ...] = ()) -> m.StepRecorded:
        return m.StepRecorded(
            **about(asked, outcome) | {"agent": caller.agent},
            conversation_id=outcome.conversation_id,
            event_id=outcome.event_id,
            actor=delegate.agent,
            extensions=labels,
            question_id=asked.event_id,
            step_id=delegate.step_id,
            kind=DELEGATION_RESULT,
            data={"agent": delegate.agent, **result},
            sources=sources,
        )

    result = step(_result_of(outcome), getattr(outcome, "sources", ()))
    try:
        limits.check_size(len(codec.encode(result)))
    except limits.Invalid as error:
        result = step({"code": "invalid_answer", "reason": f"its answer was refused: {error.reason}"})
    return draft.add(result)


def _result_of(outcome: m.Outcome) -> dict[str, Any]:
    if isinstance(outcome, m.QuestionFailed):
        return {"code": outcome.code or "agent_error", "reason": outcome.reason[:_LONGEST_REASON]}
    if not isinstance(outcome, m.QuestionAnswered):
        return {"code": "cancelled", "reason": "it was cancelled"}
    if approvals.is_pause(outcome):
        return {"code": "cannot_pause", "reason": "it must wait for a person, so hand off to it instead"}
    return {"text": outcome.text, "flags": list(outcome.flags), "model": outcome.model}


def begin_reply(draft: Draft, asked: OpenQuestion, reply: m.AgentEvent) -> Refusal | None:
    """A person's reply to one waiting message also answers those before it."""
    waiting = waiting_for_people(draft.head)
    if not (isinstance(reply, m.QuestionAnswered) and asked in waiting):
        return None
    if refusal := unless_claimed(draft.head, reply.actor):
        return refusal
    details = {"answered_in": interaction_id(reply.conversation_id, asked.number)}
    for _ in range(waiting.index(asked)):
        draft.close_first(m.QuestionAnswered, text="", flags=(ANSWERED_BELOW,), details=details)
    return None
