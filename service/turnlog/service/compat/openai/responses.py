"""/openai/v1/responses."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NoReturn

from fastapi import Query
from starlette.responses import Response as Reply

from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.items import Item
from turnlog.service.app import responses
from turnlog.service.app.agents import assistant_named
from turnlog.service.app.chains import previous_found
from turnlog.service.app.compaction import compact
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import Wait
from turnlog.service.app.responses import Asking, Response
from turnlog.service.compat.openai import decisions, door, inputs, items, listings
from turnlog.service.compat.openai.conversations import Include, Limit, require_conversation
from turnlog.service.compat.openai.door import reply, sending_of, state_of
from turnlog.service.compat.openai.events import ResponseEvents
from turnlog.service.compat.openai.objects import response_object, usage_object
from turnlog.service.compat.openai.parameters import NewCompaction, NewResponse, Order, unsupported
from turnlog.service.http.context import Anyone, Context, Id, User

router = door.new_router()

_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "max_output_tokens")
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_USUAL_HISTORY = 10
_MOST_COMPACTED_TURNS = 10_000


@router.post("/responses")
async def create_response(user: Anyone, body: NewResponse) -> Reply:
    """Waits, streams, or with `background` returns at once. A stored one is answered even if the caller goes away."""
    given = await listings.resolved(user.account, body.input, "input")
    inputs.check_items(given, "input")
    to = await door.addressee(user, body.model)
    options = {name: getattr(body, name) for name in (*_OPTIONS, *_SAMPLING)}
    options["format"] = body.text and body.text.format
    generation = inputs.generation_from(options, to, {"format": "text.format"})
    echoed = {name: getattr(body, name) for name in ("previous_response_id", "instructions", "background")}
    label = {"in_conversation": bool(body.conversation)} | {name: value for name, value in echoed.items() if value}
    wait = None if body.background and not body.stream else door.wait_for(user, is_streamed=bool(body.stream))
    if decided := decisions.in_input(given):
        response = await _resume(user, body, decided, label, wait)
    else:
        asking = inputs.asking_for(
            given, to, "input", instructions=body.instructions or "", generation=generation, metadata=body.metadata
        )
        asking = replace(asking, label=label)
        if body.store is False:
            return await _unstored(user, body, asking, given)
        response = await _stored(user, body, asking, wait)
    chains = state_of(user).chains
    if body.stream:
        return door.stream(user, chains.noting(responses.updates(user.account, response)), ResponseEvents(response))
    if body.background:
        return reply(response_object(replace(response, is_queued=response.turn.status == "pending")))
    return reply(response_object(door.answered(chains.note(response))))


async def _stored(user: Context, body: NewResponse, asking: Asking, wait: Wait | None) -> Response:
    state, sending = state_of(user), sending_of(user)
    if body.previous_response_id:
        previous_id = items.interaction_of(body.previous_response_id) or ""
        return await state.chains.respond(user.account, sending, asking, previous_id, wait)
    if body.conversation:
        await require_conversation(user, body.conversation)
    return await responses.respond(user.account, state.resends, sending, asking, body.conversation or "", wait)


async def _unstored(user: Context, body: NewResponse, asking: Asking, given: Sequence[Item]) -> Reply:
    """What it goes on from is read, and nothing is added to that."""
    asking = replace(asking, label={**asking.label, "store": False, "in_conversation": False})
    if body.conversation or body.previous_response_id:
        if user.account.is_customer:
            raise FieldRefused("forbidden", "a customer goes on from what is stored only with store=true", "store")
        window = getattr(assistant_named(user.shared.backend.settings, body.model), "history", _USUAL_HISTORY)
        history = await _history(user, body.conversation or "", body.previous_response_id, 2 * window, with_files=True)
        asking = responses.with_history(asking, history, given)
    if not body.stream:
        return reply(response_object(await door.answer_unstored(user, asking, sending_of(user))))
    run = await state_of(user).unstored.start(user.account, asking, sending_of(user), is_streamed=True)
    return door.stream(user, run.updates(), ResponseEvents(run.begun))


async def _history(
    user: Context, conversation_id: str, previous_id: str | None, turns: int, *, with_files: bool
) -> list[Item]:
    through = None
    if previous_id:
        with previous_found():
            previous = (await responses.read(user.account, _interaction_id(previous_id))).turn
        conversation_id, through = previous.conversation_id, previous.number
    earlier = await responses.earlier_turns(user.account, conversation_id, through, turns, with_files=with_files)
    return [item for turn in earlier if not turn.withheld for item in await listings.items_of(user.account, turn)]


async def _resume(
    user: Context, body: NewResponse, decided: Sequence[Item], label: dict[str, object], wait: Wait | None
) -> Response:
    if body.store is False:
        raise unsupported("store", " as false beside an approval, which is always recorded")
    paused = await responses.read(user.account, decisions.interaction_of(decided))
    if body.conversation not in (None, paused.turn.conversation_id):
        raise inputs.invalid("conversation", "is not the one that asked for the approval")
    decision, reason = decisions.decision_of(decided, items.approval_requests(paused.turn, paused.calls))
    response = await responses.resume(user.account, paused, decision, reason, label)
    user.exchange.release_permit()
    return await responses.concluded(user.account, response, wait) if wait else response


def _interaction_id(response_id: str) -> str:
    if (interaction_id := items.interaction_of(response_id)) is None:
        raise NotFound("not_found", "there is no such response")
    return interaction_id


@router.get("/responses", include_in_schema=False, response_model=None)
async def refuse_websockets(user: Anyone) -> NoReturn:
    raise Refused("websocket_not_supported", "WebSockets are not supported: POST to /responses with stream=true")


@router.post("/responses/compact")
async def compact_responses(user: User, body: NewCompaction) -> Reply:
    """A summary by the agent's model, as an item to send in place of the input. Nothing is stored."""
    given = await listings.resolved(user.account, body.input, "input")
    inputs.check_items(given, "input")
    inputs.check_compactions(given, "input")
    await state_of(user).agents.require(user.account, body.model)
    if body.previous_response_id:
        given = await _history(user, "", body.previous_response_id, _MOST_COMPACTED_TURNS, with_files=False) + given
    user.exchange.count_as_stream()
    user.exchange.release_permit()
    compacted, usage = await compact(user.account, body.model, given)
    output = [items.completed({"id": f"cmp_{uuid.uuid4().hex}"} | item) for item in compacted]
    about = {"id": f"resp_{uuid.uuid4().hex}", "object": "response.compaction", "created_at": int(time.time())}
    return reply(about | {"output": output, "usage": usage_object(usage)})


