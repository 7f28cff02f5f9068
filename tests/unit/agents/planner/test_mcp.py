import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from tests.unit.agents.planner.kit import execute, step
from turnlog.agents.tools.config import McpServer
from turnlog.agents.tools.mcp import McpTools
from turnlog.events.domain.errors import Unavailable

COMMAND = (sys.executable, str(Path(__file__).with_name("mcp_server.py")))


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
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
