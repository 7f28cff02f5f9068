"""Other people's frameworks, with nothing changed but the base URL."""

import asyncio

import agents
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.integration.service.compat.openai.kit import shown
from tests.scripted_model import Say

agents.set_tracing_disabled(True)


@agents.function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Snow in {city}"


@pytest.mark.parametrize("way", ["conversation_id", "session", "previous_response_id"])
async def test_the_agents_sdk_runs_several_turns_with_a_local_tool(client, model, way):
    model.script = [Say(calls=[("weather", {"city": "Oslo"})]), "It snows.", "Take a coat."]
    agent = agents.Agent(
        "Forecaster", instructions="Be exact.", tools=[weather], model=agents.OpenAIResponsesModel("chat", client)
    )
    name, config = (await client.conversations.create()).id, agents.RunConfig(tracing_disabled=True)
    session = agents.OpenAIConversationsSession(conversation_id=name, openai_client=client)
    memory = {"conversation_id": {"conversation_id": name}, "session": {"session": session}}.get(way, {})

    first = await agents.Runner.run(
        agent, "Weather in Oslo?", run_config=config, auto_previous_response_id=not memory, **memory
    )
    memory = memory or {"previous_response_id": first.last_response_id}
    second = agents.Runner.run_streamed(agent, "So?", run_config=config, **memory)
    async for _ in second.stream_events():
        pass
    assert (first.final_output, second.final_output) == ("It snows.", "Take a coat.")
    assert [text for _, text in shown(model)] == ["Weather in Oslo?", "", "Snow in Oslo", "It snows.", "So?"]
    assert all(seen.system.endswith("Be exact.") for seen in model.requests)
    if way != "previous_response_id":
        kinds = [item["type"] for item in await session.get_items()]
        assert kinds == ["message", "function_call", "function_call_output", "message", "message", "message"]
        assert (await session.pop_item())["content"][0]["text"] == "Take a coat."
        assert (await session.get_items(limit=1))[0]["content"][0]["text"] == "So?"


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
async def test_pydantic_ai_gets_a_streamed_answer_after_a_tool_call(client, model, kind):
    model.script = [Say(calls=[("year", {})]), Say("It is 2027.", pause=(go := asyncio.Event()), pause_after=1)]
    agent = pydantic_ai.Agent(kind("chat", provider=OpenAIProvider(openai_client=client)), instructions="Be exact.")

    @agent.tool_plain
    def year() -> int:
        return 2027

    async with agent.run_stream("Which year?") as run:
        pieces = run.stream_text(delta=True, debounce_by=None)
        assert await anext(pieces) == "It i"
        go.set()
        assert "".join([piece async for piece in pieces]) == "s 2027."
    assert model.requests[1].last == "2027"
