"""Tokens from an OpenID Connect provider, checked against its published keys."""

import asyncio
import time
from typing import Any

import httpx
import jwt
import structlog

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.events.domain.limits import MAX_ID_BYTES
from turnlog.events.tasks import stop_all
from turnlog.service.settings import Settings

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_KEPT_SECONDS = 300
_BETWEEN_FETCHES = 5
_FETCH_SECONDS = 5
_CLOCK_SKEW = 30

log = structlog.get_logger("turnlog.api")


class Oidc:
    """Says whose a token is. A token whose key is known never waits for the provider.

    PyJWT's own key client would not do: it blocks, and forgets its keys when a refresh fails.
    """

    def __init__(self, settings: Settings) -> None:
        if not (settings.oidc_jwks_url and settings.oidc_issuer and settings.oidc_audience):
            raise Misconfigured("OIDC needs all of oidc_jwks_url, oidc_issuer and oidc_audience")
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching: asyncio.Task[None] | None = None

    async def close(self) -> None:
        await stop_all([self._fetching] if self._fetching else [])

    async def user_of(self, token: str) -> tuple[str, tuple[str, ...]]:
        """The owner and their groups."""
        settings = self._settings
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key.key,
                algorithms=_ALGORITHMS,
                issuer=settings.oidc_issuer,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp"], "verify_aud": False},
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise _refused(f"the token was refused: {type(error).__name__}") from None
        if settings.oidc_audience not in _audiences(claims):
            raise _refused("the token was refused: it is for another audience")
        owner = claims.get(settings.oidc_user_claim, "")
        if not _is_name(owner):
            raise _refused(f"the token has no usable claim {settings.oidc_user_claim}")
        return owner, tuple(filter(_is_name, _listed(claims.get(settings.oidc_groups_claim))))

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        key = self._known(key_id)
        if key is None or time.monotonic() - self._fetched_at > _KEYS_KEPT_SECONDS:
            self._refresh()
        if key is None and self._fetching:
            await asyncio.shield(self._fetching)
            key = self._known(key_id)
        if not self._keys:
            raise Unavailable("the OIDC provider's keys could not be fetched")
        if key is None:
            raise _refused("the token was signed with an unknown key")
        return key

    def _known(self, key_id: str | None) -> jwt.PyJWK | None:
        return next((key for key in self._keys if key_id in (None, key.key_id)), None)

    def _refresh(self) -> None:
        if self._fetching is None and time.monotonic() - self._tried_at > _BETWEEN_FETCHES:
            self._fetching = asyncio.create_task(self._fetch())

    async def _fetch(self) -> None:
        """While the provider is down, the keys that we have stay in use."""
        try:
            # httpx's own timeout is for each read, which a trickle of bytes never passes.
            async with asyncio.timeout(_FETCH_SECONDS), httpx.AsyncClient() as http:
                reply = (await http.get(self._settings.oidc_jwks_url)).raise_for_status()
            self._keys, self._fetched_at = jwt.PyJWKSet.from_dict(reply.json()).keys, time.monotonic()
        except (httpx.HTTPError, TimeoutError, jwt.PyJWTError, ValueError, AttributeError) as error:
            log.warning("the OIDC provider's keys could not be fetched", error=type(error).__name__)
        finally:
            self._fetching, self._tried_at = None, time.monotonic()


def _audiences(claims: dict[str, Any]) -> list[Any]:
    """Cognito's access tokens have no `aud`, and name the app in `client_id`."""
    if "aud" not in claims and claims.get("token_use") == "access":
        return [claims.get("client_id")]
    return _listed(claims.get("aud"))


def _listed(claim: Any) -> list[Any]:
    return claim if isinstance(claim, list) else [claim]


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= MAX_ID_BYTES


def _refused(reason: str) -> Refused:
    return Refused("unauthenticated", reason)
