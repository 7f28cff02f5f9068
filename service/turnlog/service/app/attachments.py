"""Files in a conversation, and the large values of its items."""

from collections.abc import Sequence

from turnlog.events.domain import blobs, limits, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.transcript import Interaction, StoredAttachment
from turnlog.events.log.blobs import Blobs
from turnlog.projector.projections.changes import weight
from turnlog.service.app.writes import Writes


class Allowance:
    """The bytes that one request may gather from what is stored, as a few ids can name any amount."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._left = blobs.MAX_BYTES_PER_EVENT

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Refused("too_large", f"{self._what} are too large: the limit is {blobs.MAX_BYTES_PER_EVENT:,} bytes")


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
        is_blob = blobs.ID.fullmatch(attachment_id)
        self.before_loading(blobs.size_of(attachment_id) if is_blob else limits.MAX_EVENT_BYTES)
        if (blob := await Blobs(self.backend.store.reader).get(conversation_id, attachment_id)) is None:
            raise NotFound("not_found", "there is no such attachment")
        is_screened = blob.sources and self.owner is not None
        if is_screened and (reason := await self.backend.access.reason(blob.sources, self.reader)):
            raise Refused("forbidden", reason)
        return m.Attachment(data=blob.content, **_about(blob))

    async def _attachable(self, conversation_id: str, given: Sequence[m.Attachment]) -> tuple[m.Attachment, ...]:
        """One from history whose bytes are in its own question has no `url`, so they are copied."""
        found, allowance = [], Allowance("its attachments")
        for each in given:
            copied = isinstance(each, StoredAttachment) and not (each.data or each.url) and each.attachment_id
            found.append(await self.download(conversation_id, copied) if copied else each)
            allowance.spend(len(found[-1].data))
        return tuple(found)

    async def whole(self, interactions: Sequence[Interaction]) -> list[Interaction]:
        """These, which the caller has been shown, with the large values of their items in place."""
        store = Blobs(self.backend.store.reader)
        self.before_loading(sum(blobs.size_of(blob_id) for each in interactions for blob_id in each.blobs))
        return [await store.whole(each) for each in interactions]

    async def gathered(self, turn: Interaction, allowance: Allowance) -> Interaction:
        """`whole`, for one of many turns that a request keeps. Its attachments count too, though they are not read."""
        self.before_loading(size := weight(turn))
        allowance.spend(size + sum(map(blobs.size_of, turn.blobs)) + sum(each.size for each in turn.attachments))
        return (await self.whole([turn]))[0]


def without_files(turn: Interaction) -> Interaction:
    """For a reader of its words: its images and other files are left with nothing to load."""
    if not (turn.blobs or turn.attachments):
        return turn
    files = overflow.files_in(turn.items)
    named = tuple(each.model_copy(update={"attachment_id": "", "size": 0}) for each in turn.attachments)
    texts = tuple(blob_id for blob_id in turn.blobs if blob_id not in files)
    return turn.model_copy(update={"attachments": named, "blobs": texts})


def _about(blob: blobs.Blob) -> dict[str, m.Json]:
    return {"media_type": blob.media_type, "name": blob.name}
