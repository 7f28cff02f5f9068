"""The archive's segments: runs of one conversation's events, each event behind its length in four bytes."""

from collections.abc import Iterable, Iterator

from turnlog.events.domain.names import slug

SEGMENT_BYTES = 128 * 1024
"""A segment takes no further event past this size."""


def segment_key(conversation_id: str, place: int) -> bytes:
    return f"{slug(conversation_id)}/{place}".encode()


def pack(values: Iterable[bytes]) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)


def unpack(segment: bytes) -> list[bytes]:
    values, at = [], 0
    while at < len(segment):
        end = at + 4 + int.from_bytes(segment[at : at + 4])
        values.append(segment[at + 4 : end])
        at = end
    return values


def split(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Into runs that each fill one segment."""
    run: list[bytes] = []
    size = 0
    for value in values:
        if run and size + len(value) > SEGMENT_BYTES:
            yield run
            run, size = [], 0
        run.append(value)
        size += len(value)
    if run:
        yield run
