"""Streams of events. Where one starts is fixed when the call returns, so nothing after that is missed."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice
from typing import Generic, Self, TypeVar

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Event
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log import feed
from turnlog.events.log.entry import existing
from turnlog.events.log.feed import START, Delivery
from turnlog.events.log.live import Cursor, Drafts, Update
from turnlog.service.app.log_reads import LogReads

T = TypeVar("T")

_TURNS_AT_ONCE = 16


class AsyncStream(Generic[T]):
    """Iterate over it, and close it or use it in `async with`."""

    def __init__(self, items: AsyncGenerator[T], idle_timeout: float | None = None) -> None:
        self._items = items
        self._idle_timeout = idle_timeout

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            async with asyncio.timeout(self._idle_timeout):
                return await anext(self._items)
        except TimeoutError:
            raise StopAsyncIteration from None

    async def close(self) -> None:
        await self._items.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Streams(LogReads):
    """The use cases that follow events as they happen."""

    async def subscribe(
        self, conversation_id: str | None = None, *, position: str | None = None, idle_timeout: float | None = None
    ) -> AsyncStream[Delivery]:
        """The events of one conversation or of all: from now, from "start", or after a delivery's position.

        It waits out outages, and ends once nothing has come for `idle_timeout` seconds.
        """
        store = await self.backend.open()
        if conversation_id is None:
            position = await feed.position_now(store) if position is None else position
            return AsyncStream(self._all(position), idle_timeout)
        if position not in (None, START) and not re.fullmatch("[0-9]{1,18}", position or ""):
            raise Refused("invalid_field", f"a position in one conversation is '{START}' or an event's number")
        latest = await self._admit(conversation_id, from_now=position is None)
        after = latest if position is None else 0 if position == START else int(position)
        return AsyncStream(self._one(conversation_id, after), idle_timeout)

    async def watch(
        self, conversation_id: str, *, position: str | None = None, idle_timeout: float | None = None
    ) -> AsyncStream[Update]:
        """Like `subscribe` for one conversation, with the fragments of each answer as it is written."""
        latest = await self._admit(conversation_id, from_now=position is None)
        cursor = Cursor(latest) if position is None else Cursor.at("0" if position == START else position)
        updates = self.backend.live.watch(conversation_id, cursor, self.screened_events, self.owner)
        return AsyncStream(updates, idle_timeout)

    async def turns_from(
        self, conversation_id: str, first: int | None, *, newest_first: bool
    ) -> AsyncGenerator[Interaction]:
        """Its interactions from a number on, or from its start or its end, read only as they are taken."""
        head = await self.head(conversation_id)
        if newest_first:
            numbers = head.visible_before(None if first is None else first + 1)
        else:
            numbers = (number for number in head.visible() if number >= (first or 0))
        while step := list(islice(numbers, _TURNS_AT_ONCE)):
            found = await self.screened(await self.backend.store.reader.interactions(head, step))
            for turn in reversed(found) if newest_first else found:
                yield turn

    def answering(self, asked: Interaction) -> AsyncGenerator[Drafts | Interaction]:
        """For a question that the caller has just stored or been shown: its fragments from the first, then itself."""
        self.require_owner(asked.owner)

        async def screen(turn: Interaction) -> Interaction:
            return (await self.screened([turn]))[0]

        return self.backend.live.answering(asked.conversation_id, asked.number, screen)

    async def replay(self) -> AsyncStream[Event]:
        """Every stored event, conversation by conversation, and then it ends. A deleted one is just its deletion."""
        await self.backend.open()
        return AsyncStream(self._replayed())

    async def _admit(self, conversation_id: str, *, from_now: bool) -> int:
        """Checks the owner of a conversation that need not exist yet. Gives its version if that is needed, else 0."""
        store = await self.backend.open()
        if (entry := await store.catalog.find(conversation_id)) is None:
            return 0
        self.require_owner(entry.owner)
        return (await store.reader.head_of(existing(entry))).version if from_now else 0

    async def _all(self, position: str) -> AsyncGenerator[Delivery]:
        async with aclosing(feed.follow(self.backend.store, position)) as deliveries:
            async for event, after in deliveries:
                if self.owner in (None, event.owner):
                    yield Delivery((await self.screened_events([event]))[0], after)

    async def _one(self, conversation_id: str, after: int) -> AsyncGenerator[Delivery]:
        async with aclosing(self.backend.store.tails.follow(conversation_id, after)) as pages:
            async for events in pages:
                for event in await self.screened_events(events):
                    yield Delivery(event, str(event.number))

    async def _replayed(self) -> AsyncGenerator[Event]:
        store = self.backend.store
        for shard in range(store.shards):
            async with aclosing(feed.replay_shard(store, shard, self.owner)) as logs:
                async for events in logs:
                    for event in await self.screened_events(events):
                        yield event
