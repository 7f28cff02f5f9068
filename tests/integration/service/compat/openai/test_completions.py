import asyncio
from functools import partial

import openai
import pytest
from pydantic import BaseModel

from tests.integration.service.compat.openai.kit import PIXEL, WEATHER, at, said, shown, stored
from tests.scripted_model import Say
from tests.stack import new_id

TOOL = {"type": "function", "function": {name: WEATHER[name] for name in ("name", "parameters")}}


async def test_a_completion_has_usage_and_writes_nothing(door, client, model):
    word = new_id()
    parts = [{"type": "text", "text": word}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    messages = [said("system", "Rhyme."), said("user", "a"), said("assistant", "b"), said("user", parts)]
    done = await client.chat.completions.create(model="chat", messages=messages, stop="END", seed=1, n=1)
    seen = model.requests[0]
    assert (done.choices[0].message.content, done.choices[0].finish_reason) == ("Gladly.", "stop")
    assert (seen.messages[1:], seen.body["stop"], seen.system[-6:]) == (messages[1:], ["END"], "Rhyme.")
    assert done.usage.total_tokens == seen.prompt_tokens + seen.completion_tokens
    async with client.chat.completions.stream(
        model="chat", messages=messages, stream_options={"include_usage": True}
    ) as stream:
        streamed = await stream.get_final_completion()
    assert (streamed.choices[0].message.content, streamed.usage) == ("Gladly.", done.usage)
    assert not any(word.encode() in (record.value or b"") for record in await door.records("events"))


async def test_an_agent_in_another_process_gets_the_history_and_leaves_nothing(client):
    messages = [said("user", "a"), said("assistant", "b"), said("user", "c")]
    done = await client.chat.completions.create(model="counted", messages=messages, max_tokens=100)
    assert (done.choices[0].message.content, await stored(client)) == ("[('a', 'b')] c 0", {})
    for attempts, text in (("a|a b", "a b "), ("a|b", "a \n\nb ")):
        chunks = await client.chat.completions.create(model="flaky", messages=[said("user", attempts)], stream=True)
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == text
    with pytest.raises(openai.APIError, match="it cannot be done"):
        [
            _
            async for _ in await client.chat.completions.create(
                model="flaky", messages=[said("user", "refuse")], stream=True
            )
        ]
    assert await stored(client) == {}


@pytest.mark.parametrize("is_stored", [False, True])
async def test_tools_are_called_and_answered(client, model, is_stored):
    model.script = [Say(calls=[("weather", {"city": "Oslo"})]), "Cold.", "Yes."]
    messages = [said("user", "Weather?")]
    asked = {"model": "chat", "messages": messages, "tools": [TOOL]}
    asked["extra_headers"] = {"X-Conversation-Id": client.owner} if is_stored else {}
    async with client.chat.completions.stream(**asked) as stream:
        choice = (await stream.get_final_completion()).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.arguments) == ("tool_calls", '{"city": "Oslo"}')
    messages += [choice.message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "-3"}]
    messages += [(await client.chat.completions.create(**asked)).choices[0].message.to_dict(), said("user", "Sure?")]
    await client.chat.completions.create(**asked)
    assert [text for _, text in shown(model)] == ["Weather?", "", "-3", "Cold.", "Sure?"]
    assert [len(turns) for turns in (await stored(client)).values()] == [3] * is_stored


async def test_a_format_is_honoured_and_what_cannot_be_is_refused(client, model):
    class City(BaseModel):
        name: str

    model.script = ['```json\n{"name": "Oslo"}\n```']
    asked = {"model": "chat", "messages": [said("user", "Where?")]}
    async with client.chat.completions.stream(**asked, response_format=City) as stream:
        assert (await stream.get_final_completion()).choices[0].message.parsed == City(name="Oslo")
    for param, given in (
        ("n", {"n": 2}),
        ("logprobs", {"logprobs": True}),
        ("store", {"store": True}),
        ("messages", {"messages": [said("assistant", "hi")]}),
        ("messages[0].content[0]", {"messages": [said("tool", [{"type": "image_url"}]) | {"tool_call_id": "c"}]}),
        ("messages[0].tool_call_id", {"messages": [said("tool", "hi")]}),
    ):
        with pytest.raises(openai.BadRequestError) as raised:
            await client.chat.completions.create(**asked | given)
        assert raised.value.param == param


