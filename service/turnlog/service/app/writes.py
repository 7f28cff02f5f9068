"""Writes. Each returns once the store has confirmed it, or raises the reason why not."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from turnlog.agents.instructions import NO_PROMPT
from turnlog.events.domain import handoffs, limits, submissions
from turnlog.events.domain import items as whole
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Refused, refusal_error
from turnlog.events.domain.items import Item
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.routes import HUMAN
from turnlog.service.app import customers
from turnlog.service.app.authorisation import unmetered
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.log_reads import LogReads

S = TypeVar("S", bound=m.Submission)


class WriteOptions(TypedDict, total=False):
    event_id: str | None
    """The same id with the same content is a harmless retry."""
    expected_version: int | None
    traceparent: str | None
    extensions: Mapping[str, str] | None


def with_items(fields: dict[str, Any], items: Sequence[Item] | None, **derived: str) -> dict[str, Any]:
    """An event's fields, with its items. `derived` says which part of what was said fills each empty field."""
    if items is None:
        return fields
    try:
        limits.check_items(items)
    except limits.Invalid as error:
        raise FieldRefused(error.code, error.reason, "items") from None
    said = whole.said_in(items)
    texts = {name: fields.get(name) or said[part] for name, part in derived.items()}
    return fields | texts | {"extensions": {**(fields.get("extensions") or {}), **whole.label_for(items)}}


