"""/openai/v1/conversations, and their items."""

from contextlib import suppress
from typing import Annotated

from fastapi import Query
from starlette.responses import Response as Reply

from turnlog.events.domain.errors import Conflict, Refused
from turnlog.events.domain.items import Item
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Conversation
from turnlog.service.app import item_batches
from turnlog.service.app.errors import after_commit
from turnlog.service.compat.openai import items, listings
from turnlog.service.compat.openai.door import new_router, reply, sending_of, state_of
from turnlog.service.compat.openai.inputs import check_items
from turnlog.service.compat.openai.objects import metadata_of, page_object
from turnlog.service.compat.openai.parameters import NewItems, NewMetadata, NewOpenAIConversation, Order
from turnlog.service.http.context import Anyone, Context, Id, User

router = new_router()

Limit = Annotated[int, Query(ge=1, le=100)]
Include = Annotated[list[str] | None, Query(alias="include[]", description="Ignored: an item is always whole.")]
_MOST_CONFLICTS = 5


def _conversation(found: Conversation) -> Reply:
    about = {"created_at": int(found.create_time.timestamp()), "metadata": metadata_of(found.attributes)}
    return reply({"id": found.conversation_id, "object": "conversation", **about})


async def _after(user: Context, receipt: Receipt) -> Reply:
    with after_commit(receipt):
        return _conversation(await user.account.logged_conversation(receipt.conversation_id))


async def _checked(user: Context, given: list[Item]) -> list[Item]:
    found = await listings.resolved(user.account, given, "items")
    check_items(found, "items")
    return found


async def require_conversation(user: Context, conversation_id: str) -> None:
    """Unlike under /v1, a write does not create the conversation that it names."""
    if conversation_id not in (known := state_of(user).conversations):
        await user.account.require_conversation(conversation_id)
        known.put(conversation_id, True)


@router.post("/conversations")
async def create_openai_conversation(user: Anyone, body: NewOpenAIConversation | None = None) -> Reply:
    body, state = body or NewOpenAIConversation(), state_of(user)
    given = await _checked(user, body.items or [])
    receipt = await item_batches.create(user.account, state.resends, sending_of(user), given, body.metadata)
    state.conversations.put(receipt.conversation_id, True)
    return await _after(user, receipt)


@router.get("/conversations/{conversation_id}")
async def get_openai_conversation(user: Anyone, conversation_id: Id) -> Reply:
    return _conversation(await user.account.logged_conversation(conversation_id))


@router.post("/conversations/{conversation_id}")
async def update_openai_conversation(user: User, conversation_id: Id, body: NewMetadata) -> Reply:
    """The metadata takes the place of the conversation's attributes that are text."""
    present = await user.account.logged_conversation(conversation_id)
    change = dict.fromkeys(metadata_of(present.attributes)) | (body.metadata or {})
    if (body.metadata or {}) == metadata_of(present.attributes):
        return _conversation(present)
    return await _after(user, await user.account.update(conversation_id, attributes=change))


@router.delete("/conversations/{conversation_id}")
async def delete_openai_conversation(user: Anyone, conversation_id: Id) -> Reply:
    """Erase it for good. Its forks stay, and `forks` names them if there are any."""
    if not sending_of(user).retries:
        await user.account.require_conversation(conversation_id)
    forks = (await user.account.delete(conversation_id)).forks
    deleted = {"id": conversation_id, "object": "conversation.deleted", "deleted": True}
    return reply(deleted | {"forks": forks} if forks else deleted)


@router.post("/conversations/{conversation_id}/items")
async def add_openai_items(user: User, conversation_id: Id, body: NewItems, include: Include = None) -> Reply:
    """All or none."""
    await require_conversation(user, conversation_id)
    account, given = user.account, await _checked(user, body.items)
    receipt = await item_batches.add(account, state_of(user).resends, sending_of(user), conversation_id, given)
    with after_commit(receipt):
        added = items.shown(await item_batches.turn_after(account, receipt))[-len(given) :]
    return reply(page_object(added, has_more=False))


@router.get("/conversations/{conversation_id}/items")
async def list_items(
    user: Anyone,
    conversation_id: Id,
    after: str | None = None,
    limit: Limit = 20,
    order: Order = "desc",
    include: Include = None,
) -> Reply:
    ends, start = state_of(user).page_ends, None
    if after is not None:
        start = await listings.find(user.account, conversation_id, after, ends.get((conversation_id, after)))
    found, has_more = await listings.page(user.account, conversation_id, start, limit, order)
    if found and len(last := found[-1].item["id"]) <= 256:
        ends.put((conversation_id, last), found[-1].turn.number)
    return reply(page_object([each.item for each in found], has_more=has_more))


@router.get("/conversations/{conversation_id}/items/{item_id}")
async def get_item(user: Anyone, conversation_id: Id, item_id: Id, include: Include = None) -> Reply:
    return reply((await listings.find(user.account, conversation_id, item_id)).item)


@router.delete("/conversations/{conversation_id}/items/{item_id}")
async def delete_item(user: User, conversation_id: Id, item_id: Id) -> Reply:
    """Hide it. It stays in the log until the conversation is deleted."""
    account = user.account
    for _ in range(_MOST_CONFLICTS):
        version = (await account.head(conversation_id)).version
        turn, item = await listings.find(account, conversation_id, item_id)
        stored = items.identified(turn)
        if len(kept := [each for each in stored if each["id"] != item["id"]]) == len(stored) or turn.withheld:
            reason = "an approval, or a turn whose answer is withheld, cannot be deleted in part"
            raise Refused("invalid_field", f"{reason}; delete the response {items.response_id(turn)}")
        # Another writer may be changing the same turn.
        with suppress(Conflict):
            return await _after(user, await account.replace_items(turn.interaction_id, kept, expected_version=version))
    raise Conflict("busy", "the conversation keeps changing; try again")
