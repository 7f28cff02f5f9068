"""People as an agent: the queue of conversations that wait for staff, and what staff do with one."""

import asyncio
import copy
from collections.abc import Awaitable, Sequence
from datetime import datetime
from typing import Self, TypeVar, Unpack

from pydantic import Field

from turnlog.events.domain import handoffs
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound, Refused, UnreadableLog, refusal_error
from turnlog.events.domain.head import Head
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.routes import HUMAN
from turnlog.events.domain.transcript import Interaction, begun_by
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.service.app.errors import after_commit
from turnlog.service.app.writes import WriteOptions, Writes

T = TypeVar("T")

_MESSAGES_SHOWN = 10
_CHARACTERS_SHOWN = 2000
_HEADS_AT_ONCE = 32


class WaitingMessage(m.Frozen):
    interaction_id: str
    number: int
    text: str = Field(description="Its beginning, if it is long.")
    time: datetime


class Ticket(m.Frozen):
    """A conversation as the queue shows it."""

    conversation_id: str
    owner: str
    name: str
    is_with_staff: bool
    claimed_by: str | None
    handed_by: str | None = Field(description="The agent that handed it over, if one did.")
    note: str = Field(description="What that agent, or whoever took it over, had to say.")
    waiting_since: datetime | None
    num_waiting: int
    waiting: list[WaitingMessage] = Field(description="The first few messages that await a reply.")


