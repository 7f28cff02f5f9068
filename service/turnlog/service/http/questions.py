"""/v1: asking, cancelling and watching."""

import base64
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Response
from pydantic import AfterValidator, Field

from turnlog.events.domain.errors import NoAnswerYet
from turnlog.events.domain.model import Attachment, Json
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction, StoredAttachment
from turnlog.events.log.live import Cursor
from turnlog.service.http.context import Anyone, Body, Id, User, Write
from turnlog.service.http.conversations import Stored
from turnlog.service.http.sse import EventStream, event_stream

router = APIRouter(prefix="/v1", tags=["Questions"])
_STREAM: dict[str, Any] = {"text/event-stream": {"schema": {"type": "string"}}}


def _checked_base64(text: str) -> str:
    base64.b64decode(joined := "".join(text.split()), validate=True)
    return joined


class NewAttachment(Body):
    media_type: str
    data: Annotated[str, AfterValidator(_checked_base64), Field(description="Base64.")] = ""
    url: str = ""
    name: str = ""
    attachment_id: str = Field(
        "", description="Send on the reply to an upload, or an attachment from this conversation."
    )
    size: int = Field(0, description="Ignored.")


def attachments_of(given: list[NewAttachment]) -> list[Attachment]:
    return [StoredAttachment(**dict(each) | {"data": base64.b64decode(each.data)}) for each in given]


class StoredQuestion(Stored):
    notice: str | None = Field(None, description="For people: what holds the question up, if anything is known to.")


class NewQuestion(Body):
    text: str
    agent: str | None = None
    wait: bool = Field(False, description="Reply with the outcome, or with 202 if `timeout` passes first.")
    timeout: float = Field(60, ge=0, le=600)
    stream: bool = Field(False, description="Reply with server-sent events, up to the outcome.")
    prompt: str | None = Field(None, description="Added instructions, unless the assistant says otherwise.")
    attributes: Json = None
    index: str | None = None
    filter: Json = None
    options: dict[str, Any] | None = None
    attachments: list[NewAttachment] = Field(default_factory=list)
    items: list[dict[str, Any]] | None = Field(
        None, description="Whole messages. An empty `text` is derived from them."
    )
    if_busy: Literal["queue", "reject", "interrupt"] = "queue"
    deadline_ms: int | None = Field(None, gt=0, lt=1 << 62)


@router.post(
    "/conversations/{conversation_id}/questions",
    status_code=202,
    response_model=StoredQuestion,
    responses={200: {"model": Interaction, "content": _STREAM, "description": "With `wait` or `stream`."}},
)
async def ask(user: Anyone, conversation_id: Id, body: NewQuestion, write: Write) -> Response:
    """Returns at once, waits, or streams. The question is answered even if the caller goes away."""
    given = {name: value for name, value in body if name not in ("wait", "timeout", "stream")}
    given |= {"attachments": attachments_of(body.attachments), **write}
    if body.stream or user.request.headers.get("accept") == "text/event-stream":
        user.exchange.count_as_stream()
        receipt = await user.account.store_question(conversation_id, **given)
        notice = await user.account.notice(receipt)
        return event_stream(user, user.account, conversation_id, str(receipt.number - 1), receipt.event_id, notice)
    if not body.wait:
        receipt = await user.account.store_question(conversation_id, **given)
        return _accepted(receipt, await user.account.notice(receipt))
    receipts: list[Receipt] = []
    try:
        done = await user.account.ask_with(user.wait(body.timeout, receipts.append), conversation_id, **given)
    except NoAnswerYet as error:
        return _accepted(receipts[0], "" if user.account.is_customer else str(error))
    return Response(done.model_dump_json(), 200, _location(done.interaction_id), "application/json")


def _accepted(receipt: Receipt, notice: str) -> Response:
    reply = StoredQuestion(**dict(Stored.of(receipt)), notice=notice or None).model_dump_json(exclude_none=True)
    return Response(reply, 202, _location(receipt.interaction_id), "application/json")


def _location(interaction_id: str) -> dict[str, str]:
    return {"Location": f"/v1/interactions/{interaction_id}"}


@router.post("/interactions/{interaction_id}/cancel", status_code=202, response_class=Response)
async def cancel(user: Anyone, interaction_id: Id, write: Write) -> None:
    """Stop a running or waiting question. Its outcome keeps the text streamed so far."""
    account = await user.account.reach_interaction(interaction_id, "cancel")
    await account.cancel(interaction_id, **write)


@router.get("/interactions/{interaction_id}/trace")
async def trace(user: User, interaction_id: Id) -> dict[str, Any]:
    """A turn's plans and tool calls, with timings and tokens."""
    account = await user.account.reach_interaction(interaction_id, "trace")
    return await account.trace(interaction_id)


@router.get(
    "/conversations/{conversation_id}/stream", response_class=EventStream, responses={200: {"content": _STREAM}}
)
async def stream(
    user: Anyone,
    conversation_id: Id,
    after: Annotated[str | None, Query(description="An event's number. By default, the latest.")] = None,
    last_event_id: Annotated[str | None, Header()] = None,
    access_token: Annotated[str | None, Query(description="A customer's token, in place of the header.")] = None,
) -> EventStream:
    """Server-sent events: the log's events, and `fragment` and `discard` while an answer is written."""
    user.exchange.count_as_stream()
    account = await user.account.reach(conversation_id, "stream")
    version = (await account.head(conversation_id)).version
    return event_stream(user, account, conversation_id, str(Cursor.at(last_event_id or after or str(version))))
