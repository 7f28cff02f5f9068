"""The twelve operations of ml-commons' memory API. A memory is a conversation, and a message an interaction."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Body, Depends
from pydantic import BaseModel, Field

from turnlog.agents.search.pipelines.validation import read
from turnlog.events.domain.errors import NotFound, Refused, Unavailable
from turnlog.events.domain.model import InteractionRecorded, Json
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.projections.history import conversation_from, interaction_from
from turnlog.projector.projections.mappings import CONVERSATIONS, INTERACTIONS
from turnlog.service.app.pages import every
from turnlog.service.compat.opensearch import shapes
from turnlog.service.compat.opensearch.dsl import Translation, chosen_source
from turnlog.service.http.context import Context, Id, User, Write
from turnlog.service.http.problems import OpenSearchError

router = APIRouter(prefix="/_plugins/_ml/memory", tags=["OpenSearch's memory API"])
Given = Annotated[dict[str, Any] | None, Body()]
Reply = dict[str, Any]
T = TypeVar("T")
_MOST_RESULTS = 10_000
_PAGE_BYTES = 4 << 20


class _MemoryBody(BaseModel):
    name: str | None = None
    application_type: str | None = None
    additional_info: dict[str, Any] | None = None


class _MessageBody(BaseModel):
    input: str | None = None
    prompt_template: str | None = None
    response: str | None = None
    origin: str | None = None
    additional_info: dict[str, Any] | None = None
    parent_message_id: str | None = None
    trace_number: int | None = Field(None, ge=-(1 << 62), lt=1 << 62)


class _Window(NamedTuple):
    start: int
    size: int

    async def reply(self, name: str, from_the_first: AsyncIterator[T], shape: Callable[[T], Reply]) -> Reply:
        """A page that is cut short for its size has a token, like a full one."""
        page: list[Reply] = []
        place = size = 0
        async for item in from_the_first:
            if (place := place + 1) <= self.start:
                continue
            page.append(shape(item))
            size += len(json.dumps(page[-1]))
            if len(page) == self.size or size > _PAGE_BYTES:
                return {name: page, "next_token": place}
        return {name: page}

    @property
    def end(self) -> int:
        return self.start + self.size


async def _window(max_results: str = "10", next_token: str = "0") -> _Window:
    try:
        window = _Window(int(next_token), int(max_results))
    except ValueError:
        raise OpenSearchError(400, "number_format_exception", "max_results and next_token must be integers") from None
    if not 0 < window.size <= _MOST_RESULTS or window.start < 0:
        problem = "next_token must not be negative" if window.start < 0 else f"max_results must be 1 to {_MOST_RESULTS}"
        raise OpenSearchError(400, "action_request_validation_exception", f"Validation Failed: 1: {problem};")
    return window


Window = Annotated[_Window, Depends(_window)]


@contextmanager
def about(user: Context, kind: str, name: str) -> Iterator[None]:
    """Their statuses and words for what is missing, or someone else's."""
    try:
        yield
    except NotFound as error:
        if error.code == "not_owner":
            reason = f"User [{user.identity.owner}] does not have access to {kind.lower()} {name}"
            raise OpenSearchError(401, "status_exception", reason) from None
        raise OpenSearchError(404, "resource_not_found_exception", f"{kind} [{name}] not found") from None


async def require_memory(user: Context, memory_id: str) -> None:
    with about(user, "Memory", memory_id):
        await user.account.require_conversation(memory_id)


def _parsed(model: type[Any], body: Json) -> Any:
    try:
        return read(model, body)
    except Refused as error:
        raise OpenSearchError(
            400, "parse_exception", error.reason if body is not None else "a body is required"
        ) from None


@router.post("")
async def create_memory(user: User, write: Write, body: Given = None) -> Reply:
    given: _MemoryBody = _parsed(_MemoryBody, body or {})
    name, application = given.name if (given.name or "").strip() else None, given.application_type or ""
    receipt = await user.account.create(
        name=name or "", application=application, attributes=given.additional_info, **write
    )
    return {"memory_id": receipt.conversation_id}


@router.get("")
async def get_all_memories(user: User, window: Window) -> Reply:
    own = partial(user.account.conversations, owner=user.identity.owner)
    return await window.reply("memories", every(own, window.end), shapes.memory)


@router.get("/_search", operation_id="search_memory_by_get")
@router.post("/_search")
async def search_memory(user: User, body: Given = None) -> Reply:
    def shown(source: Reply) -> tuple[Reply, Reply]:
        found = conversation_from(source)
        return shapes.stamp(shapes.MEMORY_INDEX, found.conversation_id, found.version), shapes.memory_source(found)

    return await _search(user, CONVERSATIONS, body or {}, shown)


@router.get("/message/{message_id}")
async def get_message(user: User, message_id: Id) -> Reply:
    return shapes.message(await _message(user, message_id))


