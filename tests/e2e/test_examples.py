"""Each example, as its own header says to run it."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from tests.scripted_model import Say, ScriptedModel
from tests.stack import ROOT, new_id
from turnlog import CannotAnswer
from turnlog.openai_agents import TurnlogSession
from turnlog.service.app.references import load
from turnlog.testing import Dialogue

EXAMPLES, SCHEMAS = ROOT / "examples", ROOT / "schemas/turnlog/schemas/v1"
TEXT = 'Say "hello", please'


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(agents={"echo": None})
    return module_stack


async def output_of(stack, *command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    options = {"env": stack.environment(), "cwd": cwd, "timeout": 220, "capture_output": True, "text": True}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def test_java(store, tmp_path):
    shutil.copytree(EXAMPLES / "java", tmp_path, dirs_exist_ok=True)
    await output_of(
        store,
        "mvn",
        "-q",
        "-B",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        cwd=tmp_path,
    )
    command = ["java", "-cp", "target/dependency/*", "Ask.java", SCHEMAS, new_id(), TEXT, "echo"]
    assert await output_of(store, *command, cwd=tmp_path) == TEXT + "\n"


async def test_go(store):
    assert await output_of(store, "go", "run", ".", SCHEMAS, new_id(), TEXT, "echo", cwd=EXAMPLES / "go") == TEXT + "\n"


@pytest.mark.skipif(not (shutil.which("kcat") and shutil.which("jq")), reason="kcat or jq is not installed")
async def test_the_shell(stack):
    await stack.start("writer", "agents", agents={"echo": None}, answers_format="json")
    assert r'"text": "Say \"hello\", please"' in await output_of(stack, EXAMPLES / "shell/ask.sh", "c1", TEXT, "echo")


async def test_an_agent_without_turnlogs_package(store):
    process = subprocess.Popen([sys.executable, EXAMPLES / "plain_agent.py"], env=store.environment())
    try:
        name = new_id()
        answers = await asyncio.gather(*(store.client.ask(name, text, agent="shout") for text in ("a", "b")))
    finally:
        process.kill()
        process.wait()
    assert [answer.response for answer in answers] == ["A", "B"]


async def test_a_projection_into_sqlite_replays_and_then_resumes(stack, tmp_path):
    async def rows():
        await output_of(stack, sys.executable, EXAMPLES / "sqlite_projection.py", tmp_path / "db", "4")
        return sqlite3.connect(tmp_path / "db").execute("SELECT * FROM turns ORDER BY 1, 2").fetchall()

    await stack.start(agents={"echo": None}, default_agent="echo")
    for name in ("c1", "c2"):
        await stack.client.ask(name, "a")
    assert await rows() == [("c1", 2, "a", "a"), ("c2", 2, "a", "a")]
    await stack.client.ask("c1", "b")
    await stack.client.delete("c2")
    assert await rows() == [("c1", 2, "a", "a"), ("c1", 4, "b", "b")]


async def test_pydantic_ai_and_langgraph_agents_share_a_history(store, monkeypatch):
    async with ScriptedModel(["Hello there."]) as model:
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", os.environ | {"TURNLOG_MODEL_URL": model.url, "TURNLOG_MODEL": "scripted"})
            agents = {"pydantic": load(f"{EXAMPLES}/pydantic_ai_agent.py:pydantic")}
        agents["graph"], name = load(f"{EXAMPLES}/langgraph_agent.py:graph_agent"), new_id()
        async with store.running("agents", agents=agents):
            said = [
                (await store.client.ask(name, n, agent=agent)).response
                for n, agent in zip("123", ("graph", "pydantic", "graph"), strict=True)
            ]
    assert said == ["You have asked: 1", "Hello there.", "You have asked: 1; 2; 3"]
    assert "You have asked: 1" in model.requests[0].text


async def test_the_openai_agents_sdk_keeps_its_session_in_turnlog(store):
    @function_tool
    def weather(city: str) -> str:
        """The weather."""
        return "rain"

    session = TurnlogSession(new_id(), store.client.as_user("ann"))
    assert (await session.get_items(), await session.pop_item()) == ([], None)
    async with ScriptedModel([Say(calls=[("weather", {"city": "Oslo"})]), "It rains.", "Yes."]) as model:
        agent = Agent(
            "a",
            tools=[weather],
            model=OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=model.url, api_key="x")),
        )
        for text in ("Weather in Oslo?", "Umbrella?"):
            run = Runner.run_streamed(agent, text, session=session, run_config=RunConfig(tracing_disabled=True))
            async for _ in run.stream_events():
                pass
    assert [message["role"] for message in model.requests[-1].messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    items = await session.get_items()
    assert (items, await session.get_items(2)) == (run.to_input_list(), items[-2:])
    assert (await store.client.search("rains")).items[0].interaction.conversation_id == session.session_id
    assert (await session.pop_item(), await session.get_items()) == (items[-1], items[:-1])
    await session.clear_session()
    assert await session.get_items() == []


async def test_an_agent_function_is_tested_with_no_servers():
    async def agent(question, history):
        if question.prompt:
            raise CannotAnswer("No.")
        await question.journal.record("s", "note")
        yield history[-1].response
        yield question.text

    dialogue = Dialogue(agent)
    dialogue.record("Hi", "a")
    assert ((await dialogue.ask("b")).response, dialogue.fragments, len(dialogue.steps)) == ("ab", ["a", "b"], 1)
    assert (await dialogue.ask("c", prompt="p")).error == "No."
