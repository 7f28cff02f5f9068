"""One request and its reply, as they count against the owner's quota."""

import asyncio
from contextlib import ExitStack

from starlette.types import Message, Scope, Send

from turnlog.service.http.quotas import Permit, Quota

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
# About what a request costs in memory besides its body.
_REQUEST_BYTES = 16 << 10
# A stream whose reader has stopped holds a page of events, decoded.
_STALLED_STREAM_BYTES = 3 << 20
_PIECE_BYTES = 64 << 10
_UNREAD_SECONDS = 60


class Abandoned(Exception):
    """The caller has stopped reading the reply."""


class Exchange:
    """Sends a reply no faster than it is read, and holds the request's share of its owner's quota until `close`."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._is_read_only = scope["method"] in ("GET", "HEAD")
        self._send = send
        self._start: Message | None = None
        self._quota: Quota | None = None
        self._permit: Permit | None = None
        self._stream: ExitStack | None = None
        self._held = 0
        self._loaded = 0
        self._is_closed = False
        self.has_begun = False

    @property
    def invites_retry(self) -> bool:
        """Whether the reply says that nothing was done, and to come again."""
        start = self._start
        return bool(start and start["status"] == 429 and any(name == b"retry-after" for name, _ in start["headers"]))

    def charge_to(self, quota: Quota) -> None:
        self._quota = quota
        quota.count_request()
        self.hold(_REQUEST_BYTES)

    def hold(self, size: int) -> None:
        assert self._quota
        self._quota.require_room(size)
        self._add(size)

    def hold_loaded(self, size: int) -> None:
        """For what is read from the store, until the reply takes its place. A request alone is never refused by it."""
        if self._quota and size and not (self.has_begun or self._is_closed):
            size = min(size, self._quota.most_bytes // 2 - self._loaded)
            self.hold(size)
            self._loaded += size

    async def wait_for_permit(self, body_bytes: int) -> None:
        assert self._quota
        self._permit = await self._quota.permit(body_bytes, is_read=self._is_read_only)

    def release_permit(self) -> None:
        """From here on the request mostly waits, as for a model, so the owner's next one may be served."""
        if self._permit:
            self._permit.release()

    def count_as_stream(self) -> None:
        """Call it before any write, as it may refuse."""
        assert self._quota
        self._stream = ExitStack()
        self._stream.enter_context(self._quota.stream())

    def close(self) -> None:
        self._is_closed = True
        self.release_permit()
        self._add(-self._held)
        if self._stream:
            self._stream.close()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # Held back until the body's size is known, so that a refusal can still take its place.
            self._start = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
            return
        size, is_stream = len(message.get("body", b"")), message.get("more_body", False)
        if self._quota and self._is_read_only:
            self._quota.note_reply(size)
        self.release_permit()
        self._add(-self._loaded)
        self._loaded = 0
        if size <= _PIECE_BYTES and not is_stream and not self.has_begun:
            await self._begin()
            await self._send(message)
            return
        # While the caller keeps up, nothing below waits, and no other request ever sees this charge.
        charge = max(size, _STALLED_STREAM_BYTES) if is_stream else size
        # The reply to a write is never refused: the write has happened. A stream can be ended, and resumed.
        if self._quota and charge and (self._is_read_only or self.has_begun):
            self._quota.require_room(charge)
        self._add(charge)
        try:
            await self._begin()
            await self._send_in_pieces(message)
        finally:
            self._add(-charge)

    async def _begin(self) -> None:
        if not self.has_begun:
            assert self._start
            self.has_begun = True
            await self._send(self._start)

    async def _send_in_pieces(self, message: Message) -> None:
        """The server takes any one piece whole, and only makes the next one wait."""
        body, is_stream = message.get("body", b""), message.get("more_body", False)
        try:
            for start in range(0, max(len(body), 1), _PIECE_BYTES):
                end = start + _PIECE_BYTES
                async with asyncio.timeout(_UNREAD_SECONDS):
                    await self._send({**message, "body": body[start:end], "more_body": is_stream or end < len(body)})
        except TimeoutError:
            raise Abandoned from None

    def _add(self, size: int) -> None:
        if self._quota:
            self._quota.bytes_in_flight += size
            self._held += size
