"""Examples, by the name of their schema. Replies are made by the code that makes real ones."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import Conversation, begun_by, changed_by
from turnlog.events.log.fragments import short_id
from turnlog.events.log.live import Cursor
from turnlog.service.app.errors import FieldRefused
from turnlog.service.http.conversations import Stored
from turnlog.service.http.problems import problem_for
from turnlog.service.http.sse import message_of

BODIES: dict[str, Any] = {
    "NewConversation": {"conversation_id": "support-1", "name": "A late parcel"},
    "ConversationChange": {"name": "A lost parcel", "attributes": {"plan": "pro"}},
    "NewFork": {"through": 2, "name": "Another try"},
    "NewInteraction": {"input": "Hi", "response": "Hello", "agent": "my-bot"},
    "InteractionChange": {"response": "Hello again"},
    "NewQuestion": {"text": "Are you there?", "agent": "echo", "wait": True},
    "NewFeedback": {"score": -1, "comment": "It did not look."},
    "NewDecision": {"decision": "reject", "reason": "The order has shipped."},
    "NewNote": {"text": "Lives in Leeds"},
    "NoteText": {"text": "Lives in York"},
    "StaffReply": {"text": "I have found your parcel."},
    "HandBack": {"agent": "echo", "note": "The parcel is found."},
    "DocumentQuery": {"query": "How long is parental leave?", "num_results": 3},
    "NewToken": {"owner": "ann", "expires_in": 600},
    "NewTemplate": {"text": "Answer in one sentence."},
}

_TIME = datetime(2026, 1, 5, 9, 30, tzinfo=UTC)
_ENVELOPE: dict[str, Any] = {"conversation_id": "support-1", "owner": "ann", "occurred_at": _TIME, "recorded_at": _TIME}
_ASKED = m.QuestionAsked(**_ENVELOPE, event_id="q1", number=2, text="Are you there?", agent="echo")
_ANSWERED = m.QuestionAnswered(
    **_ENVELOPE, event_id="a1", number=3, question_id="q1", question_number=2, text="Are you there?", agent="echo"
)


def replies() -> dict[str, Any]:
    interaction = changed_by(begun_by(_ASKED), _ANSWERED)
    times = dict.fromkeys(("create_time", "update_time", "last_interaction_time"), _TIME)
    conversation = {"conversation_id": "support-1", "name": "A late parcel", "owner": "ann", "num_interactions": 1}
    stored = Stored(**interaction.model_dump(include=set(Stored.model_fields)) | {"version": _ASKED.number})
    models: dict[str, BaseModel] = {
        "Conversation": Conversation.model_validate(conversation | times | {"version": _ANSWERED.number}),
        "Interaction": interaction,
        "Stored": stored,
        "StoredQuestion": stored,
    }
    problem = problem_for(FieldRefused("invalid_field", "text: Field required", "text"), None)
    shown = {name: model.model_dump(mode="json") for name, model in models.items()}
    return shown | {"Problem": problem.model_dump(exclude_none=True)}


def stream() -> str:
    """One question and its answer, without the fields that are empty."""

    def logged(event: m.Event) -> str:
        fields = {name: value for name, value in codec.to_json(event).items() if value}
        return message_of(codec.json_type(event), fields, str(event.number))

    fragments = Cursor(_ASKED.number).catch_up("q1", short_id("attempt"), ["Are you ", "there?"])
    written = [message_of("fragment", item.model_dump(), position) for item, position in fragments]
    return "".join([message_of("ready", {}, "1"), logged(_ASKED), *written, logged(_ANSWERED)])
