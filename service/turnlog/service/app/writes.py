"""The client's writes. Each returns once the store has confirmed it, or raises the reason why not."""

import asyncio
import contextlib
import hashlib
import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict, Unpack

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Unavailable
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import transcribe
from turnlog.projector.queries.pages import MAX_PAGE
from turnlog.service.app.authorisation import Base


class WriteOptions(TypedDict, total=False):
    event_id: str | None
    """The same id with the same content is a harmless retry."""
    expected_version: int | None
    traceparent: str | None
    extensions: Mapping[str, str] | None


class Deletion(m.Frozen):
    conversations: int
    erased_by: datetime
    """When the last copy will have left the brokers' disks."""
    forks: tuple[str, ...] | None = ()
    """Forks are copies, and stay. None if the indices could not say which there are."""


class Writes(Base):
    async def submit(self, event: m.Event) -> Receipt:
        """Any event, as another service would put it in the inbox."""
        if self._owner is not None:
            self._require_owner(event.owner or self._owner)
        filled = {"owner": event.owner or self._owner or "", "event_id": event.event_id or uuid.uuid4().hex}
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
        conversation_id = self._new_id(write) if conversation_id is None else conversation_id
        return await self._write(self._build(m.ConversationCreated, conversation_id=conversation_id, **fields, **write))

    async def record(
        self,
        conversation_id: str,
        input: str,
        response: str = "",
        *,
        prompt: str = "",
        agent: str = "",
        attributes: m.Json = None,
        sources: Sequence[m.Source] = (),
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        """Store an interaction that took place elsewhere."""
        fields = {"input": input, "response": response, "prompt": prompt, "agent": agent, "attributes": attributes}
        event = self._build(m.InteractionRecorded, conversation_id=conversation_id, sources=sources, **fields, **write)
        return await self._write(event)

    async def update(
        self, conversation_id: str, *, name: str | None = None, attributes: m.Json = None, **write: Unpack[WriteOptions]
    ) -> Receipt:
        """Rename it, or merge keys into its attributes."""
        fields = {"conversation_id": conversation_id, "name": name, "attributes": attributes}
        return await self._write(self._build(m.ConversationAmended, **fields, **write))

    async def amend(
        self,
        interaction_id: str,
        *,
        response: str | None = None,
        attributes: m.Json = None,
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        conversation_id, number = await self._locate(interaction_id)
        fields = {"interaction_number": number, "response": response, "attributes": attributes}
        return await self._write(self._build(m.InteractionAmended, conversation_id=conversation_id, **fields, **write))

    async def retract(self, interaction_id: str, **write: Unpack[WriteOptions]) -> Receipt:
        """Hide one interaction. It stays in the log; only `delete` erases."""
        conversation_id, number = await self._locate(interaction_id)
        event = self._build(m.InteractionRetracted, conversation_id=conversation_id, interaction_number=number, **write)
        return await self._write(event)

    async def clear(self, conversation_id: str, **write: Unpack[WriteOptions]) -> Receipt:
        """Hide every interaction so far. They stay in the log; only `delete` erases."""
        return await self._write(self._build(m.ConversationCleared, conversation_id=conversation_id, **write))

    async def cancel(self, interaction_id: str, *, reason: str = "", **write: Unpack[WriteOptions]) -> Receipt:
        """Ask for a running or waiting question to stop. An answer that is already on its way may still win."""
        conversation_id, number = await self._locate(interaction_id)
        asked = transcribe(await self._log(conversation_id)).visible.get(number)
        if asked is None:
            raise NotFound("not_found", "there is no such interaction")
        fields = {"conversation_id": conversation_id, "question_id": asked.event_id, "reason": reason}
        return await self._write(self._build(m.CancelRequested, **fields, **write))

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
        store = await self._backend.open()
        source = await store.catalog.find(conversation_id)
        event = self._build(
            m.ConversationForked,
            conversation_id=self._new_id(write) if new_id is None else new_id,
            owner=self._owner or (source and source.owner),
            source_conversation_id=conversation_id,
            through_number=through,
            name=name,
            **write,
        )
        return await self._write(event)

    async def delete(self, conversation_id: str, **write: Unpack[WriteOptions]) -> Deletion:
        """Erase it for good. Its id is not used again."""
        receipt = await self._write(self._build(m.ConversationDeleted, conversation_id=conversation_id, **write))
        assert receipt.erased_by
        forks = None
        # It is deleted already. The rest only spares the caller from seeing it go.
        with contextlib.suppress(Unavailable):
            await self._until_removed(receipt.topics)
            forks = await self._forks(conversation_id)
        return Deletion(conversations=int(receipt.status == "accepted"), erased_by=receipt.erased_by, forks=forks)

    async def delete_owner(self, owner: str, *, timeout: float = 600) -> Deletion:
        """Erase every conversation of one owner, forks included."""
        self._require_owner(owner)
        await self._backend.open()
        receipts = await self._backend.submitter.erase_owner(self._build(m.ErasureRequested, owner=owner), timeout)
        return Deletion(
            conversations=sum(receipt.deleted for receipt in receipts),
            erased_by=max(receipt.erased_by for receipt in receipts if receipt.erased_by),
        )

    async def _write(self, event: m.Event) -> Receipt:
        await self._backend.open()
        receipt = await self._backend.submitter.submit(event, self._backend.settings.timeout_seconds)
        return receipt.raise_if_refused()

    def _new_id(self, write: WriteOptions) -> str:
        """A retry under the same event id must name the same conversation."""
        if event_id := write.get("event_id"):
            return hashlib.sha256(id_bytes(repr((self._owner, event_id)))).hexdigest()[:32]
        return uuid.uuid4().hex

    async def _until_removed(self, topics: Sequence[str]) -> None:
        admin, deadline = self._backend.store.admin, time.monotonic() + 5
        while topics and await admin.partition_counts(list(topics)) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _forks(self, conversation_id: str) -> tuple[str, ...]:
        queries, found = await self._backend.queries(), [conversation_id]
        for source in found:
            token = None
            while True:
                page = await queries.conversations(self._owner, MAX_PAGE, token, forked_from=source)
                found += [fork.conversation_id for fork in page.items if fork.conversation_id not in found]
                if (token := page.next_token) is None:
                    break
        return tuple(found[1:])
