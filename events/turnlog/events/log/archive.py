"""The form of a parked history: chunks of whole events, each event behind its length in four bytes."""

from collections.abc import Iterator, Sequence

from turnlog.events.domain.names import slug

_CHUNK_BYTES = 512 * 1024


def chunk_key(conversation_id: str, index: int) -> bytes:
    return f"{slug(conversation_id)}/{index}".encode()


def pack(values: Sequence[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for value in values:
        if chunk and len(chunk) + len(value) > _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
        chunk += len(value).to_bytes(4) + value
    if chunk:
        yield bytes(chunk)


def unpack(chunk: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(chunk):
        end = at + 4 + int.from_bytes(chunk[at : at + 4])
        yield chunk[at + 4 : end]
        at = end
