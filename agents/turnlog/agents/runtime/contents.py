"""Giving an agent the bytes and the large values that its question and its history only refer to."""

from collections.abc import Sequence

from turnlog.events.domain import blobs, items, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import Interaction, StoredAttachment
from turnlog.events.log.blobs import Blobs

# Of earlier turns, newest first. Past it they keep their references, so a turn's memory does not grow with its history.
HISTORY_BYTES = 32 << 20


async def attachments_of(store: Blobs, asked: m.QuestionAsked) -> tuple[m.Attachment, ...]:
    found = []
    for each in asked.attachments:
        blob_id = None if each.data else blobs.id_in(each.url)
        blob = await store.get(asked.conversation_id, blob_id) if blob_id else None
        found.append(each.model_copy(update={"data": blob.content, "url": ""}) if blob else each)
    return tuple(found)


async def items_of(store: Blobs, asked: m.QuestionAsked) -> tuple[items.Item, ...]:
    carried, needed = items.carried_by(asked), blobs.labelled_in(asked)
    return overflow.restored_items(carried, await store.many(asked.conversation_id, needed)) if needed else carried


async def with_contents(store: Blobs, history: list[Interaction]) -> list[Interaction]:
    """The latest turns get their whole items, and the bytes of their images."""
    places = [place for place, turn in enumerate(history) if turn.attachments or turn.blobs]
    history, room = list(history) if places else history, HISTORY_BYTES
    for place in reversed(places):
        turn = history[place]
        images = [each for each in turn.attachments if each.attachment_id and each.media_type.startswith("image/")]
        if (size := sum(map(blobs.size_of, turn.blobs)) + sum(each.size for each in images)) > room:
            continue
        room -= size
        history[place] = await store.whole(await _with_images(store, turn, images))
    return history


async def _with_images(store: Blobs, turn: Interaction, images: Sequence[StoredAttachment]) -> Interaction:
    found = await store.many(turn.conversation_id, (each.attachment_id for each in images))
    filled = (
        each.model_copy(update={"data": found[each.attachment_id].content}) if each.attachment_id in found else each
        for each in turn.attachments
    )
    return turn.model_copy(update={"attachments": tuple(filled)})
