"""One conversation as it happens: its events, and between them the fragments of the answer being written.

A watcher has no queue, only a place in the log and in a shared, bounded cache of fragments. So a slow one costs
no memory, and any process can go on from a position that another gave.
"""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Refused, Unavailable
from turnlog.events.domain.names import id_bytes
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.log.fragments import read_piece
from turnlog.events.log.store import Store
from turnlog.events.log.tail import LogTail
from turnlog.events.tasks import Outage, Recent, Tasks

Screen = Callable[[Sequence[m.Event]], Awaitable[Sequence[m.Event]]]
Attempts = dict[str, list[str]]

_CACHE_BYTES = 48 << 20
_BYTES_PER_FRAGMENT = 70
_POSITION = re.compile(r"([0-9]{1,18})(?:\.([0-9a-f]{8})\.([0-9]{1,9}))?")


class Fragment(m.Frozen):
    """More of the answer to a question that is still open. Its outcome has the text that counts."""

    question_id: str
    text: str


class Discard(m.Frozen):
    """The fragments so far came from an attempt that was given up."""

    question_id: str


class Update(NamedTuple):
    item: m.Event | Fragment | Discard
    position: str
    """Give it back to go on after this item."""


@dataclass
class Cursor:
    number: int
    attempt: str = ""
    fragments: int = 0

    @classmethod
    def at(cls, position: str) -> "Cursor":
        if not (found := _POSITION.fullmatch(position)):
            raise Refused("invalid_field", "the position is neither an event's number nor one that this stream gave")
        return cls(int(found[1]), found[2] or "", int(found[3] or 0))

    def __str__(self) -> str:
        return f"{self.number}.{self.attempt}.{self.fragments}" if self.fragments else str(self.number)

    def catch_up(self, question_id: str, attempt: str, fragments: list[str]) -> Iterator[Update]:
        if attempt != self.attempt:
            had_some, self.attempt, self.fragments = self.fragments, attempt, 0
            if had_some:
                yield Update(Discard(question_id=question_id), str(self))
        while self.fragments < len(fragments):
            self.fragments += 1
            yield Update(Fragment(question_id=question_id, text=fragments[self.fragments - 1]), str(self))


def _short(attempt_id: str) -> str:
    return hashlib.sha256(id_bytes(attempt_id)).hexdigest()[:8]


class _Watcher:
    def __init__(self) -> None:
        self.woken = asyncio.Event()
        self.log_grew = True


