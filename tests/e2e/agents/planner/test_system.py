"""The planner through Kafka, as a real process. The model is scripted."""

import asyncio
import json
import sys
import tomllib
from collections import Counter

from bench import retail_script
from tests.scripted_model import ScriptedModel
from tests.stack import ROOT, until
from tests.unit.agents.planner.kit import ACCEPT, plan, replan, role_of, step
from turnlog import StepRecorded

TOOLS = '''
import asyncio
from pathlib import Path
from turnlog import tool

HERE = Path(__file__).parent


async def work(name):
    with (HERE / "calls").open("a") as calls:
        print(name, file=calls)
    while not (HERE / f"go-{name}").exists():
        await asyncio.sleep(0.01)
    return name


@tool(read_only=True)
async def read(name: str) -> str:
    """Read."""
    return await work(name)


@tool
async def write(name: str) -> str:
    """Write."""
    return await work(name)
'''


async def test_killing_the_agent_between_steps_and_inside_a_write_repeats_nothing(stack, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "calls").touch()
    steps = [
        step("a", "read", name="a"),
        step("b", "write", after=["a"], name="b"),
        step("c", "read", after=["b"], name="c"),
    ]
    steps.append(step("d", "write", after=["c"], name="d"))
    replies = {"planner": plan(*steps), "solver": ACCEPT, "composer": "Done."}
    model = await stack.exit.enter_async_context(ScriptedModel(lambda seen: replies[role_of(seen)]))
    assistants = {"planner": {"tools": [str(tmp_path / "tools.py")]}}
    settings = {"assistants": assistants, "model_url": model.url, "model": "scripted", "session_timeout_seconds": 2}
    await stack.start("writer", "projector")
    asked = await stack.client.send("c1", "Do it", agent="planner")

    async def recorded(kind):
        events = await stack.client.events("c1")
        return [event.data.get("step") for event in events if isinstance(event, StepRecorded) and event.kind == kind]

    async def has_reached(name, finished):
        return name in (tmp_path / "calls").read_text() and await recorded("tool_finished") == finished

    for released, running, finished in (("ab", "c", ["a", "b"]), ("c", "d", ["a", "b", "c"])):
        for name in released:
            (tmp_path / f"go-{name}").touch()
        process = stack.spawn("run", "agents", "--agent", "planner", **settings)
        await until(lambda running=running, finished=finished: has_reached(running, finished))
        process.kill()
        process.wait()
    stack.spawn("run", "agents", "--agent", "planner", **settings)
    answered = await stack.client.wait(asked.interaction_id)
    assert Counter((tmp_path / "calls").read_text().split()) == {"a": 1, "b": 1, "c": 2, "d": 1}
    assert "outcome_unknown" in answered.flags
    assert [role_of(seen) for seen in model.requests] == ["planner", "solver", "composer"]
    assert "outcome unknown" in model.requests[-1].text

    replies |= {"planner": plan(), "solver": replan("Not enough.")}
    gave_up = await stack.client.ask("c1", "And now?", agent="planner")
    listed = await stack.cli_json("search", "--flag", "out_of_plans")
    assert [each["interaction_id"] for each in listed] == [gave_up.interaction_id]
    drawn = (await stack.cli("trace", asked.interaction_id)).stdout
    assert all(part in drawn for part in ("plan 1", "b write  ← a  ok", "unknown", "solver: accepted", "tokens"))


async def test_the_retail_example_covers_every_item_in_one_plan_however_many_orders(stack, shared_data, monkeypatch):
    folder, example = shared_data / "tau-bench" / "retail", ROOT / "examples" / "retail"
    monkeypatch.setenv("RETAIL_DATA", str(folder))
    monkeypatch.chdir(example)
    model = await stack.exit.enter_async_context(ScriptedModel(retail_script.script))
    await stack.start(model_url=model.url, model="scripted", **tomllib.loads((example / "turnlog.toml").read_text()))
    command = [sys.executable, "evaluate.py", "--data", folder, "--customers", "5"]
    process = await asyncio.create_subprocess_exec(*command, env=stack.environment(), stdout=asyncio.subprocess.PIPE)
    scores = json.loads((await process.communicate())[0])
    assert scores == {"questions": 5, "correct": 5, "plans": 5, "valid_plans": 5, "replans": 0}
