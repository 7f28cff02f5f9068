"""A warning in the reply for each query parameter that its route does not take, such as a misspelt filter."""

import difflib
import json
from collections.abc import Iterator
from urllib.parse import parse_qsl, quote

from fastapi.dependencies.models import Dependant
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MOST_WARNINGS = 10
_LONGEST_NAME = 64
# OpenSearch's clients may add these to any request, and they change only how a reply is laid out.
_OF_OPENSEARCH = frozenset({"pretty", "human", "error_trace"})


class UnknownParameters:
    """Adds a `Warning` header, and under /v1 also `warnings` to a reply that is a JSON object."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (scope.get("query_string") and "identity" in scope):
            await self._app(scope, receive, send)
            return
        start: Message | None = None

        async def send_with_warnings(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start":
                start = message
                return
            if start:
                if warnings := _warnings(scope):
                    start, message = _warned(start, message, warnings, scope["path"].startswith("/v1/"))
                await send(start)
                start = None
            await send(message)

        await self._app(scope, receive, send_with_warnings)


def _warnings(scope: Scope) -> list[str]:
    if (dependant := getattr(scope.get("route"), "dependant", None)) is None:
        return []
    known = set(_names(dependant)) | (set() if scope["path"].startswith("/v1/") else _OF_OPENSEARCH)
    given = dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True))
    unknown = [name for name in given if name not in known]
    return [_warning(name[:_LONGEST_NAME], known) for name in unknown[:_MOST_WARNINGS]]


def _names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _names(inner)


def _warning(name: str, known: set[str]) -> str:
    similar = difflib.get_close_matches(name, sorted(known), 1)
    # Quoted as in an address, which also makes it safe in a header.
    ignored = f"the query parameter {quote(name, safe='[]')} is unknown, and was ignored"
    return f"{ignored}; did you mean {similar[0]}?" if similar else ignored


def _warned(start: Message, first: Message, warnings: list[str], is_ours: bool) -> tuple[Message, Message]:
    headers, body = MutableHeaders(raw=list(start["headers"])), first.get("body", b"")
    for warning in warnings:
        headers.append("Warning", f'299 turnlog "{warning}"')
    if is_ours and body.startswith(b'{"') and not first.get("more_body"):
        body = b'{"warnings":' + json.dumps(warnings).encode() + b"," + body[1:]
        headers["Content-Length"] = str(len(body))
    return {**start, "headers": headers.raw}, {**first, "body": body}
