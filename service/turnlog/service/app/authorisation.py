"""Whose conversations a use case may reach, and what of them it may show."""

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from turnlog.agents.caller import Caller
from turnlog.events.domain import memory_rules
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused, not_owner
from turnlog.events.domain.head import Head
from turnlog.events.domain.index import Kind
from turnlog.events.domain.items import ITEMS_LABEL
from turnlog.events.domain.memory import without_text
from turnlog.events.domain.names import slug, split_interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.accesses import StaffAccess
from turnlog.events.log.entry import DELETED
from turnlog.service.app import customers
from turnlog.service.app.backend import Backend
from turnlog.service.app.rights import EVERYONE, Role, is_served

_LISTING_RECORDED_SECONDS = 900


def unmetered(_size: int) -> None:
    pass


class Authorisation:
    """Who an `Account` acts for, and the checks that every use case makes on their behalf.

    With an `owner`, it reaches only that owner's conversations, and answers drawn from documents that they may not
    read are withheld. With none, it reaches everything. Staff reach another owner's only through `reach`.
    """

    def __init__(
        self,
        backend: Backend,
        owner: str | None = None,
        groups: Sequence[str] = (),
        *,
        operator: bool = False,
        role: Role = "user",
        serves: Sequence[str] = (),
    ) -> None:
        if owner == "":
            raise Refused("missing_field", "owner is empty")
        self.backend = backend
        self.owner = owner
        self.groups = (groups,) if isinstance(groups, str) else tuple(groups)
        self.is_operator = operator or owner is None
        self.actor = owner or backend.settings.default_owner
        """Who acts. It differs from `owner` once staff have reached another's conversation."""
        self.is_customer = role == "customer"
        self.is_staff = role == "staff" or owner is None
        self._serves = (EVERYONE,) if owner is None else tuple(serves) if self.is_staff else ()
        self._serves_others = owner is not None and bool(self._serves)
        self.before_loading: Callable[[int], None] = unmetered
        """Told how many bytes are about to be read into memory. A door sets it, and may refuse by raising."""

    @property
    def is_visiting(self) -> bool:
        """Whether this is staff, in another owner's conversation."""
        return self.owner not in (None, self.actor)

    @property
    def reader(self) -> Caller:
        """For the documents' lists of readers."""
        return Caller(owner=self.actor, groups=self.groups)

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Refused("forbidden", "this needs an operator's key: turnlog keys create NAME --operator")

    def require_staff(self) -> None:
        if not self.is_staff:
            raise Refused("forbidden", "this needs a staff key: turnlog keys create NAME --role staff")

    def serves(self, head: Head) -> bool:
        """Whether `reach` would let the caller into this conversation. For listings, which call `record_listing`."""
        return head.owner == self.actor or is_served(self._serves, head.groups)

    async def reach(self, conversation_id: str, action: str) -> Self:
        """The account with which to do `action` in this conversation.

        For staff in a conversation of an owner whom they serve, it is a view for that owner, and the access is
        recorded first. For anyone else it is this account, with its usual checks.
        """
        if (owner := await self._served_owner(conversation_id)) is None:
            return self
        await self.record_access(action, {conversation_id: owner})
        view = copy.copy(self)
        view.owner = owner
        return view

    async def reach_interaction(self, interaction_id: str, action: str) -> Self:
        """`reach`, for the conversation that holds this interaction."""
        if not self._serves_others:
            return self
        conversation_id, _ = await self.locate(interaction_id)
        return await self.reach(conversation_id, action)

    async def record_access(self, action: str, owners: dict[str, str]) -> None:
        """Note that staff are shown these conversations, given as their owners by id. The caller's own are left out."""
        if self.owner is not None:
            now = datetime.now(UTC)
            await (await self.backend.open()).accesses.record(
                StaffAccess(time=now, staff=self.actor, action=action, owner=owner, conversation_id=conversation_id)
                for conversation_id, owner in owners.items()
                if owner != self.actor
            )

    async def record_listing(self, action: str, owners: dict[str, str]) -> None:
        """The console lists every few seconds, so a conversation that stays in a list is recorded less often."""
        if not self._serves_others:
            return
        recorded, period = self.backend.listings_recorded, time.monotonic() // _LISTING_RECORDED_SECONDS
        new = {name: owner for name, owner in owners.items() if recorded.get((self.actor, action, name)) != period}
        await self.record_access(action, new)
        for name in new:
            recorded.put((self.actor, action, name), period)

    async def _served_owner(self, conversation_id: str) -> str | None:
        """The conversation's owner, if that is someone else whom the caller serves."""
        if not self._serves_others:
            return None
        store = await self.backend.open()
        entry = await store.catalog.find(conversation_id)
        if entry is None or entry.owner == self.owner or entry.state == DELETED:
            return None
        return entry.owner if EVERYONE in self._serves or self.serves(await store.reader.head_of(entry)) else None

    async def _refuse_if_served(self, conversation_id: str) -> None:
        """Staff can see the conversation, so they are not told that it does not exist."""
        if await self._served_owner(conversation_id):
            raise Refused("forbidden", "staff read and answer another owner's conversation, and may not do this there")

    async def require_conversation(self, conversation_id: str) -> None:
        store = await self.backend.open()
        self.require_owner((await store.reader.entry(conversation_id)).owner)

    def require_owner(self, owner: str) -> None:
        if self.owner not in (None, owner):
            raise not_owner()

    async def head(self, conversation_id: str) -> Head:
        reader = (await self.backend.open()).reader
        entry = await reader.entry(conversation_id)
        self.require_owner(entry.owner)
        return await reader.head_of(entry)

    async def locate(self, interaction_id: str) -> tuple[str, int]:
        """Its conversation and number. The catalog undoes the hash of an id that is not plain."""
        if parts := split_interaction_id(interaction_id):
            name, number = parts
            if slug(name) == name:
                return name, number
            if entry := await (await self.backend.open()).catalog.find_slug(name):
                if not await self._served_owner(entry.conversation_id):
                    self.require_owner(entry.owner)
                return entry.conversation_id, number
        raise NotFound("not_found", "there is no such interaction")

    async def screened(self, items: Sequence[Interaction]) -> list[Interaction]:
        if self.owner is not None and any(item.sources for item in items):
            items = await self.backend.access.screen(items, self.reader)
        return list(map(customers.shown_interaction, items) if self.is_customer else items)

    async def screened_events(self, events: Sequence[m.Event]) -> list[m.Event]:
        if events:
            self.require_owner(events[0].owner)
            await self._require_still_served(events)
            events = await self._without_erased_notes(events)
        if self.owner is None:
            return list(events)
        drawn_from = [getattr(event, "sources", ()) for event in events]
        amended: dict[int, tuple[m.Source, ...]] = {}
        for place, event in enumerate(events):
            # A new response may quote what the first one drew on.
            if isinstance(event, m.InteractionAmended) and (event.response or ITEMS_LABEL in event.extensions):
                if (number := event.interaction_number) not in amended:
                    amended[number] = await self._sources_of(event.conversation_id, number)
                drawn_from[place] = amended[number]
        if not any(drawn_from):
            return list(events)
        return await self.backend.access.screen_events(events, self.reader, drawn_from)

    async def _without_erased_notes(self, events: Sequence[m.Event]) -> Sequence[m.Event]:
        """Staff are shown no note's text at all, since notes are their owner's alone."""
        if not (hidden := {event.number for event in events if isinstance(event, m.NoteWritten)}):
            return events
        if not self.is_visiting:
            with suppress(NotFound):
                head = await self.backend.store.reader.head(events[0].conversation_id)
                hidden = {number for number in hidden if memory_rules.is_erased(head, number)}
        return [without_text(e) if isinstance(e, m.NoteWritten) and e.number in hidden else e for e in events]

    async def _require_still_served(self, events: Sequence[m.Event]) -> None:
        """A question can move its conversation to other groups while staff follow it."""
        asked = (event for event in events if isinstance(event, m.QuestionAsked))
        may_have_moved = self.is_visiting and any(not is_served(self._serves, each.groups) for each in asked)
        if may_have_moved and not self.serves(await self.backend.store.reader.head(events[0].conversation_id)):
            raise not_owner()

    async def _sources_of(self, conversation_id: str, number: int) -> tuple[m.Source, ...]:
        """Those of an interaction's first response, even if it is hidden since."""
        reader = self.backend.store.reader
        try:
            head = await reader.head(conversation_id)
            # Its outcome comes before any amendment, though requests to cancel may come before that.
            for each in (number, *head.events.about(Kind.CHANGE, {number})):
                (event,) = await reader.events(conversation_id, [each])
                if isinstance(event, m.Outcome | m.InteractionRecorded):
                    return getattr(event, "sources", ())
        except NotFound:
            pass
        return ()
