"""Changing a conversation item by item, as agent frameworks do, while it still reads turn by turn."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Unpack

from turnlog.events.domain import blobs
from turnlog.events.domain import items as whole
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.head import Head
from turnlog.events.domain.items import Item
from turnlog.events.domain.limits import MAX_EVENT_BYTES
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.writes import WriteOptions, Writes, with_items

# Past these a turn goes on in a new interaction, so that none grows without bound, and taking an item out of one that
# needed no blob needs none either.
_LONGEST_TURN_BYTES = MAX_EVENT_BYTES - (64 << 10)
_MOST_REVISIONS = 200


class Items(Writes):
    """The use cases that add items to a conversation, and take them away."""

    async def add_items(self, conversation_id: str, items: Sequence[Item], **write: Unpack[WriteOptions]) -> Receipt:
        """All or none. Without a user's message among them, they carry on the last turn if that was recorded."""
        fields: dict[str, Any] = with_items({"conversation_id": conversation_id, **write}, items, response="response")
        if not (whole.has_role(items, "user") or self.is_visiting):
            with suppress(NotFound):
                head = await self.head(conversation_id)
                if number := await self._turn_to_continue(head, items, write.get("event_id")):
                    return await self._continue(head, number, fields, items, write)
        return await self.record(conversation_id, response=whole.replies_in(items), items=items, **write)

    async def replace_items(self, interaction_id: str, items: Sequence[Item], **write: Unpack[WriteOptions]) -> Receipt:
        """Its text is derived again. With no items left, it is retracted. The old ones stay in the log."""
        if not items:
            return await self.retract(interaction_id, **write)
        conversation_id, number = await self.locate(interaction_id)
        sources = (await self._unscreened(await self.head(conversation_id), number)).sources
        fields = with_items({"conversation_id": conversation_id, "interaction_number": number, **write}, items)
        fields["extensions"] |= {whole.INPUT_LABEL: whole.said_in(items)["input"]}
        amendment = self.build(m.InteractionAmended, response=whole.replies_in(items), **fields)
        return await self._write(amendment, drawn_from=sources)

    async def _turn_to_continue(self, head: Head, items: Sequence[Item], event_id: str | None) -> int | None:
        """A retry goes where its first try went."""
        if earlier := await self._stored(head, event_id):
            return earlier.interaction_number if isinstance(earlier, m.InteractionAmended) else None
        number = next(head.visible_before(), None)
        turn = await self._unscreened(head, number) if number else None
        return number if turn and _is_open(turn, items) and _has_room(turn, items) else None

    async def _continue(
        self, head: Head, number: int, fields: dict[str, Any], items: Sequence[Item], write: WriteOptions
    ) -> Receipt:
        """Only while it is the last: items must never land before those that another writer has added meanwhile."""
        is_ours = fields.get("expected_version") is None
        version = head.version if is_ours else fields["expected_version"]
        given = fields | {"response": fields["response"] or None, "expected_version": version}
        try:
            return await self.write(m.InteractionAmended, interaction_number=number, **given)
        except Conflict as error:
            if not (is_ours and error.code == "version_conflict"):
                raise
        return await self.record(head.conversation_id, items=items, **write)


def _is_open(turn: Interaction, added: Sequence[Item]) -> bool:
    """A new reply becomes the `response`. So it may take the place of words before a call, but not of another reply."""
    if turn.status != "recorded" or not turn.items or turn.sources:
        return False
    has_reply = whole.has_role(turn.items[-1:], "assistant") and not turn.items[-1].get("tool_calls")
    has_earlier_replies = turn.response != whole.said_in(turn.items)["response"]
    return not (whole.replies_in(added) and turn.response and (has_reply or has_earlier_replies))


def _has_room(turn: Interaction, added: Sequence[Item]) -> bool:
    size = _bytes_in(added)
    in_events = _bytes_in(turn.items) + (size if size <= MAX_EVENT_BYTES else 0)
    in_all = in_events + size + sum(map(blobs.size_of, turn.blobs))
    return turn.revision < _MOST_REVISIONS and in_events < _LONGEST_TURN_BYTES and in_all < blobs.MAX_BYTES_PER_EVENT


def _bytes_in(items: Sequence[Item]) -> int:
    """As an event holds them, with their text repeated in its fields."""
    return sum(len(text.encode()) for text in (*whole.label_for(items).values(), *map(whole.text_of, items)))
