"""All that memory asks of the store. Each call reaches only the caller's conversations, and what they may read."""

from collections.abc import Sequence
from typing import Protocol

from turnlog.agents.caller import Caller
from turnlog.events.domain.head import Head
from turnlog.events.domain.memory import Note
from turnlog.events.domain.model import Event, SummaryWritten
from turnlog.events.domain.transcript import Interaction


class MemoryStore(Protocol):
    async def head(self, caller: Caller) -> Head:
        """Of the caller's conversation."""

    async def turns(self, caller: Caller, head: Head, numbers: Sequence[int]) -> list[Interaction]:
        """Those that are visible, in order."""

    async def turn(self, caller: Caller, interaction_id: str) -> Interaction | None: ...

    async def summary(self, caller: Caller, head: Head) -> SummaryWritten | None:
        """The one in use, unless it is withheld."""

    async def recall(self, caller: Caller, query: str, count: int, *, before: int | None) -> list[Interaction]:
        """Best first: from the caller's conversation `before` a number, or with None from their other ones."""

    async def notes(self, caller: Caller) -> list[Note]:
        """Those that are neither superseded nor withheld, newest first."""

    async def add_note(
        self,
        caller: Caller,
        text: str,
        turns: Sequence[int],
        *,
        supersedes: str | None,
        agent: str,
        event_id: str,
        as_of: int | None = None,
    ) -> Note: ...

    async def write(self, caller: Caller, event: Event) -> None: ...
