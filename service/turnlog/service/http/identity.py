"""Who is calling: an API key, an OIDC token, or with neither set up the one local user."""

import asyncio
import base64
import ipaddress
import time
from typing import Any

import httpx
import jwt

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.events.domain.limits import MAX_ID_BYTES
from turnlog.events.domain.model import Frozen
from turnlog.service.app.keys import KEY, Keys
from turnlog.service.settings import Settings

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_KEPT_SECONDS = 300
_BETWEEN_FETCHES = 5
_CLOCK_SKEW = 30


class Identity(Frozen):
    owner: str
    groups: tuple[str, ...] = ()
    operator: bool = False
    signed_in: bool = True


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def unauthenticated(reason: str) -> Refused:
    return Refused("unauthenticated", reason)


class Authenticator:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._settings = settings
        self._keys = keys
        self._oidc = _Oidc(settings) if settings.oidc_jwks_url or settings.oidc_issuer else None

    async def is_required(self) -> bool:
        return self._settings.auth == "keys" or self._oidc is not None or await self._keys.any_made()

    async def identify(self, authorization: str) -> Identity:
        if not await self.is_required():
            return Identity(owner=self._settings.default_owner, operator=True, signed_in=False)
        if not (secret := _secret(authorization)):
            raise unauthenticated("send an API key or a token, as a bearer token or as the Basic password")
        if self._oidc and not KEY.fullmatch(secret):
            return await self._oidc.identify(secret)
        if key := await self._keys.check(secret):
            return Identity(owner=key.owner, groups=key.groups, operator=key.operator)
        raise unauthenticated("the API key is unknown or revoked")


def _secret(authorization: str) -> str:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().rpartition(":")[2]
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""


class _Oidc:
    def __init__(self, settings: Settings) -> None:
        if not (settings.oidc_jwks_url and settings.oidc_issuer and settings.oidc_audience):
            raise Misconfigured("OIDC needs all of oidc_jwks_url, oidc_issuer and oidc_audience")
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching = asyncio.Lock()

    async def identify(self, token: str) -> Identity:
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            key = await self._key(header.get("kid"))
            claims = jwt.decode(
                token,
                key.key,
                algorithms=_ALGORITHMS,
                audience=settings.oidc_audience,
                issuer=settings.oidc_issuer,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp"]},
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise unauthenticated(f"the token was refused: {type(error).__name__}") from None
        owner, listed = claims.get(settings.oidc_user_claim), claims.get(settings.oidc_groups_claim)
        if not _is_name(owner):
            raise unauthenticated(f"the token has no usable claim {settings.oidc_user_claim}")
        groups = tuple(filter(_is_name, listed if isinstance(listed, list) else [listed]))
        return Identity(owner=owner, groups=groups, operator=settings.oidc_operator_group in groups)

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        def known() -> jwt.PyJWK | None:
            return next((key for key in self._keys if key_id in (None, key.key_id)), None)

        if not known() or time.monotonic() - self._fetched_at > _KEYS_KEPT_SECONDS:
            async with self._fetching:
                if time.monotonic() - self._tried_at > _BETWEEN_FETCHES:
                    await self._fetch()
        if not self._keys:
            raise Unavailable("the OIDC provider's keys could not be fetched")
        if (key := known()) is None:
            raise unauthenticated("the token was signed with an unknown key")
        return key

    async def _fetch(self) -> None:
        """While the provider is down, the keys that we have stay in use."""
        try:
            async with httpx.AsyncClient(timeout=5) as http:
                reply = (await http.get(self._settings.oidc_jwks_url)).raise_for_status()
            self._keys, self._fetched_at = jwt.PyJWKSet.from_dict(reply.json()).keys, time.monotonic()
        except (httpx.HTTPError, jwt.PyJWTError, ValueError, AttributeError):
            pass
        self._tried_at = time.monotonic()


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= MAX_ID_BYTES
