import asyncio
import json
import re
import sys
import time
from pathlib import Path

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.stack import new_id, until
from turnlog import Misconfigured
from turnlog.service.http.guard import OPEN_PATHS
from turnlog.service.local import free_port

BODIES = {
    "correct_note": {"text": "x"},
    "update_openai_conversation": {"metadata": {"a": "b"}},
    "add_openai_items": {"items": [{"role": "user", "content": "hi"}]},
    "ask": {"text": "hi"},
    "record_interaction": {"input": "hi"},
    "create_message": {"input": "hi"},
    "decide": {"decision": "approve"},
    "give_feedback": {"score": 1},
    "put_template": {"text": "hi"},
    "query_documents": {"query": "hi", "index": "INDEX"},
}


async def test_every_route_is_closed_to_nobody_and_shows_a_second_user_nothing(api, http):
    name, secret = new_id(), "xylophone"
    await http.post("/v1/conversations", json={"conversation_id": name, "name": secret})
    asked = (await http.post(f"/v1/conversations/{name}/questions", json={"text": f"hold {secret}"})).json()
    ids = dict.fromkeys(("conversation_id", "memory_id"), name) | {"name": "chat.system", "attachment_id": "2.0"}
    ids |= dict.fromkeys(("interaction_id", "message_id", "approval_id", "note_id"), asked["interaction_id"]) | {
        "index": f"{api.prefix}-interactions"
    }
    ids |= {"response_id": f"resp_{name}_{asked['number']}", "item_id": f"msg_{name}_{asked['number']}_a"}
    before = await api.client.events(name)
    nobody, second = await api.http(api.url), await api.http(api.url, await api.key(new_id()))
    paths = (await nobody.get("/openapi.json")).json()["paths"]
    assert len(paths) > 25
    for path, operations in paths.items():
        for method, operation in operations.items():
            body = json.dumps(BODIES.get(operation["operationId"], {})).replace("INDEX", ids["index"])
            request = {"url": path.format(**ids), "content": body, "params": {"all": "true", "q": secret}}
            if path not in OPEN_PATHS:
                assert (await nobody.request(method, **request)).status_code == 401, (method, path)
            response = await second.request(method, **request)
            assert secret not in response.text, (method, path)
            if "{" in path or path in ("/v1/status", "/v1/query"):
                assert response.status_code in (401, 403, 404), (method, path, response.text)
    assert await api.client.events(name) == before


async def test_a_key_works_as_a_basic_password_until_it_is_revoked_and_is_stored_hashed(api):
    (made,) = await api.cli_json("keys", "create", "ann", "--group", "hr")
    http = await api.http(api.url)
    assert (await http.get("/v1/me", auth=("any", made["key"]))).json().items() >= {
        "owner": "ann",
        "groups": ["hr"],
    }.items()
    assert made["key"][-43:] not in json.dumps(await api.store.config.items())
    assert (await http.get("/v1/me", auth=("any", made["key"][:-4] + "AAAA"))).status_code == 401
    await api.cli("keys", "revoke", made["key_id"])
    assert (await http.get("/v1/me", auth=("any", made["key"]))).status_code == 401


async def test_with_no_keys_there_is_one_local_user_on_loopback_until_the_first_is_made(stack):
    with pytest.raises(Misconfigured, match="keys create"):
        await stack.serve(host="0.0.0.0")
    http = await stack.http(url := await stack.serve())
    assert (await http.get("/v1/me", headers={"Origin": url})).json()["owner"] == "local"
    for foreign in ({"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert (await http.get("/v1/me", headers=foreign)).status_code == 403
    await stack.key("ann")
    assert (await http.get("/v1/me")).status_code == 401


async def test_oidc_tokens_are_checked_against_the_jwks(api):
    ours, other = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    public = jwt.algorithms.RSAAlgorithm.to_jwk(ours.public_key(), as_dict=True) | {"kid": "1"}

    async def jwks(_):
        return web.json_response({"keys": [public]})

    (app := web.Application()).router.add_get("/", jwks)
    async with TestServer(app) as provider:
        url = await api.serve(oidc_jwks_url=str(provider.make_url("/")), oidc_issuer="idp", oidc_audience="turnlog")
        http = await api.http(url)

        async def me(key=ours, algorithm="RS256", **changed):
            claims = {
                "sub": "ann",
                "groups": ["hr"],
                "iss": "idp",
                "aud": "turnlog",
                "exp": time.time() + 600,
            } | changed
            token = jwt.encode({k: v for k, v in claims.items() if v}, key, algorithm, {"kid": "1"})
            return await http.get("/v1/me", headers={"Authorization": f"Bearer {token}"})

        assert (await me()).json().items() >= {"owner": "ann", "groups": ["hr"], "operator": False}.items()
        wrong = [{"key": other}, {"key": None, "algorithm": "none"}, {"key": "s" * 32, "algorithm": "HS256"}]
        wrong += [{"iss": "other"}, {"aud": "other"}, {"exp": 1}, {"exp": None}, {"sub": None}]
        assert [(await me(**each)).status_code for each in wrong] == [401] * len(wrong)


async def test_logs_hold_ids_and_never_text_or_secrets(stack, tmp_path):
    (tmp_path / "leaky.py").write_text("async def leaky(question, history):\n    raise ValueError(question.text)\n")
    port, agent = free_port(), f"{tmp_path / 'leaky.py'}:leaky"
    with (tmp_path / "log").open("w") as log:
        process = stack.spawn(
            "run", "writer", "projector", "agents", "api", "--agent", agent, stderr=log, port=port, log_level="debug"
        )
    await until(lambda: "running" in (tmp_path / "log").read_text())
    await stack.connection.open()
    http = await stack.http(f"http://127.0.0.1:{port}", key := await stack.key("ann"))
    asked = await http.post(
        "/v1/conversations/c1/questions", json={"text": "xylophone", "agent": "leaky", "wait": True}
    )
    assert asked.json()["status"] == "failed"
    await http.get("/v1/search?q=xylophone")
    await http.post("/v1/conversations/c1/questions", content='{"xylophone')
    await http.post("/_plugins/_ml/memory/_search", json={"query": {"range": {"create_time": {"gt": "xylophone"}}}})
    process.terminate()
    assert await asyncio.to_thread(process.wait, 60) == 0
    logged = (tmp_path / "log").read_text()
    assert "c1.2" in {json.loads(line).get("interaction") for line in logged.splitlines()}
    assert not re.search(f"xylophone|{key}", logged)


async def test_schemathesis_finds_no_server_error(api, tmp_path):
    key = await api.key(new_id(), operator=True)
    options = (
        "--checks not_a_server_error --phases coverage,fuzzing --max-examples 6 --seed 1 --generation-database none"
    )
    # These two can rightly keep a request open.
    endless = "--exclude-operation-id stream --exclude-operation-id ask"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.url}/openapi.json",
        *f"{options} {endless}".split(),
    ]
    process = await asyncio.create_subprocess_exec(
        *command, "--header", f"Authorization: Bearer {key}", cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
