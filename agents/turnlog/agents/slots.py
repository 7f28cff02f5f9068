"""A limit on work at once, shared fairly between owners."""

import asyncio
import itertools
from collections import Counter, OrderedDict, deque

_REMEMBERED_OWNERS = 10_000


class FairSlots:
    """A free slot goes to the waiting owner who holds the fewest, and among equals to the one served longest ago.

    So a newcomer waits for one call to end, however many calls others have queued.
    """

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._last_served: OrderedDict[str, int] = OrderedDict()
        self._clock = itertools.count(1)

    async def acquire(self, owner: str) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(granted)
        self._hand_out()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release(owner)
            raise

    def release(self, owner: str) -> None:
        self._free += 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]
        self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            owner = min(self._waiting, key=lambda name: (self._held[name], self._last_served.get(name, 0)))
            granted = self._waiting[owner].popleft()
            if not self._waiting[owner]:
                del self._waiting[owner]
            if granted.cancelled():
                continue
            granted.set_result(None)
            self._free -= 1
            self._held[owner] += 1
            self._last_served[owner] = next(self._clock)
            self._last_served.move_to_end(owner)
            if len(self._last_served) > _REMEMBERED_OWNERS:
                self._last_served.popitem(last=False)
