"""Changing a conversation item by item, as agent frameworks do, while it still reads turn by turn."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Unpack

from turnlog.events.domain import items as whole
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.head import Head
from turnlog.events.domain.items import Item
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.writes import WriteOptions, Writes, with_items

# Past these a turn goes on in a new interaction, so that none grows without bound.
_LONGEST_TURN_BYTES = 512 << 10
_MOST_REVISIONS = 200


class Items(Writes):
    """The use cases that add items to a conversation, and take them away."""

    async def add_items(self, conversation_id: str, items: Sequence[Item], **write: Unpack[WriteOptions]) -> Receipt:
        """All or none. Without a user's message among them, they carry on the last turn if that was recorded."""
        fields: dict[str, Any] = with_items({"conversation_id": conversation_id, **write}, items, response="response")
        if not (whole.has_role(items, "user") or self.is_visiting):
            with suppress(NotFound):
                head = await self.head(conversation_id)
                if number := await self._turn_to_continue(head, write.get("event_id")):
                    return await self._continue(head, number, fields, items, write)
        return await self.record(conversation_id, items=items, **write)

    async def replace_items(self, interaction_id: str, items: Sequence[Item], **write: Unpack[WriteOptions]) -> Receipt:
        """Its text is derived again. With no items left, it is retracted. The old ones stay in the log."""
        if not items:
            return await self.retract(interaction_id, **write)
        conversation_id, number = await self.locate(interaction_id)
        sources = (await self._unscreened(await self.head(conversation_id), number)).sources
        fields = with_items({"conversation_id": conversation_id, "interaction_number": number, **write}, items)
        said = whole.said_in(items)
        fields["extensions"] |= {whole.INPUT_LABEL: said["input"]}
        amendment = self.build(m.InteractionAmended, response=said["response"], **fields)
        return await self._write(amendment, drawn_from=sources)

    async def _turn_to_continue(self, head: Head, event_id: str | None) -> int | None:
        """A retry goes where its first try went."""
        if earlier := await self._stored(head, event_id):
            return earlier.interaction_number if isinstance(earlier, m.InteractionAmended) else None
        number = next(head.visible_before(), None)
        return number if number and _has_room(await self._unscreened(head, number)) else None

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


def _has_room(turn: Interaction) -> bool:
    is_open = turn.status == "recorded" and bool(turn.items) and not turn.sources and turn.revision < _MOST_REVISIONS
    return is_open and len(turn.model_dump_json(include={"items"})) < _LONGEST_TURN_BYTES
