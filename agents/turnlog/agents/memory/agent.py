"""Any agent, with memory: it is given `question.memory`, and its answer says what that held."""

import asyncio
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import TypeVar

import structlog

from turnlog.agents.caller import Caller
from turnlog.agents.carried import is_carried
from turnlog.agents.contract import Agent, Answer, CannotAnswer, Question, window_of
from turnlog.agents.generation.lineage import all_sources, is_inherited, own_sources, with_inherited
from turnlog.agents.generation.messages import latest
from turnlog.agents.memory.config import MemoryConfig
from turnlog.agents.memory.contents import Memory
from turnlog.agents.memory.messages import compose, without_memory
from turnlog.agents.memory.store import MemoryStore
from turnlog.agents.memory.upkeep import TURNS_PER_SUMMARY, Upkeep
from turnlog.agents.runtime.turn import AgentWithUpkeep
from turnlog.events.domain.errors import TurnlogError, Unavailable
from turnlog.events.domain.head import Head
from turnlog.events.domain.model import SummaryWritten
from turnlog.events.domain.transcript import Interaction

T = TypeVar("T")

UNAVAILABLE = "memory_unavailable"
_WAIT_SECONDS = 10.0
# After an outage has kept one question waiting, the next ones give up sooner.
_SHORT_WAIT_SECONDS = 1.0
_IMPATIENT_SECONDS = 30.0
_LONGEST_QUERY = 2000

log = structlog.get_logger("turnlog.agents")


class AgentWithMemory(AgentWithUpkeep):
    def __init__(
        self,
        agent: Agent,
        config: MemoryConfig,
        turns_shown: int | None,
        store: MemoryStore,
        upkeep: Upkeep | None = None,
        *,
        inherits: bool = True,
    ) -> None:
        """`inherits` gives each answer the sources of all its memory. It is off for an agent that names its own."""
        self.window = window_of(agent)
        self.budgeted = getattr(agent, "budgeted", False)
        self._agent = agent
        self._config = config
        self._turns_shown = turns_shown
        self._store = store
        self._upkeep = upkeep
        self._inherits = inherits
        self._impatient_until = 0.0

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        memory = await self._gather(question, history)
        # First, so that an answer which is cancelled, or is only streamed, has its sources too.
        yield self._recorded(Answer(), memory)
        result = self._agent(replace(question, memory=memory), history)
        if isinstance(result, AsyncIterator):
            try:
                async for piece in result:
                    yield self._recorded(piece, memory) if isinstance(piece, Answer) else piece
            finally:
                if isinstance(result, AsyncGenerator):
                    await result.aclose()
        elif inspect.isawaitable(result):
            returned = await result
            answer = Answer(text=returned) if isinstance(returned, str) else returned
            yield self._recorded(answer, memory) if isinstance(answer, Answer) else answer
        else:
            raise CannotAnswer("an agent must be an async function or an async generator", "invalid_answer")

    def after_answer(self, caller: Caller, number: int) -> None:
        if self._upkeep:
            self._upkeep.follow(caller, number)

    async def aclose(self) -> None:
        if self._upkeep:
            await self._upkeep.tasks.cancel()

    async def _gather(self, question: Question, history: Sequence[Interaction]) -> Memory:
        """A part that cannot be read is left out and flagged: the question is answered without it."""
        config, store, flags = self._config, self._store, set[str]()
        caller = Caller(owner=question.owner, groups=question.groups, conversation_id=question.conversation_id)
        query = _latest_words(question, history)[:_LONGEST_QUERY]
        is_patient = time.monotonic() > self._impatient_until

        async def or_else(default: T, read: Awaitable[T] | None) -> T:
            try:
                async with asyncio.timeout(_WAIT_SECONDS if is_patient else _SHORT_WAIT_SECONDS):
                    return await read if read else default
            except (TurnlogError, TimeoutError) as error:
                log.warning("memory could not be read", agent=question.agent, cause=type(error).__name__)
                flags.add(UNAVAILABLE)
                if is_patient and isinstance(error, Unavailable | TimeoutError):
                    self._impatient_until = time.monotonic() + _IMPATIENT_SECONDS
                return default

        head = await store.head(caller)
        shown = history if self._turns_shown is None else latest(history, self._turns_shown)
        before = shown[0].number if shown and not is_carried(shown[0]) else head.queue[0].number if head.queue else 0
        has_earlier = next(head.visible_before(before), None) is not None
        here = has_earlier and config.recall != "none" and query
        elsewhere = config.recall == "all" and query
        (summary, unsummarised), own, others, notes = await asyncio.gather(
            or_else((None, []), self._summary(caller, head, before) if has_earlier and config.summaries else None),
            or_else([], store.recall(caller, query, config.turns, before=before) if here else None),
            or_else([], store.recall(caller, query, config.turns, before=None) if elsewhere else None),
            or_else([], store.notes(caller) if config.notes else None),
        )
        if not flags:
            self._impatient_until = 0.0
        turns = _distinct(shown, own[:1], others[:1], unsummarised, own[1:], others[1:])
        inherited = all_sources(shown) if self._inherits else []
        memory = compose(query, question.conversation_id, summary, turns, notes, config.tokens, inherited)
        return replace(memory, flags=tuple(flags))

    async def _summary(
        self, caller: Caller, head: Head, before: int
    ) -> tuple[SummaryWritten | None, list[Interaction]]:
        """With the turns that have left the window and wait to be summarised, newest first."""
        summary = await self._store.summary(caller, head)
        waiting = takewhile((summary.through_number if summary else 0).__lt__, head.visible_before(before))
        numbers = list(islice(waiting, TURNS_PER_SUMMARY)) if self._upkeep else []
        return summary, (await self._store.turns(caller, head, numbers))[::-1] if numbers else []

    def _recorded(self, answer: Answer, memory: Memory) -> Answer:
        details = {} if answer.details is None else answer.details
        update = {
            "prompt": without_memory(answer.prompt),
            "flags": tuple(dict.fromkeys(answer.flags + memory.flags)),
            "details": details | {"memory": memory.record} if isinstance(details, dict) else details,
        }
        if self._inherits and memory.sources:
            inherited = [*filter(is_inherited, answer.sources), *memory.sources]
            update["sources"] = with_inherited(own_sources(answer.sources), inherited)
        return answer.model_copy(update=update)


def _latest_words(question: Question, history: Sequence[Interaction]) -> str:
    """A question with no words, such as one that brings a function's output, goes on from the last that had some."""
    said = (turn.input.strip() for turn in reversed(history))
    return question.text.strip() or next(filter(None, said), "")


def _distinct(shown: Sequence[Interaction], *groups: Sequence[Interaction]) -> list[Interaction]:
    """By what was said, since a fork repeats its source's turns under other ids."""
    seen = {(turn.input, turn.response) for turn in shown}
    turns = []
    for turn in (turn for group in groups for turn in group):
        if (said := (turn.input, turn.response)) not in seen:
            seen.add(said)
            turns.append(turn)
    return turns
