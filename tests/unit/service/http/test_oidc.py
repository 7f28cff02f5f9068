"""The provider is a stand-in on loopback."""

import asyncio
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec

from turnlog import Refused, Unavailable
from turnlog.service.http import oidc
from turnlog.service.settings import Settings

KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new")}


def token(key="old", **claims):
    return jwt.encode({"sub": "ann", "iss": "idp", "exp": time.time() + 600} | claims, KEYS[key], "ES256", {"kid": key})


class Provider:
    def __init__(self):
        self.published = ["old"]
        self.asked = asyncio.Event()
        self.answering = asyncio.Event()
        self.answering.set()

    async def jwks(self, request):
        self.asked.set()
        await self.answering.wait()
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        keys = [to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name} for name in self.published]
        return web.json_response({"keys": keys})


@pytest.fixture
async def provider(monkeypatch):
    monkeypatch.setattr(oidc, "_BETWEEN_FETCHES", 0)
    made, app = Provider(), web.Application()
    app.router.add_get("/", made.jwks)
    async with TestServer(app) as server:
        made.oidc = oidc.Oidc(Settings(oidc_jwks_url=str(server.make_url("/")), oidc_issuer="idp", oidc_audience="app"))
        yield made
        made.answering.set()
        await made.oidc.close()


async def test_cognitos_access_token_names_its_app_in_client_id(provider):
    assert await provider.oidc.user_of(token(token_use="access", client_id="app")) == ("ann", ())
    assert await provider.oidc.user_of(token(aud=["other", "app"], groups=["hr"])) == ("ann", ("hr",))
    for claims in (
        {},
        {"client_id": "app"},
        {"token_use": "access", "client_id": "other"},
        {"token_use": "access", "client_id": "app", "aud": "other"},
        {"aud": "application"},
    ):
        with pytest.raises(Refused, match="another audience"):
            await provider.oidc.user_of(token(**claims))


async def test_a_hanging_provider_holds_up_no_token_whose_key_is_known(provider, monkeypatch):
    await provider.oidc.user_of(token(aud="app"))
    monkeypatch.setattr(oidc, "_KEYS_KEPT_SECONDS", 0)
    monkeypatch.setattr(oidc, "_FETCH_SECONDS", 3600)
    provider.answering.clear()
    provider.asked.clear()
    await provider.oidc.user_of(token(aud="app"))
    await provider.asked.wait()
    rotated = asyncio.create_task(provider.oidc.user_of(token("new", aud="app")))
    assert await provider.oidc.user_of(token(aud="app")) == ("ann", ())
    provider.published = ["new"]
    provider.answering.set()
    assert await rotated == ("ann", ())
    with pytest.raises(Refused, match="unknown key"):
        await provider.oidc.user_of(token(aud="app"))


async def test_a_provider_that_never_answers_is_an_outage(provider, monkeypatch):
    monkeypatch.setattr(oidc, "_FETCH_SECONDS", 0.05)
    provider.answering.clear()
    with pytest.raises(Unavailable, match="could not be fetched"):
        await provider.oidc.user_of(token(aud="app"))
