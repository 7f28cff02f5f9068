"""One conversation as it happens: its events, and between them the fragments of the answer being written.

A watcher has no queue, only a place in the log and in a shared, bounded cache of fragments. So a slow one costs
no memory, and any process can go on from a position that another gave.
"""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused, not_owner
from turnlog.events.domain.head import Head, OpenQuestion, advance
from turnlog.events.domain.routes import DELEGATION, DELEGATION_RESULT, HUMAN
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by
from turnlog.events.log.fragments import FragmentCache, short_id
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Tasks

Screen = Callable[[Sequence[m.Event]], Awaitable[Sequence[m.Event]]]
Drafts = list[tuple[str, str]]
"""Fragments of an answer, each after the id of its attempt."""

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
    """A watcher's place: the last event that it saw, and how much of which attempt at the next answer."""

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


class Live:
    """Weaves the fragments of the answer being written into a conversation's events."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._fragments = [FragmentCache(store, shard) for shard in range(store.shards)]
        self._tasks = Tasks()

    async def close(self) -> None:
        await self._tasks.cancel()

    async def watch(
        self, conversation_id: str, cursor: Cursor, screen: Screen, owner: str | None
    ) -> AsyncGenerator[Update]:
        """Until the conversation is deleted. `screen` sees each event first. With an `owner`, it must be theirs."""
        fragments, outage = self._fragments[self._store.shard_of(conversation_id)], Outage("watching a conversation")
        await fragments.start(self._tasks)
        await fragments.catch_up()
        head = await outage.outlast(partial(self._head, conversation_id))
        with fragments.watching(conversation_id) as woken:
            after = min(cursor.number, head.version)
            async with aclosing(self._store.tails.follow(conversation_id, after, woken)) as pages:
                async for events in pages:
                    head = advance(head, (event for event in events if event.number > head.version))
                    if head.version and owner not in (None, head.owner):
                        raise not_owner()
                    if events and isinstance(deletion := events[-1], m.ConversationDeleted):
                        yield Update((await screen([deletion]))[0], str(deletion.number))
                        return
                    new = [event for event in events if event.number > cursor.number]
                    if any(isinstance(event, m.Outcome) for event in new):
                        await outage.outlast(fragments.catch_up)
                    for event in await outage.outlast(partial(screen, new)) if new else ():
                        for update in _through(event, cursor, fragments):
                            yield update
                    if head.queue and not events and head.queue[0].agent != HUMAN:
                        for update in _being_written(conversation_id, head.queue[0], cursor, fragments):
                            yield update

    async def answering(
        self, conversation_id: str, number: int, screen: Callable[[Interaction], Awaitable[Interaction]]
    ) -> AsyncGenerator[Drafts | Interaction]:
        """One question from its start: the fragments of all its attempts, and last its interaction, screened.

        Unlike `watch`, it gives every process the same fragments, for as long as the tokens topic has them.
        """
        fragments, outage = self._fragments[self._store.shard_of(conversation_id)], Outage("following an answer")
        await fragments.start(self._tasks)
        with fragments.watching(conversation_id) as woken:
            answer = _Answer(number, fragments)
            async with aclosing(self._store.tails.follow(conversation_id, number - 1, woken)) as pages:
                async for events in pages:
                    if turn := answer.ended_by(events):
                        shown = await outage.outlast(partial(screen, turn))
                        if shown.status != "failed" and not shown.withheld:
                            await outage.outlast(fragments.catch_up)
                            yield answer.new_drafts()
                        yield shown
                        return
                    if not events and (drafts := answer.new_drafts()):
                        yield drafts
        raise NotFound("deleted", "the conversation was deleted")

    async def _head(self, conversation_id: str) -> Head:
        try:
            return await self._store.reader.head(conversation_id)
        except NotFound:
            return Head(conversation_id)


class _Answer:
    """How far a follower has come with one question."""

    def __init__(self, number: int, cache: FragmentCache) -> None:
        self._number = number
        self._cache = cache
        self._turn: Interaction | None = None
        self._seen = 0
        self._has_delegated = False
        self._own_attempts: set[str] = set()

    def ended_by(self, events: Sequence[m.Event]) -> Interaction | None:
        """Takes the conversation's next events. Gives the interaction once they hold its outcome."""
        for event in events:
            if isinstance(event, m.QuestionAsked) and event.number == self._number:
                self._turn = begun_by(event)
            elif self._turn and isinstance(event, m.AgentEvent) and event.question_number == self._number:
                kind = getattr(event, "kind", "")
                self._has_delegated |= kind == DELEGATION
                if event.agent == self._turn.agent and kind != DELEGATION_RESULT:
                    self._own_attempts.add(short_id(event.attempt_id))
                if not isinstance(event, m.StepRecorded):
                    self._turn = changed_by(self._turn, event)
                if isinstance(event, m.Outcome):
                    return self._turn
        return None

    def new_drafts(self) -> Drafts:
        """What a delegate writes is for its caller, so beside one an attempt is shown only once it has signed."""
        if (turn := self._turn) is None:
            return []
        drafts = self._cache.in_order(turn.conversation_id, turn.event_id, self._seen)
        if self._has_delegated:
            while drafts and drafts[-1][0] not in self._own_attempts:
                drafts.pop()
        self._seen += len(drafts)
        return [each for each in drafts if each[0] in self._own_attempts] if self._has_delegated else drafts


def _being_written(conversation_id: str, asked: OpenQuestion, cursor: Cursor, cache: FragmentCache) -> Iterator[Update]:
    """The latest attempt's fragments, unless it handed the question off or is a delegate's."""
    if attempts := cache.attempts(conversation_id, asked.event_id):
        attempt, fragments = next(reversed(attempts.items()))
        if not (asked.route and (len(asked.route.legs) > 1 or attempt == short_id(asked.route.abandoned))):
            yield from cursor.catch_up(asked.event_id, attempt, fragments)


def _through(event: m.Event, cursor: Cursor, cache: FragmentCache) -> Iterator[Update]:
    """The event, and before an outcome the fragments that the watcher has yet to see."""
    if isinstance(event, m.Outcome):
        is_shown = not isinstance(event, m.QuestionFailed) and "withheld" not in event.extensions
        attempt = short_id(event.attempt_id) if is_shown else ""
        fragments = cache.attempts(event.conversation_id, event.question_id).get(attempt, [])
        yield from cursor.catch_up(event.question_id, attempt, fragments)
        cursor.attempt, cursor.fragments = "", 0
    elif isinstance(event, m.QuestionHandedOff):
        yield from cursor.catch_up(event.question_id, "", [])
    cursor.number = event.number
    yield Update(event, str(cursor))
