"""Small asyncio tools: batching of concurrent calls, a bounded cache, and work that outlasts outages."""

import asyncio
import math
import random
import time
import traceback
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import structlog

from turnlog.events.domain.errors import Misconfigured, TurnlogError, Unavailable

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")

_STEADY_SECONDS = 10.0
_SECONDS_TO_STOP = 15.0

log = structlog.get_logger("turnlog")


class Batcher(Generic[T, R]):
    """Joins the calls that arrive while earlier ones are under way. A lone call is never delayed.

    `run` gives a result or an error for each item, in order. With a concurrency of 1, batches keep call order.
    """

    def __init__(
        self, run: Callable[[list[T]], Awaitable[Sequence[R | TurnlogError]]], concurrency: int = 1, most: int = 2000
    ) -> None:
        self._run = run
        self._concurrency = concurrency
        self._most = most
        self._queue: list[tuple[T, asyncio.Future[R]]] = []
        self._workers: set[asyncio.Task[None]] = set()
        self._starting = False

    def call(self, item: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if not self._starting and len(self._workers) < self._concurrency:
            self._starting = True
            self._workers.add(asyncio.create_task(self._work()))
        return future

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._settle(self._queue, Unavailable("the client was closed, or its process is stopping"))

    async def _work(self) -> None:
        self._starting = False
        batch: list[tuple[T, asyncio.Future[R]]] = []
        try:
            while self._queue:
                batch = [waiter for waiter in self._queue[: self._most] if not waiter[1].done()]
                del self._queue[: self._most]
                try:
                    results = await self._run([item for item, _ in batch]) if batch else ()
                except Exception as error:
                    self._settle(batch, error)
                else:
                    for waiter, result in zip(batch, results, strict=True):
                        self._settle((waiter,), result)
        finally:
            self._settle(batch, Unavailable("the client was closed, or its process is stopping"))
            self._workers.discard(asyncio.current_task())

    @staticmethod
    def _settle(waiters: Iterable[tuple[T, asyncio.Future[R]]], result: R | Exception) -> None:
        for _, future in waiters:
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


class Recent(Generic[K, T]):
    """A cache that drops the least recently used past a total weight. The newest entry always stays."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._weight = 0
        self._entries: OrderedDict[K, tuple[T, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> T | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: T, weight: int = 1) -> None:
        self.drop(key)
        self._entries[key] = (value, weight)
        self._weight += weight
        while self._weight > self._capacity and len(self._entries) > 1:
            self._weight -= self._entries.popitem(last=False)[1][1]

    def drop(self, key: K) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._weight -= entry[1]

    def clear(self) -> None:
        self._entries.clear()
        self._weight = 0


class Tasks:
    """Background tasks that end with their owner."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, TurnlogError):
            log.error("a background task failed", **described(error))

    async def finish(self, timeout: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=timeout)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.finish(5)


async def stop_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel them and wait until they have ended. Their errors are not raised."""
    stopping = list(tasks)

    def cancel() -> None:
        for task in stopping:
            task.cancel()

    cancel()
    # A library may swallow a cancellation in a race, and a task that loops would then be waited for without end.
    again = asyncio.get_running_loop().call_later(_SECONDS_TO_STOP, cancel)
    try:
        await asyncio.gather(*stopping, return_exceptions=True)
    finally:
        again.cancel()


@asynccontextmanager
async def _running(work: Iterable[Coroutine[Any, Any, Any]]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    tasks = [asyncio.create_task(part) for part in work]
    try:
        yield tasks
    finally:
        await stop_all(tasks)


async def together(*work: Coroutine[Any, Any, Any]) -> None:
    """Run until the first one ends, stop the rest, and raise its error as it is."""
    async with _running(work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()


async def all_of(work: Iterable[Coroutine[Any, Any, Any]]) -> None:
    """Run all to their ends. The first error stops the rest, and is raised as it is."""
    async with _running(work) as tasks:
        await asyncio.gather(*tasks)


def described(error: BaseException) -> dict[str, str]:
    """Log fields for an error. Only our own messages are known to hold no user's text."""
    if isinstance(error, Unavailable | Misconfigured):
        return {"error": str(error)}
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": " < ".join(f"{f.filename}:{f.lineno}" for f in reversed(frames))}


class Outage:
    """Says once that something is down, backs off, and says once that it is back.

    What fails again soon after it came back is only said to be back once it has stayed so for a while.
    """

    def __init__(self, what: str, **context: object) -> None:
        self._log = log.bind(what=what, **context)
        self._pause = 0.0
        self._back_at = -math.inf
        self._is_reported = self._is_relapse = False
        self.problem = ""
        """Why it is down, while it is."""

    async def wait(self, error: BaseException) -> None:
        self.problem = described(error)["error"]
        if not self._is_reported:
            self._is_reported, self._is_relapse = True, not self._has_held()
            self._log.warning("interrupted; will keep trying", **described(error))
        self._pause = min(max(self._pause * 2, 0.1), 2.0)
        await asyncio.sleep(self._pause * random.uniform(0.7, 1))

    def over(self) -> None:
        if self._pause:
            self._pause, self.problem, self._back_at = 0.0, "", time.monotonic()
        if self._is_reported and (not self._is_relapse or self._has_held()):
            self._is_reported = False
            self._log.info("resumed")

    def _has_held(self) -> bool:
        return time.monotonic() - self._back_at > _STEADY_SECONDS

    async def outlast(self, attempt: Callable[[], Awaitable[R]]) -> R:
        """Repeat until the servers answer. Each try is bounded; cancelling ends the whole."""
        while True:
            try:
                result = await attempt()
            except Unavailable as error:
                await self.wait(error)
            else:
                self.over()
                return result
