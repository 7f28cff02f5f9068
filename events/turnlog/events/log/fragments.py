"""The pieces of answers that are still being written, as they stand in the tokens topic. They are never history."""

import asyncio
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.names import id_bytes
from turnlog.events.kafka.types import Outgoing, Partition, Record
from turnlog.events.log.poller import poll
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Recent, Tasks

Attempts = dict[str, list[str]]

_CACHE_BYTES = 48 << 20
_BYTES_PER_FRAGMENT = 70


class Piece(NamedTuple):
    conversation_id: str
    question_id: str
    attempt_id: str
    sequence: int
    """From 0 within an attempt. A piece may be written twice, or lost."""
    text: str


def send_piece(store: Store, piece: Piece) -> asyncio.Future[int]:
    where = Partition(store.topics.tokens, store.shard_of(piece.conversation_id))
    return store.sender.send(where, Outgoing(piece.conversation_id.encode(), json.dumps(piece._asdict()).encode()))


def read_piece(record: Record) -> Piece | None:
    """None for anything else: agents write this topic themselves, and no writer has checked it."""
    try:
        fields = json.loads(record.value or b"")
        piece = Piece(*(fields[name] for name in Piece._fields))
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return piece if tuple(map(type, piece)) == (str, str, str, int, str) else None


def short_id(attempt_id: str) -> str:
    return hashlib.sha256(id_bytes(attempt_id)).hexdigest()[:8]


@dataclass(slots=True)
class _Written:
    """One question's fragments."""

    attempts: Attempts = field(default_factory=dict)
    superseded_at: dict[str, int] = field(default_factory=dict)
    """How many fragments an attempt had when the next one began."""
    size: int = 500


class FragmentCache:
    """The recent fragments of one shard, read once for all its watchers."""

    def __init__(self, store: Store, shard: int) -> None:
        self._cluster = store.cluster
        self._where = Partition(store.topics.tokens, shard)
        self._offset: int | None = None
        self._starting = asyncio.Lock()
        self._moved = asyncio.Event()
        self._watchers: dict[str, list[asyncio.Event]] = {}
        self._fragments: Recent[tuple[str, str], _Written] = Recent(_CACHE_BYTES // store.shards)

    async def start(self, tasks: Tasks) -> None:
        async with self._starting:
            if self._offset is None:
                self._offset = await self._cluster.start(self._where)
                tasks.start(self._follow(self._offset))

    @contextmanager
    def watching(self, conversation_id: str) -> Iterator[asyncio.Event]:
        """The event is set when a fragment of this conversation comes."""
        watchers, woken = self._watchers.setdefault(conversation_id, []), asyncio.Event()
        watchers.append(woken)
        try:
            yield woken
        finally:
            watchers.remove(woken)
            if not watchers:
                del self._watchers[conversation_id]

    def attempts(self, conversation_id: str, question_id: str) -> Attempts:
        """By short id, in the order in which they began."""
        return (self._fragments.get((conversation_id, question_id)) or _Written()).attempts

    def in_order(self, conversation_id: str, question_id: str, skip: int) -> list[tuple[str, str]]:
        """Each fragment with its attempt, past the first `skip`. It only ever grows, and alike in every process."""
        written, found = self._fragments.get((conversation_id, question_id)) or _Written(), []
        for attempt, texts in written.attempts.items():
            count = written.superseded_at.get(attempt, len(texts))
            found += [(attempt, text) for text in texts[skip:count]]
            skip = max(0, skip - count)
        return found

    async def catch_up(self) -> None:
        """Return once every fragment that was written before the call is here."""
        (end,) = await self._cluster.ends([self._where])
        try:
            async with asyncio.timeout(self._cluster.config.timeout):
                while (self._offset or 0) < end:
                    await self._moved.wait()
        except TimeoutError:
            raise Unavailable(f"{self._where.topic} cannot be read to its end") from None

    async def _follow(self, offset: int) -> None:
        async for polled in poll(self._cluster, self._where, offset, Outage(f"reading {self._where.topic}")):
            for record in polled.records:
                if piece := read_piece(record):
                    self._take(piece)
            self._offset = polled.next_offset
            self._moved.set()
            self._moved = asyncio.Event()

    def _take(self, piece: Piece) -> None:
        key = piece.conversation_id, piece.question_id
        written, attempt = self._fragments.get(key) or _Written(), short_id(piece.attempt_id)
        if written.attempts and attempt not in written.attempts:
            latest = next(reversed(written.attempts))
            written.superseded_at[latest] = len(written.attempts[latest])
        texts = written.attempts.setdefault(attempt, [])
        # A repeat is dropped. After a lost piece the attempt shows no more, rather than text with a hole.
        if piece.sequence == len(texts):
            texts.append(piece.text)
            written.size += len(piece.text) + _BYTES_PER_FRAGMENT
            self._fragments.put(key, written, written.size)
            for woken in self._watchers.get(piece.conversation_id, ()):
                woken.set()
