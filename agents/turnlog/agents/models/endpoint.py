"""One attempt at an OpenAI-compatible endpoint. The `openai` library and its errors stop here."""

import asyncio
import json
import math
import os
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from turnlog.agents.config import ModelConfig
from turnlog.events.domain.errors import Misconfigured, missing_extra

try:
    import openai
except ImportError as error:
    raise missing_extra("models", "Using a language model") from error

_CONNECT_SECONDS = 10
_LONGEST_RETRY_AFTER = 3600


class AttemptFailed(Exception):
    """`summary` is safe to log. `said` is the endpoint's own text, which may quote the prompt."""

    def __init__(self, summary: str, *, status: int = 0, said: str = "", retry_after: float | None = None) -> None:
        super().__init__(summary)
        self.summary = summary
        self.status = status
        self.said = said
        self.retry_after = retry_after

    @property
    def may_pass(self) -> bool:
        if "insufficient_quota" in self.said:  # OpenAI's 429 for an account with no credit.
            return False
        return self.status in (0, 408, 409, 429) or self.status >= 500


class WrongFormat(Exception):
    """The endpoint answered, but not in OpenAI's format. The message says what came, and quotes none of it."""


class Endpoint:
    """Sends one request to a model's URL with its key, and gives the reply's chunks."""

    def __init__(self, config: ModelConfig) -> None:
        if not config.url:
            raise Misconfigured("a model needs a url")
        self._config = config
        self._key = _key(config)
        # The library fills whatever is left out from OPENAI_* variables, which are meant for another endpoint.
        ambient = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
        self._headers: dict[str, Any] = dict.fromkeys(
            [*filter(None, ambient), "OpenAI-Organization", "OpenAI-Project"], openai.Omit()
        )
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.Omit()
        # Azure names its API's version in the query, which has to follow each path.
        url = urlsplit(config.url)
        self._client = openai.AsyncOpenAI(
            base_url=url._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(url.query, keep_blank_values=True)),
            api_key=self._key or "unused",
            max_retries=0,
            timeout=openai.Timeout(config.silence_seconds, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def model_names(self) -> list[str]:
        with self._translated():
            listing = await self._client.get("/models", cast_to=object, options={"headers": self._headers})
            assert isinstance(listing, dict)
            return [str(model["id"]) for model in listing["data"]]

    async def chunks(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        """Plain dictionaries: the library's typed chunks cost more to build, and endpoints stray from them."""
        with self._translated():
            stream = await self._client.post(
                "/chat/completions",
                body=body,
                cast_to=object,
                options={"headers": self._headers},
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
            async with stream:
                kind = stream.response.headers.get("content-type", "text/event-stream").partition(";")[0]
                # Some servers send their event stream as plain text.
                if kind not in ("text/event-stream", "text/plain"):
                    yield self._whole(await stream.response.aread(), kind)
                    return
                events = 0
                while True:
                    # Keep-alive comments satisfy the socket's timeout, but not this one.
                    async with asyncio.timeout(self._config.silence_seconds):
                        chunk = await anext(stream, None)
                    if chunk is None and not events and kind == "text/plain":
                        raise WrongFormat("plain text")
                    if chunk is None:
                        return
                    events += 1
                    yield chunk

    def _whole(self, body: bytes, kind: str) -> dict[str, Any]:
        """A reply that was not streamed."""
        try:
            reply = json.loads(body)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise WrongFormat(f"{kind[:60]} that is not one JSON object")
        if reply.get("error") and not reply.get("choices"):
            raise AttemptFailed("the reply reported an error", said=self._without_key(json.dumps(reply["error"])))
        return reply

    async def aclose(self) -> None:
        await self._client.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            status = error.status_code
            retry_after = retry_after_seconds(error.response.headers.get("retry-after", ""), time.time())
            raise AttemptFailed(
                f"HTTP {status}", status=status, said=self._said(error), retry_after=retry_after
            ) from None
        except (openai.APITimeoutError, TimeoutError):
            raise AttemptFailed("the endpoint fell silent") from None
        except openai.APIConnectionError:
            raise AttemptFailed("the connection failed") from None
        except openai.APIError as error:
            raise AttemptFailed("the stream reported an error", said=self._said(error)) from None
        except (ValueError, KeyError, TypeError, AssertionError):
            raise AttemptFailed("the endpoint's reply is not in OpenAI's format") from None

    def _said(self, error: openai.APIError) -> str:
        return self._without_key(error.body if isinstance(error.body, str) else json.dumps(error.body or error.message))

    def _without_key(self, said: str) -> str:
        return said.replace(self._key, "[key]") if self._key else said


def _key(config: ModelConfig) -> str:
    if config.key_env and not os.environ.get(config.key_env):
        raise Misconfigured(f"a model's key_env names the variable {config.key_env}, which is not set")
    key = os.environ[config.key_env] if config.key_env else config.key.get_secret_value() if config.key else ""
    if not (key.strip().isascii() and key.strip().isprintable()):
        raise Misconfigured("a model's key holds characters that cannot go in a header")
    return key.strip()


def retry_after_seconds(header: str, now: float) -> float | None:
    """The header holds seconds or a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - now
        except ValueError:
            return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER) if math.isfinite(seconds) else None
