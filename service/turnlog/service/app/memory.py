"""Gives agents their memory. It acts as the question's owner, so it has the same checks as any door."""

from collections.abc import Sequence

from turnlog.agents.caller import Caller
from turnlog.agents.memory.selection import spread, with_replies
from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.head import Head
from turnlog.events.domain.memory import Note
from turnlog.events.domain.model import Event, SummaryWritten
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.account import Account
from turnlog.service.app.backend import Backend

_CANDIDATES_PER_TURN = 4


class OwnersMemory:
    """The agents' `MemoryStore`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def _account(self, caller: Caller) -> Account:
        return Account(self._backend, caller.owner, caller.groups)

    async def head(self, caller: Caller) -> Head:
        return await self._account(caller).head(caller.conversation_id)

    async def turns(self, caller: Caller, head: Head, numbers: Sequence[int]) -> list[Interaction]:
        return await self._account(caller).screened(await self._backend.store.reader.interactions(head, numbers))

    async def turn(self, caller: Caller, interaction_id: str) -> Interaction | None:
        account = self._account(caller)
        try:
            return await account.logged_interaction(*await account.locate(interaction_id))
        except NotFound:
            return None

    async def summary(self, caller: Caller, head: Head) -> SummaryWritten | None:
        if head.memory.summary is None:
            return None
        (summary,) = await self._backend.store.reader.events(head.conversation_id, [head.memory.summary.number])
        assert isinstance(summary, SummaryWritten)
        return None if summary.sources and await self._backend.access.reason(summary.sources, caller) else summary

    async def recall(self, caller: Caller, query: str, count: int, *, before: int | None) -> list[Interaction]:
        account, here = self._account(caller), caller.conversation_id
        if before is None:
            found = await account.recall(query, max_results=_CANDIDATES_PER_TURN * count, exclude=here)
        else:
            found = await account.recall(query, max_results=count, conversation_id=here, before=before)
        following = {hit.interaction.interaction_id: hit.next for hit in found.items if hit.next}
        return with_replies(spread([hit.interaction for hit in found.items])[:count], following)

    async def notes(self, caller: Caller) -> list[Note]:
        return await self._account(caller).current_notes()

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
    ) -> Note:
        ids = [interaction_id(caller.conversation_id, number) for number in turns]
        return await self._account(caller).write_note(
            text, turns=ids, supersedes=supersedes, event_id=event_id, agent=agent, actor=agent, as_of=as_of
        )

    async def write(self, caller: Caller, event: Event) -> None:
        await self._account(caller).submit(event)
