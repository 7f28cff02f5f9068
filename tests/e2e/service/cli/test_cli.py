import asyncio
import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.stack import TURNLOG, new_id
from turnlog.service.local import free_port

# A job in the background of a shell ignores SIGINT, and so would its children.
INTERRUPTIBLE = """
import signal
from turnlog.service.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(agents={"echo": None}, default_agent="echo", cancel_grace_seconds=45)
    return module_stack


async def test_the_fixed_commands_print_one_object_a_line(stack):
    # A store of its own, since it counts every topic.
    await stack.start(agents={"echo": None}, default_agent="echo")
    name, text = new_id(), "A [bold]walrus[/] \x1b[2J\u2028"
    (asked,) = await stack.cli_json("ask", name, "-", stdin=text)
    assert (
        asked.items() >= {"interaction_id": f"{name}.2", "input": text, "response": text, "status": "answered"}.items()
    )
    history, found, listed, followed, (status,) = await asyncio.gather(
        stack.cli_json("history", name),
        stack.cli_json("search", "walrus"),
        stack.cli_json("list"),
        stack.cli_json("tail", name, "--from", "1", "--limit", "2"),
        stack.cli_json("status"),
    )
    assert history == [asked]
    assert found[0].items() > asked.items()
    assert (listed[0]["num_interactions"], status["live_topics"]) == (1, 1)
    assert [event["type"] for event in followed] == ["question", "answer"]
    for shown in await asyncio.gather(stack.cli("history", name), stack.cli("search", "walrus")):
        assert ("[bold]walrus[/]" in shown.stdout, "\x1b" in shown.stdout) == (True, False)
    assert (await stack.cli_json("delete", name))[0]["conversations"] == 1
    assert "was deleted" in (await stack.cli("history", name, code=1)).stderr


async def test_a_misspelt_agent_is_named_at_once_and_status_counts_the_question_behind_it(store):
    name = new_id()
    said = (await store.cli("ask", name, "Hi", "--agent", "ecoh", "--no-wait")).stderr
    assert f"{name}.2 is stored, but no live process is known to serve the agent 'ecoh'" in said
    at_once, at_last = (await store.cli("ask", name, "Hi", "--timeout", "0", code=1)).stderr.splitlines()
    assert all(f"waits behind {name}.2 (to the agent 'ecoh')" in line for line in (at_once, at_last))
    shown = (await store.cli("status")).stdout
    assert "no live process is known to serve it" in shown
    await store.client.delete(name)


async def test_chat_goes_on_with_a_conversation(store):
    await store.client.record(name := new_id(), "Earlier", "Yes")
    printed = (await store.cli("chat", name, stdin="First\n\nSecond\n")).stdout
    assert printed.index("Earlier") < printed.index("First\nSecond\n")
    assert len(await store.history(name)) == 3


async def test_ctrl_c_in_a_chat_cancels_the_answer_keeps_its_text_and_goes_on(store):
    async def endless(question, history):
        yield f"{question.text} so far\n"
        if not history:
            await asyncio.Event().wait()

    async with store.running("agents", agents={"endless": endless}):
        command = [sys.executable, "-c", INTERRUPTIBLE, "chat", name := new_id(), "--agent", "endless"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        chat = await asyncio.create_subprocess_exec(*command, env=store.environment(), **pipes)
        chat.stdin.write(b"First\nSecond\n")
        chat.stdin.close()
        async with asyncio.timeout(60):
            await chat.stdout.readuntil(b"First so far")
            chat.send_signal(signal.SIGINT)
            assert b"(cancelled)" in await chat.stdout.read()
            assert await chat.wait() == 0
    told = [(item.status, item.response.strip()) for item in await store.history(name)]
    assert told == [("cancelled", "First so far"), ("answered", "Second so far")]


async def test_with_nothing_running_a_command_says_how_to_start(stack, tmp_path):
    assert "turnlog up" in (await stack.cli("list", code=1, kafka="", opensearch="", home=tmp_path)).stderr


async def test_up_names_a_busy_port_and_otherwise_serves_until_it_is_stopped(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in (await stack.cli("up", code=1, port=taken.getsockname()[1])).stderr
    process = stack.spawn("up", "--json", stdout=subprocess.PIPE, port=free_port())
    http = await stack.http(json.loads(await asyncio.to_thread(process.stdout.readline))["url"])
    reply = await http.post("/v1/conversations/c1/questions", json={"text": "Hello", "agent": "echo", "wait": True})
    assert reply.json()["response"] == "Hello"
    process.terminate()
    assert await asyncio.to_thread(process.wait, 60) == 0
    process.stdout.close()


def test_help_loads_nothing_heavy():
    imports = subprocess.run(
        [TURNLOG, "--help"], env={"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True
    ).stderr
    assert "typer" in imports
    assert not [name for name in ("pydantic", "aiokafka", "opensearchpy", "fastapi") if name in imports]
