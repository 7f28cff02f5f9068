"""A program that was written against the release keeps working."""

import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from bench import retail_script
from tests.e2e.release.versions import CHECKOUT
from tests.scripted_model import ScriptedModel
from tests.stack import ROOT, new_id
from turnlog.service.app.references import load

RECORDED = json.loads((Path(__file__).parent / "surface.json").read_text())


def breaks(released, now):
    """What is no longer offered, and what has become required."""
    for name, line in released.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        before, after = set(line.split()), set(now[name].split())
        yield from (f"{name} lost {word}" for word in before - after if not word.startswith("!"))
        for word in after - before:
            parent = word[1:].rpartition(".")[0]
            # A new, optional object may require fields of its own.
            if word.startswith("!") and parent in {*before, "", "query", "header"}:
                yield f"{name} now requires {word[1:]}"


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start(agents={"echo": None})
    return module_stack


def test_a_loss_and_a_new_requirement_are_breaks_and_growth_is_not():
    released = {"f": "a !a b", "g": ""}
    assert not list(breaks(released, {"f": "a b c c.d !c.d", "g": "", "h": "x !x"}))
    assert sorted(breaks(released, {"f": "a c !c"})) == ["f lost b", "f now requires c", "g is gone"]


async def test_names_signatures_routes_flags_settings_topics_and_headers_only_grow(store):
    now = await CHECKOUT.program(store, "surface", await store.serve())
    assert sorted(breaks(RECORDED, now)) == []


def test_the_released_schemas_are_unchanged(release):
    files = list((release.folder / "schemas").rglob("*.avsc"))
    assert len(files) == 15
    for file in files:
        assert (ROOT / file.relative_to(release.folder)).read_bytes() == file.read_bytes()


def test_what_the_release_needs_is_still_pinned_so_that_it_can_be_run(release):
    project = tomllib.loads((release.folder / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["http"]]
    pinned = {line.partition("==")[0].lower() for line in (ROOT / "requirements/dev.txt").read_text().splitlines()}
    assert {re.match(r"[\w-]+", each)[0] for each in needed} - pinned == set()


@pytest.mark.parametrize("example", ["go/main.go", "java/Ask.java"])
def test_the_compiled_examples_that_test_examples_runs_are_the_released_ones(release, example):
    """If one has to change, run the released one here."""
    assert (ROOT / "examples" / example).read_text() == (release.folder / "examples" / example).read_text()


async def test_the_released_agent_without_turnlogs_package(release, store):
    process = subprocess.Popen([sys.executable, release.folder / "examples/plain_agent.py"], env=store.environment())
    try:
        answers = await asyncio.gather(*(store.client.ask(new_id(), text, agent="shout") for text in "ab"))
    finally:
        process.kill()
        process.wait()
    assert [answer.response for answer in answers] == ["A", "B"]


async def test_the_released_projection_into_sqlite(release, store, tmp_path):
    await store.client.ask(name := new_id(), "a", agent="echo")
    await CHECKOUT.python(store, release.folder / "examples/sqlite_projection.py", tmp_path / "db", 2)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        assert (name, 2, "a", "a") in database.execute("SELECT * FROM turns").fetchall()


async def test_the_released_pydantic_ai_and_langgraph_agents(release, store, monkeypatch):
    examples, name = release.folder / "examples", new_id()
    async with ScriptedModel(["Hello there."]) as model:
        with monkeypatch.context() as patch:
            patch.setenv("TURNLOG_MODEL_URL", model.url)
            patch.setenv("TURNLOG_MODEL", "scripted")
            pydantic = load(f"{examples}/pydantic_ai_agent.py:pydantic")
        agents = {"pydantic": pydantic, "graph": load(f"{examples}/langgraph_agent.py:graph_agent")}
        async with store.running("agents", agents=agents):
            said = [(await store.client.ask(name, agent, agent=agent)).response for agent in agents]
    assert said == ["Hello there.", "You have asked: pydantic; graph"]


async def test_the_released_retail_assistant(release, store, shared_data, monkeypatch):
    data, example = shared_data / "tau-bench" / "retail", release.folder / "examples" / "retail"
    monkeypatch.setenv("RETAIL_DATA", str(data))
    monkeypatch.chdir(example)
    async with (
        ScriptedModel(retail_script.script) as model,
        store.running("agents", agents={"retail": None}, model_url=model.url, model="scripted"),
    ):
        scores = json.loads(await CHECKOUT.python(store, "evaluate.py", "--data", data, "--customers", 1))
    assert scores == {"questions": 1, "correct": 1, "plans": 1, "valid_plans": 1, "replans": 0}


@pytest.mark.skipif(not (shutil.which("kcat") and shutil.which("jq")), reason="kcat or jq is not installed")
async def test_the_released_shell_script(release, stack):
    await stack.start("writer", "agents", agents={"echo": None}, answers_format="json")
    command = [release.folder / "examples/shell/ask.sh", "c1", "Hello", "echo"]
    printed = await asyncio.to_thread(subprocess.check_output, command, env=stack.environment(), timeout=150)
    assert json.loads(printed)["text"] == "Hello"
