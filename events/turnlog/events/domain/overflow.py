"""Moving what does not fit in an event into blobs, and back. Pure.

An event that fits is left alone, so a store that keeps to the first release's limits never holds a blob.
"""

import base64
import binascii
import json
import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from turnlog.events.domain import blobs, codec, items, limits
from turnlog.events.domain import model as m
from turnlog.events.domain.blobs import BLOBS_LABEL, REFERENCE, URL_PREFIX, Blob, data_url

E = TypeVar("E", bound=m.Event)

_MANY = "turnlog.items"
_LONG_TEXT = 16 << 10
_LARGE_VALUE = 256 << 10
_DERIVED_CHARS = 40_000
_DATA_URL = re.compile(r"data:([!-+\--~]{1,200});base64,")


def fitted(event: E, sources: Sequence[m.Source] | None = None) -> tuple[E, list[m.BlobStored]]:
    """The event, and the chunks to store before it. Raises `limits.Invalid` if even so it is too large.

    `sources` are those that its values may quote, where they are not its own.
    """
    if not is_too_large(event):
        return event, []
    mover = _Mover(getattr(event, "sources", ()) if sources is None else sources)
    update: dict[str, m.Json] = {}
    labels = dict(event.extensions)
    if isinstance(event, m.StepRecorded):
        update["data"] = mover.moved(event.data)
    if carried := items.carried_by(event):
        labels |= items.label_for(mover.moved_items(carried))
        update |= _shortened(event, labels)
    if mover.blobs:
        labels[BLOBS_LABEL] = " ".join(dict.fromkeys([*blobs.labelled_in(event), *mover.blobs]))
    if isinstance(event, m.QuestionAsked):
        update["attachments"] = tuple(map(mover.moved_attachment, event.attachments))
    event = event.model_copy(update=update | {"extensions": labels})
    limits.check(event)
    limits.check_size(len(codec.encode(event)))
    return event, [chunk for blob in mover.blobs.values() for chunk in blob.chunks(event.conversation_id, event.owner)]


def restored(value: m.Json, found: Mapping[str, Blob]) -> m.Json:
    """With these blobs in place of the references to them."""
    return _Restorer().restored(value, found)


def restored_items(carried: Sequence[items.Item], found: Mapping[str, Blob]) -> tuple[items.Item, ...]:
    """One reference may stand for many items."""
    whole, restorer = list[items.Item](), _Restorer()
    for each in carried:
        value, replaced = restorer.restored(each, found), each.get(items.WITHOUT) if REFERENCE in each else None
        given = (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))
        whole += (item for item in given if not replaced or item.get("role") != replaced)
    return tuple(whole)


def files_in(value: m.Json) -> set[str]:
    """The blobs that stand for data URLs in it."""
    if isinstance(value, dict) and value.get("as") == "data_url" and isinstance(value.get(REFERENCE), str):
        return {value[REFERENCE]}
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return {blob_id for part in parts for blob_id in files_in(part)}


def is_too_large(event: m.Event) -> bool:
    has_attachments = isinstance(event, m.QuestionAsked) and event.attachments
    if not (has_attachments or items.ITEMS_LABEL in event.extensions or isinstance(event, m.StepRecorded)):
        return False
    try:
        return len(codec.encode(event)) > limits.MAX_EVENT_BYTES
    except (ValueError, TypeError, OverflowError, RecursionError):
        return False  # It is refused as it is, with the reason.


def _shortened(event: m.Event, labels: dict[str, str]) -> dict[str, str]:
    """The beginning of each text that only repeats what the items hold. A question's text is for its agent."""
    if items.INPUT_LABEL in labels:
        labels[items.INPUT_LABEL] = labels[items.INPUT_LABEL][:_DERIVED_CHARS]
    if not isinstance(event, m.InteractionRecorded | m.InteractionAmended):
        return {}
    carried = items.carried_by(event)
    said = (*items.said_in(carried).items(), ("response", items.replies_in(carried)))
    repeated = {name: text for name, text in said if getattr(event, name, None) == text}
    is_too_long = sum(len(text.encode()) for text in repeated.values()) > 2 * _LARGE_VALUE
    return {name: text[:_DERIVED_CHARS] for name, text in repeated.items()} if is_too_long else {}


