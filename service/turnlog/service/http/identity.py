"""Who is calling: an API key, an OIDC token, or with neither set up the one local user."""

import base64
import ipaddress

from pydantic import Field

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Frozen
from turnlog.service.app.keys import KEY, Keys
from turnlog.service.app.rights import EVERYONE, Role
from turnlog.service.app.tokens import TOKEN_PREFIX, Tokens
from turnlog.service.http.oidc import Oidc
from turnlog.service.settings import Settings


class Identity(Frozen):
    owner: str
    groups: tuple[str, ...] = ()
    operator: bool = False
    signed_in: bool = True
    role: Role = "user"
    serves: tuple[str, ...] = Field((), description="For staff: the groups whose conversations they reach, or *.")
    key_id: str = Field("", exclude=True)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Authenticator:
    """Turns an Authorization header into the `Identity` behind it, or refuses it."""

    def __init__(self, settings: Settings, keys: Keys, tokens: Tokens) -> None:
        self._settings = settings
        self._keys = keys
        self.tokens = tokens
        self._oidc = Oidc(settings) if settings.oidc_jwks_url or settings.oidc_issuer else None

    async def close(self) -> None:
        if self._oidc:
            await self._oidc.close()

    async def is_required(self) -> bool:
        return self._settings.auth == "keys" or self._oidc is not None or await self._keys.any_made()

    async def identify(self, authorization: str) -> Identity:
        if (secret := _secret(authorization)).startswith(TOKEN_PREFIX):
            return await self._customer(secret)
        if not await self.is_required():
            # Staff who serve nobody: they decide and answer in their own conversations, and see no others.
            return Identity(owner=self._settings.default_owner, operator=True, signed_in=False, role="staff")
        if not secret:
            raise Refused("unauthenticated", "send an API key or a token, as a bearer token or as the Basic password")
        if self._oidc and not KEY.fullmatch(secret):
            return oidc_identity(self._settings, *await self._oidc.user_of(secret))
        if key := await self._keys.check(secret):
            return Identity(
                owner=key.owner,
                groups=key.groups,
                operator=key.operator,
                role=key.role,
                serves=key.serves,
                key_id=key.key_id,
            )
        raise Refused("unauthenticated", "the API key is unknown or revoked")

    async def _customer(self, token: str) -> Identity:
        claims = await self.tokens.check(token)
        if claims.key_id and not await self._keys.is_in_force(claims.key_id):
            raise Refused("unauthenticated", "the key that minted the token is revoked")
        return Identity(owner=claims.owner, groups=claims.groups, role="customer")


def oidc_identity(settings: Settings, owner: str, groups: tuple[str, ...]) -> Identity:
    """Members of the staff group serve everyone, and members of `STAFF:GROUP` serve that group."""
    staff, operator = settings.oidc_staff_group, settings.oidc_operator_group in groups
    named = (group.removeprefix(f"{staff}:") for group in groups if staff and group.startswith(f"{staff}:"))
    serves = (EVERYONE,) if staff in groups else tuple(named)
    is_customer = not operator and (settings.oidc_customer_group in groups or settings.oidc_default_role == "customer")
    role: Role = "staff" if serves else "customer" if is_customer else "user"
    return Identity(owner=owner, groups=groups, operator=operator, role=role, serves=serves)


def _secret(authorization: str) -> str:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().rpartition(":")[2]
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""
