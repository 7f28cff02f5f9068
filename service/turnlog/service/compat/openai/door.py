"""What this door's routes share: the process's state, and the ways to wait, to reply and to stream."""

import asyncio
import hashlib
import json
import math
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Protocol

from fastapi import APIRouter
from starlette.responses import Response as Reply

from turnlog.agents.contract import CannotAnswer
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Json
from turnlog.events.tasks import Recent
from turnlog.service.app.agents import KnownAgents, assistant_named
from turnlog.service.app.chains import Chains
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import Wait
from turnlog.service.app.resends import Resends, Sending
from turnlog.service.app.responses import Asking, Response, Updates
from turnlog.service.app.streams import AsyncStream
from turnlog.service.app.unstored import Unstored
from turnlog.service.compat.openai.inputs import Addressee
from turnlog.service.http.context import MAX_KEY_CHARS, Context
from turnlog.service.http.problems import AboutStoredQuestion, as_openai, problem_for
from turnlog.service.http.retries import RETRY_COUNT
from turnlog.service.http.sse import HEARTBEAT, EventStream, with_heartbeats

# As long as OpenAI's SDKs wait.
_WAIT_SECONDS = 600
_STOPPING = "this process is stopping"


class State:
    """What this door keeps in one process. Losing it loses nothing."""

    def __init__(self) -> None:
        self.agents = KnownAgents()
        self.resends = Resends()
        self.chains = Chains(self.resends)
        self.unstored = Unstored(self.resends)
        self.conversations: Recent[str, bool] = Recent(100_000)
        """Ids that are known to be in use. The writer checks the rest, so a turn needs no look at the catalog."""
        self.page_ends: Recent[tuple[str, str], int] = Recent(100_000)
        """By conversation and item id, the turn in which a page ended."""


def new_router() -> APIRouter:
    return APIRouter(prefix="/openai/v1", tags=["OpenAI"])


def state_of(user: Context) -> State:
    state: State = user.request.app.state.openai
    return state


async def addressee(user: Context, agent: str) -> Addressee:
    await state_of(user).agents.require(user.account, agent)
    return Addressee(agent, assistant_named(user.shared.backend.settings, agent), user.account.is_customer)


def sending_of(user: Context) -> Sending:
    headers, scope = user.request.headers, user.request.scope
    if (key := headers.get("idempotency-key")) is not None and not 0 < len(key) <= MAX_KEY_CHARS:
        raise FieldRefused(
            "invalid_field", f"Idempotency-Key must be 1 to {MAX_KEY_CHARS} characters", "Idempotency-Key"
        )
    if (retries := headers.get(RETRY_COUNT)) is None and key is None:
        return Sending()
    # Stored ids are made of it. With the credentials in it, they cannot be used to test a guess at deleted text.
    sent = json.dumps([user.account.owner, headers.get("authorization"), key, scope["path"], scope["json"]])
    timeout = _number(headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout") or "")
    tries = 0 if "untried_body" in scope else int(_number(retries or ""))
    return Sending(hashlib.sha256(sent.encode()).hexdigest(), tries, timeout, key or "", len(sent))


def _number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text)) < math.inf:
            return value
    return 0


def wait_for(user: Context, *, is_streamed: bool) -> Wait | None:
    """Call it before any write, as it may refuse."""
    if is_streamed:
        user.exchange.count_as_stream()
        return None
    return user.wait(_WAIT_SECONDS)


def reply(value: Json) -> Reply:
    return Reply(json.dumps(value), media_type="application/json")


def answered(response: Response, *, is_stored: bool = True) -> Response:
    """A caller who waited is told of a failure by the status, or an SDK would show it as an empty answer."""
    turn = response.turn
    if turn.status != "failed":
        return response
    error = CannotAnswer(turn.error or "", turn.error_code or "agent_error")
    raise AboutStoredQuestion(turn.interaction_id, error) if is_stored else error


async def answer_unstored(user: Context, asking: Asking, sending: Sending) -> Response:
    run = await state_of(user).unstored.start(user.account, asking, sending, is_streamed=False)
    user.exchange.release_permit()
    ends: list[asyncio.Future[Json]] = [run.task, user.shared.stopping]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    if not run.task.done():
        raise Unavailable(_STOPPING)
    return answered(run.task.result(), is_stored=False)


class Format(Protocol):
    """Turns a response's updates into server-sent events."""

    def opening(self) -> Iterable[str]: ...

    def fragment(self, attempt: str, text: str) -> Iterable[str]: ...

    def closing(self, response: Response) -> Iterable[str]: ...

    def error(self, error: dict[str, str | None]) -> Iterable[str]: ...


def stream(user: Context, updates: Updates, events: Format) -> EventStream:
    return EventStream(_messages(user, updates, events), headers={"X-Accel-Buffering": "no"})


async def _messages(user: Context, updates: Updates, events: Format) -> AsyncGenerator[str]:
    yield "".join(events.opening()) or HEARTBEAT
    try:
        async with aclosing(with_heartbeats(user, AsyncStream(updates))) as beating:
            async for update in beating:
                if isinstance(update, Response):
                    last = "".join(events.closing(update))
                    break
                if update is None:
                    yield HEARTBEAT
                elif said := "".join(message for draft in update for message in events.fragment(*draft)):
                    yield said
            else:
                raise Unavailable(_STOPPING)
    except Exception as error:
        last = "".join(events.error(as_openai(problem_for(error, user.identity))))
    yield f"{last}data: [DONE]\n\n"
