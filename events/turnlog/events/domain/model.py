"""The events. The `.avsc` files are the contract, and describe each field.

A submission is the same record before the writer has numbered it. The models check types only:
limits live in `limits`, so that a stricter limit can never make stored history unreadable.
"""

from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

Json = Any


class Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True
    )


class Attachment(Frozen):
    media_type: str
    data: bytes = b""
    url: str = ""
    name: str = ""


class Source(Frozen):
    index: str
    document_id: str
    title: str = ""
    text: str = ""
    score: float | None = None
    attributes: Json = None


class Provenance(Frozen):
    """What an answer has beside its text: what it was drawn from, and how it was made."""

    sources: tuple[Source, ...] = ()
    prompt: str = ""
    model: str = ""
    rewritten_query: str = ""
    usage: dict[str, int] = Field(default_factory=dict)
    timings: dict[str, float] = Field(default_factory=dict)
    flags: tuple[str, ...] = ()
    details: Json = None


class Event(Frozen):
    conversation_id: str
    event_id: str = ""
    number: int = 0
    owner: str = ""
    actor: str = ""
    occurred_at: AwareDatetime | None = None
    recorded_at: AwareDatetime | None = None
    expected_version: int | None = None
    copied: bool = False
    traceparent: str = ""
    tracestate: str = ""
    extensions: dict[str, str] = Field(default_factory=dict)


class Beginning(Event):
    """A conversation's first event."""

    name: str = ""
    attributes: Json = None
    application: str = ""


class ConversationCreated(Beginning):
    pass


class ConversationForked(Beginning):
    source_conversation_id: str
    through_number: int | None = None


class ConversationAmended(Event):
    name: str | None = None
    attributes: Json = None


class ConversationAssigned(Event):
    agent: str = ""
    previous: str = ""
    assignee: str = ""
    note: str = ""
    force: bool = False


class ConversationCleared(Event):
    pass


class ConversationDeleted(Event):
    reason: str = ""


class QuestionAsked(Event):
    text: str
    agent: str = ""
    prompt: str = ""
    attributes: Json = None
    index: str = ""
    filter: Json = None
    options: Json = None
    attachments: tuple[Attachment, ...] = ()
    groups: tuple[str, ...] = ()
    if_busy: str = "queue"
    deadline_ms: int | None = None


class CancelRequested(Event):
    question_id: str
    reason: str = ""


class ApprovalDecided(Event):
    approval_id: str
    decision: str
    reason: str = ""


class AgentEvent(Event):
    """Something that came of an attempt at a question."""

    question_id: str
    question_number: int = 0
    attempt_id: str = ""
    agent: str = ""


class Outcome(AgentEvent):
    """How a question ended. Each question has exactly one."""


class QuestionAnswered(Provenance, Outcome):
    text: str


class QuestionFailed(Outcome):
    code: str = "agent_error"
    reason: str = ""


class QuestionCancelled(Outcome):
    text: str = ""
    sources: tuple[Source, ...] = ()
    reason: str = ""


class QuestionHandedOff(AgentEvent):
    to: str
    note: str = ""
    sources: tuple[Source, ...] = ()


class StepRecorded(AgentEvent):
    step_id: str
    kind: str
    data: Json = None
    sources: tuple[Source, ...] = ()
    exclusive: bool = False


class InteractionRecorded(Provenance, Event):
    input: str = ""
    response: str = ""
    agent: str = ""
    attributes: Json = None
    parent_id: str = ""
    trace_number: int | None = None


class InteractionAmended(Event):
    interaction_number: int
    response: str | None = None
    attributes: Json = None


class InteractionRetracted(Event):
    interaction_number: int


class FeedbackGiven(Event):
    interaction_number: int
    score: float = Field(strict=True)
    comment: str = ""


class BlobStored(Event):
    blob_id: str
    part: int = 0
    media_type: str = ""
    name: str = ""
    content: bytes = b""
    sources: tuple[Source, ...] = ()


class SummaryWritten(Event):
    text: str
    first_number: int
    through_number: int
    as_of: int | None = None
    sources: tuple[Source, ...] = ()
    agent: str = ""
    model: str = ""


class NoteWritten(Event):
    text: str
    interaction_numbers: tuple[int, ...] = ()
    supersedes: tuple[str, ...] = ()
    as_of: int | None = None
    sources: tuple[Source, ...] = ()
    agent: str = ""


class NoteErased(Event):
    note_number: int


MemoryEvent = SummaryWritten | NoteWritten | NoteErased


class ErasureRequested(Frozen):
    """Not an event of any conversation: a request in the inbox to delete all of an owner's."""

    owner: str
    event_id: str = ""
    occurred_at: AwareDatetime | None = None
    shard: int | None = None


Submission = Event | ErasureRequested

# Wire names are spelled out, so that renaming a class cannot change what is stored.
RECORDS: dict[str, type[Submission]] = {
    "ConversationCreated": ConversationCreated,
    "ConversationForked": ConversationForked,
    "ConversationAmended": ConversationAmended,
    "ConversationAssigned": ConversationAssigned,
    "ConversationCleared": ConversationCleared,
    "ConversationDeleted": ConversationDeleted,
    "QuestionAsked": QuestionAsked,
    "CancelRequested": CancelRequested,
    "ApprovalDecided": ApprovalDecided,
    "QuestionAnswered": QuestionAnswered,
    "QuestionFailed": QuestionFailed,
    "QuestionCancelled": QuestionCancelled,
    "QuestionHandedOff": QuestionHandedOff,
    "StepRecorded": StepRecorded,
    "InteractionRecorded": InteractionRecorded,
    "InteractionAmended": InteractionAmended,
    "InteractionRetracted": InteractionRetracted,
    "FeedbackGiven": FeedbackGiven,
    "BlobStored": BlobStored,
    "SummaryWritten": SummaryWritten,
    "NoteWritten": NoteWritten,
    "NoteErased": NoteErased,
    "ErasureRequested": ErasureRequested,
}
RECORD_NAMES = {model: name for name, model in RECORDS.items()}
OUTCOME_STATUS: dict[type[Event], str] = {
    QuestionAnswered: "answered",
    QuestionFailed: "failed",
    QuestionCancelled: "cancelled",
}
