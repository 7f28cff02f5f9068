"""Putting a submission in the inbox, and waiting for what comes of it."""

import asyncio
import base64
import itertools
import json
import uuid
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime

from turnlog.events.domain import codec, limits, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Misconfigured, OutcomeUnknown, Refused, Unavailable, UnreadableLog
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.receipts import REQUEST_HEADER, Receipt
from turnlog.events.kafka.types import Outgoing, Partition, Record, TopicMissing
from turnlog.events.log.feed import decode_shared
from turnlog.events.log.layout import MAX_RECORD_BYTES
from turnlog.events.log.listener import Listener
from turnlog.events.log.store import Store


def _request_of(receipt: Record) -> Hashable:
    return receipt.header(REQUEST_HEADER)


def _question_of(outcome: Record) -> Hashable:
    return outcome.key, outcome.header("question_id")


class Submitter:
    """Sends submissions to the writer, and hands back their receipts and the outcomes of questions."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._receipts = Listener(store.cluster, store.topics.receipts, store.shards, _request_of)
        self._outcomes = Listener(store.cluster, store.topics.answers, store.shards, _question_of)
        self._name = uuid.uuid4().hex[:12]
        self._count = itertools.count()

    async def close(self) -> None:
        await self._receipts.close()
        await self._outcomes.close()

    async def send(self, event: m.Event) -> None:
        """Return once it is in the inbox, without waiting for the writer."""
        await self._enqueue(event, self._store.shard_of(event.conversation_id), "")

    async def submit(self, event: m.Event, timeout: float) -> Receipt:
        """The receipt, which may be a refusal. Calls that are started in order are written in order."""
        (receipt,) = await self._exchange(event, [self._store.shard_of(event.conversation_id)], timeout)
        return receipt

    async def submit_fitted(
        self, event: m.Event, timeout: float, drawn_from: Sequence[m.Source] | None = None
    ) -> Receipt:
        """`submit`, with what does not fit in the event moved to blobs.

        Their chunks go just ahead of it, and the writer refuses the event if one is missing, so it is all or nothing.
        """
        try:
            event, chunks = overflow.fitted(event, drawn_from)
        except limits.Invalid as invalid:
            raise Refused(invalid.code, invalid.reason) from None
        (receipt,) = await self._exchange(event, [self._store.shard_of(event.conversation_id)], timeout, chunks)
        return receipt

    async def erase_owner(self, request: m.ErasureRequested, timeout: float) -> list[Receipt]:
        """One receipt from each shard."""
        return await self._exchange(request, list(range(self._store.shards)), timeout)

    @asynccontextmanager
    async def expecting_outcome(self, conversation_id: str, question_id: str) -> AsyncIterator[asyncio.Future[m.Event]]:
        """Gives the question's outcome, if that is recorded after this was entered."""
        where = Partition(self._store.topics.answers, self._store.shard_of(conversation_id))
        outcome: asyncio.Future[m.Event] = asyncio.get_running_loop().create_future()

        def take(record: Record | None) -> None:
            if record and not outcome.done():
                try:
                    outcome.set_result(decode_shared(record, where))
                except UnreadableLog as error:
                    outcome.set_exception(error)

        async with AsyncExitStack() as stack:
            try:
                key = id_bytes(conversation_id), question_id
                await stack.enter_async_context(self._outcomes.listening(where.number, key, take))
            except TopicMissing as error:
                raise Unavailable(
                    f"the topic {where.topic} is missing; a writer makes it again when it starts"
                ) from error
            yield outcome

    def outcome_problem(self, conversation_id: str) -> str:
        """Why this process cannot read the conversation's outcomes just now, if it cannot."""
        return self._outcomes.outages[self._store.shard_of(conversation_id)].problem

    async def _exchange(
        self, submission: m.Submission, shards: list[int], timeout: float, ahead: Sequence[m.Event] = ()
    ) -> list[Receipt]:
        request, is_in_inbox = f"{self._name}-{next(self._count)}", False
        try:
            async with asyncio.timeout(timeout), AsyncExitStack() as stack:
                replies = [
                    await stack.enter_async_context(self._receipts.expecting(shard, request)) for shard in shards
                ]
                if ahead:
                    earlier = [self._enqueue(each, shards[0], "") for each in ahead]
                    await asyncio.gather(*earlier, self._enqueue(submission, shards[0], request))
                else:
                    await self._enqueue(submission, shards[0], request)
                is_in_inbox = True
                return [Receipt.model_validate_json((await reply).value or b"") for reply in replies]
        except Misconfigured:
            raise
        except (TimeoutError, Unavailable) as error:
            cause = str(error) or f"Kafka did not confirm it within {timeout:g} s"
            if is_in_inbox:
                cause = f"it is in the inbox, but no receipt came within {timeout:g} s ({await self._why(shards)})"
            message = f"outcome unknown: {cause}. It is safe to retry with the event id {submission.event_id}"
            raise OutcomeUnknown(message, submission.event_id) from error

    async def _why(self, shards: list[int]) -> str:
        if problem := next(filter(None, (self._receipts.outages[shard].problem for shard in shards)), ""):
            return problem
        writers = [each for each in await self._store.presence.alive() if each.role == "writer"]
        if problem := next((each.problem for each in writers if each.problem), ""):
            return f"the writer says: {problem}"
        return "a writer is running, but is behind" if writers else "no writer took it; is one running?"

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
    except limits.Invalid as invalid:
        raise Refused(invalid.code, invalid.reason) from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = type(error).__name__
    try:
        limits.check(submission)
    except limits.Invalid as invalid:
        raise Refused(invalid.code, invalid.reason) from None
    raise Refused("invalid_field", f"the event cannot be encoded ({cause})")


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, m.Frozen):
        return value.__dict__
    raise TypeError("not JSON")
