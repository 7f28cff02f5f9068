"""Where the tokens for Kafka's OAUTHBEARER come from: a user's function, an OAuth server, or AWS's IAM."""

import asyncio
import base64
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote_plus

import aiohttp
import structlog

from turnlog.events.domain.errors import Misconfigured, TurnlogError, Unavailable, missing_extra
from turnlog.events.log.brokers import TokenProvider
from turnlog.service.app.references import load
from turnlog.service.settings import Settings

_REQUEST_SECONDS = 5
_RETRY_SECONDS = 5
# For a server that does not say how long its token lasts, and for AWS, whose credentials can end before a token does.
_SHORT_LIFE_SECONDS = 300

log = structlog.get_logger("turnlog")


class Token(NamedTuple):
    text: str
    expires_at: float
    """In seconds since 1970."""


TokenSource = Callable[[], Awaitable[Token]]


class TokenCache:
    """Keeps a token for half its life, and to its end while no new one can be had."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._token = Token("", 0)
        self._renew_at = 0.0
        self._lock = asyncio.Lock()

    async def __call__(self) -> str:
        async with self._lock:
            if time.time() >= self._renew_at:
                await self._renew()
            return self._token.text

    async def _renew(self) -> None:
        try:
            self._token = await self._fetch()
            self._renew_at = (time.time() + self._token.expires_at) / 2
        except TurnlogError as error:
            if time.time() >= self._token.expires_at:
                raise
            log.warning("the token for Kafka could not be renewed yet", reason=str(error))
            self._renew_at = min(time.time() + _RETRY_SECONDS, self._token.expires_at)

    async def _fetch(self) -> Token:
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return await self._source()
        except TurnlogError:
            raise
        except Exception as error:
            # Only its kind is given: another's error may quote a secret.
            raise Unavailable(f"no token for Kafka could be had: {type(error).__name__}") from None


def token_provider(settings: Settings) -> TokenProvider:
    if settings.kafka_token_provider:
        return TokenCache(_from_function(settings.kafka_token_provider))
    if settings.kafka_aws_region:
        return TokenCache(_from_aws(settings.kafka_aws_region))
    return TokenCache(_from_oauth_server(settings))


def _from_function(reference: str) -> TokenSource:
    if not callable(function := load(reference)):
        raise Misconfigured(f"kafka_token_provider must name a function, as module:function; {reference} is none")

    async def fetch() -> Token:
        result = await asyncio.to_thread(function)
        match await result if inspect.isawaitable(result) else result:
            case str(text) if text:
                return Token(text, 0)
            case (str(text), int() | float() as expiry) if text:
                # AWS's and Kafka's own libraries count milliseconds.
                return Token(text, expiry / 1000 if expiry > 1e11 else expiry)
        raise Misconfigured(f"{reference} must return a token, or a token and when it expires")

    return fetch


def _from_aws(region: str) -> TokenSource:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise missing_extra("aws", "kafka_aws_region") from None

    async def fetch() -> Token:
        try:
            text, expiry_ms = await asyncio.to_thread(MSKAuthTokenProvider.generate_auth_token, region)
        except (AttributeError, ValueError):  # How the library fails when it has no credentials.
            raise Unavailable("kafka_aws_region is set, but no AWS credentials were found") from None
        return Token(text, min(expiry_ms / 1000, time.time() + _SHORT_LIFE_SECONDS))

    return fetch


def _from_oauth_server(settings: Settings) -> TokenSource:
    """The client credentials grant of RFC 6749."""
    url, client, secret = settings.kafka_oauth_url, settings.kafka_oauth_client_id, settings.kafka_oauth_client_secret
    if not (url and url.startswith(("http://", "https://")) and client and secret):
        raise Misconfigured(
            "kafka_oauth_url must be a URL, and needs kafka_oauth_client_id and kafka_oauth_client_secret"
        )
    login = f"{quote_plus(client)}:{quote_plus(secret.get_secret_value())}"
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    form = {"grant_type": "client_credentials"}
    if settings.kafka_oauth_scope:
        form["scope"] = settings.kafka_oauth_scope

    async def fetch() -> Token:
        asked_at = time.time()
        async with (
            aiohttp.ClientSession(headers=headers) as http,
            http.post(url, data=form, allow_redirects=False) as reply,
        ):
            if reply.status >= 500 or reply.status in (408, 429):
                raise Unavailable(f"kafka_oauth_url answered {reply.status}")
            if reply.status != 200:
                raise Misconfigured(f"kafka_oauth_url answered {reply.status}; check it, the client and the scope")
            grant = await reply.json(content_type=None)
        return Token(grant["access_token"], asked_at + float(grant.get("expires_in") or _SHORT_LIFE_SECONDS))

    return fetch
