"""What every request passes first: who may call, and how much they may send. A route is closed unless listed here."""

import asyncio
import zlib
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.events.domain import codec, limits
from turnlog.events.domain.errors import Refused
from turnlog.service.http.identity import Authenticator, Identity, is_loopback
from turnlog.service.http.problems import FieldRefused, response_for

MAX_BODY_BYTES = 4 << 20
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/openapi.json", "/docs"})
_BODY_SECONDS = 60
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, message["headers"] = True, [*message.get("headers", ()), *_HEADERS]
            await send(message)

        try:
            path = scope["path"] = _routed_path(scope["raw_path"])
            if path not in OPEN_PATHS and not path.startswith("/console/"):
                receive = await self._admit(scope, receive)
            await self._app(scope, receive, send_guarded)
        except Exception as error:
            response = response_for(scope, error)
            if not has_begun:
                await response(scope, receive, send_guarded)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers = Headers(scope=scope)
        identity = scope["identity"] = await self._authenticator.identify(headers.get("authorization", ""))
        _check_site(identity, headers)
        body = await _body(receive, headers)
        if body:
            _check_json(body)
        # Every body is JSON, whatever curl calls it.
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def _routed_path(raw: bytes) -> str:
    """An id may hold a slash, so slashes and percent signs stay escaped until after routing."""
    try:
        parts = [unquote_to_bytes(part).decode() for part in raw.split(b"/")]
    except UnicodeDecodeError:
        raise Refused("malformed", "the path is not UTF-8") from None
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts).rstrip("/") or "/"


def _check_site(identity: Identity, headers: Headers) -> None:
    """Another site's page must not act with what a browser sends by itself: nothing, or a remembered password."""
    if (
        headers.get("sec-fetch-site") in ("cross-site", "same-site")
        and "bearer" not in headers.get("authorization", "")[:6].lower()
    ):
        raise FieldRefused("forbidden", "a request from another site is refused", "Origin")
    if identity.signed_in:
        return
    host = headers.get("host", "")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not is_local:
        raise FieldRefused("forbidden", "without API keys or OIDC, the Host must be this machine's loopback", "Host")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise FieldRefused("forbidden", "a request from another origin is refused", "Origin")


async def _body(receive: Receive, headers: Headers) -> bytes:
    too_large = Refused("too_large", f"the body is larger than {MAX_BODY_BYTES:,} bytes")
    if int(headers.get("content-length", "0")) > MAX_BODY_BYTES:
        raise too_large
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more and len(body) <= MAX_BODY_BYTES:
                if (message := await receive())["type"] != "http.request":
                    raise Refused("malformed", "the body was cut short")
                body += message.get("body", b"")
                more = message.get("more_body", False)
        if body and len(body) <= MAX_BODY_BYTES and headers.get("content-encoding") == "gzip":
            body = bytearray(zlib.decompressobj(31).decompress(body, MAX_BODY_BYTES + 1))
    except TimeoutError:
        raise Refused("request_timeout", f"the body did not arrive within {_BODY_SECONDS} s") from None
    except zlib.error:
        raise Refused("malformed", "the body is not valid gzip") from None
    if len(body) > MAX_BODY_BYTES:
        raise too_large
    return bytes(body)


def _check_json(body: bytes) -> None:
    try:
        value = codec.load_json(body.decode("utf-8-sig"))
    except RecursionError:
        raise Refused("invalid_field", f"the body is nested deeper than {limits.MAX_JSON_DEPTH} levels") from None
    except ValueError as error:
        raise Refused("malformed", f"the body is not valid JSON in UTF-8: {error}") from None
    for name, part in value.items() if isinstance(value, dict) else [("body", value)]:
        field = name[:80].encode(errors="replace").decode()
        try:
            limits.check_json("a field's name", name)
            limits.check_json(field, part)
        except limits.Invalid as error:
            raise FieldRefused(error.code, error.reason, field) from None
