"""What one attempt at a question writes: its steps, its live fragments and its outcome."""

import asyncio
import itertools
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from turnlog.agents.contract import CannotAnswer
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Refused, TurnlogError, Unavailable
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.routes import DELEGATION_LABEL
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.fragments import Piece, send_piece
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage

E = TypeVar("E", bound=m.AgentEvent)

_RECEIPT_SECONDS = 20.0
_FLUSH_SECONDS = 2.0
_LONGEST_PIECE = 50_000
_SECONDS_AFTER_NOT_NOW = 5.0
# Refusals that are about the conversation's log, and may pass. The work is not thrown away for them.
_NOT_NOW = frozenset({"unreadable_log", "unwritable_log", "too_many_waiting"})
OVERTAKEN = frozenset({"already_closed", "not_its_turn", "handed_off", "deleted", "not_found"})


class Closed(TurnlogError):
    """The question has its outcome or has passed to another agent, so this attempt's work no longer counts."""


class Attempt:
    """Writes what one call of an agent produces. The agent knows it as its question's `journal`."""

    def __init__(
        self,
        store: Store,
        submitter: Submitter,
        outage: Outage,
        dispatch: Dispatch,
        steps: Sequence[m.StepRecorded] = (),
    ) -> None:
        self._store = store
        self._submitter = submitter
        self._outage = outage
        self._conversation_id = dispatch.conversation_id
        self._question_id = dispatch.question_id
        self._agent, label = dispatch.journal
        self._labels = {DELEGATION_LABEL: label} if label else {}
        self._event_numbers = itertools.count(1)
        self._sequence = itertools.count()
        self._last_piece: asyncio.Future[int] | None = None
        self.id = uuid.uuid4().hex[:16]
        self.traceparent = ""
        self.steps = list(steps)

    def event(self, kind: type[E], /, extensions: Mapping[str, str] | None = None, **fields: Any) -> E:
        return kind(
            conversation_id=self._conversation_id,
            event_id=f"{self.id}-{next(self._event_numbers)}",
            question_id=self._question_id,
            attempt_id=self.id,
            traceparent=self.traceparent,
            agent=self._agent,
            extensions={**self._labels, **(extensions or {})},
            **fields,
        )

    async def submit(self, event: m.AgentEvent) -> Receipt:
        """Repeats until there is a receipt, which is safe. The question's deadline ends the turn, and so this."""
        while True:
            try:
                receipt = await self._submitter.submit_fitted(event, _RECEIPT_SECONDS)
            except Unavailable as error:
                await self._outage.wait(error)
            except Refused as error:
                return Receipt(status="refused", code=error.code, reason=error.reason)
            else:
                self._outage.over()
                if receipt.code not in _NOT_NOW:
                    return receipt
                await asyncio.sleep(_SECONDS_AFTER_NOT_NOW)

    async def record(self, step_id: str, kind: str, data: m.Json = None, *, sources: Sequence[m.Source] = ()) -> None:
        await self._step(self.event(m.StepRecorded, step_id=step_id, kind=kind, data=data, sources=tuple(sources)))

    async def claim(self, step_id: str, kind: str, data: m.Json = None, *, sources: Sequence[m.Source] = ()) -> bool:
        # The writer knows only this question's steps, and not those of the paused ones that it resumes.
        if any(step.exclusive and step.step_id == step_id for step in self.steps):
            return False
        fields = {"step_id": step_id, "kind": kind, "data": data, "sources": tuple(sources)}
        return await self._step(self.event(m.StepRecorded, exclusive=True, **fields))

    async def _step(self, step: m.StepRecorded) -> bool:
        receipt = await self.submit(step)
        if receipt.code == "already_granted":
            return False
        if receipt.code in OVERTAKEN:
            raise Closed(receipt.reason)
        if receipt.code:
            raise CannotAnswer(f"a step was refused: {receipt.reason}", "invalid_step")
        self.steps.append(step.model_copy(update={"number": receipt.number, "occurred_at": receipt.occurred_at}))
        return True

    def stream(self, text: str) -> None:
        for start in range(0, len(text), _LONGEST_PIECE):
            part = text[start : start + _LONGEST_PIECE]
            piece = Piece(self._conversation_id, self._question_id, self.id, next(self._sequence), part)
            self._last_piece = send_piece(self._store, piece)
            # A lost fragment costs only liveliness: the outcome holds the whole text.
            self._last_piece.add_done_callback(lambda sent: sent.cancelled() or sent.exception())

    async def flush(self) -> None:
        """So that whoever sees the outcome can already see every fragment."""
        if self._last_piece and not self._last_piece.done():
            await asyncio.wait([self._last_piece], timeout=_FLUSH_SECONDS)
