"""An application's function from a caller to context for the model, cached per caller."""

import asyncio
import inspect
import time
from collections import OrderedDict
from collections.abc import Callable

import structlog
from pydantic_core import to_jsonable_python

from turnlog.agents.caller import Caller
from turnlog.events.domain.model import Json

log = structlog.get_logger(__name__)
Hook = Callable[[Caller], Json]
_MAX_CALLERS = 1000


class CachedHook:
    """Context is a help, not a need: if the hook fails, the question goes on without it."""

    def __init__(
        self, name: str, hook: Hook | None, seconds: float, timeout: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._name = name
        self._hook = hook
        self._seconds = seconds
        self._timeout = timeout
        self._clock = clock
        self._cache: OrderedDict[Caller, tuple[float, asyncio.Task[Json]]] = OrderedDict()

    async def get(self, caller: Caller) -> Json:
        if self._hook is None:
            return None
        # The hook sees no more of the caller than the cache's key holds.
        key = Caller(owner=caller.owner, groups=caller.groups)
        if key not in self._cache or self._cache[key][0] <= self._clock():
            self._cache[key] = (self._clock() + self._seconds, asyncio.create_task(self._fetch(self._hook, key)))
        self._cache.move_to_end(key)
        if len(self._cache) > _MAX_CALLERS:
            self._cache.popitem(last=False)
        return await asyncio.shield(self._cache[key][1])

    async def _fetch(self, hook: Hook, caller: Caller) -> Json:
        try:
            async with asyncio.timeout(self._timeout):
                value = hook(caller) if inspect.iscoroutinefunction(hook) else await asyncio.to_thread(hook, caller)
                return to_jsonable_python(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            log.warning("hook_failed", hook=self._name, error=type(error).__name__)
            self._cache.pop(caller, None)
            return None
