"""Storing a batch of items once, for a client that may resend it with no idempotency key."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.items import Item
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.service.app.account import Account
from turnlog.service.app.errors import FieldRefused, after_commit
from turnlog.service.app.resends import NameTaken, Resends, Sending


async def create(
    account: Account, resends: Resends, sending: Sending, items: Sequence[Item], metadata: Mapping[str, str] | None
) -> Receipt:
    """A retry is never given the conversation of a like request, which may have been for another of the app's users.

    So where there may be one, it is refused. An empty conversation stores nothing, and is simply made again.
    """
    if items and account.is_customer:
        raise FieldRefused("forbidden", "a customer may not set items", "items")

    async def write(name: str, is_own: bool) -> Receipt:
        try:
            receipt = await account.create(name, attributes=metadata or None, event_id=name)
        except NotFound:
            if is_own:
                raise
            raise NameTaken from None
        if receipt.status == "duplicate" and not sending.key:
            advice = "send it anew, or with an Idempotency-Key"
            raise (
                Conflict("maybe_created", f"this retry's first try may have made {name}; {advice}")
                if is_own
                else NameTaken
            )
        if items:
            with after_commit(receipt):
                await account.record(name, items=items, event_id=f"{name}-items")
        return receipt

    return await resends.once(
        account, sending if items or metadata else replace(sending, digest=""), lambda name: [name], write
    )


async def add(
    account: Account, resends: Resends, sending: Sending, conversation_id: str, items: Sequence[Item]
) -> Receipt:
    async def write(name: str, is_own: bool) -> Receipt:
        receipt = await account.add_items(conversation_id, items, event_id=name)
        if receipt.status == "duplicate" and not is_own:
            raise NameTaken
        return receipt

    return await resends.once(account, sending, lambda _: [conversation_id], write)


async def turn_after(account: Account, added: Receipt) -> Interaction:
    """The turn as that batch left it, whole. It has no sources, so there is nothing to screen."""
    head, reader = await account.head(added.conversation_id), account.backend.store.reader
    (event,) = await reader.events(head.conversation_id, [added.number])
    number = event.interaction_number if isinstance(event, m.InteractionAmended) else added.number
    found: dict[int, Interaction] = {}
    for each in await reader.events_about(head.conversation_id, number):
        if each.number <= added.number:
            apply(found, each)
    return (await account.whole([found[number]]))[0]
