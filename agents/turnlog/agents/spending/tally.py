"""The model calls of the turn that is running, however it ends."""

from collections.abc import Mapping
from contextvars import ContextVar

from turnlog.events.domain.usage import Spend, reported


class Tally:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.spends: list[Spend] = []

    def add(self, model: str, usage: Mapping[str, int]) -> None:
        self.spends += reported(self._agent, model, usage)


current_tally: ContextVar[Tally | None] = ContextVar("current_tally", default=None)
