"""What an agent is: a plain async function from a question and its history to an answer.

    async def shout(question: Question, history: Sequence[Interaction]) -> str:
        return question.text.upper()

To stream, yield pieces of text instead. An `Answer` may be yielded too, to add sources and the like:
the last one counts, and its text, if it has any, replaces what was streamed. One yielded before the text
gives a cancelled question its sources.

To pass the question, and the conversation, to another agent, give a `Handoff` in place of an answer.

An agent that needs only the latest interactions says how many, as in `shout.window = 10`.
One that calls a model of its own says `shout.budgeted = True`, and is not called for an owner whose budget is spent.
With `shout.memory = True`, `question.memory` holds what bears on the question from beyond that window.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Protocol

from turnlog.agents.memory.contents import Memory
from turnlog.agents.pauses import Decision, Pauses, request_for, run_once
from turnlog.events.domain import items as whole
from turnlog.events.domain import limits
from turnlog.events.domain.approvals import Decider
from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.items import Item
from turnlog.events.domain.model import Attachment, Json, Provenance, QuestionHandedOff, Source, StepRecorded
from turnlog.events.domain.transcript import Interaction

answering: ContextVar[str] = ContextVar("answering")
"""While an agent runs, the id of the conversation whose question it is answering."""


class Journal(Protocol):
    """A question's steps, kept in its conversation's log so that they outlive a crash."""

    @property
    def steps(self) -> Sequence[StepRecorded]:
        """Every step recorded for this question, by earlier attempts and by this one, in order."""

    async def record(self, step_id: str, kind: str, data: Json = None, *, sources: Sequence[Source] = ()) -> None:
        """Return once the step is in the log. Name any documents that `data` quotes in `sources`."""

    async def claim(self, step_id: str, kind: str, data: Json = None, *, sources: Sequence[Source] = ()) -> bool:
        """Record a step unless `step_id` was claimed before. Of all attempts at the question, one gets True."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """What an agent is asked. Its second argument is the conversation's earlier `Interaction`s, oldest first."""

    text: str
    conversation_id: str
    question_id: str
    """The same in every attempt, and unique within the conversation."""
    attempt_id: str
    """Which run of the agent this is. There is another after an exception or a crash."""
    owner: str
    journal: Journal
    """For steps that a later attempt must know of."""
    agent: str = ""
    """The name under which this agent was asked."""
    groups: tuple[str, ...] = ()
    prompt: str = ""
    attributes: Json = None
    index: str = ""
    filter: Json = None
    options: dict[str, Any] = field(default_factory=dict)
    attachments: tuple[Attachment, ...] = ()
    items: tuple[Item, ...] = ()
    """The whole messages that `text` was derived from, if it was asked with any. Earlier turns are in the history."""
    memory: Memory = field(default_factory=Memory, repr=False, compare=False)
    pauses: Pauses = field(default_factory=Pauses, repr=False, compare=False)
    handoffs: tuple[QuestionHandedOff, ...] = ()
    """How it came to this agent, in order. Each has the `agent` that handed it off, whom `to`, and a `note`."""
    delegated_by: str = ""
    """The agent that asks, if it is not the user. `text` is then that agent's, and only it gets the answer."""
    delegations: "Callable[[str, str, str], Awaitable[Answer]] | None" = field(default=None, repr=False, compare=False)

    async def delegate(self, agent: str, text: str, *, key: str = "") -> "Answer":
        """Ask another agent, in any process, and give its answer. Raises `CannotAnswer` if it has none.

        The answer is journalled: the same text, or the same `key` if there is one, is asked once in a question.
        """
        if self.delegations is None:
            raise CannotAnswer("only a question that is stored in a conversation can delegate", "invalid_handoff")
        return await self.delegations(agent, text, key)

    async def approval(
        self,
        tool: str,
        arguments: Mapping[str, object] | None = None,
        *,
        decider: Decider = "staff",
        expires_in: float | timedelta | None = None,
        text: str = "",
    ) -> Decision:
        """End the turn, with `text` as its answer, until somebody has decided on exactly these arguments.

        The agent is then called again from the top with the same question, and this returns the decision.
        """
        return self.pauses.decision(request_for(tool, arguments, decider, expires_in), text)

    async def ask_back(self, text: str) -> str:
        """End the turn, with `text` as its answer. The next message calls the agent again, and this returns it."""
        return self.pauses.reply(text)

    async def once(self, name: str, function: Callable[..., object], /, *args: object, **kwargs: object) -> Json:
        """Call a function at most once under this name, through every attempt and pause, and give its result as JSON.

        Raises `Conflict` if an earlier attempt began it and has no result.
        """
        return await run_once(self.journal, name, partial(function, *args, **kwargs))


class Answer(Provenance):
    """An answer with more than text. A citation [n] in the text means the nth source, from 1."""

    text: str = ""
    items: tuple[Item, ...] = ()
    """Whole messages, tool calls and the like. With no `text`, the last message of the assistant's is the text."""


class Handoff(Answer):
    """In place of an answer: the agent `to` takes the question, and the conversation. People are "human".

    The `note` is for that agent. Name any documents that it quotes in `sources`. What was streamed is discarded.
    """

    to: str
    note: str = ""

    def __init__(self, to: str, note: str = "", **fields: Any) -> None:
        super().__init__(**{"to": to, "note": note, **fields})


class CannotAnswer(TurnlogError):
    """Raise it to fail the question at once, with this reason. Any other exception is retried."""

    def __init__(self, reason: str, code: str = "agent_error") -> None:
        super().__init__(reason)
        self.code = code


Agent = Callable[[Question, Sequence[Interaction]], Awaitable[str | Answer] | AsyncIterator[str | Answer]]


def fields_of(answer: Answer) -> dict[str, Any]:
    """As `QuestionAnswered` has them."""
    fields = {name: value for name, value in answer.__dict__.items() if name != "items"}
    if not answer.items:
        return fields
    try:
        limits.check_items(answer.items)
    except limits.Invalid as error:
        raise CannotAnswer(f"the agent's answer was refused: {error.reason}", "invalid_answer") from None
    text = answer.text or whole.said_in(answer.items)["response"]
    return fields | {"text": text, "extensions": whole.label_for(answer.items)}


def window_of(agent: Agent) -> int | None:
    """How many of the latest interactions it asks for. None is all of them."""
    window = getattr(agent, "window", None)
    return window if type(window) is int and window >= 0 else None
