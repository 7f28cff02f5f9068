"""Deleting for good: one conversation, or all of an owner's."""

import contextlib
import hashlib
from datetime import datetime
from typing import Unpack

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import TurnlogError
from turnlog.projector.queries.pages import MAX_PAGE
from turnlog.service.app.writes import WriteOptions, Writes


class Deletion(m.Frozen):
    conversations: int
    erased_by: datetime
    """When the last copy will have left the brokers' disks."""
    forks: tuple[str, ...] | None = ()
    """Forks are copies, and stay. None if the indices could not say which there are."""


class Erasures(Writes):
    """The use cases that erase."""

    async def delete(self, conversation_id: str, **write: Unpack[WriteOptions]) -> Deletion:
        """Erase it for good. Its id is not used again."""
        receipt = await self.write(m.ConversationDeleted, conversation_id=conversation_id, **write)
        assert receipt.erased_by
        forks = None
        # It is deleted already, so nothing that fails from here on is the caller's error.
        with contextlib.suppress(TurnlogError):
            await self.backend.store.until_removed(receipt.topics)
            forks = await self._forks(conversation_id)
        return Deletion(conversations=int(receipt.status == "accepted"), erased_by=receipt.erased_by, forks=forks)

    async def delete_owner(self, owner: str, *, timeout: float = 600, event_id: str | None = None) -> Deletion:
        """Erase every conversation of one owner, forks included.

        A retry with the same `event_id` spares what the owner has written since.
        """
        self.require_owner(owner)
        store = await self.backend.open()
        # A writer of the first release cannot tell a retry, so a finished erasure is also noted, as it was then.
        note = "erasure/" + hashlib.sha256(repr((owner, event_id)).encode()).hexdigest()
        if event_id and (done := await store.config.get(note)):
            return Deletion.model_validate(done)
        request = self.build(m.ErasureRequested, owner=owner, event_id=event_id or None)
        receipts = [each.raise_if_refused() for each in await self.backend.submitter.erase_owner(request, timeout)]
        deletion = Deletion(
            conversations=sum(receipt.deleted for receipt in receipts),
            erased_by=max(receipt.erased_by for receipt in receipts if receipt.erased_by),
        )
        if event_id:
            with contextlib.suppress(TurnlogError):
                await store.config.put(note, deletion.model_dump(mode="json"))
        return deletion

    async def _forks(self, conversation_id: str) -> tuple[str, ...]:
        queries, found = await self.backend.queries(), [conversation_id]
        for source in found:
            token = None
            while True:
                page = await queries.conversations(self.owner, MAX_PAGE, token, forked_from=source)
                found += [fork.conversation_id for fork in page.items if fork.conversation_id not in found]
                if (token := page.next_token) is None:
                    break
        return tuple(found[1:])
