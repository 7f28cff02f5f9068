"""One attempt's delegations. The store gives the question to the delegate, and its outcome comes back as a step."""

import asyncio
import hashlib
from contextlib import aclosing

from turnlog.agents.contract import Answer, CannotAnswer
from turnlog.agents.runtime.attempt import OVERTAKEN, Attempt, Closed
from turnlog.events.domain import model as m
from turnlog.events.domain.routes import DELEGATION, DELEGATION_RESULT, journal_of
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.store import Store


class Delegations:
    """Asks one delegate at a time, and none twice for the same thing, however many attempts there are."""

    def __init__(self, store: Store, attempt: Attempt, dispatch: Dispatch) -> None:
        self._store = store
        self._attempt = attempt
        self._dispatch = dispatch
        self._read_to = dispatch.number
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, agent: str, text: str, key: str) -> Answer:
        if not (isinstance(agent, str) and isinstance(text, str)):
            raise CannotAnswer("delegate takes an agent's name and a text, both as str", "invalid_field")
        step_id = f"delegation:{hashlib.sha256(repr((agent, key or text)).encode()).hexdigest()[:32]}"
        async with self._one_at_a_time:
            is_asked = False
            while (result := self._result(step_id)) is None:
                is_asked = is_asked or await self._ask(step_id, agent, text)
                await self._read_next_result()
        if "code" in result.data:
            reason = f"the delegate '{agent}' gave no answer: {result.data['reason']}"
            raise CannotAnswer(reason, result.data["code"])
        return Answer(sources=result.sources, **{name: result.data[name] for name in ("text", "flags", "model")})

    def _result(self, step_id: str) -> m.StepRecorded | None:
        return next((s for s in self._attempt.steps if (s.kind, s.step_id) == (DELEGATION_RESULT, step_id)), None)

    async def _ask(self, step_id: str, agent: str, text: str) -> bool:
        """False while a delegate that an earlier attempt asked is still at work on something else."""
        data = {"agent": agent, "text": text}
        step = self._attempt.event(m.StepRecorded, step_id=step_id, kind=DELEGATION, data=data, exclusive=True)
        # The text may quote whatever documents this agent has read.
        read = {(each.index, each.document_id): each for earlier in self._attempt.steps for each in earlier.sources}
        sources = tuple(each.model_copy(update={"title": "", "text": ""}) for each in read.values())
        receipt = await self._attempt.submit(step := step.model_copy(update={"sources": sources}))
        if receipt.code in OVERTAKEN:
            raise Closed(receipt.reason)
        if receipt.code not in ("", "already_granted", "busy"):
            raise CannotAnswer(f"cannot delegate: {receipt.reason}", receipt.code)
        if not receipt.code:
            self._attempt.steps.append(step.model_copy(update={"number": receipt.number}))
        return receipt.code != "busy"

    async def _read_next_result(self) -> None:
        """The attempt's time limit bounds this, and so does the question's deadline."""
        dispatch = self._dispatch
        async with aclosing(self._store.tails.follow(dispatch.conversation_id, self._read_to)) as pages:
            async for events in pages:
                for event in events:
                    self._read_to = event.number
                    if not (isinstance(event, m.StepRecorded) and event.kind == DELEGATION_RESULT):
                        continue
                    if (event.question_id, journal_of(event)) == (dispatch.question_id, dispatch.journal):
                        if self._result(event.step_id) is None:
                            self._attempt.steps.append(event)
                        return
        raise Closed("the conversation was deleted")
