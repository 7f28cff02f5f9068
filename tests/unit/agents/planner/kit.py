"""What the planner's tests share. The model is scripted; everything between it and the tools is real."""

import asyncio
import json
from datetime import UTC, datetime

from tests.scripted_model import ScriptedModel
from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.contract import Question
from turnlog.agents.planner.agent import PlannerAgent
from turnlog.agents.planner.execution import Execution
from turnlog.agents.react import ReactAgent
from turnlog.agents.tools import Caller
from turnlog.agents.tools.config import Limits, ToolAssistant
from turnlog.agents.tools.ledger import Ledger
from turnlog.agents.tools.runner import Runner
from turnlog.agents.tools.toolbox import Toolbox, by_name
from turnlog.events.domain.transcript import Interaction

ACCEPT = '{"verdict": "accept", "reason": ""}'


def replan(reason):
    return json.dumps({"verdict": "replan", "reason": reason})


def step(id, name, /, for_each=None, after=(), **args):
    extra = {"for_each": for_each, "dependencies": list(after)}
    return {"id": id, "name": name, "args": args} | {key: value for key, value in extra.items() if value}


def plan(*steps, note="done"):
    return json.dumps({"steps": [*steps, step("end", "solver", note=note)]})


def role_of(seen):
    openings = {"You plan": "planner", "You check": "solver", "You write": "composer", "You reply": "combined"}
    return next((role for opening, role in openings.items() if seen.system.startswith(opening)), "react")


def question(text="What now?", journal=None, **fields):
    ids = {"conversation_id": "c1", "question_id": "q1", "attempt_id": "a1", "owner": "ada"}
    return Question(text=text, journal=journal or UnstoredJournal(), **ids | fields)


async def execute(tools, *steps, journal=None, **limits):
    """Runs one plan with no model. Gives its errors, and its results by step id."""
    ledger = Ledger(journal or UnstoredJournal())
    runner = Runner(Caller(owner="ada", conversation_id="c1", question_id="q1"), ledger, Limits(**limits))
    execution = Execution(1, by_name(tools), runner, Limits(**limits))
    for raw in steps:
        execution.add(raw)
    execution.close()
    results = await execution.results()
    await ledger.flush()
    return execution.plan.errors, {result.step.id: result for result in results}


class Bench:
    """A scripted model, and agents in front of it."""

    def __init__(self, server: ScriptedModel):
        self.server = server
        self.models = server.models(reasoning="none", retries=1)
        self.fragments = []

    def agent(self, tools=(), *, servers=(), profile=None, warm_up=None, templates=None, library=None, **settings):
        config = ToolAssistant(templates=templates or {}, **settings)
        kind = PlannerAgent if config.kind == "planner" else ReactAgent
        return kind(config, self.models, Toolbox(tools, servers), library, profile=profile, warm_up=warm_up)

    async def ask(self, agent, script, asked=None, history=()):
        self.server.script, self.fragments = script, []
        self.server.requests.clear()
        async with asyncio.timeout(30):
            return await Call(self.fragments.append).run(agent, asked or question(), history)

    def seen(self, role):
        return [seen for seen in self.server.requests if role_of(seen) == role]


def turn(asked, response="", **more):
    """An earlier turn of the conversation."""
    ids = {"interaction_id": "c1.1", "conversation_id": "c1", "event_id": "e", "number": 1, "version": 1}
    times = dict.fromkeys(("time", "update_time"), datetime(2030, 1, 1, tzinfo=UTC))
    return Interaction(**ids, **times, owner="ada", input=asked, response=response, status="answered", **more)
