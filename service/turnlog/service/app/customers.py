"""What a customer may write, and what they are shown. Pure.

Each rule lists what is allowed, so a kind of event or a field that is added later is closed to customers.
"""

from typing import Any

from turnlog.agents.contract import Answer
from turnlog.agents.generation.lineage import own_sources
from turnlog.agents.spending.budgets import BUDGET_EXCEEDED
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.approvals import ApprovalState
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.items import ITEMS_LABEL
from turnlog.events.domain.rules import STORE
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.errors import FieldRefused
from turnlog.service.settings import Settings

RESPONSE_LABEL = "turnlog.response"
"""How a question was asked through OpenAI's Responses API. That door writes it, and only repeats it in its replies."""

_ENVELOPE = frozenset({"conversation_id", "event_id", "owner", "expected_version", "traceparent"})
_WRITABLE: dict[type[m.Event], set[str]] = {
    m.ConversationCreated: {"name", "attributes"},
    m.ConversationAmended: {"name"},
    m.ConversationDeleted: set(),
    m.QuestionAsked: {"text", "agent", "attributes", "attachments", "groups", "if_busy", "deadline_ms"},
    m.BlobStored: {"blob_id", "part", "media_type", "name", "content"},
    m.NoteWritten: {"text", "interaction_numbers", "supersedes", "sources"},
    m.NoteErased: {"note_number"},
    m.CancelRequested: {"question_id"},
    m.FeedbackGiven: {"interaction_number", "score", "comment"},
    m.ApprovalDecided: {"approval_id", "decision", "reason", "actor"},
}

_SHOWN_OF_INTERACTION = frozenset(
    {"interaction_id", "conversation_id", "number", "event_id", "owner", "input", "response", "agent", "status"}
    | {"time", "update_time", "attributes", "flags", "error_code", "cancel_requested", "version", "revision"}
    | {"withheld", "feedback", "attachments"}
)
_SHOWN_OF_EVERY_EVENT = frozenset(
    {"type", "conversation_id", "event_id", "number", "occurred_at", "interaction_id", "question_id", "status"}
)
_SHOWN_OF_EVENT: dict[type[m.Event], set[str]] = {
    m.ConversationCreated: {"name"},
    m.ConversationAmended: {"name"},
    m.ConversationCleared: set(),
    m.ConversationDeleted: set(),
    m.QuestionAsked: {"text", "agent", "attributes", "attachments"},
    m.CancelRequested: set(),
    m.QuestionAnswered: {"text", "agent", "flags"},
    m.QuestionFailed: {"agent", "code"},
    m.QuestionCancelled: {"text", "agent"},
    m.InteractionRecorded: {"input", "response", "agent", "attributes", "flags"},
    m.InteractionAmended: {"interaction_number", "response", "attributes"},
    m.InteractionRetracted: {"interaction_number"},
    m.FeedbackGiven: {"interaction_number", "score", "comment"},
    m.ApprovalDecided: {"approval_id", "decision"},
    m.QuestionHandedOff: {"agent", "to"},
    m.ConversationAssigned: {"agent"},
}

_FAILURES = {BUDGET_EXCEEDED: "you have reached your limit for now; try again later"}


def open_agents(settings: Settings) -> list[str]:
    """The agents that customers may ask."""
    return sorted({*settings.customer_agents, *(name for name, each in settings.assistants.items() if each.customers)})


def check_write(event: m.Event, settings: Settings, present_agent: str = "") -> None:
    """`present_agent` is one that the conversation is with, which need not be open to customers."""
    if (allowed := _WRITABLE.get(type(event))) is None:
        raise Refused("forbidden", "a customer may not do this")
    if ITEMS_LABEL in event.extensions:
        raise FieldRefused("forbidden", "a customer may not set items", "items")
    if event.extensions.keys() == {RESPONSE_LABEL}:
        allowed = allowed | {"extensions"}
    for name, field in type(event).model_fields.items():
        value = getattr(event, name)
        if name not in allowed and name not in _ENVELOPE and value != field.get_default(call_default_factory=True):
            raise FieldRefused("forbidden", f"a customer may not set {name}", name)
    if event.event_id.startswith(f"{STORE}-"):
        # It could be that of a question which the store will ask, to carry on after a decision.
        raise Refused("forbidden", f"an idempotency key that begins with '{STORE}-' is the store's own")
    if isinstance(event, m.QuestionAsked) and not (present_agent and event.agent == present_agent):
        _check_agent(event.agent or settings.default_agent, settings)


def _check_agent(agent: str, settings: Settings) -> None:
    if agent not in (opened := open_agents(settings)):
        advice = f"those that are: {', '.join(opened)}" if opened else "none is, until one has customers = true"
        raise FieldRefused("forbidden", f"the agent '{agent[:64]}' is not open to customers; {advice}", "agent")


def failure_text(code: str) -> str:
    """In place of a failure's own reason, which may quote an exception."""
    return _FAILURES.get(code, "the question could not be answered")


def shown_interaction(item: Interaction) -> Interaction:
    if item.parent_id:
        # A trace is an agent's inner working.
        raise NotFound("not_found", "there is no such interaction")
    shown = {name: value for name, value in item if name in _SHOWN_OF_INTERACTION}
    error = None if item.error_code is None else failure_text(item.error_code)
    approval = item.approval and _shown_approval(item.approval)
    return Interaction(**shown, sources=_shown_sources(item.sources), error=error, approval=approval)


def _shown_approval(state: ApprovalState) -> ApprovalState:
    """Without the name and the words of staff. The agent tells the customer as much of those as it should."""
    return state.model_copy(update={"decided_by": None, "reason": ""}) if state.decider == "staff" else state


def shown_answer(answer: Answer) -> Answer:
    return Answer(text=answer.text, flags=answer.flags, sources=_shown_sources(answer.sources))


def shown_event(event: m.Event) -> dict[str, Any] | None:
    """The part of its JSON form that a customer's stream carries. None if it carries nothing of it."""
    is_trace = isinstance(event, m.InteractionRecorded) and event.parent_id
    if is_trace or (names := _SHOWN_OF_EVENT.get(type(event))) is None:
        return None
    fields = codec.to_json(event)
    shown = {name: value for name, value in fields.items() if name in names or name in _SHOWN_OF_EVERY_EVENT}
    shown["extensions"] = {name: value for name, value in event.extensions.items() if name == "withheld"}
    if isinstance(event, m.QuestionFailed):
        shown["reason"] = failure_text(event.code)
    if isinstance(event, m.Provenance | m.QuestionCancelled):
        shown["sources"] = [source.model_dump(mode="json") for source in _shown_sources(event.sources)]
    return shown


def _shown_sources(sources: tuple[m.Source, ...]) -> tuple[m.Source, ...]:
    """The passages that the answer's own agent found, which its reader may read anyway."""
    return tuple(source.model_copy(update={"attributes": None}) for source in own_sources(sources))
