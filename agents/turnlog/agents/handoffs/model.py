"""Handing off and delegating for `chat` and `search`, whose only other tools are those that their client runs."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from turnlog.agents.contract import Answer, CannotAnswer, Handoff, Question
from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import with_inherited
from turnlog.agents.generation.messages import as_data
from turnlog.agents.handoffs.team import NOTE, QUESTION, Team, available, briefed_from, briefing, shown_failure
from turnlog.agents.models import Message, Model, Piece, Reply, Request, Restart, ToolCall
from turnlog.agents.models.interface import total_usage
from turnlog.events.domain.limits import MAX_NOTE_CHARS
from turnlog.events.domain.routes import DELEGATION

Pieces = AsyncGenerator[str | Answer, None]

_ROUNDS = 5


def with_team(model: Model, team: Team, question: Question, answer: Callable[[Model], Pieces]) -> Pieces:
    """What `answer` gives with this model, which is briefed and may hand off or delegate instead of replying."""
    if not (team or question.handoffs or question.delegated_by):
        return answer(model)
    teamed = _TeamedModel(model, available(team, question), question)
    return teamed.relay(answer(teamed))


class _Transfer(Exception):
    def __init__(self, to: str, note: str) -> None:
        self.to, self.note = to, note


class _TeamedModel:
    """A model for one attempt. It carries out the calls of its own tools, so that its user sees only a last reply."""

    def __init__(self, model: Model, team: Team, question: Question) -> None:
        self._model = model
        self._team = team
        self._question = question
        self._read = briefed_from(question)

    async def relay(self, pieces: Pieces) -> Pieces:
        """Each answer inherits the sources of the notes and the delegates' answers, which it may repeat."""
        said, named = Answer(), 0
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    said = piece if isinstance(piece, Answer) else said
                    if piece is said or named < len(self._read):
                        named = len(self._read)
                        yield said.model_copy(update={"sources": with_inherited(said.sources, self._read)})
                    if isinstance(piece, str):
                        yield piece
        except _Transfer as transfer:
            yield Handoff(transfer.to, transfer.note, sources=with_inherited((), [*said.sources, *self._read]))

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        system, *rest = request.messages
        messages = [replace(system, text=f"{system.text}\n\n{briefing(self._question)}".strip()), *rest]
        if earlier := self._earlier_calls():
            messages += await self._exchange(Reply(text="", tool_calls=earlier))
        replies: list[Reply] = []
        while True:
            tools = tuple(each.spec for each in self._team.values()) if len(replies) < _ROUNDS else ()
            offered = request.tools if request.must_call else (*request.tools, *tools)
            asking = replace(request, messages=tuple(messages), tools=offered)
            async with aclosing(self._model.stream(asking)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Reply):
                        replies.append(piece)
                    else:
                        yield piece
            clients = {tool.name for tool in request.tools}
            for_client = tuple(call for call in replies[-1].tool_calls if call.name in clients)
            if for_client or not (tools and replies[-1].tool_calls):
                yield replace(replies[-1], tool_calls=for_client, usage=total_usage(replies), sent=replies[0].sent)
                return
            messages += await self._exchange(replies[-1])
            yield Restart()

    def _earlier_calls(self) -> tuple[ToolCall, ...]:
        """What an attempt before this one delegated. The model would word it anew, and it would be done twice."""
        names = {each.agent: name for name, each in self._team.items() if each.is_delegate}
        return tuple(
            ToolCall(f"call{step.number:05}", names[step.data["agent"]], json.dumps({QUESTION: step.data["text"]}))
            for step in self._question.journal.steps
            if step.kind == DELEGATION and step.data["agent"] in names
        )

    async def _exchange(self, reply: Reply) -> Sequence[Message]:
        # Some endpoints parse the arguments that they are sent back, so broken ones are left out.
        calls = tuple(replace(call, arguments=json.dumps(_arguments(call))) for call in reply.tool_calls)
        results = [Message("tool", await self._result(call), tool_call_id=call.id) for call in calls]
        return [Message("assistant", reply.text, tool_calls=calls, extras=reply.extras), *results]

    async def _result(self, call: ToolCall) -> str:
        if (colleague := self._team.get(call.name)) is None:
            return f"ERROR: there is no such tool; there are {', '.join(self._team)}"
        if not colleague.is_delegate:
            raise _Transfer(colleague.agent, _arguments(call).get(NOTE, "")[:MAX_NOTE_CHARS])
        try:
            answer = await self._question.delegate(colleague.agent, _arguments(call).get(QUESTION, ""))
        except CannotAnswer as error:
            return f"ERROR: {shown_failure(colleague.agent, error)}"
        self._read += answer.sources
        return as_data(without_citations(answer.text, len(answer.sources)))


def _arguments(call: ToolCall) -> dict[str, str]:
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    texts = {name: given.get(name) for name in (NOTE, QUESTION)} if isinstance(given, dict) else {}
    return {name: text.encode(errors="replace").decode() for name, text in texts.items() if isinstance(text, str)}
