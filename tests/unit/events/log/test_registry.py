"""The registry here is a fake on loopback."""

import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from turnlog import Misconfigured, schemas
from turnlog.events.domain import codec
from turnlog.events.domain.model import QuestionAsked
from turnlog.events.kafka.types import Record
from turnlog.events.log import registry as module
from turnlog.events.log.registry import Registry, read_submission

QUESTION = QuestionAsked(conversation_id="c", text="Well?")


@pytest.fixture
async def fake(monkeypatch):
    monkeypatch.setattr(module, "_PAUSE_SECONDS", 0.001)

    async def by_id(request):
        server.logins.append(request.headers.get("Authorization"))
        if len(server.logins) <= server.failures:
            return web.Response(status=503)
        if request.match_info["id"] != "7":
            return web.Response(status=404)
        return web.json_response({"schema": json.dumps(schemas.current()["QuestionAsked"])})

    (app := web.Application()).add_routes([web.get("/schemas/ids/{id}", by_id)])
    async with TestServer(app) as server:
        server.logins, server.failures, server.place = [], 0, f"{server.host}:{server.port}"
        yield server


async def read(registry, number=7):
    value = b"\0" + number.to_bytes(4) + codec.encode(QUESTION)[codec.HEADER_BYTES :]
    await registry.look_up([Record(0, 0, None, value, ())])
    return read_submission(value, registry)


async def test_a_short_outage_is_waited_out(fake):
    fake.failures = 5
    registry = Registry(f"http://{fake.place}")
    assert await read(registry) == QUESTION
    assert (await read(registry, 8)).code == "unknown_schema"


async def test_a_long_outage_is_named_and_waited_for_once_and_the_same_id_works_after_it(fake, monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0.02)
    fake.failures, registry = 1e9, Registry(f"http://{fake.place}")
    assert (await read(registry)).code == "registry_unavailable"
    requests = len(fake.logins)
    assert ((await read(registry, 8)).code, len(fake.logins)) == ("registry_unavailable", requests)
    monkeypatch.setattr(module, "_REST_SECONDS", 0)
    fake.failures = 0
    assert await read(registry) == QUESTION


@pytest.mark.parametrize("spelling", ["a/b+c@d#e?f:g", "a%2Fb%2Bc%40d%23e%3Ff%3Ag"])
async def test_a_password_may_hold_any_character_escaped_or_not(fake, spelling):
    assert await read(Registry(f"http://key:{spelling}@{fake.place}/")) == QUESTION
    assert fake.logins == ["Basic " + base64.b64encode(b"key:a/b+c@d#e?f:g").decode()]


@pytest.mark.parametrize("url", ["registry:8081", "http://key:secret@", "http://key:secret@host:port"])
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(Misconfigured) as refusal:
        Registry(url)
    assert "secret" not in str(refusal.value)
