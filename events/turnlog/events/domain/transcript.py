"""What a conversation reads like, and the pure fold from its events to its interactions."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from pydantic import Field

from turnlog.events.domain import approvals, blobs, items
from turnlog.events.domain import model as m
from turnlog.events.domain.items import Item
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.usage import USAGE_LABEL, Spend, combined, spends_of, totals

_PROVENANCE = tuple(m.Provenance.model_fields)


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
    assigned_agent: str | None = Field(None, description="The agent that it stays with, once it has been handed off.")


class Feedback(m.Frozen):
    score: float = Field(description="From -1, bad, to 1, good.")
    comment: str = ""
    time: datetime


class StoredAttachment(m.Attachment):
    """An attachment in a conversation. A question there can be given it, and its bytes can be downloaded."""

    attachment_id: str = Field("", description="Empty if it is only a link.")
    size: int = 0
    data: bytes = Field(b"", exclude=True, repr=False, description="Filled in only for an agent, and for an image.")


class _Exchange(m.Frozen):
    """The fields of an interaction that say what was said, apart so that they come first in its JSON."""

    interaction_id: str
    conversation_id: str
    number: int = Field(description="The number of the event that began it. Orders a conversation.")
    event_id: str = Field(description="The id of that event: for a question, its question_id.")
    owner: str
    input: str = Field(description="What was asked.")
    response: str = Field("", description="What was answered. Empty while it is pending.")
    agent: str = Field("", description="Who answers it.")
    status: str = Field(description="pending, answered, failed, cancelled or recorded.")
    time: datetime
    update_time: datetime
    attributes: m.Json = None


class Interaction(m.Provenance, _Exchange):
    """A question with its outcome, or a recorded pair."""

    attachments: tuple[StoredAttachment, ...] = ()
    items: tuple[Item, ...] = Field((), description="Its whole messages, if it was stored with any.")
    blobs: tuple[str, ...] = Field((), description="The large values that `items` only refers to.")
    error_code: str | None = Field(None, description="If it failed: such as agent_error, timeout or deadline.")
    error: str | None = Field(None, description="If it failed: why.")
    cancel_requested: bool = False
    approval: approvals.ApprovalState | None = Field(None, description="Set if its answer asked for an approval.")
    parent_id: str | None = Field(None, description="Set on a trace, which is neither counted nor history.")
    trace_number: int | None = None
    feedback: Feedback | None = Field(None, description="The latest.")
    spending: tuple[Spend, ...] = Field((), description="Its `usage`, by agent and model.")
    version: int = Field(description="The number of the last event that changed it.")
    revision: int = Field(1, description="How many events have changed it.")
    withheld: str | None = Field(None, description="Why the response is hidden from this reader, if it is.")


def apply(interactions: dict[int, Interaction], event: m.Event) -> tuple[int, ...]:
    """Bring some interactions, by number, up to date with the next event. Gives those that it began, changed or hid.

    What the event does to an interaction that is not among them is left out.
    """
    match event:
        case m.QuestionAsked() | m.InteractionRecorded():
            interactions[event.number] = begun_by(event)
            return (event.number,)
        case m.Outcome() | m.QuestionHandedOff():
            number = event.question_number
        case m.InteractionAmended() | m.FeedbackGiven():
            number = event.interaction_number
        case m.ApprovalDecided():
            number = approvals.number_of(event)
        case m.CancelRequested():
            number = next((n for n, item in reversed(interactions.items()) if item.event_id == event.question_id), 0)
        case m.InteractionRetracted():
            return (event.interaction_number,) if interactions.pop(event.interaction_number, None) else ()
        case m.ConversationCleared():
            hidden = tuple(interactions)
            interactions.clear()
            return hidden
        case _:
            return ()
    if number not in interactions:
        return ()
    interactions[number] = changed_by(interactions[number], event)
    return (number,)


def time_of(event: m.Event) -> datetime:
    assert event.occurred_at is not None, "the writer gives every event a time"
    return event.occurred_at


def begun_by(event: m.QuestionAsked | m.InteractionRecorded) -> Interaction:
    """The interaction that this event begins."""
    fields: dict[str, Any] = {
        "interaction_id": interaction_id(event.conversation_id, event.number),
        "conversation_id": event.conversation_id,
        "number": event.number,
        "event_id": event.event_id,
        "owner": event.owner,
        "prompt": event.prompt,
        "agent": event.agent,
        "time": (time := time_of(event)),
        "update_time": time,
        "attributes": event.attributes,
        "version": event.number,
    }
    if isinstance(event, m.QuestionAsked):
        fields |= {"input": event.text, "status": "pending"}
        if event.attachments:
            fields["attachments"] = stored_attachments(event)
    else:
        fields |= {"input": event.input, "response": event.response, "status": "recorded", **_provenance(event)}
        fields |= {"parent_id": event.parent_id or None, "trace_number": event.trace_number}
        if event.usage or event.extensions:
            fields |= _spending((), event.usage, event)
    if event.extensions:
        fields |= {"items": items.carried_by(event), "blobs": blobs.labelled_in(event)}
    return Interaction.model_validate(fields)


def stored_attachments(question: m.QuestionAsked) -> list[StoredAttachment]:
    """One whose bytes are in the question itself is known by the question's number and its own place."""
    found = []
    for place, each in enumerate(question.attachments):
        name, size = (f"{question.number}.{place}", len(each.data)) if each.data else ("", 0)
        if not each.data and (blob_id := blobs.id_in(each.url)):
            name, size = blob_id, blobs.size_of(blob_id)
        fields = {"media_type": each.media_type, "name": each.name, "url": each.url}
        found.append(StoredAttachment(attachment_id=name, size=size, data=b"", **fields))
    return found


