"""Asking, and waiting for the outcome. It needs only Kafka, and no index."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NoAnswerYet, NotFound
from turnlog.events.domain.names import id_bytes
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by, transcribe
from turnlog.events.kafka.types import Partition, Record
from turnlog.events.log.feed import decode_shared
from turnlog.service.app.writes import WriteOptions, Writes

ANSWER_SECONDS = 120.0


class QuestionOptions(WriteOptions, total=False):
    agent: str | None
    prompt: str | None
    attributes: m.Json
    index: str | None
    filter: m.Json
    options: dict[str, Any] | None
    attachments: Sequence[m.Attachment] | None
    if_busy: Literal["queue", "reject", "interrupt"] | None
    deadline_ms: int | None
    """How long the question may stay open once its turn has come."""


class Questions(Writes):
    async def send(self, conversation_id: str, text: str, **question: Unpack[QuestionOptions]) -> Receipt:
        """Store a question, without waiting for its answer."""
        return await self._write(self._question(conversation_id, text, question))

    async def ask(
        self, conversation_id: str, text: str, *, timeout: float = ANSWER_SECONDS, **question: Unpack[QuestionOptions]
    ) -> Interaction:
        """Store a question and wait for its outcome. The interaction's `status` says which it was."""
        asked = self._question(conversation_id, text, question)
        shard, answers = (await self._backend.open()).shard_of(conversation_id), self._backend.answers
        with answers.expect(shard, (id_bytes(conversation_id), asked.event_id)) as outcome:
            await answers.listen(shard)
            receipt = await self._write(asked)
            if receipt.status == "duplicate":
                pending = await self._from_log(conversation_id, receipt.number)
            else:
                filled = {name: getattr(receipt, name) for name in ("number", "owner", "agent", "occurred_at")}
                pending = begun_by(asked.model_copy(update=filled))
            return await self._concluded(pending, outcome, timeout)

    async def wait(self, interaction_id: str, *, timeout: float = ANSWER_SECONDS) -> Interaction:
        """The interaction, once its question has an outcome."""
        return await self._wait(*await self._locate(interaction_id), timeout)

    async def _wait(self, conversation_id: str, number: int, timeout: float) -> Interaction:
        found = await self._from_log(conversation_id, number)
        if found.status != "pending":
            return (await self._screened([found]))[0]
        shard, answers = self._backend.store.shard_of(conversation_id), self._backend.answers
        with answers.expect(shard, (id_bytes(conversation_id), found.event_id)) as outcome:
            await answers.listen(shard)
            return await self._concluded(await self._from_log(conversation_id, number), outcome, timeout)

    def _question(self, conversation_id: str, text: str, options: QuestionOptions) -> m.QuestionAsked:
        return self._build(m.QuestionAsked, conversation_id=conversation_id, text=text, groups=self._groups, **options)

    async def _from_log(self, conversation_id: str, number: int) -> Interaction:
        if (found := transcribe(await self._log(conversation_id)).visible.get(number)) is None:
            raise NotFound("not_found", "there is no such interaction")
        return found

    async def _concluded(self, item: Interaction, outcome: asyncio.Future[Record], timeout: float) -> Interaction:
        if item.status == "pending":
            try:
                async with asyncio.timeout(timeout):
                    record = await outcome
            except TimeoutError:
                message = f"no outcome came from the agent '{item.agent}' within {timeout:g} s; is it running?"
                raise NoAnswerYet(f"{message} {item.interaction_id} stays open", item.interaction_id) from None
            event = decode_shared(record, Partition(self._backend.store.topics.answers))
            if isinstance(event, m.QuestionCancelled):
                item = await self._from_log(item.conversation_id, item.number)
            else:
                item = changed_by(item, event)
        return (await self._screened([item]))[0]