class FrontEnd:
    """Sends its whole history each time, to each of two processes in turn. The model numbers its answers."""

    def __init__(self, door, client, model):
        self.chat_id, self._model = new_id(), model
        self._clients = [at(client, url) for url in (door.url, door.other_url)]
        model.script = lambda seen: Say(status=400) if seen.last == "fail" else f"a{len(model.requests)}"

    async def say(self, history, text, **options):
        """The history after it."""
        self._clients.reverse()
        messages, headers = [*history, said("user", text)], {"X-OpenWebUI-Chat-Id": self.chat_id}
        asked = {"model": "chat", "messages": [said("system", "Rhyme."), *messages], "extra_headers": headers}
        done = await self._clients[0].chat.completions.create(**asked, **options)
        return [*messages, said("assistant", done.choices[0].message.content)]


async def branches(client):
    return sorted(" ".join(text for turn in turns for text in turn) for turns in (await stored(client)).values())


async def test_a_named_chat_stores_each_turn_once_and_an_edit_or_a_new_answer_as_a_fork(door, client, model):
    chat = FrontEnd(door, client, model)
    one = await chat.say([], "one")
    two = await chat.say(one, "two")
    await chat.say(await chat.say(one, "edited"), "on")
    again = await chat.say(one, "two")
    await chat.say(again, "after")
    await chat.say(two, "back")
    await chat.say([one[0], said("assistant", "mine")], "so")
    assert await branches(client) == [
        "one a1 edited a3 on a4",
        "one a1 two a2 back a7",
        "one a1 two a5 after a6",
        "one mine so a8",
    ]
    assert (await stored(client))[chat.chat_id][-1] == ("back", "a7")
    assert shown(model) == [("user", "one"), ("assistant", "mine"), ("user", "so")]


async def test_two_agents_that_are_asked_side_by_side_each_answer_and_go_on_in_their_own_branch(client, model):
    model.script = [Say("Slowly.", pause=(go := asyncio.Event())), "Yes."]
    ask = partial(client.chat.completions.create, extra_headers={"X-Chat-Id": client.owner})
    streams = [await ask(model=name, messages=[said("user", "hi")], stream=True) for name in ("chat", "echo", "chat")]
    go.set()
    texts = ["".join([chunk.choices[0].delta.content or "" async for chunk in each]) for each in streams]
    assert texts == ["Slowly.", "hi", "Slowly."]
    for name, text in (("echo", "hi"), ("chat", "Slowly.")):
        await ask(model=name, messages=[said("user", "hi"), said("assistant", text), said("user", "so")])
    assert await branches(client) == ["hi Slowly. so Yes.", "hi hi so so"]


async def test_a_chat_may_begin_elsewhere_lose_its_start_fail_and_make_side_calls(door, client, model):
    chat = FrontEnd(door, client, model)
    history = await chat.say(
        [said("user", "old"), said("assistant", "older"), said("user", "x"), said("assistant", "y")], "one"
    )
    await chat.say([], "### Task:\nSuggest tags.")
    await chat.say(history, "Provide a concise title for the conversation.")
    await chat.say([], "Sum up:\nUser: one\nAI: a1")
    await chat.say(history, "aside", store=False)
    with pytest.raises(openai.InternalServerError):
        await chat.say(history, "fail")
    history = await chat.say([*history, said("user", "fail"), said("assistant", "")], "two")
    await chat.say(history[2:], "three")
    assert await branches(client) == ["old older x y one a1 fail  two a7 three a8"]
    await client.conversations.delete(chat.chat_id)
    with pytest.raises(openai.NotFoundError, match="deleted"):
        await chat.say(history, "more")
