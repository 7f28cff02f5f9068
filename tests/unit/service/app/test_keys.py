"""Two processes' `Keys`, on a stand-in for the config topic that counts its reads."""

import hashlib

import pytest

from turnlog import Refused
from turnlog.service.app import keys
from turnlog.service.app.keys import Keys


class Config(dict):
    reads = 0

    async def put(self, name, value):
        self[name] = value

    async def add(self, name, value):
        self.setdefault(name, value)

    async def get(self, name):
        return (await self.get_many(name))[0]

    async def get_many(self, *names):
        self.reads += 1
        return [dict.get(self, name) for name in names]

    async def items(self, prefix):
        self.reads += 1
        return {name: self[name] for name in self if name.startswith(prefix)}


async def test_a_first_key_and_a_revocation_hold_everywhere_once_their_call_returns():
    config = Config()
    api, command = Keys(config), Keys(config)
    assert not await api.any_made()
    secret, key = await command.create("ann")
    assert await api.any_made()
    assert (await api.check(secret)).owner == "ann"
    await command.revoke(key.key_id)
    assert await api.check(secret) is None


async def test_requests_within_a_lease_read_nothing_and_a_new_key_works_at_once(monkeypatch):
    config = Config()
    api, command = Keys(config), Keys(config)
    secret, _ = await command.create("ann")
    monkeypatch.setattr(keys, "LEASE_SECONDS", 3600)
    before = config.reads
    assert all([await api.check(secret) for _ in range(100)])
    assert await api.check(secret[:-4] + "AAAA") is None
    assert config.reads == before + 1
    assert await api.check((await command.create("bob"))[0])


async def test_staff_serve_their_groups_or_everyone_and_roles_that_make_no_sense_are_refused():
    made = Keys(Config())
    assert (await made.create("sam", role="staff"))[1].serves == ("*",)
    assert (await made.create("sam", ["eu"], role="staff"))[1].serves == ("eu",)
    assert (await made.create("sam", ["hr"], role="staff", serves=["*"]))[1].serves == ("*",)
    with pytest.raises(Refused, match="only staff"):
        await made.create("ann", serves=["eu"])
    with pytest.raises(Refused, match="cannot be an operator"):
        await made.create("ann", role="customer", operator=True)


async def test_a_customers_key_fails_the_check_of_a_release_that_knows_no_roles():
    made = Keys(Config())
    for role, is_accepted in (("user", True), ("customer", False)):
        secret, key = await made.create("ann", role=role)
        assert (await made.check(secret)).role == role
        assert (key.sha256 == hashlib.sha256(secret.encode()).hexdigest()) == is_accepted
