"""A request's body: read within its limits, and checked before a route sees it."""

import asyncio
import re
import zlib
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import Receive

from turnlog.events.domain import codec, limits
from turnlog.events.domain.blobs import MAX_BLOB_BYTES
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json
from turnlog.service.app.errors import FieldRefused

MAX_BODY_BYTES = 4 << 20
_BODY_SECONDS = 60
_UPLOADS = re.compile(r"/v1/conversations/[^/]+/attachments")
_PUNCTUATION = b",:[]{}"


def is_upload(method: str, path: str) -> bool:
    return method == "POST" and bool(_UPLOADS.fullmatch(path))


def limit_for(method: str, path: str) -> int:
    if is_upload(method, path):
        return MAX_BLOB_BYTES
    # OpenAI's clients put a file in the JSON, in base64.
    return MAX_BLOB_BYTES * 4 // 3 + MAX_BODY_BYTES if path.startswith("/openai/") else MAX_BODY_BYTES


async def read_body(
    receive: Receive, headers: Headers, hold: Callable[[int], None], limit: int = MAX_BODY_BYTES
) -> bytes:
    """`hold` is told of each piece before it is kept, and may refuse it."""
    _check_length(int(headers.get("content-length", "0")), limit)
    pieces, size, more = [], 0, True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                if (message := await receive())["type"] != "http.request":
                    raise Refused("malformed", "the body was cut short")
                piece, more = message.get("body", b""), message.get("more_body", False)
                _check_length(size := size + len(piece), limit)
                hold(len(piece))
                pieces.append(piece)
    except TimeoutError:
        raise Refused("request_timeout", f"the body did not arrive within {_BODY_SECONDS} s") from None
    body = b"".join(pieces)
    if body and headers.get("content-encoding") == "gzip":
        try:
            body = zlib.decompressobj(31).decompress(body, limit + 1)
        except zlib.error:
            raise Refused("malformed", "the body is not valid gzip") from None
        _check_length(len(body), limit)
        hold(len(body))
    return body


def _check_length(size: int, limit: int) -> None:
    if size > limit:
        raise Refused("too_large", f"the body is larger than {limit:,} bytes")


def checked_json(body: bytes) -> Json:
    if len(body) > limits.MAX_EVENT_BYTES:
        _check_could_fit(body)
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
    return value


def _check_could_fit(body: bytes) -> None:
    """Parsing costs by the number of values, and each value leaves a mark of punctuation in the stored event."""
    marks = len(body) - len(body.translate(None, _PUNCTUATION))
    if marks > limits.MAX_EVENT_BYTES:
        reason = f"the body is too large: it holds more values than fit the size limit of {limits.MAX_EVENT_BYTES:,}"
        raise Refused("too_large", f"{reason} bytes")
