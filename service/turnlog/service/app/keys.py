"""API keys, kept hashed in Kafka. A key is 256 random bits, so a fast hash is enough."""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import Field

from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.limits import MAX_ID_BYTES
from turnlog.events.domain.model import Frozen
from turnlog.events.log.config_store import ConfigStore
from turnlog.service.app.rights import EVERYONE, Role

KEY = re.compile(r"tl_([0-9a-f]{12})_[A-Za-z0-9_-]{43}")
_KEYS = "key/"
# Under a name of its own, so that restoring an older copy of the key cannot undo it.
_REVOKED = "revoked/"
TOKEN_SECRET = "token-secret"
# An API process trusts what it has read for this long. Whoever takes access away waits as long before returning, so
# the change holds everywhere from then on, though most requests read nothing.
LEASE_SECONDS = 0.25


class Key(Frozen, extra="ignore"):
    key_id: str
    owner: str
    groups: tuple[str, ...] = ()
    operator: bool = False
    role: Role = "user"
    serves: tuple[str, ...] = ()
    """For staff: the groups whose conversations they reach."""
    create_time: datetime
    revoked: bool = False
    sha256: str = Field(exclude=True)


def check_names(*names: str) -> None:
    if not all(name and name.isprintable() and len(name.encode()) <= MAX_ID_BYTES for name in names):
        raise Refused("invalid_field", f"an owner or a group is printable text of 1 to {MAX_ID_BYTES} bytes")


async def outlast_leases() -> None:
    await asyncio.sleep(LEASE_SECONDS)


def _hashed(secret: str, role: Role) -> str:
    """A process of the first release knows no roles. It must refuse a customer's key, not take it for a user's."""
    return hashlib.sha256((f"{role}:{secret}" if role == "customer" else secret).encode()).hexdigest()


class Keys:
    """Makes, revokes and checks the store's API keys."""

    def __init__(self, config: ConfigStore) -> None:
        self._config = config
        self._any_made = False
        self._none_made_until = 0.0
        # By id, each with the end of its lease. Only real keys get in, so it grows no larger than the config topic.
        self._leased: dict[str, tuple[Key, float]] = {}

    async def create(
        self,
        owner: str,
        groups: Sequence[str] = (),
        *,
        operator: bool = False,
        role: Role = "user",
        serves: Sequence[str] = (),
    ) -> tuple[str, Key]:
        """Staff serve their own groups unless `serves` names others, and everyone if they have none."""
        check_names(owner, *groups, *serves)
        if operator and role == "customer":
            raise Refused("invalid_field", "a customer cannot be an operator")
        if serves and role != "staff":
            raise Refused("invalid_field", "only staff serve groups: add --role staff")
        key_id = secrets.token_hex(6)
        secret = f"tl_{key_id}_{secrets.token_urlsafe(32)}"
        key = Key(
            key_id=key_id,
            owner=owner,
            groups=tuple(groups),
            operator=operator,
            role=role,
            serves=tuple(serves or groups or [EVERYONE]) if role == "staff" else (),
            create_time=datetime.now(UTC),
            sha256=_hashed(secret, role),
        )
        is_first = not await self.any_made()
        await self._config.put(
            _KEYS + key_id, key.model_dump(mode="json", exclude={"revoked"}) | {"sha256": key.sha256}
        )
        if is_first:
            await outlast_leases()
        self._any_made = True
        return secret, key

    async def all(self) -> list[Key]:
        found = [await self._get(name.removeprefix(_KEYS)) for name in await self._config.items(_KEYS)]
        return sorted(filter(None, found), key=lambda key: key.create_time)

    async def any_made(self) -> bool:
        """Revoked ones count: revoking the last key must not open the door.

        So do tokens, or a customer could drop theirs and be the local user.
        """
        if not self._any_made and (now := time.monotonic()) >= self._none_made_until:
            if await self._config.items(_KEYS) or await self._config.get(TOKEN_SECRET):
                self._any_made = True
            self._none_made_until = now + LEASE_SECONDS
        return self._any_made

    async def revoke(self, key_or_id: str) -> Key:
        whole = KEY.fullmatch(key_or_id)
        if (key := await self._get(whole[1] if whole else key_or_id)) is None:
            raise NotFound("not_found", "there is no such key; `turnlog keys list` shows their ids")
        await self._config.put(_REVOKED + key.key_id, True)
        await outlast_leases()
        return key.model_copy(update={"revoked": True})

    async def check(self, secret: str) -> Key | None:
        key = await self._recent(found[1]) if (found := KEY.fullmatch(secret)) else None
        return key if key and not key.revoked and hmac.compare_digest(key.sha256, _hashed(secret, key.role)) else None

    async def is_in_force(self, key_id: str) -> bool:
        key = await self._recent(key_id)
        return key is not None and not key.revoked

    async def _recent(self, key_id: str) -> Key | None:
        # The lease runs from before the read, as a revocation may come while it is under way.
        now = time.monotonic()
        key, until = self._leased.get(key_id, (None, 0.0))
        if now >= until and (key := await self._get(key_id)):
            self._leased[key_id] = key, now + LEASE_SECONDS
        return key

    async def _get(self, key_id: str) -> Key | None:
        stored, revoked = await self._config.get_many(_KEYS + key_id, _REVOKED + key_id)
        return Key.model_validate(stored | {"revoked": bool(revoked)}) if stored else None