class _Shard:
    """Follows a shard of the events and of the tokens, once for all its watchers."""

    def __init__(self, store: Store, shard: int) -> None:
        self._store = store
        self._events = Partition(store.topics.events, shard)
        self._tokens = Partition(store.topics.tokens, shard)
        self._offsets: dict[Partition, int] = {}
        self._starting = asyncio.Lock()
        self._moved = asyncio.Event()
        self._watchers: dict[bytes | None, set[_Watcher]] = {}
        self._fragments: Recent[tuple[str, str], tuple[Attempts, int]] = Recent(_CACHE_BYTES // store.shards)

    async def start(self, tasks: Tasks) -> None:
        async with self._starting:
            if not self._offsets:
                end = await self._store.cluster.settled_end(self._events)
                self._offsets = {self._events: end, self._tokens: await self._store.cluster.start(self._tokens)}
                tasks.start(self._follow(self._events, lambda record: self._wake(record.key, log_grew=True)))
                tasks.start(self._follow(self._tokens, self._take_piece))

    @contextmanager
    def watching(self, conversation_id: str) -> Iterator[_Watcher]:
        key, watcher = id_bytes(conversation_id), _Watcher()
        self._watchers.setdefault(key, set()).add(watcher)
        try:
            yield watcher
        finally:
            self._watchers[key].discard(watcher)
            if not self._watchers[key]:
                del self._watchers[key]

    def attempts(self, conversation_id: str, question_id: str) -> Attempts:
        """In the order in which they began."""
        return (self._fragments.get((conversation_id, question_id)) or ({}, 0))[0]

    async def have_all_fragments(self) -> None:
        (end,) = await self._store.cluster.ends([self._tokens])
        try:
            async with asyncio.timeout(self._store.cluster.config.timeout):
                while self._offsets[self._tokens] < end:
                    await self._moved.wait()
        except TimeoutError:
            raise Unavailable(f"{self._tokens.topic} cannot be read to its end") from None

    async def _follow(self, where: Partition, take: Callable[[Record], None]) -> None:
        cluster, outage = self._store.cluster, Outage(f"reading {where.topic}")
        while True:
            try:
                page = await cluster.poll(where, self._offsets[where], LONG_POLL)
            except OffsetExpired:
                self._offsets[where] = await outage.outlast(partial(cluster.start, where))
                for key in self._watchers:
                    self._wake(key, log_grew=True)
            except Unavailable as error:
                await outage.wait(error)
            else:
                outage.over()
                for record in page.records:
                    take(record)
                self._offsets[where] = page.next_offset
            self._moved.set()
            self._moved = asyncio.Event()

    def _take_piece(self, record: Record) -> None:
        if piece := read_piece(record):
            key = piece.conversation_id, piece.question_id
            attempts, size = self._fragments.get(key) or ({}, 500)
            texts = attempts.setdefault(_short(piece.attempt_id), [])
            # A repeat is dropped. After a lost piece the attempt shows no more, rather than text with a hole.
            if piece.sequence == len(texts):
                texts.append(piece.text)
                size += len(piece.text) + _BYTES_PER_FRAGMENT
                self._fragments.put(key, (attempts, size), size)
                self._wake(id_bytes(piece.conversation_id), log_grew=False)

    def _wake(self, key: bytes | None, *, log_grew: bool) -> None:
        for watcher in self._watchers.get(key, ()):
            watcher.log_grew |= log_grew
            watcher.woken.set()


class Live:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._shards = [_Shard(store, shard) for shard in range(store.shards)]
        self.tasks = Tasks()

    async def watch(self, conversation_id: str, cursor: Cursor, screen: Screen) -> AsyncGenerator[Update]:
        """Until the conversation is deleted. `screen` sees each event first, and may raise."""
        shard, outage = self._shards[self._store.shard_of(conversation_id)], Outage("watching a conversation")
        tail, open_questions = LogTail(self._store, conversation_id), deque[str]()
        await shard.start(self.tasks)
        await shard.have_all_fragments()
        with shard.watching(conversation_id) as watcher:
            while True:
                watcher.woken.clear()
                grew, watcher.log_grew = watcher.log_grew, False
                while grew and (events := await outage.outlast(tail.more)):
                    if isinstance(events[-1], m.ConversationDeleted):
                        yield Update((await screen(events))[-1], str(events[-1].number))
                        return
                    _track(open_questions, events)
                    new = [event for event in events if event.number > cursor.number]
                    if any(isinstance(event, m.Outcome) for event in new):
                        await outage.outlast(shard.have_all_fragments)
                    for event in (await outage.outlast(partial(screen, [events[0], *new])))[1:]:
                        for update in _through(event, cursor, shard):
                            yield update
                if open_questions and (attempts := shard.attempts(conversation_id, open_questions[0])):
                    for update in cursor.catch_up(open_questions[0], *next(reversed(attempts.items()))):
                        yield update
                await watcher.woken.wait()


def _track(open_questions: deque[str], events: Sequence[m.Event]) -> None:
    for event in events:
        if isinstance(event, m.QuestionAsked):
            open_questions.append(event.event_id)
        elif isinstance(event, m.Outcome):
            open_questions.popleft()


def _through(event: m.Event, cursor: Cursor, shard: _Shard) -> Iterator[Update]:
    """The event, and before an outcome the fragments that the watcher has yet to see."""
    if isinstance(event, m.Outcome):
        is_shown = not isinstance(event, m.QuestionFailed) and "withheld" not in event.extensions
        attempt = _short(event.attempt_id) if is_shown else ""
        fragments = shard.attempts(event.conversation_id, event.question_id).get(attempt, [])
        yield from cursor.catch_up(event.question_id, attempt, fragments)
        cursor.attempt, cursor.fragments = "", 0
    cursor.number = event.number
    yield Update(event, str(cursor))
