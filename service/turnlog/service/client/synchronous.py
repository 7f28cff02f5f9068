"""The blocking client: `AsyncClient`'s own methods, run on a thread that holds an event loop."""

import asyncio
import copy
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from turnlog.events.domain.errors import Unavailable
from turnlog.service.app.streams import AsyncStream
from turnlog.service.client.asynchronous import AsyncClient, reconnected

P = ParamSpec("P")
T = TypeVar("T")

# Collecting a parent's client would unregister its sockets from the selector that parent and child share.
_INHERITED: list[AsyncClient] = []


class _LoopThread:
    """An event loop in a thread of its own, on which the blocking client runs the asynchronous one."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="turnlog", daemon=True)
        self.is_stopped = False
        self.process = os.getpid()
        self._thread.start()

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self.process != os.getpid():
            work.close()
            raise Unavailable("this stream was opened before the process forked")
        with self._lock:
            if self.is_stopped:
                work.close()
                raise Unavailable("the client was closed")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise Unavailable("the client was closed") from None
        finally:
            future.cancel()

    def stop(self) -> None:
        with self._lock:
            if not self.is_stopped:
                self.is_stopped = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(10)


class Stream(Generic[T]):
    """Iterate over it, and close it or use it in `with`."""

    def __init__(self, thread: _LoopThread, stream: AsyncStream[T]) -> None:
        self._thread = thread
        self._stream = stream
        self._reading: asyncio.Future[T] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self._thread.run(self._next())
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        """From any thread. An iteration that is waiting ends."""
        if not self._thread.is_stopped:
            self._thread.run(self._close())

    async def _next(self) -> T:
        # A read that Ctrl-C left behind is taken up again, so its item is not lost.
        reading = self._reading = self._reading or asyncio.ensure_future(anext(self._stream))
        await asyncio.wait([reading])
        self._reading = None
        if reading.cancelled():
            raise StopAsyncIteration
        return reading.result()

    async def _close(self) -> None:
        if (reading := self._reading) and reading.cancel():
            await asyncio.wait([reading])
        await self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self._survive_fork()
        return self._thread.run(method(self._client, *args, **kwargs))

    return call


def _streaming(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, AsyncStream[T]]],
) -> Callable[Concatenate["Client", P], Stream[T]]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]:
        self._survive_fork()
        return Stream(self._thread, self._thread.run(method(self._client, *args, **kwargs)))

    return call


class Client:
    """`AsyncClient` without `await`. Threads may share one."""

    def __init__(self, *, owner: str | None = None, groups: Sequence[str] = (), **settings: Any) -> None:
        self._client = AsyncClient(owner=owner, groups=groups, **settings)
        self._thread = _LoopThread()

    def as_user(self, owner: str, groups: Sequence[str] = ()) -> Self:
        """A view for one owner, on the same connections. Closing either closes both."""
        view = copy.copy(self)
        view._client = self._client.as_user(owner, groups)
        return view

    def _survive_fork(self) -> None:
        """A child has neither the thread nor the right to its parent's connections."""
        if self._thread.process != os.getpid() and not self._thread.is_stopped:
            _INHERITED.append(self._client)
            self._client = reconnected(self._client)
            self._thread = _LoopThread()

    def close(self) -> None:
        if not self._thread.is_stopped and self._thread.process == os.getpid():
            self._thread.run(self._client.close())
            self._thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    create = _blocking(AsyncClient.create)
    ask = _blocking(AsyncClient.ask)
    send = _blocking(AsyncClient.send)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    approvals = _blocking(AsyncClient.approvals)
    approval = _blocking(AsyncClient.approval)
    decide = _blocking(AsyncClient.decide)
    queue = _blocking(AsyncClient.queue)
    claim = _blocking(AsyncClient.claim)
    release = _blocking(AsyncClient.release)
    reply = _blocking(AsyncClient.reply)
    hand_back = _blocking(AsyncClient.hand_back)
    record = _blocking(AsyncClient.record)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
    submit = _blocking(AsyncClient.submit)
    update = _blocking(AsyncClient.update)
    amend = _blocking(AsyncClient.amend)
    feedback = _blocking(AsyncClient.feedback)
    usage = _blocking(AsyncClient.usage)
    retract = _blocking(AsyncClient.retract)
    clear = _blocking(AsyncClient.clear)
    fork = _blocking(AsyncClient.fork)
    delete = _blocking(AsyncClient.delete)
    delete_owner = _blocking(AsyncClient.delete_owner)
    conversation = _blocking(AsyncClient.conversation)
    conversations = _blocking(AsyncClient.conversations)
    interaction = _blocking(AsyncClient.interaction)
    history = _blocking(AsyncClient.history)
    search = _blocking(AsyncClient.search)
    recall = _blocking(AsyncClient.recall)
    add_note = _blocking(AsyncClient.add_note)
    notes = _blocking(AsyncClient.notes)
    note = _blocking(AsyncClient.note)
    correct_note = _blocking(AsyncClient.correct_note)
    erase_note = _blocking(AsyncClient.erase_note)
    events = _blocking(AsyncClient.events)
    customer_token = _blocking(AsyncClient.customer_token)
    accesses = _blocking(AsyncClient.accesses)
    subscribe = _streaming(AsyncClient.subscribe)
    watch = _streaming(AsyncClient.watch)
    replay = _streaming(AsyncClient.replay)
