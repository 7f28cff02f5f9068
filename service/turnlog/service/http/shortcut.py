"""A direct way to the busiest routes. FastAPI's routing and injection cost several times what they do."""

import re
from urllib.parse import unquote

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.service.compat.openai.parameters import NewResponse
from turnlog.service.compat.openai.responses import create_response
from turnlog.service.http.context import MAX_KEY_CHARS, context_of, no_customer, write_options
from turnlog.service.http.conversations import NewInteraction, record_interaction
from turnlog.service.http.questions import NewQuestion, ask

_PATH = re.compile(r"/v1/conversations/([^/]+)/(interactions|questions)")


class Shortcut:
    """Calls the same functions as the router, for a request that is valid. The router explains any other."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None
        if scope["method"] == "POST" and not scope["query_string"]:
            if found := _PATH.fullmatch(scope["path"]):
                response = await _respond(Request(scope), unquote(found[1]), found[2])
            elif scope["path"] == "/openai/v1/responses":
                response = await _respond_as_openai(Request(scope))
        await (response or self._app)(scope, receive, send)


async def _respond_as_openai(request: Request) -> Response | None:
    try:
        body = NewResponse.model_validate(request.scope["json"])
    except ValidationError:
        return None
    return await create_response(await context_of(request), body)


async def _respond(request: Request, conversation_id: str, route: str) -> Response | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_KEY_CHARS:
        return None
    try:
        body = (NewQuestion if route == "questions" else NewInteraction).model_validate(request.scope["json"])
    except ValidationError:
        return None
    user, write = await context_of(request), await write_options(request, key, request.headers.get("if-match"))
    if isinstance(body, NewQuestion):
        return await ask(user, conversation_id, body, write)
    return await record_interaction(await no_customer(user), conversation_id, body, write)
