"""The token endpoint is a fake on loopback, and the AWS credentials are made up."""

import asyncio
import base64
import os
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from turnlog import Misconfigured, Unavailable
from turnlog.service import kafka_tokens
from turnlog.service.servers import kafka_config
from turnlog.service.settings import load_settings


def config(**settings):
    return kafka_config(load_settings(kafka="127.0.0.1:1", opensearch="http://127.0.0.1:1", **settings))


@pytest.fixture
async def endpoint():
    async def grant(request):
        server.requests.append((request.headers["Authorization"], dict(await request.post())))
        return web.json_response({"access_token": f"t{len(server.requests)}", "expires_in": 100}, status=server.status)

    (app := web.Application()).add_routes([web.post("/token", grant)])
    async with TestServer(app) as server:
        server.requests, server.status = [], 200
        login = {"kafka_oauth_client_id": "app", "kafka_oauth_client_secret": "a:b", "kafka_oauth_scope": "kafka"}
        server.provider = config(kafka_oauth_url=str(server.make_url("/token")), **login).token_provider
        yield server


async def test_a_token_is_shared_renewed_at_half_its_life_and_kept_through_an_outage(endpoint, monkeypatch):
    clock = SimpleNamespace(now=1000, time=lambda: clock.now)
    monkeypatch.setattr(kafka_tokens, "time", clock)
    assert await asyncio.gather(endpoint.provider(), endpoint.provider()) == ["t1", "t1"]
    login = "Basic " + base64.b64encode(b"app:a%3Ab").decode()
    assert endpoint.requests == [(login, {"grant_type": "client_credentials", "scope": "kafka"})]
    clock.now += 51
    assert await endpoint.provider() == "t2"
    clock.now, endpoint.status = clock.now + 51, 503
    assert await endpoint.provider() == "t2"
    clock.now += 51
    with pytest.raises(Unavailable, match="503"):
        await endpoint.provider()


async def test_a_refused_client_is_a_misconfiguration(endpoint):
    endpoint.status = 401
    with pytest.raises(Misconfigured, match="401"):
        await endpoint.provider()


async def test_a_users_function_may_be_plain_or_async_and_its_error_shows_no_secret(tmp_path):
    (file := tmp_path / "tokens.py").write_text(
        "def plain(): return 'a'\nasync def timed(): return 'b', 4e12\ndef wrong(): return 7\n"
        "def failing(): raise OSError('secret')\n"
    )

    def token(name):
        return config(kafka_token_provider=f"{file}:{name}").token_provider()

    assert [await token("plain"), await token("timed")] == ["a", "b"]
    with pytest.raises(Misconfigured, match="must return a token"):
        await token("wrong")
    with pytest.raises(Unavailable, match=r"had: OSError$"):
        await token("failing")


async def test_msk_gets_a_signed_request_over_tls(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    made = config(kafka_aws_region="eu-west-1")
    signed = base64.urlsafe_b64decode(await made.token_provider() + "==").decode()
    assert (made.sasl_mechanism, made.tls is not None) == ("OAUTHBEARER", True)
    assert all(part in signed for part in ("kafka-cluster%3AConnect", "MADEUP", "eu-west-1", "X-Amz-Signature"))


@pytest.mark.parametrize(
    "settings",
    [
        {"kafka_sasl_mechanism": "OAUTHBEARER"},
        {"kafka_sasl_mechanism": "PLAIN", "kafka_aws_region": "eu-west-1"},
        {"kafka_token_provider": "json:dumps", "kafka_aws_region": "eu-west-1"},
        {"kafka_token_provider": "json"},
        {"kafka_oauth_url": "http://127.0.0.1:1"},
    ],
)
def test_an_incomplete_or_ambiguous_sign_in_is_refused(settings):
    with pytest.raises(Misconfigured, match="kafka_"):
        config(**settings)
