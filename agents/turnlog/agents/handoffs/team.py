"""An assistant's colleagues as a model sees them: one tool for each, and a briefing on how the question came."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from turnlog.agents.contract import CannotAnswer, Question
from turnlog.agents.generation.messages import as_data
from turnlog.agents.handoffs.config import TeamSettings
from turnlog.agents.models import ToolSpec
from turnlog.events.domain.errors import Misconfigured
from turnlog.events.domain.model import Source
from turnlog.events.domain.routes import HUMAN

NOTE, QUESTION = "note", "question"
_PEOPLE = "A member of staff, for when the user asks for a person or no assistant can help."
_LONGEST_TOOL_NAME = 64


class Colleague(NamedTuple):
    agent: str
    is_delegate: bool
    spec: ToolSpec


Team = Mapping[str, Colleague]
"""By the name of the tool that stands for each."""
ALONE: Team = {}


def team_of(name: str, assistants: Mapping[str, TeamSettings]) -> Team:
    config, team = assistants[name], dict[str, Colleague]()
    for is_delegate, agents in ((False, config.handoffs), (True, config.delegates)):
        for agent, purpose in agents.items():
            if agent == name:
                raise Misconfigured(f"{'delegates' if is_delegate else 'handoffs'}: an assistant cannot name itself")
            known = assistants[agent].description if agent in assistants else _PEOPLE * (agent == HUMAN)
            spec = (_asking if is_delegate else _transfer)(agent, purpose or known)
            if spec.name in team:
                raise Misconfigured(f"{agent!r} and {team[spec.name].agent!r} would both be the tool {spec.name}")
            team[spec.name] = Colleague(agent, is_delegate, spec)
    return team


def available(team: Team, question: Question) -> Team:
    """A delegate owes its answer to the agent that asked, so it cannot hand off."""
    return {name: each for name, each in team.items() if each.is_delegate or not question.delegated_by}


def briefing(question: Question) -> str:
    if question.delegated_by:
        return f"The last message is from the agent '{question.delegated_by}'. Your reply goes to it, not to the user."
    lines = [
        f"- {each.agent} handed it to {each.to}" + (f", with the note: {as_data(each.note)}" if each.note else ".")
        for each in question.handoffs
    ]
    lead = f"You are the agent '{question.agent}', and the user's last message is now yours to answer."
    return "\n".join([lead, *lines]) if lines else ""


def briefed_from(question: Question) -> list[Source]:
    """The documents that the notes may quote."""
    return [source for each in question.handoffs for source in each.sources]


def shown_failure(agent: str, error: CannotAnswer) -> str:
    """A model may repeat it to a customer, so it has a failure's code and not its text, which may hold a secret."""
    return f"the agent '{agent}' gave no answer ({error.code})"


def _transfer(agent: str, purpose: str) -> ToolSpec:
    about = f"Hand the conversation to the agent '{agent}', which answers the user in your place. {purpose}"
    note = {"type": "string", "description": "What it should know. The user does not see this."}
    return _spec(f"transfer_to_{agent}", about, {"properties": {NOTE: note}})


def _asking(agent: str, purpose: str) -> ToolSpec:
    about = f"Ask the agent '{agent}', and get its answer. The user sees neither. {purpose}"
    question = {"type": "string", "description": "A question or a task that stands alone."}
    return _spec(f"ask_{agent}", about, {"properties": {QUESTION: question}, "required": [QUESTION]})


def _spec(name: str, description: str, schema: dict[str, object]) -> ToolSpec:
    return ToolSpec(re.sub(r"[^\w-]", "_", name)[:_LONGEST_TOOL_NAME], description.strip(), {"type": "object"} | schema)
