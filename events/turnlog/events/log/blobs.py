"""Reading blobs, and making whole what refers to them."""

import re
from collections.abc import Iterable

from turnlog.events.domain import blobs, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.blobs import Blob
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.reader import Reader
from turnlog.events.tasks import Recent

_IN_A_QUESTION = re.compile(r"([1-9][0-9]{0,17})\.([0-9]{1,6})")


class Blobs:
    """Reads a conversation's blobs and attachments. It checks nobody's right to them."""

    def __init__(self, reader: Reader, cache_bytes: int = 0) -> None:
        self._reader = reader
        self._cache: Recent[tuple[str, str], Blob] | None = Recent(cache_bytes) if cache_bytes else None

    async def get(self, conversation_id: str, attachment_id: str) -> Blob | None:
        if self._cache and (blob := self._cache.get((conversation_id, attachment_id))):
            return blob
        if place := _IN_A_QUESTION.fullmatch(attachment_id):
            blob = await self._from_question(conversation_id, int(place[1]), int(place[2]))
        else:
            blob = await self._from_chunks(conversation_id, attachment_id)
        if blob and self._cache:
            self._cache.put((conversation_id, attachment_id), blob, len(blob.content) + 1000)
        return blob

    async def whole(self, item: Interaction) -> Interaction:
        """With the large values of its items in place."""
        if not item.blobs:
            return item
        found = await self.many(item.conversation_id, item.blobs)
        missing = tuple(each for each in item.blobs if each not in found)
        return item.model_copy(update={"items": overflow.restored_items(item.items, found), "blobs": missing})

    async def whole_step(self, step: m.StepRecorded) -> m.StepRecorded:
        if not (needed := blobs.labelled_in(step)):
            return step
        found = await self.many(step.conversation_id, needed)
        return step.model_copy(update={"data": overflow.restored(step.data, found)})

    async def many(self, conversation_id: str, ids: Iterable[str]) -> dict[str, Blob]:
        """Those that are there. A copy can lack one, and its reference then stays in sight."""
        return {each: blob for each in ids if (blob := await self.get(conversation_id, each))}

    async def _from_question(self, conversation_id: str, number: int, place: int) -> Blob | None:
        if not (await self._reader.head(conversation_id)).is_visible(number):
            return None
        (event,) = await self._reader.events(conversation_id, [number])
        attachments = event.attachments[place : place + 1] if isinstance(event, m.QuestionAsked) else ()
        found = (Blob(f"{number}.{place}", each.data, each.media_type, each.name) for each in attachments if each.data)
        return next(found, None)

    async def _from_chunks(self, conversation_id: str, blob_id: str) -> Blob | None:
        if not blobs.ID.fullmatch(blob_id) or blobs.size_of(blob_id) > blobs.MAX_BLOB_BYTES:
            return None
        head, ids = await self._reader.head(conversation_id), blobs.chunk_ids(blob_id)
        events = await self._reader.events(conversation_id, (n for each in ids for n in head.events.with_id(each)))
        stored = {event.event_id: event for event in events if isinstance(event, m.BlobStored)}
        if not stored.keys() >= set(ids):
            return None
        first = stored[ids[0]]
        content = b"".join(stored[each].content for each in ids)
        return Blob(blob_id, content, first.media_type, first.name, first.sources)