@router.get("/responses/{response_id}")
async def get_response(
    user: Anyone,
    response_id: Id,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, description="The last sequence number that was seen.")] = -1,
    include: Include = None,
    include_obfuscation: bool = False,
) -> Reply:
    """With `stream`, its events again, from any process."""
    response = await responses.read(user.account, _interaction_id(response_id))
    if not stream:
        return reply(response_object(response))
    user.exchange.count_as_stream()
    return door.stream(user, responses.updates(user.account, response), ResponseEvents(response, starting_after))


@router.delete("/responses/{response_id}")
async def delete_response(user: Anyone, response_id: Id) -> Reply:
    """Hide it. If its conversation was made for it and holds nothing else, that is erased."""
    await responses.remove(user.account, _interaction_id(response_id))
    return reply({"id": response_id, "object": "response.deleted", "deleted": True})


@router.post("/responses/{response_id}/cancel")
async def cancel_response(user: Anyone, response_id: Id) -> Reply:
    return reply(response_object(await responses.cancel(user.account, _interaction_id(response_id))))


@router.get("/responses/{response_id}/input_items")
async def list_input_items(
    user: Anyone,
    response_id: Id,
    after: str | None = None,
    limit: Limit = 20,
    order: Order = "desc",
    include: Include = None,
) -> Reply:
    """Those that the request gave, without the conversation before it."""
    account = user.account
    response = await responses.read(account, _interaction_id(response_id))
    if response.resumes:
        paused = await responses.read(account, response.resumes)
        given = items.approval_responses(paused.turn, paused.calls)
    else:
        # What has been deleted from the turn since is left out.
        names = {item["id"] for item in items.identified(response.asked)}
        source = response.asked if response.turn.withheld else response.turn
        given = [item for item in await listings.items_of(account, source) if item["id"] in names]
    return reply(listings.page_of(given, after, limit, order))
