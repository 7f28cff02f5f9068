"""Telling a retry whose earlier tries were all turned away from one whose reply may have been lost.

OpenAI's SDKs say only how often they have tried. After a 429 nothing has been stored or run, so the retry must not be
given the result of an identical request before it.
"""

import hashlib
import time

from starlette.datastructures import Headers
from starlette.types import Scope

from turnlog.events.tasks import Recent

RETRY_COUNT = "x-stainless-retry-count"
# A refusal says to come back in a second.
_EXPECTED_SECONDS = 15


def counts_retries(scope: Scope, headers: Headers) -> bool:
    count = headers.get(RETRY_COUNT, "")
    return scope["method"] == "POST" and count.isascii() and count.isdigit() and len(count) < 4


class Retries:
    """The retries that this process has invited. Losing them only makes those look like any other retry."""

    def __init__(self) -> None:
        self._expected: Recent[tuple[bytes, int], list[float]] = Recent(100_000)
        """By request and retry count, until when each is expected."""

    def is_untried(self, scope: Scope, headers: Headers, body: bytes) -> bool:
        """Whether no earlier try can have been served. Ask once for each request."""
        if not (count := int(headers[RETRY_COUNT])):
            return True
        times = self._expected.get((_digest(scope, headers, body), count))
        return bool(times and times.pop() > time.monotonic())

    def expect(self, scope: Scope, headers: Headers, body: bytes) -> None:
        """For an untried request that has been turned away."""
        key, now = (_digest(scope, headers, body), int(headers[RETRY_COUNT]) + 1), time.monotonic()
        times = [each for each in self._expected.get(key) or () if each > now]
        self._expected.put(key, [*times, now + _EXPECTED_SECONDS], len(times) + 1)


def _digest(scope: Scope, headers: Headers, body: bytes) -> bytes:
    return hashlib.sha256(repr((headers.get("authorization"), scope["path"])).encode() + body).digest()
