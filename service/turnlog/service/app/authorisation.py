"""Whose conversations a use case may reach, and what of them it may show."""

from collections.abc import Sequence

from turnlog.agents.caller import Caller
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.names import slug, split_interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.logs import existing
from turnlog.service.app.backend import Backend


class Authorisation:
    """Who an `Account` acts for, and the checks that every use case makes on their behalf.

    With an `owner`, it reaches only that owner's conversations, and answers drawn from documents that they may not
    read are withheld. With none, it reaches everything.
    """

    def __init__(
        self, backend: Backend, owner: str | None = None, groups: Sequence[str] = (), *, operator: bool = False
    ) -> None:
        if owner == "":
            raise Refused("missing_field", "owner is empty")
        self.backend = backend
        self.owner = owner
        self.groups = (groups,) if isinstance(groups, str) else tuple(groups)
        self.is_operator = operator or owner is None

    @property
    def reader(self) -> Caller:
        """For the documents' lists of readers."""
        return Caller(owner=self.owner or self.backend.settings.default_owner, groups=self.groups)

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Refused("forbidden", "this needs an operator's key: turnlog keys create NAME --operator")

    async def require_conversation(self, conversation_id: str) -> None:
        store = await self.backend.open()
        self.require_owner(existing(await store.catalog.find(conversation_id)).owner)

    def require_owner(self, owner: str) -> None:
        if self.owner not in (None, owner):
            raise NotFound("not_owner", "the conversation belongs to another owner")

    async def _log(self, conversation_id: str) -> list[m.Event]:
        store = await self.backend.open()
        self.require_owner(existing(await store.catalog.find(conversation_id)).owner)
        return await store.logs.read(conversation_id)

    async def locate(self, interaction_id: str) -> tuple[str, int]:
        """Its conversation and number. Only the indices can undo the hash of an id that is not plain."""
        if (parts := split_interaction_id(interaction_id)) is None:
            raise NotFound("not_found", "there is no such interaction")
        if slug(parts[0]) == parts[0]:
            return parts
        found = await (await self.backend.queries()).interaction(interaction_id, self.owner)
        return found.conversation_id, found.number

    async def screened(self, items: Sequence[Interaction]) -> list[Interaction]:
        if self.owner is None or not any(item.sources for item in items):
            return list(items)
        return await self.backend.access.screen(items, self.reader)

    async def screened_events(self, events: Sequence[m.Event]) -> list[m.Event]:
        if events:
            self.require_owner(events[0].owner)
        if self.owner is None:
            return list(events)
        drawn_from = [getattr(event, "sources", ()) for event in events]
        amendments = {at: e for at, e in enumerate(events) if isinstance(e, m.InteractionAmended) and e.response}
        if amendments:
            sources = await self._sources_by_interaction(events[0].conversation_id)
            for at, amendment in amendments.items():
                drawn_from[at] = sources.get(amendment.interaction_number, ())
        if not any(drawn_from):
            return list(events)
        return await self.backend.access.screen_events(events, self.reader, drawn_from)

    async def _sources_by_interaction(self, conversation_id: str) -> dict[int, tuple[m.Source, ...]]:
        try:
            log = await self._log(conversation_id)
        except NotFound:
            return {}
        drawn = (e for e in log if isinstance(e, m.QuestionAnswered | m.QuestionCancelled | m.InteractionRecorded))
        return {getattr(event, "question_number", event.number): event.sources for event in drawn}