@router.put("/message/{message_id}")
async def update_message(user: User, message_id: Id, write: Write, body: Given = None) -> Reply:
    given: _MessageBody = _parsed(_MessageBody, body)
    with about(user, "message", message_id):
        before = await user.account.interaction(message_id)
        await user.account.amend(message_id, response=given.response, attributes=given.additional_info, **write)
    return shapes.update_result(shapes.MESSAGE_INDEX, message_id, before.revision + 1)


@router.get("/message/{message_id}/traces")
async def get_message_traces(user: User, message_id: Id, window: Window) -> Reply:
    parent = await _message(user, message_id)
    return await window.reply("traces", user.account.traces(parent), shapes.message)


@router.get("/{memory_id}")
async def get_memory(user: User, memory_id: Id) -> Reply:
    with about(user, "Memory", memory_id):
        return shapes.memory(await user.account.conversation(memory_id))


@router.put("/{memory_id}")
async def update_memory(user: User, memory_id: Id, write: Write, body: Given = None) -> Reply:
    given: _MemoryBody = _parsed(_MemoryBody, body)
    with about(user, "Memory", memory_id):
        receipt = await user.account.update(memory_id, name=given.name, attributes=given.additional_info, **write)
    return shapes.update_result(shapes.MEMORY_INDEX, memory_id, receipt.version)


@router.delete("/{memory_id}")
async def delete_memory(user: User, memory_id: Id, write: Write) -> Reply:
    try:
        await require_memory(user, memory_id)
    except OpenSearchError as error:
        if error.status == 404:
            raise
        reason = f"Resources not found. Failed to delete the memory for {memory_id}"
        raise OpenSearchError(404, "status_exception", reason) from None
    await user.account.delete(memory_id, **write)
    return {"success": True}


@router.post("/{memory_id}/messages")
async def create_message(user: User, memory_id: Id, write: Write, body: Given = None) -> Reply:
    given: _MessageBody = _parsed(_MessageBody, body)
    texts = {"input": given.input, "prompt": given.prompt_template, "response": given.response, "agent": given.origin}
    if not (given.additional_info or any((text or "").strip() for text in texts.values())):
        reason = "At least one of the following parameters must be non-empty: "
        raise Refused("missing_field", reason + "input, prompt_template, response, origin, additional_info")
    await require_memory(user, memory_id)
    fields: dict[str, Any] = {**texts, "attributes": given.additional_info, **write}
    if given.parent_message_id and given.trace_number is not None:
        if (await _message(user, given.parent_message_id)).conversation_id != memory_id:
            raise Refused("invalid_field", "parent_message_id must name a message of the same memory")
        fields |= {"parent_id": given.parent_message_id, "trace_number": given.trace_number}
    with about(user, "Memory", memory_id):
        receipt = await user.account.write(InteractionRecorded, conversation_id=memory_id, **fields)
    return {"message_id": receipt.interaction_id}


@router.get("/{memory_id}/messages")
async def get_all_messages(user: User, memory_id: Id, window: Window) -> Reply:
    with about(user, "Memory", memory_id):
        messages = every(partial(user.account.history, memory_id), window.end)
        return await window.reply("messages", messages, shapes.message)


@router.get("/{memory_id}/_search", operation_id="search_message_by_get")
@router.post("/{memory_id}/_search")
async def search_message(user: User, memory_id: Id, body: Given = None) -> Reply:
    def shown(source: Reply) -> tuple[Reply, Reply]:
        found = interaction_from(source)
        return shapes.stamp(shapes.MESSAGE_INDEX, found.interaction_id, found.revision), shapes.message_source(found)

    with about(user, "Memory", memory_id):
        return await _search(user, INTERACTIONS, body or {}, shown, memory_id)


async def _message(user: Context, message_id: str) -> Interaction:
    with about(user, "Message", message_id):
        return await user.account.interaction(message_id)


async def _search(
    user: Context, kind: str, body: Reply, shown: Callable[[Reply], tuple[Reply, Reply]], within: str | None = None
) -> Reply:
    fields = shapes.MEMORY_FIELDS if kind == CONVERSATIONS else shapes.MESSAGE_FIELDS
    texts = ["name"] if kind == CONVERSATIONS else ["input", "prompt_template", "response"]
    allowed = Translation(fields, texts).body(body)
    try:
        reply = await user.account.raw_search(kind, allowed, within=within)
    except Unavailable as error:
        # OpenSearch answers some bad searches with a 500. Its outages are other statuses, or no answer.
        if getattr(error.__cause__, "status_code", None) == 500:
            raise Refused("invalid_search", f"the search cannot be run: {error}") from None
        raise
    theirs = {ours: name for name, ours in fields.items()}
    for hit in reply["hits"]["hits"]:
        stamp, source = shown(hit.pop("_source"))
        hit.update(stamp)
        if (chosen := chosen_source(source, body.get("_source", True))) is not None:
            hit["_source"] = chosen
        if "highlight" in hit:
            hit["highlight"] = {theirs[name]: fragments for name, fragments in hit["highlight"].items()}
    return reply
