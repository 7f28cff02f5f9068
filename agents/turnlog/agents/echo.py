"""The `echo` agent, for trying out the plumbing."""

from collections.abc import Sequence

from turnlog.agents.contract import Question
from turnlog.events.domain.transcript import Interaction


async def echo(question: Question, history: Sequence[Interaction]) -> str:
    return question.text
