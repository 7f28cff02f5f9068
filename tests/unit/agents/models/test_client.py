"""The model client against a scripted endpoint."""

import asyncio
import itertools
from contextlib import aclosing

import pytest
from structlog.testing import capture_logs

from tests.scripted_model import Say, ScriptedModel
from turnlog.agents.models import Message, ModelFailed, Models, Request, Restart, ToolSpec, complete
from turnlog.events.domain.model import Attachment


def asking(text="Hi", owner="ann", **more):
    return Request(messages=(Message("user", text),), owner=owner, **more)


async def pieces_of(model, request=None):
    *pieces, reply = [piece async for piece in model.stream(request or asking())]
    return pieces, reply


async def test_text_streams_before_the_reply_ends_and_usage_follows(server):
    go_on = asyncio.Event()
    server.script = [Say(["One", " two", " three"], pause=go_on, pause_after=2)]
    stream = server.models().get().stream(asking())
    early = await anext(stream)
    go_on.set()
    *rest, reply = [piece async for piece in stream]
    assert early + "".join(rest) == reply.text == "One two three"
    assert reply.usage == {"prompt_tokens": server.requests[0].prompt_tokens, "completion_tokens": 3, "model_calls": 1}


async def test_usage_is_estimated_where_the_endpoint_gives_none(server):
    server.script = [Say("x" * 30, usage=False)]
    assert (await complete(server.models().get(), asking())).usage["completion_tokens"] == 10


@pytest.mark.parametrize("key", [None, "ours"])
async def test_openai_variables_are_never_used(server, monkeypatch, key):
    async with ScriptedModel() as other:
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "theirs")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: theirs\nauthorization: theirs")
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        server.script = ["ok"]
        await complete(server.models(key=key).get(), asking())
    assert not other.requests
    assert "theirs" not in str(server.requests[0].headers)
    assert server.requests[0].headers.get("authorization") == (key and "Bearer ours")


async def test_an_unnamed_model_is_the_only_one_that_the_endpoint_lists(server):
    server.script = ["ok"]
    assert (await complete(server.models(model="").get(), asking())).model == "scripted"


async def test_images_travel_as_content_parts(server):
    server.script = ["a cat"]
    message = Message("user", "What is it?", images=(Attachment(media_type="image/png", data=b"png"),))
    await complete(server.models().get(), Request(messages=(message,), owner="ann"))
    assert server.requests[0].messages[0]["content"][1]["image_url"] == {"url": "data:image/png;base64,cG5n"}


@pytest.mark.parametrize("ending", ["silent", "dropped", "error", "hang"])
async def test_a_stream_without_a_finish_reason_is_a_failed_attempt_not_an_answer(server, ending):
    server.script = [Say("half an ans", ending=ending), "Whole."]
    pieces, reply = await pieces_of(server.models(reasoning="none", silence_seconds=0.5).get())
    assert reply.text == "".join(pieces[pieces.index(Restart()) + 1 :]) == "Whole."


async def test_retries_happen_in_one_layer_and_their_logs_hold_no_text(server):
    server.script = lambda _: Say(status=503, error="could not handle: zanzibar")
    with capture_logs() as logs, pytest.raises(ModelFailed, match="HTTP 503"):
        await complete(server.models(retries=1).get(), asking("zanzibar"))
    assert len(server.requests) == len(logs) == 2
    assert "zanzibar" not in str(logs)


async def test_a_trickling_reply_is_stopped_by_the_timeout(server):
    server.script, server.token_delay = ["word " * 5000], 0.02
    with pytest.raises(ModelFailed, match="no whole reply"):
        await complete(server.models(retries=0, timeout_seconds=0.2).get(), asking())


@pytest.mark.parametrize("status", [400, 401])
async def test_a_refusal_is_not_retried_and_does_not_repeat_the_key(server, status):
    server.script = lambda _: Say(status=status, error="bad request with sk-secret")
    with pytest.raises(ModelFailed) as failure:
        await complete(server.models(key="sk-secret").get(), asking())
    assert (failure.value.code, len(server.requests)) == ("model_refused", 1)
    assert "sk-secret" not in str(failure.value)


async def test_retry_after_holds_back_every_call_to_the_endpoint(server):
    server.script = itertools.chain([Say(status=429, retry_after=0.5)], itertools.repeat("ok"))
    models = Models.from_configs({"a": server.config(model="a", concurrency=1), "b": server.config(model="b")})
    with capture_logs() as logs:
        calls = [asyncio.create_task(complete(models.get("a"), asking(owner=owner))) for owner in ("ann", "bob")]
        while not logs:
            await asyncio.sleep(0)
    await asyncio.gather(*calls, complete(models.get("b"), asking(owner="cat")))
    await models.aclose()
    refused, *later = server.requests
    assert len(later) == 3
    assert min(seen.time for seen in later) - refused.time >= 0.5


async def test_a_retry_after_longer_than_the_timeout_fails_at_once(server):
    server.script = [Say(status=429, retry_after=1000)]
    with pytest.raises(ModelFailed, match="rate limited"):
        await complete(server.models().get(), asking())


async def test_a_refused_schema_is_left_out_and_not_offered_again(server):
    server.script = lambda seen: Say(status=400, error="unsupported") if "response_format" in seen.body else "[]"
    model = server.models().get()
    for _ in range(2):
        assert (await complete(model, asking(schema={"type": "array"}))).text == "[]"
    assert ["response_format" in seen.body for seen in server.requests] == [True, False, False]


