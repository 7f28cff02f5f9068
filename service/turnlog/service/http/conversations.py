"""/v1: conversations, their interactions and their logs."""

import hashlib
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic import Field

from turnlog.events.domain import codec
from turnlog.events.domain.model import Frozen, Json
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Conversation, Interaction, transcribe
from turnlog.service.app.writes import Deletion
from turnlog.service.http.context import Body, Context, Id, MaxResults, User, Write

router = APIRouter(prefix="/v1", tags=["Conversations"])
Number = Annotated[int | None, Query(ge=0, lt=1 << 62)]


class NewConversation(Body):
    name: str = ""
    conversation_id: str | None = Field(None, description="By default, a random one.")
    attributes: Json = None


class ConversationChange(Body):
    name: str | None = None
    attributes: Json = Field(None, description="An object is merged by key.")


class NewFork(Body):
    conversation_id: str | None = Field(None, description="The fork's. By default, a random one.")
    through: int | None = Field(None, ge=0, lt=1 << 62, description="Copy only the interactions up to this number.")
    name: str = ""


class NewInteraction(Body):
    input: str = ""
    prompt: str = ""
    response: str = ""
    agent: str = ""
    attributes: Json = None


class InteractionChange(Body):
    response: str | None = None
    attributes: Json = Field(None, description="An object is merged by key.")


class Stored(Frozen):
    interaction_id: str
    conversation_id: str
    event_id: str
    number: int
    version: int = Field(description="The conversation's, afterwards.")

    @classmethod
    def of(cls, receipt: Receipt) -> "Stored":
        return cls(**{name: getattr(receipt, name) for name in cls.model_fields})


class Conversations(Frozen):
    conversations: list[Conversation]
    next_token: str | None


class Interactions(Frozen):
    metadata: Conversation
    interactions: list[Interaction]
    next_token: str | None


class Events(Frozen):
    events: list[dict[str, Any]]
    next_token: str | None


def _tagged(conversation: Conversation, response: Response) -> Conversation:
    response.headers["ETag"] = f'"{conversation.version}"'
    return conversation


async def _after(receipt: Receipt, user: Context, response: Response) -> Conversation:
    """From the log, so that a write succeeds while OpenSearch is down."""
    conversation = transcribe(await user.client._log(receipt.conversation_id)).conversation
    assert conversation
    response.headers["Location"] = f"/v1/conversations/{quote(receipt.conversation_id, safe='')}"
    return _tagged(conversation, response)


@router.post("/conversations", status_code=201)
async def create_conversation(
    user: User, write: Write, response: Response, body: NewConversation | None = None
) -> Conversation:
    """Optional: a first question or interaction creates its conversation too."""
    return await _after(await user.client.create(**dict(body or {}), **write), user, response)


@router.get("/conversations")
async def list_conversations(user: User, max_results: MaxResults = 100, next_token: str | None = None) -> Conversations:
    """Most recently active first."""
    page = await user.client.conversations(max_results=max_results, next_token=next_token)
    return Conversations(conversations=page.items, next_token=page.next_token)


@router.delete("/conversations")
async def delete_all_conversations(user: User, all: Literal["true"], write: Write) -> Deletion:
    """Erase all of the caller's. `all=true` keeps an empty id in a URL from doing this."""
    config, owner, key = user.shared.backend.store.config, user.identity.owner, write.get("event_id")
    if not key:
        return await user.client.delete_owner(owner)
    # An erasure belongs to no conversation's log, and a retry must spare what was made since.
    name = "erasure/" + hashlib.sha256(repr((owner, key)).encode()).hexdigest()
    if (done := await config.get(name)) is None:
        await config.put(name, done := (await user.client.delete_owner(owner)).model_dump(mode="json"))
    return Deletion.model_validate(done)


@router.get("/conversations/{conversation_id}")
async def get_conversation(user: User, conversation_id: Id, response: Response) -> Conversation:
    return _tagged(await user.client.conversation(conversation_id), response)


@router.patch("/conversations/{conversation_id}")
async def update_conversation(
    user: User, conversation_id: Id, body: ConversationChange, write: Write, response: Response
) -> Conversation:
    return await _after(await user.client.update(conversation_id, **dict(body), **write), user, response)


@router.delete("/conversations/{conversation_id}")
async def delete_conversation(user: User, conversation_id: Id, write: Write) -> Deletion:
    """Erase it for good. Its forks stay, and are listed."""
    return await user.client.delete(conversation_id, **write)


@router.post("/conversations/{conversation_id}/fork", status_code=201)
async def fork_conversation(
    user: User, conversation_id: Id, write: Write, response: Response, body: NewFork | None = None
) -> Conversation:
    """To edit or regenerate an interaction, fork through its number less one, and ask there."""
    fork = body or NewFork()
    receipt = await user.client.fork(
        conversation_id, fork.conversation_id, through=fork.through, name=fork.name, **write
    )
    return await _after(receipt, user, response)


@router.post("/conversations/{conversation_id}/interactions", status_code=201)
async def record_interaction(
    user: User, conversation_id: Id, body: NewInteraction, write: Write, response: Response
) -> Stored:
    """Store an interaction that took place elsewhere."""
    receipt = await user.client.record(conversation_id, **dict(body), **write)
    response.headers["ETag"] = f'"{receipt.version}"'
    return Stored.of(receipt)


@router.get("/conversations/{conversation_id}/interactions")
async def list_interactions(
    user: User,
    conversation_id: Id,
    response: Response,
    order: Literal["oldest", "newest"] = "oldest",
    max_results: MaxResults = 100,
    next_token: str | None = None,
    as_of: Number = None,
) -> Interactions:
    """With `as_of`, as they stood just after the event of that number."""
    page = await user.client.history(
        conversation_id, max_results=max_results, next_token=next_token, newest_first=order == "newest", as_of=as_of
    )
    return Interactions(
        metadata=_tagged(page.conversation, response), interactions=page.items, next_token=page.next_token
    )


@router.get("/conversations/{conversation_id}/events")
async def list_events(
    user: User,
    conversation_id: Id,
    max_results: MaxResults = 100,
    next_token: Annotated[str, Query(pattern=r"^[0-9]{1,18}$", description="Also any event's number.")] = "0",
) -> Events:
    """The raw log, in the JSON form of the inbox."""
    log, end = await user.client._log(conversation_id), int(next_token) + max_results
    events = await user.client._screened_events(log[int(next_token) : end])
    return Events(events=list(map(codec.to_json, events)), next_token=str(end) if end < len(log) else None)


@router.get("/interactions/{interaction_id}")
async def get_interaction(user: User, interaction_id: Id) -> Interaction:
    return await user.client.interaction(interaction_id)


@router.patch("/interactions/{interaction_id}")
async def amend_interaction(user: User, interaction_id: Id, body: InteractionChange, write: Write) -> Interaction:
    await user.client.amend(interaction_id, **dict(body), **write)
    return await user.client.wait(interaction_id)


@router.delete("/interactions/{interaction_id}", status_code=204)
async def retract_interaction(user: User, interaction_id: Id, write: Write) -> None:
    """Hide it. It stays in the log; only deleting the conversation erases."""
    await user.client.retract(interaction_id, **write)