def _roles_in(moved: Sequence[items.Item]) -> items.Item:
    """The fold reads no blob, and must still know who speaks in one."""
    return {items.ROLES: [role for role in ("user", "assistant") if items.has_role(moved, role)]}


def _encoded(value: m.Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class _Restorer:
    """Puts back the blobs of one event. References past what an event may hold were written by hand, and stay."""

    def __init__(self) -> None:
        self._room = blobs.MAX_BYTES_PER_EVENT

    def restored(self, value: m.Json, found: Mapping[str, Blob]) -> m.Json:
        if isinstance(value, list | tuple):
            return type(value)(self.restored(each, found) for each in value)
        if not isinstance(value, dict):
            return value
        if not (isinstance(blob_id := value.get(REFERENCE), str) and (blob := found.get(blob_id))):
            return {key: self.restored(each, found) for key, each in value.items()}
        if len(blob.content) > self._room:
            return value
        self._room -= len(blob.content)
        if value.get("as") == "data_url":
            return data_url(blob.media_type, blob.content)
        text = blob.content.decode(errors="replace")
        if value.get("as") != "json":
            return text
        try:
            return self.restored(codec.load_json(text), {name: each for name, each in found.items() if name != blob_id})
        except (ValueError, RecursionError):
            return value  # Any service may have written the reference.


class _Mover:
    """Collects the blobs of one event."""

    def __init__(self, sources: Sequence[m.Source]) -> None:
        self._sources = sources
        self._size = 0
        self.blobs: dict[str, Blob] = {}

    def moved(self, value: m.Json) -> m.Json:
        return self._or_whole(self._without_long_texts(value))

    def moved_items(self, carried: Sequence[items.Item]) -> list[items.Item]:
        """Each item stays an item, with its kind in sight, unless there are too many for that."""
        shorter = [self._moved_item(each) for each in carried]
        if len(encoded := _encoded(shorter)) <= _LARGE_VALUE:
            return shorter
        return [self._reference(encoded, "application/json", "json") | {"type": _MANY} | _roles_in(carried)]

    def _moved_item(self, item: items.Item) -> items.Item:
        moved: items.Item = self.moved(item)
        return moved | _roles_in([item]) if REFERENCE in moved and REFERENCE not in item else moved

    def moved_attachment(self, attachment: m.Attachment) -> m.Attachment:
        if not attachment.data:
            return attachment
        blob_id = self._keep(Blob.of(attachment.data, attachment.media_type, attachment.name))
        return m.Attachment(media_type=attachment.media_type, name=attachment.name, url=URL_PREFIX + blob_id)

    def _or_whole(self, value: m.Json) -> m.Json:
        encoded = _encoded(value)
        return self._reference(encoded, "application/json", "json") if len(encoded) > _LARGE_VALUE else value

    def _without_long_texts(self, value: m.Json) -> m.Json:
        if isinstance(value, dict):
            return {key: self._without_long_texts(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._without_long_texts(each) for each in value]
        if not isinstance(value, str) or len(value) <= _LONG_TEXT:
            return value
        if (url := _DATA_URL.match(value)) and (content := _from_exact_base64(value[url.end() :])):
            return self._reference(content, url[1], "data_url")
        return self._reference(value.encode(), "text/plain; charset=utf-8", "text")

    def _reference(self, content: bytes, media_type: str, form: str) -> dict[str, str]:
        return {REFERENCE: self._keep(Blob.of(content, media_type, sources=self._sources)), "as": form}

    def _keep(self, blob: Blob) -> str:
        self._size += len(blob.content)
        limits.check_blob_size(len(blob.content))
        limits.check_blobs_size(self._size)
        self.blobs[blob.blob_id] = blob
        return blob.blob_id


def _from_exact_base64(text: str) -> bytes | None:
    """None unless the bytes give the very same text again."""
    try:
        content = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        return None
    return content if base64.b64encode(content).decode() == text else None
