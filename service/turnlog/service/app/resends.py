"""Knowing a request again when a client resends it with no idempotency key, but says that it is a retry.

Like requests get the names 0, 1, 2… of one series, and a name is the id of what the request writes. So the store itself
tells any process which was the last, and drops a copy even while the first is still in the inbox.
"""

import hashlib
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.index import Kind
from turnlog.events.log.entry import DELETED
from turnlog.events.tasks import Recent
from turnlog.service.app.account import Account

T = TypeVar("T")

RETRY_SECONDS = 60
"""How long after a broken connection a retry may come."""
_SERIES_SECONDS = 3600
_MOST_COLLISIONS = 8


@dataclass(frozen=True)
class Sending:
    """What a request says of its own earlier tries."""

    digest: str = ""
    """Equal for equal requests of one caller. Empty if the client neither counts its retries nor sends a key."""
    retries: int = 0
    timeout: float = 0
    """How long the client waits for each try."""
    key: str = ""
    """An idempotency key, which makes the rest needless."""
    size: int = 0
    """About the request's bytes."""


class NameTaken(Exception):
    """Raised by a write whose name turns out to be an earlier request's."""


Write = Callable[[str, bool], Awaitable[T]]
"""Takes a name, and whether what is stored under it already is this request's own."""
Places = Callable[[str], Sequence[str]]
"""The conversations in which an event of this name could be."""


def name_of(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class Resends:
    """Make one for each process. What it remembers only saves reads."""

    def __init__(self) -> None:
        self._counts: Recent[str, int] = Recent(100_000)

    async def once(self, account: Account, sending: Sending, places: Places, write: Write[T]) -> T:
        if not sending.digest or sending.key:
            return await write(name_of(account.owner, sending.key) if sending.key else uuid.uuid4().hex, True)
        look, period = partial(_look, account, sending, places), int(time.time() // _SERIES_SECONDS)
        series = name_of(sending.digest, period)
        if sending.retries and (name := await self._first_try([series, name_of(sending.digest, period - 1)], look)):
            return await write(name, True)
        for _ in range(_MOST_COLLISIONS):
            count = self._counts.get(series) or 0
            self._counts.put(series, count + 1)
            try:
                return await write(name_of(series, count), sending.retries > 0)
            except NameTaken:
                free = await _first_free(series, count + 1, look)
                self._counts.put(series, max(free, self._counts.get(series) or 0))
            except Refused:
                # A name that was left out would hide all the later ones from other processes.
                if self._counts.get(series) == count + 1:
                    self._counts.put(series, count)
                raise
        return await write(uuid.uuid4().hex, True)

    async def _first_try(self, latest_first: Sequence[str], look: "_Look") -> str | None:
        for series in latest_first:
            known = self._counts.get(series) or 0
            free = await _first_free(series, max(known - 1, 0), look)
            if free < known:
                return name_of(series, free)  # This process tried it, and nothing is stored yet.
            if free:
                self._counts.put(series, max(free, self._counts.get(series) or 0))
                return name if await look(name := name_of(series, free - 1)) else None
        return None


_Look = Callable[[str], Awaitable[bool | None]]


async def _look(account: Account, sending: Sending, places: Places, name: str) -> bool | None:
    """None if the name is free. Otherwise whether what it names is recent enough to be this request's first try."""
    # A client that lost the reply in silence waits out its timeout, and writes nothing meanwhile.
    store, patience = await account.backend.open(), sending.retries * sending.timeout
    for conversation_id in places(name):
        if (entry := await store.catalog.find(conversation_id)) is None:
            continue
        if entry.state == DELETED or account.owner not in (None, entry.owner):
            if conversation_id.endswith(name):
                return entry.owner == account.owner and time.time() - entry.active_at < RETRY_SECONDS + patience
            continue
        head = await store.reader.head_of(entry)
        for number in head.events.with_id(name):
            if any(asked.number == number for asked in head.queue):
                return True
            last = max([number, *head.events.about(Kind.CHANGE, {number})])
            (event,) = await store.reader.events(conversation_id, [last])
            age = (datetime.now(UTC) - (event.recorded_at or datetime.now(UTC))).total_seconds()
            return age < RETRY_SECONDS + (patience if last == head.version else 0)
    return None


async def _first_free(series: str, start: int, look: _Look) -> int:
    """Names are taken in order, so it doubles its step and then halves it."""
    taken, free = start - 1, start
    while await look(name_of(series, free)) is not None:
        taken, free = free, free + 2 * (free - taken)
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (taken, middle) if await look(name_of(series, middle)) is None else (middle, free)
    return free
