"""One call of an agent function, whichever of the allowed shapes it has."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence

from turnlog.agents.carried import unfolded
from turnlog.agents.contract import Agent, Answer, CannotAnswer, Question
from turnlog.agents.pauses import Paused
from turnlog.events.domain.model import Json, Source, StepRecorded
from turnlog.events.domain.transcript import Interaction


class Call:
    """Keeps what has been said so far, for when the call is interrupted."""

    def __init__(self, on_fragment: Callable[[str], None] = lambda _: None) -> None:
        self._on_fragment = on_fragment
        self._fragments: list[str] = []
        self._answer = Answer()

    @property
    def so_far(self) -> Answer:
        if self._answer.text or not self._fragments:
            return self._answer
        return self._answer.model_copy(update={"text": "".join(self._fragments)})

    async def run(self, agent: Agent, question: Question, history: Sequence[Interaction]) -> Answer:
        try:
            await self._run(agent, question, history)
        except* Paused as raised:
            first: BaseException = raised
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            assert isinstance(first, Paused)
            self._answer = self._answer.model_copy(update=first.changes_to(self._answer))
        return self.so_far

    async def _run(self, agent: Agent, question: Question, history: Sequence[Interaction]) -> None:
        result = agent(*unfolded(question, history))
        if isinstance(result, AsyncIterator):
            await self._stream(result)
        elif inspect.isawaitable(result):
            returned = _checked(await result)
            self._answer = Answer(text=returned) if isinstance(returned, str) else returned
        else:
            raise CannotAnswer("an agent must be an async function or an async generator", "invalid_answer")

    async def _stream(self, pieces: AsyncIterator[str | Answer]) -> None:
        try:
            async for piece in pieces:
                if isinstance(checked := _checked(piece), Answer):
                    self._answer = checked
                elif checked:
                    self._fragments.append(checked)
                    self._on_fragment(checked)
        finally:
            if isinstance(pieces, AsyncGenerator):
                await pieces.aclose()


def _checked(value: object) -> str | Answer:
    if isinstance(value, str | Answer):
        return value
    raise CannotAnswer(f"the agent gave a {type(value).__name__}; it must give a str or an Answer", "invalid_answer")


class UnstoredJournal:
    """The journal of a question that belongs to no conversation: a one-off query, or a test."""

    def __init__(self) -> None:
        self.steps: list[StepRecorded] = []

    async def record(self, step_id: str, kind: str, data: Json = None, *, sources: Sequence[Source] = ()) -> None:
        self._add(step_id=step_id, kind=kind, data=data, sources=tuple(sources))

    async def claim(self, step_id: str, kind: str, data: Json = None, *, sources: Sequence[Source] = ()) -> bool:
        if any(step.exclusive and step.step_id == step_id for step in self.steps):
            return False
        self._add(step_id=step_id, kind=kind, data=data, sources=tuple(sources), exclusive=True)
        return True

    def _add(self, **fields: Json) -> None:
        self.steps.append(StepRecorded(conversation_id="", question_id="", **fields))