class Writes(LogReads):
    """The use cases that add an event to a conversation."""

    async def submit(self, event: m.Event) -> Receipt:
        """Any event, as another service would put it in the inbox."""
        if self.owner is not None:
            self.require_owner(event.owner or self.owner)
            if isinstance(event, m.ApprovalDecided):
                raise Refused("forbidden", "a client with an owner decides with decide(), which checks who may")
        filled = {"owner": event.owner or self.owner or "", "event_id": event.event_id or uuid.uuid4().hex}
        return await self._write(event.model_copy(update=filled))

    async def create(
        self,
        conversation_id: str | None = None,
        *,
        name: str = "",
        attributes: m.Json = None,
        application: str = "",
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        """Optional: a first question or interaction creates its conversation too."""
        fields = {"name": name, "attributes": attributes, "application": application}
        return await self.write(m.ConversationCreated, **fields, **self._named(conversation_id, write))

    async def record(
        self,
        conversation_id: str,
        input: str = "",
        response: str = "",
        *,
        items: Sequence[Item] | None = None,
        prompt: str = "",
        agent: str = "",
        attributes: m.Json = None,
        sources: Sequence[m.Source] = (),
        model: str = "",
        usage: Mapping[str, int] | None = None,
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        """Store an interaction that took place elsewhere. `usage` holds its `prompt_tokens` and `completion_tokens`.

        `items` are its whole messages. The text that is not given is derived from them.
        """
        fields = {"input": input, "response": response, "prompt": prompt, "agent": agent, "attributes": attributes}
        fields |= {"sources": sources, "model": model, "usage": usage, **write}
        fields = with_items(fields, items, input="input", response="response", prompt="prompt")
        event = self.build(m.InteractionRecorded, conversation_id=conversation_id, **fields)
        if any(count < 0 for count in event.usage.values()):
            raise FieldRefused("invalid_field", "usage cannot be negative", "usage")
        return await self._write(await self._said_by_staff(event) if self.is_visiting else event)

    async def _said_by_staff(self, event: m.InteractionRecorded) -> m.InteractionRecorded:
        """In another owner's conversation staff speak as people, and not as that owner or as an assistant."""
        for name in ("input", "prompt", "model", "usage"):
            if getattr(event, name):
                raise FieldRefused("forbidden", f"staff record only their own words: leave {name} empty", name)
        if whole.ITEMS_LABEL in event.extensions:
            raise FieldRefused("forbidden", "staff record only their own words: leave items empty", "items")
        if event.agent not in ("", HUMAN):
            raise FieldRefused("forbidden", f"staff record only their own words: agent must be '{HUMAN}'", "agent")
        head = await self.head(event.conversation_id)
        is_retry = await self._stored(head, event.event_id) is not None
        if not is_retry and (refusal := handoffs.unless_claimed(head, self.actor)):
            raise refusal_error(*refusal)
        return event.model_copy(update={"agent": HUMAN})

    async def update(
        self, conversation_id: str, *, name: str | None = None, attributes: m.Json = None, **write: Unpack[WriteOptions]
    ) -> Receipt:
        """Rename it, or merge keys into its attributes."""
        fields = {"conversation_id": conversation_id, "name": name, "attributes": attributes}
        return await self.write(m.ConversationAmended, **fields, **write)

    async def amend(
        self,
        interaction_id: str,
        *,
        response: str | None = None,
        attributes: m.Json = None,
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        conversation_id, number = await self.locate(interaction_id)
        fields = {"interaction_number": number, "response": response, "attributes": attributes}
        return await self.write(m.InteractionAmended, conversation_id=conversation_id, **fields, **write)

    async def feedback(
        self, interaction_id: str, score: float, comment: str = "", **write: Unpack[WriteOptions]
    ) -> Receipt:
        """Rate a finished interaction from -1, bad, to 1, good. The latest feedback counts."""
        conversation_id, number = await self.locate(interaction_id)
        fields = {"interaction_number": number, "score": score, "comment": comment}
        return await self.write(m.FeedbackGiven, conversation_id=conversation_id, **fields, **write)

    async def retract(self, interaction_id: str, **write: Unpack[WriteOptions]) -> Receipt:
        """Hide one interaction. It stays in the log; only `delete` erases."""
        conversation_id, number = await self.locate(interaction_id)
        return await self.write(
            m.InteractionRetracted, conversation_id=conversation_id, interaction_number=number, **write
        )

    async def clear(self, conversation_id: str, **write: Unpack[WriteOptions]) -> Receipt:
        """Hide every interaction so far. They stay in the log; only `delete` erases."""
        return await self.write(m.ConversationCleared, conversation_id=conversation_id, **write)

    async def cancel(self, interaction_id: str, *, reason: str = "", **write: Unpack[WriteOptions]) -> Receipt:
        """Ask for a running or waiting question to stop, or end a paused one's wait. An answer on its way may win."""
        conversation_id, number = await self.locate(interaction_id)
        head = await self.head(conversation_id)
        # One that is closed is submitted too: only the writer can tell a retry from a request that comes too late.
        still_open = next((each for each in head.queue if each.number == number), None)
        asked = still_open or await self._unscreened(head, number)
        fields = {"conversation_id": conversation_id, "question_id": asked.event_id, "reason": reason}
        return await self.write(m.CancelRequested, **fields, **write)

    async def fork(
        self,
        conversation_id: str,
        new_id: str | None = None,
        *,
        through: int | None = None,
        name: str = "",
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        """Copy the interactions numbered up to `through`, or all. To edit one, fork through its number less one."""
        store = await self.backend.open()
        source = await store.catalog.find(conversation_id)
        return await self.write(
            m.ConversationForked,
            owner=self.owner or (source and source.owner),
            source_conversation_id=conversation_id,
            through_number=through,
            name=name,
            **self._named(new_id, write),
        )

    async def write(self, kind: type[m.Event], **fields: Any) -> Receipt:
        """An event of any kind, made of these fields. A field that is None takes its default."""
        return await self._write(self.build(kind, **fields))

    def build(self, kind: type[S], **fields: Any) -> S:
        given = {"event_id": uuid.uuid4().hex, "owner": self.owner or ""}
        if self.is_visiting and issubclass(kind, m.Event):
            given["actor"] = self.actor
        given |= {name: value for name, value in fields.items() if value is not None}
        try:
            return submissions.validated(kind, given)
        except limits.Invalid as error:
            raise Refused(error.code, error.reason) from None

    def check_write(self, event: m.Event, present_agent: str = "") -> None:
        """Refuse what the caller's role, or the settings of the assistant that is asked, do not allow."""
        settings = self.backend.settings
        if self.is_customer:
            customers.check_write(event, settings, present_agent)
        if isinstance(event, m.QuestionAsked) and event.prompt and not event.copied:
            assistant = settings.assistants.get(event.agent or settings.default_agent)
            if assistant and assistant.prompt == "refuse":
                raise FieldRefused("prompt_refused", NO_PROMPT, "prompt")

    async def _write(
        self, event: m.Event, present_agent: str = "", drawn_from: Sequence[m.Source] | None = None
    ) -> Receipt:
        self.check_write(event, present_agent)
        await self.backend.open()
        self.before_loading = unmetered  # A refusal after this would say that nothing was stored.
        receipt = await self.backend.submitter.submit_fitted(event, self.backend.settings.timeout_seconds, drawn_from)
        if receipt.code == "not_owner":
            await self._refuse_if_served(getattr(event, "source_conversation_id", event.conversation_id))
        return receipt.raise_if_refused()

    def _named(self, conversation_id: str | None, write: WriteOptions) -> dict[str, Any]:
        """The options, with the conversation's id.

        One that we choose comes from the event id, so that the retry which `OutcomeUnknown` invites names it again.
        """
        event_id = write.get("event_id") or uuid.uuid4().hex
        if conversation_id is None:
            conversation_id = hashlib.sha256(id_bytes(repr((self.owner, event_id)))).hexdigest()[:32]
        return {**write, "event_id": event_id, "conversation_id": conversation_id}
