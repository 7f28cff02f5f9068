"""/v1/queue: the conversations that are with people, for staff."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from turnlog.events.domain.model import Frozen
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.human_queue import Ticket
from turnlog.service.http.context import Body, Id, MaxResults, Staff, Write

router = APIRouter(prefix="/v1/queue", tags=["Queue"])


class Tickets(Frozen):
    tickets: list[Ticket]
    next_token: str | None


class Claim(Body):
    force: bool = Field(False, description="Even if a colleague has claimed it.")


class HandBack(Claim):
    agent: str = Field("", description="By default, the last agent that had the conversation.")
    note: str = Field("", description="For that agent, with the messages that still wait. Not shown to the customer.")


class StaffReply(Body):
    text: str
    through: int | None = Field(None, ge=0, description="Answer only the waiting messages up to this number.")


class Assigned(Frozen):
    conversation_id: str
    version: int
    notice: str | None = Field(None, description="For people: why its agent may not answer, if that is known.")

    @classmethod
    def of(cls, receipt: Receipt, notice: str = "") -> "Assigned":
        return cls(conversation_id=receipt.conversation_id, version=receipt.version, notice=notice or None)


@router.get("")
async def queue(
    user: Staff,
    held: Annotated[bool, Query(description="All that are assigned to people, even if nothing waits.")] = False,
    max_results: MaxResults = 50,
    next_token: str | None = None,
) -> Tickets:
    """The conversations in which a message waits for a person, longest wait first."""
    page = await user.account.queue(held=held, max_results=max_results, next_token=next_token)
    return Tickets(tickets=page.items, next_token=page.next_token)


@router.get("/{conversation_id}")
async def ticket(user: Staff, conversation_id: Id) -> Ticket:
    """Who has one conversation, and what waits in it."""
    return await user.account.ticket(conversation_id)


@router.post("/{conversation_id}/claim")
async def claim(user: Staff, conversation_id: Id, write: Write, body: Claim | None = None) -> Assigned:
    """Take a conversation, from the queue or from an assistant. Of two who try at once, one gets a 409."""
    return Assigned.of(await user.account.claim(conversation_id, **dict(body or {}), **write))


@router.post("/{conversation_id}/release")
async def release(user: Staff, conversation_id: Id, write: Write, body: Claim | None = None) -> Assigned:
    """Give up a claim. The conversation stays with people."""
    return Assigned.of(await user.account.release(conversation_id, **dict(body or {}), **write))


@router.post("/{conversation_id}/reply")
async def reply(user: Staff, conversation_id: Id, body: StaffReply, write: Write) -> Interaction:
    """Answer the waiting messages with one reply. If there are none, speak unprompted."""
    return await user.account.reply(conversation_id, body.text, through=body.through, **write)


@router.post("/{conversation_id}/hand-back")
async def hand_back(user: Staff, conversation_id: Id, write: Write, body: HandBack | None = None) -> Assigned:
    """Give the conversation, and the messages that wait in it, to an agent."""
    receipt = await user.account.hand_back(conversation_id, **dict(body or {}), **write)
    return Assigned.of(receipt, await user.account.notice(receipt))
