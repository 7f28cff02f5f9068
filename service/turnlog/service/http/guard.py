"""What every request passes first: who may call, and how much they may send. A route is closed unless listed here."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

import structlog
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.tokens import TOKEN_PREFIX
from turnlog.service.http.bodies import checked_json, is_upload, limit_for, read_body
from turnlog.service.http.exchange import Abandoned, Exchange
from turnlog.service.http.identity import Authenticator, Identity, is_loopback
from turnlog.service.http.problems import response_for
from turnlog.service.http.quotas import Quotas
from turnlog.service.http.retries import Retries, counts_retries

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/openapi.json", "/docs"})
# A request that is past its owner's limits is read only so far, to know its retry again.
_REFUSED_BODY_BYTES = 64 << 10
_REFUSED_BODY_SECONDS = 1

log = structlog.get_logger("turnlog.api")


class Guard:
    """The middleware that signs a request in, holds it to its owner's limits, and turns any error into a problem."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator, quotas: Quotas) -> None:
        self._app = app
        self._authenticator = authenticator
        self._quotas = quotas
        self._retries = Retries()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope["exchange"] = Exchange(scope, send)
        try:
            path = scope["path"] = _routed_path(scope["raw_path"])
            if path not in OPEN_PATHS and not path.startswith("/console/"):
                receive = await self._admit(scope, receive, exchange)
            await self._app(scope, receive, exchange.send)
        except Abandoned:
            pass
        except Exception as error:
            response = response_for(scope, error)
            if not exchange.has_begun:
                await response(scope, receive, exchange.send)
        except asyncio.CancelledError:
            # The server would answer in plain text.
            if not exchange.has_begun:
                cut_off = Unavailable("this process stopped during the request; a write may have happened")
                await response_for(scope, cut_off)(scope, receive, exchange.send)
            raise
        finally:
            exchange.close()
            if exchange.invites_retry and "untried_body" in scope:
                self._retries.expect(scope, Headers(scope=scope), scope["untried_body"])

    async def _admit(self, scope: Scope, receive: Receive, exchange: Exchange) -> Receive:
        if scope["method"] == "GET" and scope["path"].endswith("/stream"):
            _take_token_from_address(scope)
        headers = Headers(scope=scope)
        identity = scope["identity"] = await self._identify(headers.get("authorization", ""))
        _check_site(identity, headers)
        try:
            exchange.charge_to(self._quotas.of(identity.owner))
        except Refused:
            if counts_retries(scope, headers):
                with suppress(Refused, TimeoutError):
                    async with asyncio.timeout(_REFUSED_BODY_SECONDS):
                        body = await read_body(receive, headers, lambda _: None, _REFUSED_BODY_BYTES)
                    self._mark_if_untried(scope, headers, body)
            raise
        body = await read_body(receive, headers, exchange.hold, limit_for(scope["method"], scope["path"]))
        self._mark_if_untried(scope, headers, body)
        await exchange.wait_for_permit(len(body))
        scope["json"] = None
        if not is_upload(scope["method"], scope["path"]):
            scope["json"] = checked_json(body) if body else None
            # Every other body is JSON, whatever curl calls it.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    def _mark_if_untried(self, scope: Scope, headers: Headers, body: bytes) -> None:
        if counts_retries(scope, headers) and self._retries.is_untried(scope, headers, body):
            scope["untried_body"] = body

    async def _identify(self, authorization: str) -> Identity:
        try:
            return await self._authenticator.identify(authorization)
        except (Unavailable, Misconfigured) as error:
            if not authorization:
                raise
            # It may be a customer, who is told nothing of what went wrong behind a request.
            log.warning("cannot check credentials", error=str(error))
            raise Unavailable("the credentials cannot be checked just now; the server's log says why") from error


def _routed_path(raw: bytes) -> str:
    """An id may hold a slash, so slashes and percent signs stay escaped until after routing."""
    if raw.isascii() and b"%" not in raw:
        return raw.decode().rstrip("/") or "/"
    try:
        parts = [unquote_to_bytes(part).decode() for part in raw.split(b"/")]
    except UnicodeDecodeError:
        raise Refused("malformed", "the path is not UTF-8") from None
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts).rstrip("/") or "/"


def _take_token_from_address(scope: Scope) -> None:
    """A browser's EventSource can send no header. An address may be logged, so only a short-lived token will do."""
    if token := dict(parse_qsl(scope.get("query_string", b"").decode("latin-1"))).get("access_token"):
        if not token.startswith(TOKEN_PREFIX):
            raise Refused("unauthenticated", "access_token takes a customer's token; send a key in a header")
        others = [header for header in scope["headers"] if header[0] != b"authorization"]
        scope["headers"] = [*others, (b"authorization", f"Bearer {token}".encode())]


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
