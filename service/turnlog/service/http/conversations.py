"""/v1: conversations, their interactions and their logs."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic import Field

from turnlog.events.domain import codec
from turnlog.events.domain.model import Frozen, Json
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Conversation, Interaction
from turnlog.projector.queries.pages import token_to_start_at
from turnlog.service.app.erasures import Deletion
from turnlog.service.app.errors import after_commit
from turnlog.service.http.context import Anyone, Body, Context, Id, MaxResults, User, Whose, Write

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
    model: str = ""
    items: list[dict[str, Any]] | None = Field(None, description="Whole messages. Empty text is derived from them.")
    usage: dict[str, int] | None = Field(None, description="`prompt_tokens`, `completion_tokens` and `model_calls`.")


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
    with after_commit(receipt):
        conversation = await user.account.logged_conversation(receipt.conversation_id)
    response.headers["Location"] = f"/v1/conversations/{quote(receipt.conversation_id, safe='')}"
    return _tagged(conversation, response)


@router.post("/conversations", status_code=201)
async def create_conversation(
    user: Anyone, write: Write, response: Response, body: NewConversation | None = None
) -> Conversation:
    """Optional: a first question or interaction creates its conversation too."""
    return await _after(await user.account.create(**dict(body or {}), **write), user, response)


@router.get("/conversations")
async def list_conversations(
    user: Anyone, owner: Whose = None, max_results: MaxResults = 100, next_token: str | None = None
) -> Conversations:
    """Most recently active first."""
    page = await user.account.conversations(owner=owner, max_results=max_results, next_token=next_token)
    return Conversations(conversations=page.items, next_token=page.next_token)


@router.delete("/conversations")
async def delete_all_conversations(user: Anyone, all: Literal["true"], write: Write) -> Deletion:
    """Erase all of the caller's. `all=true` keeps an empty id in a URL from doing this."""
    return await user.account.delete_owner(user.identity.owner, event_id=write.get("event_id"))


@router.get("/conversations/{conversation_id}")
async def get_conversation(user: Anyone, conversation_id: Id, response: Response) -> Conversation:
    account = await user.account.reach(conversation_id, "read")
    return _tagged(await account.conversation(conversation_id), response)


@router.patch("/conversations/{conversation_id}")
async def update_conversation(
    user: Anyone, conversation_id: Id, body: ConversationChange, write: Write, response: Response
) -> Conversation:
    return await _after(await user.account.update(conversation_id, **dict(body), **write), user, response)


@router.delete("/conversations/{conversation_id}")
async def delete_conversation(user: Anyone, conversation_id: Id, write: Write) -> Deletion:
    """Erase it for good. Its forks stay, and are listed."""
    return await user.account.delete(conversation_id, **write)


@router.post("/conversations/{conversation_id}/fork", status_code=201)
async def fork_conversation(
    user: User, conversation_id: Id, write: Write, response: Response, body: NewFork | None = None
) -> Conversation:
    """To edit or regenerate an interaction, fork through its number less one, and ask there."""
    fork = body or NewFork()
    receipt = await user.account.fork(
        conversation_id, fork.conversation_id, through=fork.through, name=fork.name, **write
    )
    return await _after(receipt, user, response)


@router.post("/conversations/{conversation_id}/interactions", status_code=201, response_model=Stored)
async def record_interaction(user: User, conversation_id: Id, body: NewInteraction, write: Write) -> Response:
    """Store an interaction that took place elsewhere."""
    account = await user.account.reach(conversation_id, "record")
    receipt = await account.record(conversation_id, **dict(body), **write)
    return Response(Stored.of(receipt).model_dump_json(), 201, {"ETag": f'"{receipt.version}"'}, "application/json")


@router.get("/conversations/{conversation_id}/interactions")
async def list_interactions(
    user: Anyone,
    conversation_id: Id,
    response: Response,
    order: Literal["oldest", "newest"] = "oldest",
    max_results: MaxResults = 100,
    next_token: str | None = None,
    as_of: Number = None,
    start: Annotated[int | None, Query(ge=1, lt=1 << 61, description="Begin at this interaction's number.")] = None,
) -> Interactions:
    """With `as_of`, as they stood just after the event of that number."""
    if start and next_token is None:
        next_token = token_to_start_at(start, newest_first=order == "newest")
    account = await user.account.reach(conversation_id, "read")
    page = await account.history(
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
    account = await user.account.reach(conversation_id, "events")
    page = await account.event_page(conversation_id, int(next_token), max_results)
    return Events(events=list(map(codec.to_json, page.items)), next_token=page.next_token)


@router.get("/interactions/{interaction_id}")
async def get_interaction(user: Anyone, interaction_id: Id) -> Interaction:
    account = await user.account.reach_interaction(interaction_id, "read")
    return await account.interaction(interaction_id)


@router.patch("/interactions/{interaction_id}")
async def amend_interaction(user: User, interaction_id: Id, body: InteractionChange, write: Write) -> Interaction:
    conversation_id, number = await user.account.locate(interaction_id)
    with after_commit(await user.account.amend(interaction_id, **dict(body), **write)):
        return await user.account.logged_interaction(conversation_id, number)


@router.delete("/interactions/{interaction_id}", status_code=204)
async def retract_interaction(user: User, interaction_id: Id, write: Write) -> None:
    """Hide it. It stays in the log; only deleting the conversation erases."""
    await user.account.retract(interaction_id, **write)
