"""An event-sourced conversation store with asynchronous agents.

These names and the module `turnlog.testing` are public, as is `turnlog.openai_agents`. All else may change.
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from turnlog.agents.contract import Agent, Answer, CannotAnswer, Handoff, Question
    from turnlog.agents.pauses import Decision
    from turnlog.agents.tools import Caller, ToolError, ToolResult, tool
    from turnlog.events.domain.errors import (
        Conflict,
        Misconfigured,
        NoAnswerYet,
        NotFound,
        OutcomeUnknown,
        Refused,
        TurnlogError,
        Unavailable,
        UnreadableLog,
    )
    from turnlog.events.domain.memory import Note
    from turnlog.events.domain.model import (
        ApprovalDecided,
        Attachment,
        BlobStored,
        CancelRequested,
        ConversationAmended,
        ConversationAssigned,
        ConversationCleared,
        ConversationCreated,
        ConversationDeleted,
        ConversationForked,
        Event,
        FeedbackGiven,
        InteractionAmended,
        InteractionRecorded,
        InteractionRetracted,
        NoteErased,
        NoteWritten,
        Outcome,
        QuestionAnswered,
        QuestionAsked,
        QuestionCancelled,
        QuestionFailed,
        QuestionHandedOff,
        Source,
        StepRecorded,
        SummaryWritten,
    )
    from turnlog.events.domain.receipts import Receipt
    from turnlog.events.domain.transcript import Conversation, Interaction, StoredAttachment
    from turnlog.events.log.live import Discard, Fragment
    from turnlog.service.app.approvals import Approval
    from turnlog.service.client.asynchronous import AsyncClient
    from turnlog.service.client.synchronous import Client

__all__ = [
    "Agent",
    "Answer",
    "Approval",
    "ApprovalDecided",
    "AsyncClient",
    "Attachment",
    "BlobStored",
    "Caller",
    "CancelRequested",
    "CannotAnswer",
    "Client",
    "Conflict",
    "Conversation",
    "ConversationAmended",
    "ConversationAssigned",
    "ConversationCleared",
    "ConversationCreated",
    "ConversationDeleted",
    "ConversationForked",
    "Decision",
    "Discard",
    "Event",
    "FeedbackGiven",
    "Fragment",
    "Handoff",
    "Interaction",
    "InteractionAmended",
    "InteractionRecorded",
    "InteractionRetracted",
    "Misconfigured",
    "NoAnswerYet",
    "NotFound",
    "Note",
    "NoteErased",
    "NoteWritten",
    "Outcome",
    "OutcomeUnknown",
    "Question",
    "QuestionAnswered",
    "QuestionAsked",
    "QuestionCancelled",
    "QuestionFailed",
    "QuestionHandedOff",
    "Receipt",
    "Refused",
    "Source",
    "StepRecorded",
    "StoredAttachment",
    "SummaryWritten",
    "ToolError",
    "ToolResult",
    "TurnlogError",
    "Unavailable",
    "UnreadableLog",
    "tool",
]

# Searched in order, lightest first, and only when a name is asked for: `turnlog --help` loads none of them.
_MODULES = (
    "events.domain.errors",
    "events.domain.model",
    "events.domain.receipts",
    "events.domain.transcript",
    "events.domain.memory",
    "agents.contract",
    "events.log.live",
    "service.app.approvals",
    "service.client.asynchronous",
    "service.client.synchronous",
    "agents.tools",
)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name):
        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"turnlog.{module}"), name, None):
                globals()[name] = found
                return found
        raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
