import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from aiohttp import web
from pydantic import ValidationError

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import execute, step
from turnlog import CannotAnswer
from turnlog.agents.tools.config import McpServer
from turnlog.agents.tools.mcp import McpTools
from turnlog.events.domain.errors import Unavailable
from turnlog.service.app.tool_agents import approval_rules
from turnlog.testing import Dialogue

COMMAND = (sys.executable, str(Path(__file__).with_name("mcp_server.py")))


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # A client takes a server that is slow to start for one on the older protocol, which announces nothing here.
        httpx.get(address, timeout=120, trust_env=False)
        yield f"{address}/mcp"
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
async def over(url):
    servers = {
        "stdio": McpTools("stock", McpServer(command=COMMAND, env={"KEY": "secret"}, owner_argument="user")),
        "http": McpTools("stock", McpServer(url=url, headers={"X-Key": "secret"}, owner_argument="user")),
    }
    yield servers
    for server in servers.values():
        await server.close()


@pytest.fixture(params=["stdio", "http"])
async def tools(over, request):
    return await over[request.param].tools()


async def test_structured_content_and_json_in_text_are_data_and_is_error_is_a_failure(tools):
    steps = [step("list", "as_text"), step("stock", "stock", item="${list/items/0}"), step("bad", "broken")]
    _, results = await execute(tools, *steps)
    assert results["stock"].value == {"item": 3, "left": 6}
    assert (results["bad"].status, results["bad"].error) == ("failed", "the warehouse is shut")
    assert not results["bad"].calls[0].repeatable


@pytest.mark.parametrize(
    ("approval", "held"),
    [
        (True, {"whoami": "staff"}),
        (["stock"], {"stock": "staff"}),
        ({"stock": "operator:is_not", "whoami": "customer"}, {"stock": "staff", "whoami": "customer"}),
    ],
)
async def test_a_servers_tools_wait_for_the_approvals_that_its_settings_ask_for(bench, url, approval, held):
    config = McpServer(url=url, prefix="s_", owner_argument="user", approval=approval)
    agent = bench.agent(servers=[McpTools("stock", config, approval_rules(config))], kind="react")
    bench.server.script = [Say(calls=[("s_stock", {"item": 3}), ("s_whoami", {})]), "Done."]
    dialogue, asked = Dialogue(agent), {}
    turn = await dialogue.ask("Who am I?")
    while turn.approval:
        asked[turn.details["pause"]["calls"][0]["tool"].removeprefix("s_")] = turn.approval.decider
        turn = await dialogue.decide("approve")
    await agent.aclose()
    assert (asked, turn.response, '"user":"local"' in bench.server.requests[-1].last) == (held, "Done.", True)


async def test_an_approval_for_a_tool_that_the_server_lacks_stops_every_call(url):
    server = McpTools("stock", McpServer(url=url), {"who_am_i": True})
    with pytest.raises(CannotAnswer, match="has no tool who_am_i"):
        await server.tools()
    await server.close()


async def test_a_server_gets_its_credentials_and_the_caller_from_the_runtime(tools):
    _, results = await execute(tools, step("me", "whoami"))
    me = results["me"].value
    assert (me["user"], me["key"], me["meta"]["turnlog/owner"]) == ("ada", "secret", "ada")
    assert len(me["meta"]["turnlog/idempotency-key"]) == 32
    errors, _ = await execute(tools, step("me", "whoami", user="eve"))
    assert "there is no argument 'user'" in errors[0]


async def test_a_tool_writes_unless_a_trusted_server_or_the_settings_say_otherwise(url, over):
    assert {tool.name for tool in await over["http"].tools() if tool.read_only} == {"stock", "as_text"}
    settings = McpServer(url=url, trust_hints=False, only=("stock", "whoami"), read_only=("whoami",), prefix="s_")
    server = McpTools("stock", settings)
    assert {tool.name: tool.read_only for tool in await server.tools()} == {"s_stock": False, "s_whoami": True}
    await server.close()


async def test_a_server_that_dies_in_a_write_leaves_it_unknown_and_is_started_again(over):
    tools = await over["stdio"].tools()
    assert (await execute(tools, step("a", "crash")))[1]["a"].status == "unknown"
    assert (await execute(tools, step("a", "stock", item=1)))[1]["a"].status == "ok"


async def test_a_server_that_cannot_start_is_named(tmp_path):
    with pytest.raises(Unavailable, match=r"MCP server 'gone' did not list its tools \(FileNotFoundError\)"):
        await McpTools("gone", McpServer(command=(str(tmp_path / "missing"),))).tools()


def test_a_server_needs_one_transport():
    with pytest.raises(ValidationError, match="either `command` or `url`"):
        McpServer()


async def until_listed(server, name):
    async with asyncio.timeout(20):
        while name not in [tool.name for tool in await server.tools()]:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_tool_that_the_server_announces_is_listed_at_once(over, transport):
    await execute(await over[transport].tools(), step("a", "learn", name="juggle"))
    await until_listed(over[transport], "juggle")
    assert "juggle" in [tool.name for tool in await over[transport].tools()]


class SessionServer:
    """A mock of a server on the protocol of 2025, which has sessions and announces changes unasked."""

    def __init__(self):
        self.session = 1
        self.tools = ["pay"]
        self.ran = []

    async def handle(self, request):
        message = await request.json()
        method, headers = message["method"], {"Mcp-Session-Id": str(self.session)}
        if method != "initialize" and request.headers.get("Mcp-Session-Id") != str(self.session):
            return web.Response(status=404 if "Mcp-Session-Id" in request.headers else 400)
        if "id" not in message:
            return web.Response(status=202)
        events = []
        if method == "initialize":
            about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "old", "version": "1"}}
            result = {"protocolVersion": "2025-06-18", **about}
        elif method == "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in self.tools]}
        else:
            self.ran.append(message["params"].get("arguments"))
            events.append({"method": "notifications/tools/list_changed"})
            result = {"content": [{"type": "text", "text": "paid"}]}
        events.append({"id": message["id"], "result": result})
        body = "".join(f"data: {json.dumps({'jsonrpc': '2.0'} | event)}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream", headers=headers)


@pytest.fixture
async def with_sessions():
    remote, app = SessionServer(), web.Application()
    app.router.add_post("/mcp", remote.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server = McpTools("old", McpServer(url=f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"))
    yield remote, server
    await server.close()
    await runner.cleanup()


async def test_writes_that_a_restarted_server_refused_are_sent_again_and_run_once(with_sessions):
    remote, server = with_sessions
    tools = await server.tools()
    remote.session += 1
    _, results = await execute(tools, *(step(f"s{n}", "pay", amount=n) for n in range(3)))
    assert [result.value for result in results.values()] == ["paid"] * 3
    assert sorted(call["amount"] for call in remote.ran) == [0, 1, 2]


async def test_a_change_announced_unasked_is_followed(with_sessions):
    remote, server = with_sessions
    tools = await server.tools()
    remote.tools.append("refund")
    await execute(tools, step("a", "pay"))
    await until_listed(server, "refund")
    assert len(await server.tools()) == 2


async def test_a_tool_with_a_bare_schema_works_at_an_endpoint_that_demands_properties(with_sessions, bench):
    def demanding(seen):
        if any("properties" not in tool["function"]["parameters"] for tool in seen.body["tools"]):
            return Say(status=400, error="object schema missing properties")
        return "Paid." if seen.messages[-1]["role"] == "tool" else Say(calls=[("pay", {})])

    remote, server = with_sessions
    assert (await bench.ask(bench.agent(servers=[server], kind="react"), demanding)).text == "Paid."
    assert len(remote.ran) == 1
