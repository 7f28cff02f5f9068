"""An attempt is cut off at every point where it touches the journal, a tool or the model; another takes over.

The journal here is in memory, so that every point can be tried. test_system.py kills real processes.
"""

import asyncio
from collections import Counter
from itertools import count

import pytest

from tests.scripted_model import Say
from tests.unit.agents.planner.kit import ACCEPT, plan, question, replan, role_of, step
from turnlog.agents.calling import UnstoredJournal
from turnlog.agents.tools import Caller, tool
from turnlog.agents.tools.ledger import Superseded

PLANS = (
    plan(step("a", "read", ["x", "y"], name="${item}"), step("w", "write", "${a}", name="${item}")),
    plan(step("b", "read", name="${a/0}"), step("again", "write", name="X"), step("v", "write", name="z")),
)
ROUNDS = ([("read", "x"), ("read", "y")], [("write", "X"), ("write", "Y")], [("write", "X"), ("write", "z")])


def script(seen):
    second = "plan 2" in seen.last
    match role_of(seen):
        case "planner":
            return PLANS[second]
        case "solver":
            return ACCEPT if second else replan("There is more to do.")
        case "react" if (done := sum("tool_calls" in message for message in seen.messages)) < len(ROUNDS):
            return Say(calls=[(name, {"name": value}) for name, value in ROUNDS[done]])
    return "Done."


class World(UnstoredJournal):
    """The journal and the tools. From the chosen point on, nothing that the attempt does has any effect."""

    def __init__(self, stop_at=None):
        super().__init__()
        self.points_left = stop_at
        self.stopped = asyncio.Event()
        self.runs = Counter()
        self.keys = []
        self.tools = [self.tool("read"), self.tool("write")]

    async def point(self):
        if self.points_left is not None:
            self.points_left -= 1
            if self.points_left < 0:
                self.stopped.set()
                await asyncio.Event().wait()

    async def record(self, *step, **more):
        await self.point()
        await super().record(*step, **more)
        await self.point()

    async def claim(self, *step, **more):
        await self.point()
        granted = await super().claim(*step, **more)
        await self.point()
        return granted

    def tool(self, kind):
        async def function(name: str, caller: Caller) -> str:
            self.runs[kind, name] += 1
            self.keys.append((kind, name, caller.idempotency_key))
            await self.point()
            return name.upper()

        return tool(name=kind, read_only=kind == "read")(function)

    def recorded(self, kind):
        return [step.data for step in self.steps if step.kind == kind]

    def calls(self, kind):
        return {(data["tool"], data["arguments"]["name"]) for data in self.recorded(kind)}


@pytest.mark.parametrize("settings", [{"kind": "planner"}, {"kind": "react"}], ids=lambda given: given["kind"])
async def test_a_crash_at_any_point_repeats_no_recorded_step_and_no_write(bench, settings):
    whole = World()
    expected = await bench.ask(bench.agent(whole.tools, **settings), script, question(journal=whole))
    assert {name for kind, name in whole.runs if kind == "write"} == {"X", "Y", "z"}
    unknowns = 0
    for point in count():
        world = World(stop_at=point)
        first = asyncio.create_task(bench.ask(bench.agent(world.tools, **settings), script, question(journal=world)))
        stopping = asyncio.create_task(world.stopped.wait())
        await asyncio.wait([first, stopping], return_when=asyncio.FIRST_COMPLETED)
        first.cancel(), stopping.cancel()
        await asyncio.wait([first, stopping])
        if not world.stopped.is_set():
            break
        await bench.server.until(lambda: not bench.server.active)
        finished, before = world.calls("tool_finished"), world.runs.copy()
        interrupted = world.calls("tool_started") - finished
        replies = len(world.recorded("plan") + world.recorded("verdict"))

        world.points_left = None
        asked = question(journal=world, attempt_id="a2")
        answer = await bench.ask(bench.agent(world.tools, **settings), script, asked)

        assert (answer.text, answer.usage["model_calls"]) == ("Done.", expected.usage["model_calls"]), point
        assert (
            sum(seen.completion_tokens > 0 for seen in bench.server.requests) == answer.usage["model_calls"] - replies
        )
        assert all(world.runs[call] == before[call] for call in finished | interrupted), point
        assert all(world.runs[call] == 1 for call in whole.runs.keys() - interrupted if call[0] == "write"), point
        assert set(world.keys) <= set(whole.keys), point
        assert len({step.step_id for step in world.steps}) == len(world.steps), point
        assert ("outcome_unknown" in answer.flags) == bool(interrupted), point
        assert ("interrupted, outcome unknown" in bench.server.requests[-1].text) == bool(interrupted), point
        unknowns += bool(interrupted)
    assert point == 2 * len(whole.steps) + whole.runs.total()
    assert unknowns >= 9


async def test_an_attempt_whose_plan_lost_to_anothers_writes_nothing(bench, office, ran):
    journal = UnstoredJournal()

    async def overtaken(_):
        await journal.claim("plan:1", "plan")
        return plan(step("w", "send", text="late"))

    with pytest.raises(Superseded):
        await bench.ask(bench.agent(office), overtaken, question(journal=journal))
    assert ran == []
