"""Which roles and agents are alive. Each process announces itself every few seconds.

Nothing depends on it for safety: a process that cannot announce itself goes on, and is taken for absent.
"""

import asyncio
import contextlib
import math
import time
import uuid
from collections.abc import Callable, Iterable, Sequence

import structlog
from pydantic import ValidationError

from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.model import Frozen
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import Outgoing, Partition, Record

INTERVAL = 2.0
_LIFETIME = 10.0
_RECORDS_LOOKED_AT = 2000
_LONGEST_WAIT = 1.0

log = structlog.get_logger("turnlog")


class Announcement(Frozen, extra="ignore"):
    role: str
    agents: tuple[str, ...] = ()
    projections: tuple[str, ...] = ()
    problem: str = ""
    """What keeps it from its work, if anything does."""
    clock: float = 0
    """Its own time, in seconds since 1970."""
    seen_at: float = 0
    """The brokers' time when they took the announcement."""

    @property
    def clock_ahead(self) -> float:
        return self.clock - self.seen_at


class Presence:
    """Announces this process's roles, and knows those of the others."""

    def __init__(self, cluster: Cluster, sender: Sender, topic: str) -> None:
        self._cluster = cluster
        self._sender = sender
        self._where = Partition(topic)
        self._latest: dict[bytes | None, Announcement] = {}
        self._offset = 0
        self._reading = asyncio.Lock()
        self._read_at = -math.inf
        self.is_readable = False
        """False if the last look failed, as it does until a writer has made the topic."""

    async def announce(
        self, role: str, agents: Sequence[str] = (), problem: Callable[[], str] = str, projections: Sequence[str] = ()
    ) -> None:
        """Until cancelled."""
        key, has_warned = uuid.uuid4().hex.encode(), False
        try:
            while True:
                said = Announcement(
                    role=role,
                    agents=tuple(agents),
                    projections=tuple(projections),
                    problem=problem(),
                    clock=time.time(),
                )
                try:
                    await self._sender.send(self._where, Outgoing(key, said.model_dump_json().encode()))
                except TurnlogError as error:
                    if not has_warned:
                        log.warning("cannot say that this role is alive; it goes on", role=role, reason=str(error))
                    has_warned = True
                await asyncio.sleep(INTERVAL)
        finally:
            with contextlib.suppress(TurnlogError, TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await self._sender.send(self._where, Outgoing(key, None))

    async def alive(self, most_seconds_old: float = 0) -> list[Announcement]:
        """It never fails or waits long: if the topic cannot be read, it gives what is known."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at - most_seconds_old:
                began = time.monotonic()
                try:
                    async with asyncio.timeout(_LONGEST_WAIT):
                        await self._read()
                    self.is_readable, self._read_at = True, began
                except (TurnlogError, TimeoutError):
                    self.is_readable, self._read_at = False, time.monotonic()
        return self.known()

    def known(self) -> list[Announcement]:
        """As of the last look, with no I/O."""
        oldest = time.time() - _LIFETIME
        self._latest = {key: each for key, each in self._latest.items() if each.seen_at > oldest}
        return list(self._latest.values())

    async def _read(self) -> None:
        (end,) = await self._cluster.ends([self._where], patience=0)
        if end != self._offset:
            known = self._offset if self._offset < end else 0
            offset = max(known, end - _RECORDS_LOOKED_AT, await self._cluster.start(self._where))
            async for fetched in read_to_end(self._cluster, self._where, offset, patience=0):
                self._take(fetched.records)
                self._offset = fetched.next_offset

    def _take(self, records: Iterable[Record]) -> None:
        oldest = time.time() - _LIFETIME
        for record in records:
            self._latest.pop(record.key, None)
            if record.value and (seen_at := record.timestamp_ms / 1000) > oldest:
                with contextlib.suppress(ValidationError):
                    said = Announcement.model_validate_json(record.value)
                    self._latest[record.key] = said.model_copy(update={"seen_at": seen_at})


def agents_of(announcements: Iterable[Announcement]) -> frozenset[str]:
    return frozenset(agent for each in announcements for agent in each.agents)
