"""Short-lived tokens that make their bearer a customer. They are signed, so minting one stores nothing."""

import base64
import hmac
import math
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from pydantic import Field

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Frozen
from turnlog.events.log.config_store import ConfigStore
from turnlog.service.app.keys import LEASE_SECONDS, TOKEN_SECRET, check_names, outlast_leases

TOKEN_PREFIX = "tlc_"
USUAL_SECONDS = 900
LONGEST_SECONDS = 86_400
# It must fit in a header, or in an address.
_LONGEST_TOKEN = 6000


class Token(Frozen):
    token: str
    owner: str
    expires_at: datetime


class Claims(Frozen, extra="ignore"):
    owner: str
    groups: tuple[str, ...]
    expires: int
    key_id: str = Field(description="The key that minted it, if one did. Revoking that key ends the token.")


class Tokens:
    """Mints and checks tokens, with one secret that the whole store shares."""

    def __init__(self, config: ConfigStore, clock: Callable[[], float] = time.time) -> None:
        self._config = config
        self._clock = clock
        self._leased: tuple[str, float] = ("", 0.0)

    async def mint(self, owner: str, groups: Sequence[str], seconds: float, key_id: str = "") -> Token:
        check_names(owner, *groups)
        if not 1 <= seconds <= LONGEST_SECONDS:
            raise Refused("invalid_field", f"expires_in must be between 1 and {LONGEST_SECONDS:,} seconds")
        claims = Claims(owner=owner, groups=tuple(groups), expires=math.ceil(self._clock() + seconds), key_id=key_id)
        signed = TOKEN_PREFIX + _encoded(claims.model_dump_json().encode())
        if len(signed) > _LONGEST_TOKEN:
            raise Refused("invalid_field", "groups are too many or too long to fit in a token")
        if (secret := await self._config.get(TOKEN_SECRET)) is None:
            await self._config.add(TOKEN_SECRET, secrets.token_hex(32))
            await outlast_leases()
            secret = await self._config.get(TOKEN_SECRET)
        expires_at = datetime.fromtimestamp(claims.expires, UTC)
        return Token(token=f"{signed}.{_signature(secret, signed)}", owner=owner, expires_at=expires_at)

    async def check(self, token: str) -> Claims:
        signed, _, signature = token.rpartition(".")
        secret = await self._recent_secret()
        if not (secret and token.isascii() and hmac.compare_digest(signature, _signature(secret, signed))):
            raise Refused("unauthenticated", "the token is revoked, or was not minted by this store")
        claims = Claims.model_validate_json(base64.urlsafe_b64decode(signed.removeprefix(TOKEN_PREFIX) + "=="))
        if self._clock() >= claims.expires:
            raise Refused("unauthenticated", "the token has expired")
        return claims

    async def revoke_all(self) -> None:
        if await self._config.get(TOKEN_SECRET) is not None:
            await self._config.put(TOKEN_SECRET, secrets.token_hex(32))
            await outlast_leases()

    async def _recent_secret(self) -> str:
        if (now := time.monotonic()) >= self._leased[1]:
            self._leased = await self._config.get(TOKEN_SECRET) or "", now + LEASE_SECONDS
        return self._leased[0]


def _signature(secret: str, signed: str) -> str:
    return _encoded(hmac.digest(secret.encode(), signed.encode(), "sha256"))


def _encoded(value: bytes) -> str:
    return base64.urlsafe_b64encode(value).decode().rstrip("=")
