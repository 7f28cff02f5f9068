"""The `echo` agent, for trying out the plumbing."""

from collections.abc import Sequence

from turnlog.agents.contract import Question
from turnlog.events.domain.transcript import Interaction


async def echo(question: Question, history: Sequence[Interaction]) -> str:
    return question.text


# It reads none of them. It asks for as many as the other built-in agents, so that it tries the same plumbing.
echo.window = 10  # type: ignore[attr-defined]