async def test_fields_that_an_endpoint_refuses_are_adapted(server):
    def strict(seen):
        if "max_tokens" in seen.body:
            return Say(status=400, error="'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return Say(status=422, error="extra field: stream_options") if "stream_options" in seen.body else "ok"

    server.script = strict
    assert (await complete(server.models(max_output_tokens=7).get(), asking())).text == "ok"
    assert server.requests[-1].body["max_completion_tokens"] == 7


def part(index, call_id, name, arguments):
    call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"tool_calls": [{key: value for key, value in call.items() if value is not None}]}


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "f", '{"x"'), (1, "b", "f", '{"x"'), (0, None, None, ": 1}"), (1, None, None, ": 2}")],
        [(None, "a", "f", '{"x"'), (None, None, None, ": 1}"), (None, "b", "f", '{"x"'), (None, None, None, ": 2}")],
        [(0, "a", "f", '{"x"'), (0, None, None, ": 1}"), (0, "b", "f", '{"x"'), (0, None, None, ": 2}")],
        [(0, "a", "f", '{"x"'), (0, "b", "f", '{"x"'), (0, "a", "f", ": 1}"), (0, "b", None, ": 2}")],
        [(0, None, "f", {"x": 1}), (0, None, "f", {"x": 2})],
        [(0, "a", "f", '{"x": 1}'), (1, "a", "f", '{"x": 2}')],
    ],
    ids=["interleaved", "no index", "repeated index", "told apart by id", "no ids", "repeated id"],
)
async def test_streamed_tool_calls_stay_separate(server, parts):
    server.script = [Say(deltas=[part(*fields) for fields in parts])]
    reply = await complete(server.models().get(), asking(tools=(ToolSpec("f", "", {}),)))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", '{"x": 1}'), ("f", '{"x": 2}')]
    assert len({call.id for call in reply.tool_calls}) == 2


@pytest.mark.parametrize("reasoning", ["<think>secret</think>\n", "secret [1, 2]</think>\n\n"])
async def test_reasoning_is_not_shown(server, reasoning):
    server.script = [reasoning + "Answer."]
    pieces, reply = await pieces_of(server.models().get())
    assert reply.text == "".join(pieces) == "Answer."


async def test_slow_unmarked_reasoning_is_taken_back_once_and_held_from_then_on(server):
    go_on = asyncio.Event()
    server.script = [Say(["secret", "</think>", "One."], pause=go_on, pause_after=1), "secret" * 9 + "</think>Two."]
    model = server.models().get()
    stream = model.stream(asking())
    await anext(stream)
    go_on.set()
    assert [piece async for piece in stream][:2] == [Restart(), "One."]
    server.token_delay = 0.03
    assert "".join((await pieces_of(model))[0]) == "Two."


async def test_implicit_reasoning_that_runs_out_of_tokens_is_no_answer(server):
    server.script = [Say("secret", finish_reason="length")]
    pieces, reply = await pieces_of(server.models(reasoning="implicit").get())
    assert (pieces, reply.text) == ([], "")


def long_conversation():
    turns = [Message(role, f"{role} {n} " + "x" * 300) for n in range(20) for role in ("user", "assistant")]
    return Request(messages=(Message("system", "Be kind."), *turns, Message("user", "And now?")), owner="ann")


async def test_a_prompt_larger_than_the_context_is_trimmed_before_it_is_sent(server):
    server.script = ["ok"]
    reply = await complete(server.models(context_tokens=1000).get(), long_conversation())
    [seen] = server.requests
    assert (seen.system, seen.last) == ("Be kind.", "And now?")
    assert "user 19" in seen.text
    assert seen.prompt_tokens + seen.body["max_tokens"] <= 1000
    assert reply.cut.messages == 42 - len(seen.messages) > 0


@pytest.mark.parametrize("error", ["This model's maximum context length is 900 tokens.", "prompt is too long"])
async def test_a_context_smaller_than_configured_is_found_out(server, error):
    server.script = lambda seen: Say(status=400, error=error) if seen.prompt_tokens > 900 else "ok"
    reply = await complete(server.models().get(), long_conversation())
    assert reply.text == "ok"
    assert reply.cut


async def test_five_busy_owners_delay_a_sixth_by_one_call(server):
    finish = asyncio.Semaphore(0)

    async def when_allowed(_):
        await finish.acquire()
        return "ok"

    server.script = when_allowed
    model = server.models(concurrency=5).get()
    calls = [asyncio.create_task(complete(model, asking("busy", f"busy{n % 5}"))) for n in range(30)]
    await server.until(lambda: server.active == 5)
    calls.append(asyncio.create_task(complete(model, asking("sixth", "sixth"))))
    finish.release()
    await server.until(lambda: len(server.requests) == 6)
    for _ in calls:
        finish.release()
    await asyncio.gather(*calls)
    assert server.requests[5].last == "sixth"
    assert server.most_active == 5


async def test_an_abandoned_call_frees_its_slot_and_its_connection(server):
    server.script = [Say("Never ends", ending="hang"), "Next."]
    model = server.models(concurrency=1, reasoning="none").get()
    async with aclosing(model.stream(asking())) as stream:
        await anext(stream)
        gave_up = asyncio.create_task(complete(model, asking(owner="bob")))
        await asyncio.sleep(0)
        gave_up.cancel()
    await server.until(lambda: server.active == 0)
    assert (await complete(model, asking())).text == "Next."
