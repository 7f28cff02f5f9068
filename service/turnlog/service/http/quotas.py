"""What one owner may use of an API process, and how owners share it below those limits.

One event loop serves everybody, so a request is as slow as the work that is let in beside it. While a quiet owner is
about, a busy one therefore has only a few requests served at once, and the rest of theirs queue.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnlog.events.domain.errors import Refused
from turnlog.service.settings import Settings

# A small request weighs 1, and a large one more. These are the weights that one owner may have in service.
_SHARE_ALONE = 128
_SHARE_BESIDE_OTHERS = 12
_BYTES_PER_WEIGHT = 16 << 10
# For how long an owner counts as busy after passing the smaller share, and as present after a request.
_MEMORY_SECONDS = 5.0
# A request that takes longer is taken to be stuck on a server, and must not hold up its owner's others.
_PERMIT_SECONDS = 1.0


class Quotas:
    """Every recent owner's `Quota` in this process."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings = settings
        self.clock = clock
        self._quotas: dict[str, Quota] = {}
        self._quiet: set[Quota] = set()
        self._swept_at = clock()

    def of(self, owner: str) -> "Quota":
        """For a request that has just arrived."""
        now = self.clock()
        if now - self._swept_at > 1:
            self._sweep(now)
        if (quota := self._quotas.get(owner)) is None:
            quota = self._quotas[owner] = Quota(self)
        quota.seen_at = now
        if now > quota.busy_until:
            self._quiet.add(quota)
        return quota

    def mark_busy(self, quota: "Quota") -> None:
        quota.busy_until = self.clock() + _MEMORY_SECONDS
        self._quiet.discard(quota)

    def share(self) -> int:
        """The weight that a busy owner may have in service."""
        return _SHARE_BESIDE_OTHERS if self._quiet else _SHARE_ALONE

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        absent = {owner: quota for owner, quota in self._quotas.items() if now - quota.seen_at > _MEMORY_SECONDS}
        for owner, quota in absent.items():
            self._quiet.discard(quota)
            if not quota.bytes_in_flight:
                del self._quotas[owner]


class Permit:
    """A request's place among those of its owner that are being served."""

    def __init__(self, weight: int, on_release: Callable[["Permit"], None]) -> None:
        self.weight = weight
        self._on_release = on_release
        self._expiry: asyncio.TimerHandle | None = None

    def take(self) -> None:
        self._expiry = asyncio.get_running_loop().call_later(_PERMIT_SECONDS, self.release)

    def release(self) -> None:
        """When the request ends, or from now on only waits. A second call does nothing."""
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
            self._on_release(self)


class Quota:
    """What one owner is using now. Each method refuses, with a code that becomes a 429, what would pass a limit."""

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._settings = quotas.settings
        self.seen_at = self._refilled_at = quotas.clock()
        self.busy_until = -float("inf")
        self.bytes_in_flight = 0
        self.most_bytes = self._settings.max_bytes_in_flight
        self._requests_left = float(self._settings.max_requests_per_second)
        self._streams = 0
        self._usual_reply_bytes = 0
        self._in_service = 0
        self._queue: deque[tuple[Permit, asyncio.Future[None]]] = deque()

    def count_request(self) -> None:
        """A token bucket that holds one second's requests."""
        rate, now = self._settings.max_requests_per_second, self._quotas.clock()
        self._requests_left = min(rate, self._requests_left + (now - self._refilled_at) * rate)
        self._refilled_at = now
        if self._requests_left < 1:
            raise _past_limit(f"more than {rate:,} requests a second", "max_requests_per_second")
        self._requests_left -= 1

    def require_room(self, size: int) -> None:
        if self.bytes_in_flight + size > (most := self.most_bytes):
            raise _past_limit(f"more than {most:,} bytes of requests and unread replies", "max_bytes_in_flight")

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Held by a stream, or by a request that waits for an answer."""
        if self._streams >= (most := self._settings.max_streams):
            raise _past_limit(f"more than {most:,} streams and waiting requests", "max_streams")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    def note_reply(self, size: int) -> None:
        """What a read will cost is unknown until it is done, so the owner's latest replies stand for the next."""
        self._usual_reply_bytes = max(size, self._usual_reply_bytes * 3 // 4)

    async def permit(self, body_bytes: int, *, is_read: bool) -> Permit:
        """Waits until the request may be served. An owner's requests are let in in the order that they came."""
        size = max(body_bytes, self._usual_reply_bytes if is_read else 0)
        permit = Permit(1 + size // _BYTES_PER_WEIGHT, self._released)
        if self._in_service + permit.weight > _SHARE_BESIDE_OTHERS:
            self._quotas.mark_busy(self)
        if not self._queue and self._fits(permit):
            self._let_in(permit)
            return permit
        admitted = asyncio.get_running_loop().create_future()
        self._queue.append((permit, admitted))
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                await admitted
        except BaseException as error:
            permit.release()
            if isinstance(error, TimeoutError):
                raise _past_limit("more requests queued than can be served in time", "timeout_seconds") from None
            raise
        return permit

    def _fits(self, permit: Permit) -> bool:
        return not self._in_service or self._in_service + permit.weight <= self._quotas.share()

    def _let_in(self, permit: Permit) -> None:
        self._in_service += permit.weight
        permit.take()

    def _released(self, released: Permit) -> None:
        self._in_service -= released.weight
        while self._queue:
            permit, admitted = self._queue[0]
            if not admitted.cancelled():
                if not self._fits(permit):
                    return
                self._let_in(permit)
                admitted.set_result(None)
            self._queue.popleft()


def _past_limit(what: str, setting: str) -> Refused:
    return Refused("too_many_requests", f"this owner has {what} (the setting {setting}); try again shortly")