class HumanQueue(Writes):
    """The use cases of staff. A client with no owner names the person who acts as `actor`."""

    async def queue(self, *, held: bool = False, max_results: int = 50, next_token: str | None = None) -> Page[Ticket]:
        """The conversations in which a message waits for a person, longest wait first.

        With `held`, all that are assigned to people, whether or not anything waits, most recently active first.
        """
        self.require_staff()
        check_page_size(max_results)
        await self.backend.open()
        heads, next_token = await (self._held if held else self._waiting)(max_results, next_token)
        await self.record_listing("list queue", {head.conversation_id: head.owner for head in heads})
        tickets = await asyncio.gather(*(_unless_lost(self._ticket(head)) for head in heads))
        return Page(items=list(filter(None, tickets)), next_token=next_token)

    async def ticket(self, conversation_id: str) -> Ticket:
        _, head = await self._attend(conversation_id, "read queue", None)
        return await self._ticket(head)

    async def claim(
        self, conversation_id: str, *, force: bool = False, actor: str | None = None, **write: Unpack[WriteOptions]
    ) -> Receipt:
        """Take a conversation, from the queue or from an assistant. `force` takes it from a colleague too."""
        view, _ = await self._attend(conversation_id, "claim", actor)
        return await view._assign(conversation_id, agent=HUMAN, assignee=view.actor, force=force, **write)

    async def release(
        self, conversation_id: str, *, force: bool = False, actor: str | None = None, **write: Unpack[WriteOptions]
    ) -> Receipt:
        """Give up a claim. The conversation stays with people."""
        view, head = await self._attend(conversation_id, "release", actor)
        if not handoffs.is_with_people(head):
            raise Conflict("handed_off", "the conversation is not with people, so there is no claim to give up")
        return await view._assign(conversation_id, agent=HUMAN, force=force, **write)

    async def hand_back(
        self,
        conversation_id: str,
        agent: str = "",
        *,
        note: str = "",
        force: bool = False,
        actor: str | None = None,
        **write: Unpack[WriteOptions],
    ) -> Receipt:
        """Give a conversation, and the messages that wait in it, to an agent: by default, the last that had it."""
        view, _ = await self._attend(conversation_id, "hand back", actor)
        if agent == HUMAN:
            raise Refused("invalid_field", "agent must not be 'human'; to leave it to a colleague, release it")
        return await view._assign(conversation_id, agent=agent, note=note, force=force, **write)

    async def reply(
        self,
        conversation_id: str,
        text: str,
        *,
        through: int | None = None,
        actor: str | None = None,
        **write: Unpack[WriteOptions],
    ) -> Interaction:
        """Answer all the waiting messages, or those numbered up to `through`. If there are none, speak unprompted."""
        view, head = await self._attend(conversation_id, "reply", actor)
        if not (isinstance(text, str) and text.strip()):
            raise Refused("missing_field", "text is empty")
        said = {"conversation_id": conversation_id, "owner": head.owner, "actor": view.actor, "agent": HUMAN, **write}
        if earlier := await self._stored(head, write.get("event_id")):
            # A retry must be the same event, though what it answered no longer waits.
            asked = (earlier.question_id, earlier.question_number) if isinstance(earlier, m.Outcome) else None
        elif refusal := handoffs.unless_claimed(head, view.actor):
            raise refusal_error(*refusal)
        else:
            waiting = [each for each in handoffs.waiting_for_people(head) if through is None or each.number <= through]
            asked = (waiting[-1].event_id, waiting[-1].number) if waiting else None
        if asked:
            receipt = await view.write(m.QuestionAnswered, question_id=asked[0], text=text, **said)
        else:
            receipt = await view.write(m.InteractionRecorded, response=text, **said)
        with after_commit(receipt):
            return await view._unscreened(await view.head(conversation_id), asked[1] if asked else receipt.number)

    async def _attend(self, conversation_id: str, action: str, actor: str | None) -> tuple[Self, Head]:
        self.require_staff()
        if actor and self.owner is not None:
            raise Refused("forbidden", "only a client with no owner may say who acts")
        view = copy.copy(await self.reach(conversation_id, action))
        view.actor = actor or view.actor
        return view, await view.head(conversation_id)

    async def _assign(self, conversation_id: str, **fields: object) -> Receipt:
        return await self.write(m.ConversationAssigned, conversation_id=conversation_id, actor=self.actor, **fields)

    async def _waiting(self, size: int, token: str | None) -> tuple[list[Head], str | None]:
        """From the questions topic, so it needs no index."""
        after = tuple(read_token(token, "queue", int, str)) if token else (0, "")
        dispatches = [each for each in await self.backend.backlog.dispatches() if each.agent == HUMAN]
        places = sorted(place for each in dispatches if (place := (each.since_ms, each.conversation_id)) > after)
        found: list[tuple[tuple[int, str], Head]] = []
        for start in range(0, len(places), _HEADS_AT_ONCE):
            some = places[start : start + _HEADS_AT_ONCE]
            heads = await self._served_heads([name for _, name in some])
            found += [(at, head) for at in some if (head := heads.get(at[1])) and handoffs.waiting_for_people(head)]
            if len(found) > size:
                return [head for _, head in found[:size]], make_token("queue", *found[size - 1][0])
        return [head for _, head in found], None

    async def _held(self, size: int, token: str | None) -> tuple[list[Head], str | None]:
        queries, found = await self.backend.queries(), list[Head]()
        while True:
            page = await queries.conversations(None, size - len(found), token, assigned_agent=HUMAN)
            heads = await self._served_heads([each.conversation_id for each in page.items])
            found += filter(handoffs.is_with_people, heads.values())
            if (token := page.next_token) is None or len(found) == size:
                return found, token

    async def _served_heads(self, names: Sequence[str]) -> dict[str, Head]:
        heads = await asyncio.gather(*(_unless_lost(self.backend.store.reader.head(name)) for name in names))
        return {head.conversation_id: head for head in heads if head and self.serves(head)}

    async def _ticket(self, head: Head) -> Ticket:
        waiting, reader = handoffs.waiting_for_people(head), self.backend.store.reader
        assignment = head.assignment if head.assignment and head.assignment.agent == HUMAN else None
        # An agent's handoff comes straight before the assignment that it causes.
        handing = [assignment.number - 1, assignment.number] if assignment else []
        numbers = [each.number for each in waiting[:_MESSAGES_SHOWN]]
        view = copy.copy(self)
        view.owner = self.owner and head.owner
        events = await view.screened_events(await reader.events(head.conversation_id, [*handing, *numbers]))
        by_number = {event.number: event for event in events}
        handed_by, note = _handing(*map(by_number.__getitem__, handing)) if handing else (None, "")
        return Ticket(
            conversation_id=head.conversation_id,
            owner=head.owner,
            name=head.conversation().name,
            is_with_staff=handoffs.is_with_people(head),
            claimed_by=(assignment and assignment.assignee) or None,
            handed_by=handed_by,
            note=note,
            waiting_since=head.turn_began if waiting else None,
            num_waiting=len(waiting),
            waiting=[_shown(each) for each in events if isinstance(each, m.QuestionAsked) and each.number in numbers],
        )


async def _unless_lost(reading: Awaitable[T]) -> T | None:
    """A conversation that is deleted or damaged must not keep the rest of the queue from being shown."""
    try:
        return await reading
    except (NotFound, UnreadableLog):
        return None


def _handing(before: m.Event, assigned: m.Event) -> tuple[str | None, str]:
    if isinstance(before, m.QuestionHandedOff) and before.to == HUMAN:
        return before.agent, before.note
    return None, getattr(assigned, "note", "")


def _shown(asked: m.QuestionAsked) -> WaitingMessage:
    item = begun_by(asked)
    text = item.input[:_CHARACTERS_SHOWN]
    return WaitingMessage(interaction_id=item.interaction_id, number=item.number, text=text, time=item.time)
