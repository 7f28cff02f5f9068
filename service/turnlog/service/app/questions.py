"""Asking, and waiting for the outcome. It needs only Kafka, and no index."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from turnlog.agents.contract import answering
from turnlog.events.domain import handoffs, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NoAnswerYet, NotFound, Refused, TurnlogError
from turnlog.events.domain.head import Head
from turnlog.events.domain.items import Item
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.routes import HUMAN
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by
from turnlog.events.log.presence import agents_of
from turnlog.service.app import notices
from turnlog.service.app.attachments import Attachments
from turnlog.service.app.liveness import problem_of
from turnlog.service.app.writes import WriteOptions, with_items

ANSWER_SECONDS = 120.0
_EXPLANATION_SECONDS = 2.0

# The standard library's, as this is said inside a user's program, whose logging is theirs to set up.
log = logging.getLogger("turnlog")


class QuestionOptions(WriteOptions, total=False):
    agent: str | None
    prompt: str | None
    attributes: m.Json
    index: str | None
    filter: m.Json
    options: dict[str, Any] | None
    attachments: Sequence[m.Attachment] | None
    items: Sequence[Item] | None
    """Whole messages. An empty text or prompt is derived from them."""
    if_busy: Literal["queue", "reject", "interrupt"] | None
    deadline_ms: int | None
    """How long the question may stay open once its turn has come."""


@dataclass(frozen=True)
class Wait:
    """How a caller waits for an outcome."""

    seconds: float
    on_stored: Callable[[Receipt], Awaitable[None]] | None = None
    until: asyncio.Future[None] | None = None
    """Ends the wait early, as when the process is stopping."""


class Questions(Attachments):
    """The use cases that ask."""

    async def send(self, conversation_id: str, text: str, **question: Unpack[QuestionOptions]) -> Receipt:
        """Store a question, without waiting for its answer."""
        receipt = await self.store_question(conversation_id, text, **question)
        await self._warn_if_unserved(receipt)
        return receipt

    async def ask(
        self, conversation_id: str, text: str, *, timeout: float = ANSWER_SECONDS, **question: Unpack[QuestionOptions]
    ) -> Interaction:
        """Store a question and wait for its outcome. The interaction's `status` says which it was."""
        return await self.ask_with(Wait(timeout, self._warn_if_unserved), conversation_id, text, **question)

    async def wait(self, interaction_id: str, *, timeout: float = ANSWER_SECONDS) -> Interaction:
        """The interaction, once its question has an outcome."""
        conversation_id, number = await self.locate(interaction_id)
        item = await self._unscreened(await self.head(conversation_id), number)
        if item.status == "pending":
            if timeout:
                await self._refuse_own_conversation(conversation_id)
            async with self.backend.submitter.expecting_outcome(conversation_id, item.event_id) as outcome:
                # It may have come before we listened.
                if (head := await self.head(conversation_id)).version > item.version:
                    item = await self._unscreened(head, number)
                item = await self._concluded(item, outcome, Wait(timeout))
        return (await self.screened([item]))[0]

    async def store_question(self, conversation_id: str, text: str, **question: Unpack[QuestionOptions]) -> Receipt:
        """`send`, for a door that shows the `notice` in its own way."""
        return await self._write(*await self._question(conversation_id, text, question))

    async def ask_with(
        self, wait: Wait, conversation_id: str, text: str, **question: Unpack[QuestionOptions]
    ) -> Interaction:
        """`ask`, for a door that has something to do once the question is stored, or may stop waiting early."""
        asked, present_agent = await self._question(conversation_id, text, question)
        await self.backend.open()
        await self._refuse_own_conversation(conversation_id)
        async with self.backend.submitter.expecting_outcome(conversation_id, asked.event_id) as outcome:
            receipt = await self._write(asked, present_agent)
            with _stored_as(receipt.interaction_id):
                if wait.on_stored:
                    await wait.on_stored(receipt)
                # What is stored may differ from what was sent, where large values have moved to blobs.
                if receipt.status == "duplicate" or overflow.is_too_large(asked):
                    pending = await self._unscreened(await self.head(conversation_id), receipt.number)
                else:
                    filled = {name: getattr(receipt, name) for name in ("number", "owner", "agent", "occurred_at")}
                    pending = begun_by(asked.model_copy(update=filled))
                return (await self.screened([await self._concluded(pending, outcome, wait)]))[0]

    async def outcome_after(self, asked: Receipt, seconds: float) -> Interaction:
        """For a door that has waited in its own way: the outcome, or `NoAnswerYet` with the reason."""
        with _stored_as(asked.interaction_id):
            item = await self._unscreened(await self.head(asked.conversation_id), asked.number)
            return (await self.screened([await self._overdue(item, seconds) if item.status == "pending" else item]))[0]

    async def notice(self, asked: Receipt) -> str:
        """What is known to hold up a question that was just stored, if anything is. It never fails."""
        if asked.status != "accepted" or self.is_customer:
            return ""
        head = await self._head_if_at_hand(asked.conversation_id) if asked.ahead else None
        return notices.holdups(head, asked.number, asked.agent, await self._served(asked.agent))

    async def _question(self, conversation_id: str, text: str, options: QuestionOptions) -> tuple[m.QuestionAsked, str]:
        """The event and, for a customer who names no agent, the one that the conversation is with."""
        fields: dict[str, Any] = {"conversation_id": conversation_id, "text": text, **options}
        items = fields.pop("items", None)
        asked = self.build(
            m.QuestionAsked, groups=self.groups, **with_items(fields, items, text="input", prompt="prompt")
        )
        if asked.attachments:
            asked = asked.model_copy(update={"attachments": await self._attachable(conversation_id, asked.attachments)})
        if asked.agent or not self.is_customer:
            return asked, ""
        # It is not left to the writer, whose choice nobody would check.
        present = ""
        with suppress(NotFound):
            head = await self.head(conversation_id)
            present = handoffs.present_agent(head, await self._stored(head, asked.event_id))
        return asked.model_copy(update={"agent": present or self.backend.settings.default_agent}), present

    async def _concluded(self, item: Interaction, outcome: asyncio.Future[m.Event], wait: Wait) -> Interaction:
        if item.status != "pending":
            return item
        ends: list[asyncio.Future[Any]] = [outcome, wait.until] if wait.until else [outcome]
        await asyncio.wait(ends, timeout=wait.seconds, return_when=asyncio.FIRST_COMPLETED)
        if not outcome.done():
            return await self._overdue(item, wait.seconds)
        event = outcome.result()
        if isinstance(event, m.QuestionCancelled) or (isinstance(event, m.Outcome) and event.agent != item.agent):
            # The request to cancel changed it too, and so did a handoff.
            return await self._unscreened(await self.head(item.conversation_id), item.number)
        return changed_by(item, event)

    async def _overdue(self, item: Interaction, seconds: float) -> Interaction:
        """The interaction, if only the word of its outcome went missing. Otherwise it raises, and says why."""
        head = await self._head_if_at_hand(item.conversation_id)
        if head and all(asked.number != item.number for asked in head.queue):
            return await self._unscreened(head, item.number)
        at_work = {each.number: each.legs[-1].agent for each in (head.queue if head else ())}
        agent = at_work.get(item.number, item.agent)
        served = await self._served(agent)
        writers = [each for each in self.backend.store.presence.known() if each.role == "writer"]
        if problem := problem_of(writers):
            cause = f"the writer says: {problem}"
        elif problem := self.backend.submitter.outcome_problem(item.conversation_id):
            cause = problem
        elif holdups := notices.holdups(head, item.number, agent, served):
            cause = holdups
        elif agent == HUMAN:
            cause = "it waits for a person, in the staff's queue"
        elif served is None:
            cause = f"is the agent '{agent}' running?"
        else:
            cause = f"the agent '{agent}' is running, and has not finished"
        message = f"{item.interaction_id} has no outcome after {seconds:g} s, and stays open: {cause}"
        raise NoAnswerYet(message, item.interaction_id)

    async def _refuse_own_conversation(self, conversation_id: str) -> None:
        # A task that an agent started may outlive its question, so the head has the last word.
        if answering.get(None) == conversation_id:
            head = await self._head_if_at_hand(conversation_id)
            if head and head.queue:
                reason = "an agent cannot wait for a question in the conversation that it is answering"
                raise Refused("own_conversation", f"{reason}, whose turn comes only after its own; use send()")

    async def _head_if_at_hand(self, conversation_id: str) -> Head | None:
        with suppress(TurnlogError, TimeoutError):
            async with asyncio.timeout(_EXPLANATION_SECONDS):
                return await self.head(conversation_id)
        return None

    async def _served(self, agent: str) -> frozenset[str] | None:
        """The live agents, or None if that cannot be known. A recent look will do, unless it lacks this one."""
        presence = self.backend.store.presence
        served = agents_of(await presence.alive(most_seconds_old=1))
        if agent not in served and agent != HUMAN and presence.is_readable:
            served = agents_of(await presence.alive(most_seconds_old=0.1))
        return served if presence.is_readable else None

    async def _warn_if_unserved(self, asked: Receipt) -> None:
        """Once for each agent, as one that is written without turnlog never announces itself."""
        warned = self.backend.agents_warned_of
        if asked.status != "accepted" or asked.agent in warned:
            return
        if missing := notices.unserved(asked.agent, await self._served(asked.agent)):
            warned.add(asked.agent)
            log.warning(f"{asked.interaction_id} is stored, but {missing}")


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
