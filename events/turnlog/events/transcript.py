"""What a conversation reads like: the pure fold from its events to its metadata and interactions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pydantic import Field
from rpds import HashTrieMap

from turnlog.events import model as m
from turnlog.events.names import interaction_id


class Conversation(m.Frozen):
    conversation_id: str
    name: str = ""
    owner: str
    create_time: datetime
    update_time: datetime
    last_interaction_time: datetime | None = None
    num_interactions: int = 0
    version: int = Field(description="The number of the conversation's last event.")
    attributes: m.Json = None
    application: str = ""
    forked_from: str | None = None


class Interaction(m.Frozen):
    """A question with its outcome, or a recorded pair."""

    interaction_id: str
    conversation_id: str
    number: int = Field(description="The number of the event that began it. Orders a conversation.")
    event_id: str = Field(description="The id of that event: for a question, its question_id.")
    owner: str
    input: str
    prompt: str = ""
    response: str = ""
    agent: str = ""
    status: str = Field(description="pending, answered, failed, cancelled or recorded.")
    time: datetime
    update_time: datetime
    attributes: m.Json = None
    sources: tuple[m.Source, ...] = ()
    model: str = ""
    rewritten_query: str = ""
    usage: dict[str, int] = Field(default_factory=dict)
    timings: dict[str, float] = Field(default_factory=dict)
    flags: tuple[str, ...] = ()
    details: m.Json = None
    error_code: str | None = None
    error: str | None = None
    cancel_requested: bool = False
    parent_id: str | None = Field(None, description="Set on a trace, which is neither counted nor history.")
    trace_number: int | None = None
    version: int = Field(description="The number of the last event that changed it.")
    revision: int = Field(1, description="How many events have changed it.")
    withheld: str | None = Field(None, description="Why the response is hidden from this reader, if it is.")


@dataclass(frozen=True, slots=True)
class Transcript:
    conversation: Conversation | None = None
    visible: HashTrieMap[int, Interaction] = field(default_factory=HashTrieMap)
    open_questions: HashTrieMap[str, int] = field(default_factory=HashTrieMap)

    @property
    def version(self) -> int:
        return self.conversation.version if self.conversation else 0

    def interactions(self) -> list[Interaction]:
        """In order, without traces."""
        return [item for _, item in sorted(self.visible.items()) if item.parent_id is None]


def transcribe(events: Iterable[m.Event]) -> Transcript:
    transcript = Transcript()
    for event in events:
        transcript, _ = advance(transcript, event)
    return transcript


def advance(before: Transcript, event: m.Event) -> tuple[Transcript, tuple[int, ...]]:
    """The transcript after one more event, and the numbers of the interactions that it changed or hid."""
    if isinstance(event, m.Beginning):
        return Transcript(_begun(event)), ()
    assert before.conversation is not None, "a log starts with its conversation's beginning"
    after, changed = _advance_interactions(before, event)
    update = {"version": event.number, **_metadata_changes(before.conversation, after, event, changed)}
    return Transcript(before.conversation.model_copy(update=update), after.visible, after.open_questions), changed


def time_of(event: m.Event) -> datetime:
    assert event.occurred_at is not None, "the writer gives every event a time"
    return event.occurred_at


def _begun(event: m.Beginning) -> Conversation:
    return Conversation(
        conversation_id=event.conversation_id,
        name=event.name,
        owner=event.owner,
        create_time=time_of(event),
        update_time=time_of(event),
        version=event.number,
        attributes=event.attributes,
        application=event.application,
        forked_from=event.source_conversation_id if isinstance(event, m.ConversationForked) else None,
    )


def _advance_interactions(before: Transcript, event: m.Event) -> tuple[Transcript, tuple[int, ...]]:
    visible, open_questions = before.visible, before.open_questions
    number: int | None = None
    match event:
        case m.QuestionAsked() | m.InteractionRecorded():
            if isinstance(event, m.QuestionAsked):
                open_questions = open_questions.insert(event.event_id, event.number)
            return Transcript(None, visible.insert(event.number, begun_by(event)), open_questions), (event.number,)
        case m.ConversationCleared():
            return replace(before, visible=HashTrieMap()), tuple(sorted(visible.keys()))
        case m.InteractionRetracted() if event.interaction_number in visible:
            return replace(before, visible=visible.remove(event.interaction_number)), (event.interaction_number,)
        case m.Outcome():
            number, open_questions = event.question_number, open_questions.discard(event.question_id)
        case m.CancelRequested():
            number = open_questions.get(event.question_id)
        case m.InteractionAmended():
            number = event.interaction_number
    if number is None or number not in visible:
        return Transcript(None, visible, open_questions), ()
    return Transcript(None, visible.insert(number, changed_by(visible[number], event)), open_questions), (number,)


def begun_by(event: m.QuestionAsked | m.InteractionRecorded) -> Interaction:
    """The interaction that this event begins."""
    own: dict[str, Any] = (
        {"input": event.text, "status": "pending"}
        if isinstance(event, m.QuestionAsked)
        else {
            "input": event.input,
            "response": event.response,
            "status": "recorded",
            "parent_id": event.parent_id or None,
            "trace_number": event.trace_number,
            **{name: getattr(event, name) for name in _FROM_ANSWER},
        }
    )
    return Interaction(
        interaction_id=interaction_id(event.conversation_id, event.number),
        conversation_id=event.conversation_id,
        number=event.number,
        event_id=event.event_id,
        owner=event.owner,
        prompt=event.prompt,
        agent=event.agent,
        time=time_of(event),
        update_time=time_of(event),
        attributes=event.attributes,
        version=event.number,
        **own,
    )


def changed_by(interaction: Interaction, event: m.Event) -> Interaction:
    """An interaction after its outcome, a request to cancel it, or an amendment."""
    update: dict[str, Any] = {}
    match event:
        case m.QuestionAnswered():
            update = {name: getattr(event, name) for name in _FROM_ANSWER}
            update |= {"response": event.text, "prompt": event.prompt or interaction.prompt}
        case m.QuestionFailed():
            update = {"error_code": event.code, "error": event.reason}
        case m.QuestionCancelled():
            update = {"response": event.text, "sources": event.sources}
        case m.CancelRequested():
            update = {"cancel_requested": True}
        case m.InteractionAmended():
            update = {"attributes": _merged(interaction.attributes, event.attributes)}
            if event.response is not None:
                update["response"] = event.response
    update["status"] = m.OUTCOME_STATUS.get(type(event), interaction.status)
    update |= {"version": event.number, "revision": interaction.revision + 1, "update_time": time_of(event)}
    return interaction.model_copy(update=update)


_FROM_ANSWER = ("sources", "model", "rewritten_query", "usage", "timings", "flags", "details")


def _metadata_changes(
    before: Conversation, after: Transcript, event: m.Event, changed: tuple[int, ...]
) -> dict[str, Any]:
    if isinstance(event, m.StepRecorded | m.InteractionAmended | m.CancelRequested):
        return {}
    time = time_of(event)
    update: dict[str, Any] = {"update_time": max(before.update_time, time)}
    match event:
        case m.ConversationAmended():
            update["attributes"] = _merged(before.attributes, event.attributes)
            update["name"] = before.name if event.name is None else event.name
        case m.QuestionAsked() | m.InteractionRecorded() if after.visible[changed[0]].parent_id is None:
            update["num_interactions"] = before.num_interactions + 1
            update["last_interaction_time"] = max(before.last_interaction_time or time, time)
        case m.ConversationCleared() | m.InteractionRetracted():
            times = [item.time for item in after.visible.values() if item.parent_id is None]
            update |= {"num_interactions": len(times), "last_interaction_time": max(times, default=None)}
    return update


def _merged(old: m.Json, change: m.Json) -> m.Json:
    if change is None:
        return old
    return old | change if isinstance(old, dict) and isinstance(change, dict) else change
