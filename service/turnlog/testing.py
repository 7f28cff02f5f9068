"""Test an agent function with no servers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.contract import Agent, CannotAnswer, Question
from turnlog.events.domain import limits
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by

__all__ = ["Dialogue"]


class Dialogue:
    """One conversation with one agent, in memory.

    Each question gets one attempt. `CannotAnswer`, or an answer that the store would refuse, gives a failed
    interaction. Any other exception reaches the test.
    """

    def __init__(self, agent: Agent, *, owner: str = "local", groups: Sequence[str] = ()) -> None:
        self._agent = agent
        self._who: dict[str, Any] = {"conversation_id": "test", "owner": owner}
        self._groups = tuple(groups)
        self.history: list[Interaction] = []
        self.fragments: list[str] = []
        """What the agent streamed for the last question."""
        self.steps: list[m.StepRecorded] = []
        """What it recorded in the last question's journal."""

    def record(self, input: str, response: str) -> None:
        """Add an earlier turn, without calling the agent."""
        self.history.append(begun_by(m.InteractionRecorded(input=input, response=response, **self._next(2))))

    async def ask(self, text: str, **fields: Any) -> Interaction:
        """`fields` are those of `Question`, such as `prompt`, `attributes` and `options`."""
        asked = m.QuestionAsked(text=text, **fields, **self._next(2))
        journal = UnstoredJournal()
        self.fragments, self.steps = [], journal.steps
        ids: dict[str, Any] = {"question_id": asked.event_id, "attempt_id": "1"}
        question = Question(text=text, journal=journal, groups=self._groups, **ids, **self._who, **fields)
        outcome: m.Outcome
        try:
            answer = await Call(self.fragments.append).run(self._agent, question, list(self.history))
            limits.check(outcome := m.QuestionAnswered(**dict(answer), **ids, **self._next(3)))
            limits.check_size(len(outcome.model_dump_json().encode()))
        except (CannotAnswer, limits.Invalid) as error:
            code = error.code if isinstance(error, CannotAnswer) else "invalid_answer"
            outcome = m.QuestionFailed(code=code, reason=str(error), **ids, **self._next(3))
        self.history.append(changed_by(begun_by(asked), outcome))
        return self.history[-1]

    def _next(self, place: int) -> dict[str, Any]:
        number = 2 * len(self.history) + place
        return {"number": number, "event_id": f"e{number}", "occurred_at": datetime.now(UTC), **self._who}
