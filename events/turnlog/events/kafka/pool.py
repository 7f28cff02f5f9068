"""The open connections to a cluster's brokers, and the pauses that their quotas ask for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, TypeVar

from turnlog.events.kafka.interface import Address, Connection, Transport
from turnlog.events.kafka.types import BrokerFault

R = TypeVar("R")
# A broker keeps these quotas apart. Being over the one for making topics must not hold up a commit.
Quota = Literal["requests", "fetch", "produce", "topics"]

# Load balancers drop an idle connection without a word, Azure's after four minutes.
IDLE_SECONDS = 120.0
_IDLE_CONNECTIONS = 8
# Short of a transaction's timeout.
_LONGEST_THROTTLE = 20.0


class _Idle(NamedTuple):
    connection: Connection
    ready_at: float
    """A broker that throttles a connection reads nothing from it until the pause is over (KIP-219)."""
    stale_at: float


class Pool:
    """Lends each request a connection of its own, so that a long poll delays nothing."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._idle: defaultdict[Address, list[_Idle]] = defaultdict(list)
        self._throttled_until: dict[tuple[Address, Quota], float] = {}
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            for idle in self._idle.popitem()[1]:
                idle.connection.close()

    async def request(
        self, address: Address, call: Callable[[Connection], Awaitable[R]], limit: float, quota: Quota
    ) -> R:
        """Tried once. A pause that the broker has asked for comes first, and does not count against `limit`."""
        if (pause := self._throttled_until.get((address, quota), 0) - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        connection, has_answered = None, False
        try:
            async with asyncio.timeout(limit):
                connection = self._take(address) or await self._transport.connect(address)
                result = await call(connection)
                has_answered = True
                return result
        except BrokerFault as fault:
            has_answered = bool(fault.code)
            raise
        except TimeoutError as error:
            raise BrokerFault(f"Kafka at {show(address)} did not answer", retriable=True) from error
        finally:
            if connection and has_answered:
                self._give_back(address, connection, quota)
            elif connection:
                connection.close()

    def _take(self, address: Address) -> Connection | None:
        now, idle = time.monotonic(), self._idle[address]
        for index in reversed(range(len(idle))):
            connection, ready_at, stale_at = idle[index]
            if now >= stale_at or not connection.is_usable:
                del idle[index]
                connection.close()
            elif now >= ready_at:
                del idle[index]
                return connection
        return None

    def _give_back(self, address: Address, connection: Connection, quota: Quota) -> None:
        now = time.monotonic()
        if connection.throttle:
            self._throttled_until[address, quota] = now + min(connection.throttle, _LONGEST_THROTTLE)
        if self._is_closed or len(self._idle[address]) >= _IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle[address].append(_Idle(connection, now + connection.throttle, now + IDLE_SECONDS))


def show(address: Address) -> str:
    return f"{address[0]}:{address[1]}"
