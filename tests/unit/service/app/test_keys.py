"""Two processes' `Keys`, on a stand-in for the config topic that counts its reads."""

from turnlog.service.app import keys
from turnlog.service.app.keys import Keys


class Config(dict):
    reads = 0

    async def put(self, name, value):
        self[name] = value

    async def get_many(self, *names):
        self.reads += 1
        return [self.get(name) for name in names]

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
    monkeypatch.setattr(keys, "_LEASE_SECONDS", 3600)
    before = config.reads
    assert all([await api.check(secret) for _ in range(100)])
    assert await api.check(secret[:-4] + "AAAA") is None
    assert config.reads == before + 1
    assert await api.check((await command.create("bob"))[0])
