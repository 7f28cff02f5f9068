"""Finding and paging a conversation's items, at a cost set by the page and not by the conversation's length."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.items import Item
from turnlog.events.domain.model import Attachment
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app import responses
from turnlog.service.app.account import Account
from turnlog.service.app.attachments import Allowance, without_files
from turnlog.service.app.errors import FieldRefused
from turnlog.service.compat.openai import items
from turnlog.service.compat.openai.inputs import is_reference
from turnlog.service.compat.openai.objects import Object, page_object

_PAGE_CHARACTERS = 8 << 20
_MOST_REFERENCES = 1000
# A response's items join its conversation when it ends, unless it fails.
_UNLISTED = ("pending", "failed")


class Found(NamedTuple):
    turn: Interaction
    """Whole."""
    item: Item


async def items_of(account: Account, turn: Interaction) -> list[Item]:
    """Of a turn that is whole, with its files and its approval."""
    files: list[Attachment] = [
        await account.download(turn.conversation_id, each.attachment_id) if each.attachment_id else each
        for each in turn.attachments
    ]
    calls = await responses.calls_of(account, turn)
    return [*items.shown(turn, files), *items.approval_requests(turn, calls), *items.approval_responses(turn, calls)]


async def _listed(
    account: Account, conversation_id: str, first: int | None, order: str, ids: Sequence[str] = ()
) -> AsyncGenerator[Found]:
    """With `ids`, only the items of turns that have one of them, and the others' files are not read."""
    async with aclosing(account.turns_from(conversation_id, first, newest_first=order == "desc")) as turns:
        async for turn in turns:
            if turn.status in _UNLISTED or (ids and not await _holds(account, turn, ids)):
                continue
            (filled,) = await account.whole([turn])
            listed = await items_of(account, filled)
            for item in reversed(listed) if order == "desc" else listed:
                yield Found(filled, item)


async def _holds(account: Account, turn: Interaction, ids: Sequence[str]) -> bool:
    (words,) = await account.whole([without_files(turn)])
    return any(item["id"] in ids for item in await items_of(account, words))


async def find(account: Account, conversation_id: str, item_id: str, hint: int | None = None) -> Found:
    """`hint` is the number of a turn that may hold it. An id that came with its item takes a search without one."""
    place = items.place_of(item_id)
    wanted = (item_id, place.item_id if place else item_id)
    for number in (*filter(None, (hint, place and place.number)), None):
        async with aclosing(_listed(account, conversation_id, number, "desc", () if number else wanted)) as listed:
            async for found in listed:
                if number not in (None, found.turn.number):
                    break
                if found.item["id"] in wanted:
                    return found
    raise NotFound("not_found", "there is no such item")


async def page(
    account: Account, conversation_id: str, after: Found | None, limit: int, order: str
) -> tuple[list[Found], bool]:
    """The items, fewer than `limit` if they are large, and whether there are more."""
    taken, size, is_past = list[Found](), 0, after is None
    async with aclosing(_listed(account, conversation_id, after.turn.number if after else None, order)) as listed:
        async for found in listed:
            if after and not is_past and found.turn.number == after.turn.number:
                is_past = found.item["id"] == after.item["id"]
            elif len(taken) == limit or size > _PAGE_CHARACTERS:
                return taken, True
            else:
                taken.append(found)
                size += len(str(found.item))
    return taken, False


def page_of(listed: Sequence[Item], after: str | None, limit: int, order: str) -> Object:
    """For items that are all at hand."""
    ordered = list(reversed(listed) if order == "desc" else listed)
    names = [item["id"] for item in ordered]
    if after is not None and after not in names:
        raise NotFound("not_found", "there is no such item")
    start = 0 if after is None else names.index(after) + 1
    return page_object(ordered[start : start + limit], has_more=start + limit < len(ordered))


async def resolved(account: Account, given: Sequence[Item], name: str) -> list[Item]:
    """With the item itself in place of each reference to one."""
    found, known = [], dict[str, list[Item]]()
    turns, copies = Allowance(f"the turns that {name} refers to"), Allowance(f"the items that {name} refers to")
    for position, item in enumerate(given):
        if not is_reference(item):
            found.append(item)
            continue
        place = items.place_of(item.get("id"))
        if place and place.interaction_id not in known and len(known) < _MOST_REFERENCES:
            known[place.interaction_id] = await _items_if_there(account, place.interaction_id, turns)
        same = [each for each in known.get(place.interaction_id, ()) if each["id"] == place.item_id] if place else []
        if not same:
            raise FieldRefused(
                "item_not_found", f"{name}[{position}] refers to no stored item", f"{name}[{position}].id"
            )
        copies.spend(len(str(same[0])))
        found.append(same[0])
    return found


async def _items_if_there(account: Account, interaction_id: str, allowance: Allowance) -> list[Item]:
    try:
        stored = await account.logged_interaction(*await account.locate(interaction_id))
        turn = await account.gathered(stored, allowance)
    except NotFound:
        return []
    return await items_of(account, turn)
