"""Test an agent function with no servers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.contract import Agent, Answer, CannotAnswer, Handoff, Question, fields_of
from turnlog.agents.pauses import Pauses, Resumed
from turnlog.agents.runtime.resumption import as_first_asked
from turnlog.events.domain import approvals, limits, overflow
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.items import carried_by
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by
from turnlog.service.app.writes import with_items

__all__ = ["Dialogue"]

_ASKED = ("text", "agent", "prompt", "attributes", "index", "filter", "options", "attachments")


class _Pause(NamedTuple):
    questions: list[m.QuestionAsked]
    places: list[int]
    """Of their interactions, in the history."""
    resumed: list[Resumed]
    journal: UnstoredJournal


class Dialogue:
    """One conversation with one agent, in memory.

    Each question gets one attempt. `CannotAnswer`, or an answer that the store would refuse, gives a failed
    interaction. Any other exception reaches the test. A `Handoff` leaves the interaction pending, with the new
    agent as its `agent`. `delegates` are the agents that it may delegate to, by name.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        owner: str = "local",
        groups: Sequence[str] = (),
        delegates: Mapping[str, Agent] | None = None,
    ) -> None:
        self._agent = agent
        self._who: dict[str, Any] = {"conversation_id": "test", "owner": owner}
        self._groups = tuple(groups)
        self._delegates = delegates or {}
        self.history: list[Interaction] = []
        self.fragments: list[str] = []
        """What the agent streamed for the last question."""
        self.steps: list[m.StepRecorded] = []
        """What it recorded in the last question's journal."""
        self._pending: list[_Pause] = []
        self._asking_back: _Pause | None = None

    def record(self, input: str, response: str) -> None:
        """Add an earlier turn, without calling the agent."""
        self.history.append(begun_by(m.InteractionRecorded(input=input, response=response, **self._next(2))))

    async def ask(self, text: str, **fields: Any) -> Interaction:
        """`fields` are those of `Question`, such as `prompt`, `attributes` and `options`."""
        items = fields.pop("items", None)
        fields = with_items({"text": text, **fields}, items, text="input", prompt="prompt")
        asked = m.QuestionAsked(**fields, **self._next(2))
        paused, self._asking_back = self._asking_back, None
        return await self._answer(asked, paused, asked)

    async def decide(self, decision: str, *, reason: str = "", actor: str = "staff") -> Interaction:
        """Approve or reject the oldest pending approval. Gives the interaction that carries on."""
        if not self._pending:
            raise Refused("not_found", "no approval is pending")
        approval_id = self.history[self._pending[0].places[-1]].interaction_id
        fields = {"approval_id": approval_id, "decision": decision, "reason": reason, "actor": actor}
        try:
            limits.check(decided := m.ApprovalDecided(**fields, **self._next(1)))
        except limits.Invalid as error:
            raise Refused(error.code, error.reason) from None
        paused = self._pending.pop(0)
        self.history[paused.places[-1]] = changed_by(self.history[paused.places[-1]], decided)
        return await self._answer(m.QuestionAsked(text="", **self._next(2)), paused, decided)

    async def _answer(
        self, asked: m.QuestionAsked, paused: _Pause | None, cause: m.QuestionAsked | m.ApprovalDecided
    ) -> Interaction:
        journal = paused.journal if paused else UnstoredJournal()
        questions, places = ([*paused.questions, asked], paused.places) if paused else ([asked], [])
        resumed = [*paused.resumed, Resumed(self.history[places[-1]], cause)] if paused else []
        self.fragments, self.steps = [], journal.steps
        ids: dict[str, Any] = {"question_id": asked.event_id, "attempt_id": str(len(questions))}
        whole = as_first_asked(questions)
        fields = {name: value for name, value in whole if name in _ASKED and value is not None}
        fields["items"] = carried_by(whole)
        question = Question(journal=journal, groups=self._groups, pauses=Pauses(resumed), **ids, **self._who, **fields)
        history = [item for place, item in enumerate(self.history) if place not in places]
        question = self._delegating(question, history)
        number: dict[str, Any] = {"question_number": asked.number}
        outcome: m.AgentEvent
        try:
            answer = await Call(self.fragments.append).run(self._agent, question, history)
            if isinstance(answer, Handoff):
                outcome = m.QuestionHandedOff(to=answer.to, note=answer.note, **ids, **self._next(3))
            else:
                outcome = m.QuestionAnswered(**fields_of(answer), **ids, **number, **self._next(3))
            limits.check(outcome)
            limits.check_size(len(overflow.fitted(outcome)[0].model_dump_json().encode()))
        except (CannotAnswer, limits.Invalid) as error:
            code = error.code if isinstance(error, CannotAnswer) else "invalid_answer"
            outcome = m.QuestionFailed(code=code, reason=str(error), **ids, **self._next(3))
        self.history.append(changed_by(begun_by(asked), outcome))
        if approvals.is_pause(self.history[-1]):
            pause = _Pause(questions, [*places, len(self.history) - 1], resumed, journal)
            if self.history[-1].approval:
                self._pending.append(pause)
            else:
                self._asking_back = pause
        return self.history[-1]

    def _delegating(self, question: Question, history: Sequence[Interaction]) -> Question:
        async def delegate(agent: str, text: str, key: str) -> Answer:
            if agent not in self._delegates:
                raise LookupError(f"the agent '{agent}' is not among the Dialogue's delegates")
            own = replace(question, text=text, agent=agent, delegated_by=question.agent or "agent")
            own = replace(own, journal=UnstoredJournal(), pauses=Pauses(), prompt="", options={})
            own = replace(own, attachments=(), items=())
            return await Call().run(self._delegates[agent], self._delegating(own, history), history)

        return replace(question, delegations=delegate)

    def _next(self, place: int) -> dict[str, Any]:
        number = 2 * len(self.history) + place
        return {"number": number, "event_id": f"e{number}", "occurred_at": datetime.now(UTC), **self._who}
