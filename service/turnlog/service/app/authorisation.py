"""Who the client acts for, and what follows from that."""

import copy
import uuid
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from turnlog.agents.retrieval.readers import Caller
from turnlog.events.domain import limits, submissions
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.names import slug, split_interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.logs import existing
from turnlog.service.app.backend import Backend
from turnlog.service.settings import load_settings

S = TypeVar("S", bound=m.Submission)


class Base:
    def __init__(self, *, owner: str | None = None, groups: Sequence[str] = (), **settings: Any) -> None:
        """`settings` override TURNLOG_* variables and turnlog.toml, such as `kafka="host:9092"`.

        With an `owner`, the client sees only that owner's conversations. Without, it sees all, and the
        conversations that it begins belong to the default owner.
        """
        self._backend = Backend(load_settings(**settings))
        self._act_for(owner, groups)

    @classmethod
    def _on(cls, backend: Backend) -> Self:
        self = cls.__new__(cls)
        self._backend = backend
        self._act_for(None, ())
        return self

    def _act_for(self, owner: str | None, groups: Sequence[str]) -> None:
        if owner == "":
            raise Refused("missing_field", "owner is empty")
        self._owner, self._groups = owner, (groups,) if isinstance(groups, str) else tuple(groups)

    def as_user(self, owner: str, groups: Sequence[str] = ()) -> Self:
        """A view for one owner, on the same connections. Closing either closes both."""
        view = copy.copy(self)
        view._act_for(owner or "", groups)
        return view

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _build(self, kind: type[S], **fields: Any) -> S:
        given = {"event_id": uuid.uuid4().hex, "owner": self._owner or ""}
        given |= {name: value for name, value in fields.items() if value is not None}
        try:
            return submissions.validated(kind, given)
        except limits.Invalid as error:
            raise Refused(error.code, error.reason) from None

    def _require_owner(self, owner: str) -> None:
        if self._owner not in (None, owner):
            raise NotFound("not_owner", "the conversation belongs to another owner")

    async def _log(self, conversation_id: str) -> list[m.Event]:
        store = await self._backend.open()
        self._require_owner(existing(await store.catalog.find(conversation_id)).owner)
        return await store.logs.read(conversation_id)

    async def _locate(self, interaction_id: str) -> tuple[str, int]:
        """Its conversation and number. Only the indices can undo the hash of an id that is not plain."""
        if (parts := split_interaction_id(interaction_id)) is None:
            raise NotFound("not_found", "there is no such interaction")
        if slug(parts[0]) == parts[0]:
            return parts
        found = await (await self._backend.queries()).interaction(interaction_id, self._owner)
        return found.conversation_id, found.number

    async def _screened(self, items: Sequence[Interaction]) -> list[Interaction]:
        if self._owner is None or not any(item.sources for item in items):
            return list(items)
        return await self._backend.access.screen(items, Caller(self._owner, self._groups))

    async def _screened_events(self, events: Sequence[m.Event]) -> list[m.Event]:
        if events:
            self._require_owner(events[0].owner)
        if self._owner is None:
            return list(events)
        drawn_from = [getattr(event, "sources", ()) for event in events]
        amendments = {at: e for at, e in enumerate(events) if isinstance(e, m.InteractionAmended) and e.response}
        if amendments:
            sources = await self._sources_by_interaction(events[0].conversation_id)
            for at, amendment in amendments.items():
                drawn_from[at] = sources.get(amendment.interaction_number, ())
        if not any(drawn_from):
            return list(events)
        return await self._backend.access.screen_events(events, Caller(self._owner, self._groups), drawn_from)

    async def _sources_by_interaction(self, conversation_id: str) -> dict[int, tuple[m.Source, ...]]:
        try:
            log = await self._log(conversation_id)
        except NotFound:
            return {}
        drawn = (e for e in log if isinstance(e, m.QuestionAnswered | m.QuestionCancelled | m.InteractionRecorded))
        return {getattr(event, "question_number", event.number): event.sources for event in drawn}