def _provenance(event: m.Provenance) -> dict[str, Any]:
    fields = event.__dict__
    return {name: fields[name] for name in _PROVENANCE}


def _spending(earlier: tuple[Spend, ...], usage: dict[str, int], event: m.Event) -> dict[str, Any]:
    """An interaction's `spending` after this event. Its `usage` stays as reported, unless that is not all of it."""
    if not (more := spends_of(event)) and not (earlier and isinstance(event, m.QuestionAnswered)):
        return {}
    spending = combined((*earlier, *more))
    is_all = not earlier and USAGE_LABEL not in event.extensions
    return {"spending": spending, "usage": usage if is_all else usage | totals(spending)}


def changed_by(interaction: Interaction, event: m.Event) -> Interaction:
    """An interaction after its outcome, a handoff, a request to cancel it, a decision or an amendment."""
    update: dict[str, Any] = {}
    match event:
        case m.FeedbackGiven():
            # What was said is as it was, so `update_time` stays.
            update["feedback"] = Feedback(score=event.score, comment=event.comment, time=time_of(event))
            update |= {"version": event.number, "revision": interaction.revision + 1}
            return interaction.model_copy(update=update)
        case m.QuestionAnswered():
            update = _provenance(event)
            update |= {"response": event.text, "prompt": event.prompt or interaction.prompt}
            if event.flags:
                update["approval"] = approvals.state_after(event, was_cancelled=interaction.cancel_requested)
        case m.QuestionFailed():
            update = {"error_code": event.code, "error": event.reason}
        case m.QuestionCancelled():
            update = {"response": event.text, "sources": event.sources}
        case m.QuestionHandedOff():
            update = {"agent": event.to}
        case m.CancelRequested():
            update = {"cancel_requested": True}
        case m.InteractionAmended():
            update = {"attributes": merged(interaction.attributes, event.attributes)}
            if event.response is not None:
                update["response"] = event.response
    if event.extensions or interaction.items:
        update |= _items_after(interaction, event)
    if event.extensions or interaction.spending or update.get("usage"):
        update |= _spending(interaction.spending, update.get("usage", interaction.usage), event)
    if interaction.approval and isinstance(event, m.CancelRequested | m.ApprovalDecided):
        update["approval"] = approvals.state_changed_by(interaction.approval, event)
    update["status"] = m.OUTCOME_STATUS.get(type(event), interaction.status)
    update |= {"version": event.number, "revision": interaction.revision + 1, "update_time": time_of(event)}
    return interaction.model_copy(update=update)


def _items_after(interaction: Interaction, event: m.Event) -> dict[str, Any]:
    is_replacement = isinstance(event, m.InteractionAmended) and items.INPUT_LABEL in event.extensions
    if not (interaction.items or is_replacement or items.ITEMS_LABEL in event.extensions):
        return {}
    update: dict[str, Any] = {"blobs": tuple(dict.fromkeys(interaction.blobs + blobs.labelled_in(event)))}
    if isinstance(event, m.QuestionAnswered | m.QuestionCancelled):
        update["items"] = items.after_outcome(interaction, items.carried_by(event), event.text)
    elif isinstance(event, m.InteractionAmended):
        update["items"] = items.after_amendment(interaction, event)
        update["blobs"] = items.still_referred_to(update["blobs"], update["items"])
    if is_replacement:
        update |= {"input": event.extensions[items.INPUT_LABEL], "blobs": blobs.labelled_in(event)}
        update |= items.without_old_copies(interaction, update["items"])
    return update


def merged(old: m.Json, change: m.Json) -> m.Json:
    if change is None:
        return old
    return old | change if isinstance(old, dict) and isinstance(change, dict) else change
