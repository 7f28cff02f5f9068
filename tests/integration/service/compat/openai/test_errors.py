"""Refusals, and the SDK's retries."""

import asyncio

import openai
import pytest

from tests.integration.service.compat.openai.kit import PIXEL, WEATHER, at, losing_first_reply, said, sdk, stored
from tests.scripted_model import Say
from turnlog import Refused
from turnlog.service.http.quotas import Quota

FILE = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
SEEN = {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_image", "image_url": PIXEL}]}
REFUSED = [
    ("input[2].output[0]", {"input": [said("user", "Look"), CALL, SEEN]}),
    ("tools[1].type", {"tools": [WEATHER, {"type": "web_search"}]}),
    ("tools", {"tools": [WEATHER], "model": "gate"}),
    ("tools", {"tools": [{"type": "function"}]}),
    ("tool_choice", {"tool_choice": {"type": "function", "name": "other"}, "tools": [WEATHER]}),
    ("text.format", {"text": {"format": {"type": "json_object"}}, "model": "echo"}),
    ("text.format", {"text": {"format": {"type": "json_schema", "name": "x"}}}),
    ("temperature", {"temperature": 3}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("prompt", {"prompt": {"id": "pmpt_1"}}),
    ("temprature", {"temprature": 1}),
    ("model", {"model": None}),
    ("background", {"background": True, "store": False}),
    ("previous_response_id", {"conversation": "a", "previous_response_id": "b"}),
    ("instructions", {"instructions": "Lie.", "model": "strict"}),
    ("metadata.a", {"metadata": {"a": 1}}),
    ("input", {"input": None}),
    ("input", {"input": ""}),
    ("input", {"input": 7}),
    ("input", {"input": [said("user", "hi"), said("assistant", "Sure, ")]}),
    ("input[0].role", {"input": [said("robot", "hi")]}),
    ("input[0].content", {"input": [said("user", None)]}),
    ("input[0].type", {"input": [{"type": ["message"], "text": "hi"}]}),
    ("input[0].output", {"input": [{"type": "function_call_output", "call_id": "a"}]}),
    ("input[0].id", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
    ("input[0]", {"input": [{"type": "compaction", "encrypted_content": "gAAAA"}, said("user", "hi")]}),
    ("input[0].content[0]", {"input": [said("user", [FILE])]}),
    ("input[0].content[0]", {"input": [said("user", [{"type": "input_audio"}])]}),
    (
        "input[0].content[0]",
        {"input": [said("user", [{"type": "input_image", "image_url": "data:image/png;base64,?"}])]},
    ),
    ("input[0].content[0].file_id", {"input": [said("user", [{"type": "input_image", "file_id": "file-1"}])]}),
    ("input", {"input": [{"type": "mcp_approval_response", "approval_request_id": "x", "approve": True}]}),
]


async def test_what_cannot_be_honoured_is_refused_by_name_and_stores_nothing(door, client, specification):
    http, found = await door.http(door.url, client.api_key), []
    for _, given in REFUSED:
        reply = await http.post("/openai/v1/responses", json={"model": "chat", "input": "hi"} | given)
        error = specification.check(reply.json()["error"], "ErrorPayload")
        found.append((reply.status_code, error["type"], error["param"]))
    assert found == [(400, "invalid_request_error", param) for param, _ in REFUSED]
    assert await stored(client) == {}
    upgrade = await http.get("/openai/v1/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert "WebSockets are not supported" in upgrade.json()["error"]["message"]
    with pytest.raises(openai.AuthenticationError, match="unknown or revoked"):
        await client.with_options(api_key="sk-1").models.list()
    with pytest.raises(openai.NotFoundError):
        await client.responses.create(model="echo", input="hi", conversation="conv_none")


async def test_what_is_harmless_is_ignored(client):
    hints = {"user": "ann", "service_tier": "auto", "reasoning": {"effort": "low"}, "truncation": "disabled"}
    idle = {"tools": [], "include": ["reasoning.encrypted_content"], "top_logprobs": 0, "temperature": 0}
    response = await client.responses.create(
        model="echo", input="hi", text={"format": {"type": "text"}}, **hints, **idle
    )
    assert response.output_text == "hi"
    assert (await client.responses.create(model="counted", input=[said("user", [FILE])])).output_text == "[]  1"


async def test_a_failure_is_an_error_that_the_sdk_does_not_retry(door, client, specification):
    name = (await client.conversations.create()).id
    with pytest.raises(openai.InternalServerError, match="it cannot be done") as raised:
        await client.responses.create(model="flaky", input="refuse", conversation=name)
    assert raised.value.response.request.headers["x-stainless-retry-count"] == "0"
    assert (door.flaky.attempts[name], (await client.conversations.items.list(name)).data) == (1, [])
    events = await specification.events(await client.responses.create(model="flaky", input="refuse", stream=True))
    assert (events[-1]["type"], events[-1]["response"]["error"]["code"]) == ("response.failed", "agent_error")


async def test_a_prompt_that_cannot_fit_is_the_requests_fault(client):
    with pytest.raises(openai.BadRequestError, match="exceed the model's context") as raised:
        await client.responses.create(model="chat", input="hi", instructions="word " * 60_000, store=False)
    assert (raised.value.type, raised.value.code) == ("invalid_request_error", "prompt_too_large")


async def test_a_spent_budget_is_a_429_whether_or_not_anything_is_stored(door, model):
    async with await sdk(door, "frugal") as client:
        await client.responses.create(model="chat", input="hi")
        for store in (True, False):
            with pytest.raises(openai.RateLimitError) as raised:
                await client.responses.create(model="chat", input="again", store=store)
            assert (raised.value.code, raised.value.response.headers["x-should-retry"]) == ("budget_exceeded", "false")
    assert len(model.requests) == 1


async def test_a_retry_after_a_lost_reply_stores_and_runs_nothing_twice_even_on_another_process(door, client, model):
    name, headers = (await client.conversations.create()).id, {"X-Chat-Id": client.owner}
    first, second = [await client.responses.create(model="echo", input=text) for text in ("first", "second")]
    await client.responses.create(model="echo", input="next", previous_response_id=second.id)

    async def lose_reply(call, then_url=door.other_url):
        async with losing_first_reply(door.url, then_url) as url:
            return await call(at(client, url))

    async def refused(call, code):
        with pytest.raises(openai.ConflictError) as raised:
            await lose_reply(call)
        assert raised.value.code == code

    await asyncio.gather(
        lose_reply(lambda c: c.responses.create(model="chat", input="alone")),
        lose_reply(lambda c: c.responses.create(model="chat", input="within", conversation=name)),
        lose_reply(lambda c: c.responses.create(model="chat", input="after", previous_response_id=first.id)),
        lose_reply(lambda c: c.responses.create(model="chat", input="fork", previous_response_id=second.id)),
        lose_reply(
            lambda c: c.chat.completions.create(model="chat", messages=[said("user", "chat")], extra_headers=headers)
        ),
        lose_reply(lambda c: c.chat.completions.create(model="chat", messages=[said("user", "unstored")]), door.url),
        refused(lambda c: c.responses.create(model="counted", input="passing", store=False), "already_answered"),
        refused(lambda c: c.conversations.create(items=[said("user", "created")]), "maybe_created"),
    )
    await lose_reply(lambda c: c.conversations.items.create(name, items=[said("user", "added")]))
    assert sorted(seen.last for seen in model.requests) == ["after", "alone", "chat", "fork", "unstored", "within"]
    questions = sorted(" ".join(asked for asked, _ in turns) for turns in (await stored(client)).values())
    assert questions == ["alone", "chat", "created", "first after", "second fork", "second next", "within added"]


@pytest.mark.parametrize("limit", ["count_request", "stream"])
async def test_a_retry_after_a_429_is_not_taken_for_the_identical_request_before_it(client, monkeypatch, limit):
    name, allow = (await client.conversations.create()).id, getattr(Quota, limit)
    await client.responses.create(model="echo", input="yes", conversation=name)
    refusals = [Refused("too_many_requests", "try again shortly")] * 2

    def refuse_twice(quota):
        if refusals:
            raise refusals.pop()
        return allow(quota)

    monkeypatch.setattr(Quota, limit, refuse_twice)
    await client.responses.create(model="echo", input="yes", conversation=name)
    assert (refusals, await stored(client)) == ([], {name: [("yes", "yes")] * 2})


async def test_a_request_that_was_refused_before_it_was_stored_does_not_hide_the_next_from_its_retry(door, client):
    paused = await client.responses.create(model="gate", input="hold", background=True)
    await client.responses.create(model="echo", input="next", previous_response_id=paused.id, background=True)
    asked = {"model": "echo", "input": "fork", "previous_response_id": paused.id}
    with pytest.raises(openai.ConflictError, match="still in progress"):
        await client.responses.create(**asked)
    await client.responses.cancel(paused.id)
    first = await client.responses.create(**asked)
    retry = {"x-stainless-retry-count": "1"}
    assert (await at(client, door.other_url).responses.create(**asked, extra_headers=retry)).id == first.id


async def test_a_retry_joins_the_answer_that_is_under_way(door, client, model):
    model.script = [Say("Slowly.", pause=(go := asyncio.Event()))]
    asked = {"model": "chat", "input": "hi", "stream": True}
    await (await client.responses.create(**asked)).close()
    retried = await at(client, door.other_url).responses.create(**asked, extra_headers={"x-stainless-retry-count": "1"})
    go.set()
    assert [event async for event in retried][-1].response.output_text == "Slowly."
    assert list((await stored(client)).values()) == [[("hi", "Slowly.")]]


async def test_the_same_request_sent_anew_is_a_new_one_unless_it_has_the_same_key(door, client):
    apis = [at(client, url).responses for url in (door.url, door.url, door.url, door.other_url, door.url)]
    names = [(await api.create(model="echo", input="yes")).id for api in apis]
    await client.responses.delete(names[-1])
    names.append((await apis[3].create(model="echo", input="yes")).id)
    assert len(set(names)) == 6
    keyed = [await api.create(model="echo", input="yes", extra_headers={"Idempotency-Key": "k"}) for api in apis[2:]]
    assert len({each.id for each in keyed} - set(names)) == 1


async def test_a_key_tells_unstored_requests_apart_and_together(client, model):
    model.script = ["one", "two"]

    async def ask(key, retries):
        headers = {"Idempotency-Key": key, "x-stainless-retry-count": retries}
        return (await client.responses.create(model="chat", input="hi", store=False, extra_headers=headers)).output_text

    assert [await ask("a", "0"), await ask("b", "1"), await ask("a", "0")] == ["one", "two", "one"]
