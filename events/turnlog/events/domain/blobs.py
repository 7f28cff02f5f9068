"""Values too large for an event. A blob is a run of chunks in its conversation's own log, so it goes where that goes.

A blob's id is a hash of all that it holds, then its size. So storing it again is a harmless retry, and the id alone
says which chunks there must be.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turnlog.events.domain import model as m

MAX_BLOB_BYTES = 20 << 20
MAX_BYTES_PER_EVENT = 64 << 20
# With room beside it for the sources.
CHUNK_BYTES = 512 << 10
BLOBS_LABEL = "turnlog.blobs"
"""The ids of the blobs that an event's items or data refer to, with spaces between."""
REFERENCE = "turnlog.blob"
"""A value that was moved leaves `{"turnlog.blob": its id, "as": "text" | "data_url" | "json"}` in its place."""
URL_PREFIX = "turnlog:blob/"
"""An attachment's `url` that begins so goes on with a blob's id."""
UNKNOWN_TYPE = "application/octet-stream"
ID = re.compile(r"[0-9a-f]{32}-(0|[1-9][0-9]{0,8})")


class Blob(NamedTuple):
    blob_id: str
    content: bytes
    media_type: str
    name: str = ""
    sources: tuple[m.Source, ...] = ()

    @classmethod
    def of(cls, content: bytes, media_type: str, name: str = "", sources: Sequence[m.Source] = ()) -> "Blob":
        """`sources` are the documents that it may quote. Only what says who may read them is kept."""
        named = tuple(each.model_copy(update={"title": "", "text": "", "score": None}) for each in sources)
        described = ascii((media_type, name, [tuple(each.__dict__.values()) for each in named]))
        digest = hashlib.sha256(described.encode())
        digest.update(content)
        return cls(f"{digest.hexdigest()[:32]}-{len(content)}", content, media_type, name, named)

    def chunks(self, conversation_id: str, owner: str) -> Iterator[m.BlobStored]:
        for part, event_id in enumerate(chunk_ids(self.blob_id)):
            yield m.BlobStored(
                conversation_id=conversation_id,
                event_id=event_id,
                owner=owner,
                blob_id=self.blob_id,
                part=part,
                media_type=self.media_type,
                name=self.name,
                content=self.content[part * CHUNK_BYTES : (part + 1) * CHUNK_BYTES],
                sources=self.sources,
            )


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def size_of(blob_id: str) -> int:
    return int(blob_id.partition("-")[2])


def chunk_ids(blob_id: str) -> list[str]:
    """The event ids of its chunks. An empty blob has one."""
    return [f"blob-{blob_id}-{part}" for part in range(max(1, -(-size_of(blob_id) // CHUNK_BYTES)))]


def id_in(url: str) -> str | None:
    blob_id = url.removeprefix(URL_PREFIX)
    return blob_id if blob_id != url and ID.fullmatch(blob_id) else None


def labelled_in(event: m.Event) -> tuple[str, ...]:
    return tuple(filter(ID.fullmatch, event.extensions[BLOBS_LABEL].split())) if BLOBS_LABEL in event.extensions else ()


def attached_to(event: m.Event) -> tuple[str, ...]:
    attachments = event.attachments if isinstance(event, m.QuestionAsked) else ()
    return tuple(filter(None, (id_in(each.url) for each in attachments))) if attachments else ()


def needed_by(event: m.Event) -> tuple[str, ...]:
    """Every blob that the event refers to."""
    return tuple(dict.fromkeys([*labelled_in(event), *attached_to(event)]))


def problem_with(chunk: m.BlobStored) -> str:
    if not ID.fullmatch(chunk.blob_id):
        return "blob_id must be 32 hex digits, a hyphen, and the blob's size in bytes"
    ids, size = chunk_ids(chunk.blob_id), size_of(chunk.blob_id)
    if not 0 <= chunk.part < len(ids) or chunk.event_id != ids[chunk.part]:
        return "event_id must be blob-BLOB_ID-PART, with a part that a blob of this size has"
    if len(chunk.content) != (due := min(CHUNK_BYTES, size - chunk.part * CHUNK_BYTES)):
        return f"content must be {due:,} bytes in this part"
    return ""
