"""Files in a conversation, and the large values of its items."""

from collections.abc import Sequence

from turnlog.events.domain import blobs, limits
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.transcript import Interaction, StoredAttachment
from turnlog.events.log.blobs import Blobs
from turnlog.service.app.writes import Writes


class Attachments(Writes):
    """The use cases that store and read blobs."""

    async def upload(
        self, conversation_id: str, data: bytes, media_type: str = blobs.UNKNOWN_TYPE, name: str = ""
    ) -> StoredAttachment:
        """Keep a file of up to 20 MiB in a conversation, which it creates if need be, for questions there to attach."""
        try:
            limits.check_blob_size(len(data))
        except limits.Invalid as error:
            raise Refused(error.code, error.reason) from None
        given = {"media_type": media_type, "name": name, "content": data, "blob_id": ""}
        checked = self.build(m.BlobStored, conversation_id=conversation_id, **given)
        blob = blobs.Blob.of(checked.content, checked.media_type, checked.name)
        for chunk in blob.chunks(conversation_id, checked.owner):
            await self._write(chunk)
        url = blobs.URL_PREFIX + blob.blob_id
        return StoredAttachment(attachment_id=blob.blob_id, size=len(blob.content), url=url, **_about(blob))

    async def download(self, conversation_id: str, attachment_id: str) -> m.Attachment:
        """An attachment with its bytes, or one of an interaction's `blobs`."""
        await self.require_conversation(conversation_id)
        if (blob := await Blobs(self.backend.store.reader).get(conversation_id, attachment_id)) is None:
            raise NotFound("not_found", "there is no such attachment")
        is_screened = blob.sources and self.owner is not None
        if is_screened and (reason := await self.backend.access.reason(blob.sources, self.reader)):
            raise Refused("forbidden", reason)
        return m.Attachment(data=blob.content, **_about(blob))

    async def _attachable(self, conversation_id: str, given: m.Attachment) -> m.Attachment:
        """One from history whose bytes are in its own question has no `url`, so they are copied."""
        if isinstance(given, StoredAttachment) and given.attachment_id and not (given.data or given.url):
            return await self.download(conversation_id, given.attachment_id)
        return given

    async def whole(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """These, which the caller has been shown, with the large values of their items in place."""
        store = Blobs(self.backend.store.reader)
        return [await store.whole(each) for each in interactions]


def _about(blob: blobs.Blob) -> dict[str, m.Json]:
    return {"media_type": blob.media_type, "name": blob.name}
