"""A conversation's updates as server-sent events."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from turnlog.events.domain import codec
from turnlog.events.domain.model import BlobStored, Event, Outcome
from turnlog.events.log.live import Fragment, Update
from turnlog.service.app import customers
from turnlog.service.app.account import Account
from turnlog.service.app.streams import AsyncStream
from turnlog.service.http.context import Context
from turnlog.service.http.problems import problem_for

T = TypeVar("T")

HEARTBEAT = ":\n\n"
_HEARTBEAT = 10.0


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            assert isinstance(self.body_iterator, AsyncGenerator)
            await self.body_iterator.aclose()


def event_stream(
    user: Context, account: Account, conversation_id: str, position: str, question_id: str = "", notice: str = ""
) -> EventStream:
    """With a question's id, only what concerns it, up to its outcome."""
    ready = message_of("ready", {"notice": notice} if notice else {}, position)
    return EventStream(
        _messages(user, account, ready, conversation_id, position, question_id), headers={"X-Accel-Buffering": "no"}
    )


async def _messages(
    user: Context, account: Account, ready: str, conversation_id: str, position: str, question_id: str
) -> AsyncGenerator[str]:
    """A failure is the stream's last message and never its status, since the question may be stored already."""
    yield ready
    try:
        updates = await account.watch(conversation_id, position=position)
        async with aclosing(_relayed(user, account, updates, question_id)) as messages:
            async for message in messages:
                yield message
    except Exception as error:
        yield message_of("problem", problem_for(error, user.identity).model_dump(exclude_none=True))


async def _relayed(
    user: Context, account: Account, updates: AsyncStream[Update], question_id: str
) -> AsyncGenerator[str]:
    async with aclosing(with_heartbeats(user, updates)) as beating:
        async for update in beating:
            if update is None:
                yield HEARTBEAT
                continue
            item = update.item
            if not question_id or question_id == getattr(item, "question_id", getattr(item, "event_id", "")):
                if message := _shown(update, account):
                    yield message
                if question_id and isinstance(item, Outcome):
                    return


async def with_heartbeats(user: Context, updates: AsyncStream[T]) -> AsyncGenerator[T | None]:
    """Its items, and None whenever a heartbeat is due, until it ends or this process stops. It closes the stream."""
    stopping: asyncio.Future[Any] = user.shared.stopping
    coming: asyncio.Future[T | None] = asyncio.ensure_future(anext(updates, None))
    try:
        checked = time.monotonic()
        while not stopping.done():
            await asyncio.wait([coming, stopping], timeout=_HEARTBEAT, return_when=asyncio.FIRST_COMPLETED)
            if time.monotonic() - checked >= _HEARTBEAT:
                # A revoked key or an expired token ends the stream too.
                await user.shared.authenticator.identify(user.request.headers.get("authorization", ""))
                checked = time.monotonic()
                yield None
            if not coming.done():
                continue
            if (update := coming.result()) is None:
                return
            yield update
            coming = asyncio.ensure_future(anext(updates, None))
    finally:
        # Cancelling a read that is under way closes the stream.
        if not coming.cancel():
            await updates.close()


def _shown(update: Update, account: Account) -> str | None:
    item, position = update
    if isinstance(item, BlobStored):
        # Its bytes are for whoever downloads it.
        item = item.model_copy(update={"content": b""})
    if isinstance(item, Event):
        data = customers.shown_event(item) if account.is_customer else codec.to_json(item)
        return None if data is None else message_of(codec.json_type(item), data, position)
    if account.is_visiting:
        # A fragment may quote documents that its owner may read and staff may not. Only an outcome names them.
        return None
    return message_of("fragment" if isinstance(item, Fragment) else "discard", item.model_dump(), position)


def message_of(name: str, data: dict[str, Any], position: str | None = None) -> str:
    lead = "" if position is None else f"id: {position}\n"
    return f"{lead}event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n"
