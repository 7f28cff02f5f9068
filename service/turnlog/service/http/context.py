"""What routes are given: the shared parts, and the caller's account."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query, Request
from pydantic import AfterValidator, BaseModel, ConfigDict

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.receipts import Receipt
from turnlog.projector.queries.pages import MAX_PAGE
from turnlog.service.app.account import Account
from turnlog.service.app.assistants import Toolkit
from turnlog.service.app.backend import Backend
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import Wait
from turnlog.service.app.status import Monitor
from turnlog.service.app.writes import WriteOptions
from turnlog.service.http.exchange import Exchange
from turnlog.service.http.identity import Authenticator, Identity

MAX_KEY_CHARS = 128
_INDEX_PATIENCE = 0.1
_VERSION_TAG = re.compile(r'(?:W/)?"?([0-9]{1,18})"?')
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class Shared:
    """What all the requests of one API process use."""

    backend: Backend
    toolkit: Toolkit
    authenticator: Authenticator
    monitor: Monitor
    stopping: asyncio.Future[None]


@dataclass(frozen=True)
class Context:
    """One signed-in request, and the account that it acts for."""

    shared: Shared
    identity: Identity
    account: Account
    request: Request
    exchange: Exchange

    def wait(self, seconds: float, on_stored: Callable[[Receipt], None] = lambda _: None) -> Wait:
        """For an outcome. It counts as a stream, and ends early when this process begins to stop."""

        async def stored(receipt: Receipt) -> None:
            self.exchange.release_permit()
            on_stored(receipt)

        self.exchange.count_as_stream()
        return Wait(seconds, stored, self.shared.stopping)


async def context_of(request: Request) -> Context:
    shared: Shared = request.app.state.shared
    identity: Identity = request.scope["identity"]
    rights: dict[str, Any] = {"operator": identity.operator, "role": identity.role, "serves": identity.serves}
    account = Account(shared.backend, identity.owner, identity.groups, **rights)
    account.index_patience = _INDEX_PATIENCE
    account.before_loading = request.scope["exchange"].hold_loaded
    return Context(shared, identity, account, request, request.scope["exchange"])


Anyone = Annotated[Context, Depends(context_of)]
"""Whoever has signed in. It is the only way to open a route to customers."""


async def no_customer(user: Anyone) -> Context:
    if user.account.is_customer:
        raise Refused("forbidden", "this is not open to customers")
    return user


User = Annotated[Context, Depends(no_customer)]


async def _staff(user: User) -> Context:
    user.account.require_staff()
    return user


async def _operator(user: User) -> Context:
    user.account.require_operator()
    return user


async def _minter(user: User) -> Context:
    if user.identity.role != "backend":
        raise Refused("forbidden", "this needs a backend's key: turnlog keys create NAME --role backend")
    return user


async def write_options(
    request: Request,
    idempotency_key: Annotated[
        str | None,
        Header(min_length=1, max_length=MAX_KEY_CHARS, description="A retry with the same key is stored once."),
    ] = None,
    if_match: Annotated[str | None, Header(description="Only if this is the conversation's version.")] = None,
) -> WriteOptions:
    version = None
    if if_match not in (None, "*"):
        if not (found := _VERSION_TAG.fullmatch(if_match or "")):
            raise FieldRefused("invalid_field", 'If-Match must be the conversation\'s version, such as "3"', "If-Match")
        version = int(found[1])
    trace = _TRACEPARENT.fullmatch(request.headers.get("traceparent", ""))
    return WriteOptions(event_id=idempotency_key, expected_version=version, traceparent=trace[0] if trace else None)


def _unescaped(part: str) -> str:
    return unquote(part)


Staff = Annotated[Context, Depends(_staff)]
Operator = Annotated[Context, Depends(_operator)]
Minter = Annotated[Context, Depends(_minter)]
Write = Annotated[WriteOptions, Depends(write_options)]
Id = Annotated[str, Path(), AfterValidator(_unescaped)]
Whose = Annotated[str | None, Query(description="For staff: only this owner's. By default, all whom they serve.")]
MaxResults = Annotated[int, Query(ge=1, le=MAX_PAGE)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
