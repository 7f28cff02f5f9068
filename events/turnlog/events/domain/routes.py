"""Which agent holds a question, and which a conversation stays with. This is the state; `handoffs` has the rules."""

from typing import NamedTuple, TypeVar

from turnlog.events.domain import model as m

Asked = TypeVar("Asked", bound=m.Event)

HUMAN = "human"
# The kinds of step with which an agent asks another, and with which the store gives it the outcome.
DELEGATION = "turnlog.delegation"
DELEGATION_RESULT = "turnlog.delegation_result"
# In the extensions of a delegate's events: the number of the step that asked it.
DELEGATION_LABEL = "turnlog.delegation"
# On each waiting question but the last of those that a person answered with one reply.
ANSWERED_BELOW = "answered_below"
_BYPASSED_KEPT = 16


class Leg(NamedTuple):
    """One agent's time with a question."""

    agent: str
    number: int = 0
    """Of the handoff or the delegation that began it. The agent that was asked has 0."""
    step_id: str = ""
    """For a delegate, that of its delegation."""

    @property
    def label(self) -> str:
        return str(self.number) if self.step_id else ""


class Route(NamedTuple):
    """Where a question stands that has been handed off or delegated."""

    first_agent: str
    legs: tuple[Leg, ...]
    """The agent that owes the outcome, then its delegate, and that one's. The last is at work."""
    handoffs: int = 0
    has_returned: bool = False
    """The last move was a delegate's outcome."""
    abandoned: str = ""
    """The attempt that handed it off, whose fragments no longer count."""

    def handed_off(self, event: m.QuestionHandedOff) -> "Route":
        # People break any loop, so the count begins again with them.
        handoffs = 0 if HUMAN in (self.legs[0].agent, event.to) else self.handoffs + 1
        return Route(self.first_agent, (Leg(event.to, event.number),), handoffs, abandoned=event.attempt_id)

    def after_step(self, step: m.StepRecorded) -> "Route":
        if step.kind == DELEGATION and (agent := delegate_of(step)):
            return self._replace(legs=(*self.legs, Leg(agent, step.number, step.step_id)), has_returned=False)
        for depth, leg in enumerate(self.legs):
            if step.kind == DELEGATION_RESULT and leg.step_id and leg.agent == delegate_of(step):
                return self._replace(legs=self.legs[:depth], has_returned=True)
        return self


class Assignment(NamedTuple):
    """The agent that a conversation stays with."""

    agent: str
    number: int
    """Of the event that gave it to this agent."""
    assignee: str = ""
    """The member of staff who has claimed it."""
    bypassed: tuple[str, ...] = ()
    """The agents that it was handed on from."""

    def takes(self, agent: str) -> bool:
        """Whether a question that names this agent, or none, goes to the assigned one."""
        return self.agent == HUMAN or agent in ("", self.agent, *self.bypassed)


def assigned(before: Assignment | None, event: m.ConversationAssigned) -> Assignment:
    if before and before.agent == event.agent:
        return before._replace(assignee=event.assignee)
    earlier = dict.fromkeys((*(before.bypassed if before else ()), before.agent if before else "", event.previous))
    bypassed = [agent for agent in earlier if agent not in ("", HUMAN, event.agent)]
    return Assignment(event.agent, event.number, event.assignee, tuple(bypassed[-_BYPASSED_KEPT:]))


def delegate_of(step: m.StepRecorded) -> str:
    agent = step.data.get("agent") if isinstance(step.data, dict) else None
    return agent if isinstance(agent, str) else ""


def as_put_to(agent: str, question: Asked, delegation: m.Event | None) -> Asked:
    """The question as an agent gets it. A delegate has its caller's words, without the asker's instructions."""
    update: dict[str, object] = {"agent": agent}
    if isinstance(delegation, m.StepRecorded):
        update |= {"text": delegation.data["text"], "prompt": "", "options": None, "attachments": ()}
        update["extensions"] = {}
    return question.model_copy(update=update)


def journal_of(event: m.AgentEvent) -> tuple[str, str]:
    """Each agent has a journal of its own in a question, and a delegate has one for each time that it is asked."""
    return event.agent, event.extensions.get(DELEGATION_LABEL, "")


def grant_of(route: Route | None, agent: str, step: m.StepRecorded) -> str:
    """What an exclusive step takes. Agents that share a question may use the same step ids."""
    _, label = journal_of(step)
    if route is None or (agent == route.first_agent and not label):
        return step.step_id
    return f"{agent}\n{label}\n{step.step_id}"
