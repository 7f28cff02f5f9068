import pytest

from tests.unit.service.app.test_keys import Config
from turnlog import Refused
from turnlog.service.app import keys, tokens
from turnlog.service.app.keys import Keys
from turnlog.service.app.tokens import Tokens


@pytest.fixture(autouse=True)
def no_leases(monkeypatch):
    for module in (keys, tokens):
        monkeypatch.setattr(module, "LEASE_SECONDS", 0)


async def test_a_token_works_in_any_process_until_it_expires():
    config, now = Config(), [1000.0]
    token = (await Tokens(config, lambda: now[0]).mint("Åsa", ["eu"], 60)).token
    api = Tokens(config, lambda: now[0])
    now[0] += 59
    assert ((claims := await api.check(token)).owner, claims.groups) == ("Åsa", ("eu",))
    now[0] += 1
    with pytest.raises(Refused, match="expired"):
        await api.check(token)


async def test_a_token_that_is_altered_foreign_or_revoked_is_refused():
    ours = Tokens(Config())
    ann, bob = [(await ours.mint(owner, (), 60)).token for owner in ("ann", "bob")]
    foreign = (await Tokens(Config()).mint("ann", (), 60)).token
    for token in (bob.split(".")[0] + "." + ann.split(".")[1], ann.split(".")[0], foreign, "tlc_", "tlc_é.é"):
        with pytest.raises(Refused, match="not minted"):
            await ours.check(token)
    await ours.revoke_all()
    with pytest.raises(Refused, match="revoked"):
        await ours.check(ann)
    assert await ours.check((await ours.mint("ann", (), 60)).token)


async def test_the_first_token_ends_access_without_signing_in():
    config = Config()
    await Tokens(config).mint("ann", (), 60)
    assert await Keys(config).any_made()


@pytest.mark.parametrize(
    ("owner", "groups", "seconds", "cause"),
    [
        ("", (), 60, "owner"),
        ("ann", (), 0, "expires_in"),
        ("ann", (), 1e6, "expires_in"),
        ("a", ["g" * 99] * 99, 9, "groups"),
    ],
)
async def test_minting_names_what_is_wrong(owner, groups, seconds, cause):
    with pytest.raises(Refused, match=cause):
        await Tokens(Config()).mint(owner, groups, seconds)
