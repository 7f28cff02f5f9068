"""What routes are given: the shared parts, and a client that acts for the caller."""

import asyncio
import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query, Request
from pydantic import AfterValidator, BaseModel, ConfigDict

from turnlog.agents.retrieval.readers import Caller
from turnlog.events.domain.errors import Refused
from turnlog.projector.queries.pages import MAX_PAGE
from turnlog.service.app.assistants import Toolkit
from turnlog.service.app.backend import Backend
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.status import Monitor
from turnlog.service.client.asynchronous import AsyncClient
from turnlog.service.app.writes import WriteOptions
from turnlog.service.http.identity import Authenticator, Identity

_VERSION_TAG = re.compile(r'(?:W/)?"?([0-9]{1,18})"?')
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class Shared:
    backend: Backend
    toolkit: Toolkit
    authenticator: Authenticator
    monitor: Monitor
    stopping: asyncio.Event


@dataclass(frozen=True)
class Context:
    shared: Shared
    identity: Identity
    client: AsyncClient
    request: Request

    @property
    def caller(self) -> Caller:
        return Caller(self.identity.owner, self.identity.groups)


async def _context(request: Request) -> Context:
    shared: Shared = request.app.state.shared
    identity: Identity = request.scope["identity"]
    client = AsyncClient._on(shared.backend).as_user(identity.owner, identity.groups)
    return Context(shared, identity, client, request)


User = Annotated[Context, Depends(_context)]


async def _operator(user: User) -> Context:
    if not user.identity.operator:
        raise Refused("forbidden", "this needs an operator's key: turnlog keys create NAME --operator")
    return user


async def _write_options(
    request: Request,
    idempotency_key: Annotated[
        str | None, Header(min_length=1, max_length=128, description="A retry with the same key is stored once.")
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


Operator = Annotated[Context, Depends(_operator)]
Write = Annotated[WriteOptions, Depends(_write_options)]
Id = Annotated[str, Path(), AfterValidator(_unescaped)]
MaxResults = Annotated[int, Query(ge=1, le=MAX_PAGE)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
