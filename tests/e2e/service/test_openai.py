"""OpenAI's door, with processes that are killed."""

import contextlib

import httpx
import openai

from tests.integration.service.compat.openai.kit import client_of
from tests.stack import until
from turnlog.service.local import free_port

AGENT = """
import asyncio, pathlib

async def teller(question, history):
    for number in range(10):
        while number == 5 and not pathlib.Path(__file__).with_name("go").exists():
            await asyncio.sleep(0.01)
        yield f"{number} "
"""


async def test_a_background_response_outlives_its_api_and_its_agent_and_resumes_elsewhere(stack, tmp_path):
    async def is_served():
        with contextlib.suppress(httpx.TransportError):
            return "teller" in (await http.get("/openai/v1/models")).text

    (tmp_path / "mine.py").write_text(AGENT)
    await stack.start("writer")
    agents = ("run", "agents", "--agent", f"{tmp_path / 'mine.py'}:teller")
    url, seen = f"http://127.0.0.1:{(port := free_port())}", []
    doomed = [stack.spawn("run", "api", port=port), stack.spawn(*agents, session_timeout_seconds=2)]
    http = await stack.http(url)
    await until(is_served)
    async with client_of(url, "none") as client:
        with contextlib.suppress(openai.APIConnectionError):
            async for event in await client.responses.create(
                model="teller", input="Count", background=True, stream=True
            ):
                seen.append(event)
                if getattr(event, "delta", "") == "4 ":
                    for process in doomed:
                        process.kill()
                        process.wait()
    (tmp_path / "go").touch()
    stack.spawn(*agents, session_timeout_seconds=2)

    async with client_of(await stack.serve(), "none") as client:
        name, last = seen[0].response.id, seen[-1].sequence_number
        seen += [event async for event in await client.responses.retrieve(name, stream=True, starting_after=last)]
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    streamed = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
    assert streamed == seen[-1].response.output_text == "0 1 2 3 4 5 6 7 8 9 "
