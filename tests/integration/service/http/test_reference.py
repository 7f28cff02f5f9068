"""The OpenAPI document, held against what the server does."""

import pytest

from tests.integration.service.http.sse import messages
from tests.stack import new_id
from turnlog.events.domain.errors import refusal_error
from turnlog.service.http.openapi.errors import CODES
from turnlog.service.http.openapi.examples import BODIES
from turnlog.service.http.problems import problem_for


@pytest.fixture
async def document(http):
    return (await http.get("/openapi.json")).json()


async def test_each_event_of_a_stream_has_exactly_the_fields_that_are_documented(http, document):
    name, seen = new_id(), {}
    await http.post(f"/v1/conversations/{name}/interactions", json={"input": "Hi"})
    await http.post(f"/v1/conversations/{name}/questions", json={"text": "Count", "agent": "counting", "wait": True})
    async with http.stream("GET", f"/v1/conversations/{name}/stream?after=0") as response:
        async for event in messages(response):
            seen[event["type"]] = set(event) - {"id"}
            if event["type"] == "answer":
                break
    for kind in ("create", "interaction", "question", "answer"):
        schema = document["components"]["schemas"][document["x-events"][kind]["$ref"].rpartition("/")[2]]
        assert seen[kind] == set(schema["properties"]), kind


async def test_each_example_of_a_body_is_valid(api, document):
    name = new_id()
    http = await api.http(api.url, await api.key(new_id(), operator=True, role="staff", serves=["*"]))
    tried = set()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            for schema in (each for each in BODIES if f"/{each}'" in str(operation.get("requestBody"))):
                ids = dict.fromkeys(("interaction_id", "approval_id", "note_id"), f"{name}.9") | {"name": "chat.system"}
                body = BODIES[schema] | ({"timeout": 0} if schema == "NewQuestion" else {})
                reply = await http.request(method, path.format(**ids, conversation_id=name), json=body)
                assert reply.json().get("code") != "invalid_field", reply.text
                assert str(reply.status_code) in operation["responses"] or reply.status_code == 502, reply.text
                tried.add(schema)
    assert tried == BODIES.keys()


def test_each_refusal_has_the_status_that_is_documented():
    refusals = {each.code: each.status for each in CODES if each.status < 500}
    assert {code: problem_for(refusal_error(code, "why"), None).status for code in refusals} == refusals


async def test_a_page_of_interactions_starts_at_any_number_in_either_order(http):
    path = f"/v1/conversations/{new_id()}/interactions"
    for text in "abcde":
        await http.post(path, json={"input": text})
    for order, expected in (("oldest", "cde"), ("newest", "cba")):
        query = {"order": order, "start": 4, "max_results": 2}
        first = (await http.get(path, params=query)).json()
        second = (await http.get(path, params=query | {"next_token": first["next_token"]})).json()
        assert "".join(item["input"] for page in (first, second) for item in page["interactions"]) == expected
