"""Asking, and waiting for the outcome. It needs only Kafka, and no index."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NoAnswerYet, NotFound, TurnlogError
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by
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


@dataclass(frozen=True)
class Wait:
    """How a caller waits for an outcome."""

    seconds: float
    on_stored: Callable[[Receipt], None] = lambda _: None
    until: asyncio.Future[None] | None = None
    """Ends the wait early, as when the process is stopping."""


class Questions(Writes):
    """The use cases that ask."""

    async def send(self, conversation_id: str, text: str, **question: Unpack[QuestionOptions]) -> Receipt:
        """Store a question, without waiting for its answer."""
        return await self._write(self._question(conversation_id, text, question))

    async def ask(
        self, conversation_id: str, text: str, *, timeout: float = ANSWER_SECONDS, **question: Unpack[QuestionOptions]
    ) -> Interaction:
        """Store a question and wait for its outcome. The interaction's `status` says which it was."""
        return await self.ask_with(Wait(timeout), conversation_id, text, **question)

    async def ask_with(
        self, wait: Wait, conversation_id: str, text: str, **question: Unpack[QuestionOptions]
    ) -> Interaction:
        """`ask`, for a door that has something to do once the question is stored, or may stop waiting early."""
        asked = self._question(conversation_id, text, question)
        await self.backend.open()
        async with self.backend.submitter.expecting_outcome(conversation_id, asked.event_id) as outcome:
            receipt = await self._write(asked)
            wait.on_stored(receipt)
            with _stored_as(receipt.interaction_id):
                if receipt.status == "duplicate":
                    pending = await self._unscreened(conversation_id, receipt.number)
                else:
                    filled = {name: getattr(receipt, name) for name in ("number", "owner", "agent", "occurred_at")}
                    pending = begun_by(asked.model_copy(update=filled))
                return await self._concluded(pending, outcome, wait)

    async def wait(self, interaction_id: str, *, timeout: float = ANSWER_SECONDS) -> Interaction:
        """The interaction, once its question has an outcome."""
        conversation_id, number = await self.locate(interaction_id)
        found = await self._unscreened(conversation_id, number)
        if found.status != "pending":
            return (await self.screened([found]))[0]
        async with self.backend.submitter.expecting_outcome(conversation_id, found.event_id) as outcome:
            # The outcome may have come before we listened.
            return await self._concluded(await self._unscreened(conversation_id, number), outcome, Wait(timeout))

    def _question(self, conversation_id: str, text: str, options: QuestionOptions) -> m.QuestionAsked:
        return self.build(m.QuestionAsked, conversation_id=conversation_id, text=text, groups=self.groups, **options)

    async def _concluded(self, item: Interaction, outcome: asyncio.Future[m.Event], wait: Wait) -> Interaction:
        if item.status == "pending":
            ends: list[asyncio.Future[Any]] = [outcome, wait.until] if wait.until else [outcome]
            await asyncio.wait(ends, timeout=wait.seconds, return_when=asyncio.FIRST_COMPLETED)
            if not outcome.done():
                message = f"no outcome came from the agent '{item.agent}' within {wait.seconds:g} s; is it running?"
                raise NoAnswerYet(f"{message} {item.interaction_id} stays open", item.interaction_id)
            event = outcome.result()
            if isinstance(event, m.QuestionCancelled):
                item = await self._unscreened(item.conversation_id, item.number)
            else:
                item = changed_by(item, event)
        return (await self.screened([item]))[0]


@contextmanager
def _stored_as(interaction_id: str) -> Iterator[None]:
    """Once a question is stored, an error must not invite asking it again. `NotFound` stands: it is gone since."""
    try:
        yield
    except (NoAnswerYet, NotFound):
        raise
    except TurnlogError as error:
        message = f"the question is stored as {interaction_id}, but its outcome cannot be read yet: {error}"
        raise NoAnswerYet(message, interaction_id) from error
