"""Putting a submission in the inbox, and waiting for what the store says."""

import asyncio
import base64
import itertools
import json
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime

from turnlog.events.domain import codec, limits
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import OutcomeUnknown, Refused, Unavailable
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.receipts import REQUEST_HEADER, Receipt
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.kafka.types import OffsetExpired, Outgoing, Partition, Record
from turnlog.events.log.layout import MAX_RECORD_BYTES
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Tasks


class Listener:
    """Follows the shards of a topic from the moment each is first needed, and hands records to whoever expects them."""

    def __init__(self, store: Store, topic: str, key_of: Callable[[Record], Hashable]) -> None:
        self._store = store
        self._topic = topic
        self._key_of = key_of
        self._following: set[int] = set()
        self._locks = [asyncio.Lock() for _ in range(store.shards)]
        self._expected: dict[tuple[int, Hashable], list[asyncio.Future[Record]]] = {}
        self.tasks = Tasks()

    async def listen(self, shard: int) -> None:
        """When this returns, no record written afterwards will be missed."""
        # The lock is fair, so callers go on in the order in which they came.
        async with self._locks[shard]:
            if shard not in self._following:
                (end,) = await self._store.cluster.ends([Partition(self._topic, shard)])
                self._following.add(shard)
                self.tasks.start(self._follow(shard, end))

    @contextmanager
    def expect(self, shard: int, key: Hashable) -> Iterator[asyncio.Future[Record]]:
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        waiters = self._expected.setdefault((shard, key), [])
        waiters.append(future)
        try:
            yield future
        finally:
            waiters.remove(future)
            if not waiters:
                del self._expected[shard, key]

    async def _follow(self, shard: int, offset: int) -> None:
        cluster, where, outage = self._store.cluster, Partition(self._topic, shard), Outage(f"reading {self._topic}")
        try:
            while True:
                try:
                    page = await cluster.poll(where, offset, LONG_POLL)
                except OffsetExpired:
                    offset = await outage.outlast(lambda: cluster.start(where))
                    continue
                except Unavailable as error:
                    await outage.wait(error)
                    continue
                outage.over()
                offset = page.next_offset
                for record in page.records if self._expected else ():
                    for future in self._expected.get((shard, self._key_of(record)), ()):
                        if not future.done():
                            future.set_result(record)
        finally:
            self._following.discard(shard)


class Submitter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._receipts = Listener(store, store.topics.receipts, lambda record: record.header(REQUEST_HEADER))
        self._name = uuid.uuid4().hex[:12]
        self._count = itertools.count()

    async def close(self) -> None:
        await self._receipts.tasks.cancel()

    async def send(self, event: m.Event) -> None:
        """Return once it is in the inbox, without waiting for the writer."""
        await self._enqueue(event, self._store.shard_of(event.conversation_id), "")

    async def submit(self, event: m.Event, timeout: float) -> Receipt:
        """The receipt, which may be a refusal. Calls that are started in order are written in order."""
        (receipt,) = await self._exchange(event, [self._store.shard_of(event.conversation_id)], timeout)
        return receipt

    async def erase_owner(self, request: m.ErasureRequested, timeout: float) -> list[Receipt]:
        """One receipt from each shard."""
        return await self._exchange(request, list(range(self._store.shards)), timeout)

    async def _exchange(self, submission: m.Submission, shards: list[int], timeout: float) -> list[Receipt]:
        request, stored = f"{self._name}-{next(self._count)}", False
        try:
            async with asyncio.timeout(timeout):
                with ExitStack() as stack:
                    replies = [stack.enter_context(self._receipts.expect(shard, request)) for shard in shards]
                    for shard in shards:
                        await self._receipts.listen(shard)
                    await self._enqueue(submission, shards[0], request)
                    stored = True
                    return [Receipt.model_validate_json((await reply).value or b"") for reply in replies]
        except (TimeoutError, Unavailable) as error:
            cause = str(error) or f"Kafka did not confirm it within {timeout:g} s"
            if stored:
                cause = f"it is in the inbox, but no writer took it within {timeout:g} s (is one running?)"
            message = f"outcome unknown: {cause}. It is safe to retry with the event id {submission.event_id}"
            raise OutcomeUnknown(message, submission.event_id) from error

    def _enqueue(self, submission: m.Submission, shard: int, request: str) -> asyncio.Future[int]:
        value = _inbox_value(submission)
        key = id_bytes(submission.conversation_id)[:1024] if isinstance(submission, m.Event) else None
        message = Outgoing(key, value, [(REQUEST_HEADER, request.encode())] if request else [])
        return self._store.sender.send(Partition(self._store.topics.inbox, shard), message)


def _inbox_value(submission: m.Submission) -> bytes:
    """Bad input is sent too where it can be, so that the writer's refusal is on record like any other."""
    try:
        try:
            value = codec.encode(submission)
        except UnicodeEncodeError:
            value = json.dumps({"type": codec.json_type(submission), **submission.__dict__}, default=_plain).encode()
        if len(value) > MAX_RECORD_BYTES - 4096:
            limits.check_size(len(value))
        return value
    except (limits.Invalid, ValueError, TypeError, OverflowError, RecursionError) as error:
        problem = error
    try:
        limits.check(submission)
    except limits.Invalid as invalid:
        problem = invalid
    if isinstance(problem, limits.Invalid):
        raise Refused(problem.code, problem.reason)
    raise Refused("invalid_field", f"the event cannot be encoded ({type(problem).__name__})")


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, m.Frozen):
        return value.__dict__
    raise TypeError("not JSON")
