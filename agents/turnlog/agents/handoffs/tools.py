"""Handing off and delegating for `planner` and `react`, where both are calls of tools."""

from collections.abc import Sequence
from functools import partial

from turnlog.agents.caller import Caller
from turnlog.agents.contract import CannotAnswer, Question
from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import with_inherited
from turnlog.agents.handoffs.team import NOTE, QUESTION, Team, available, shown_failure
from turnlog.agents.tools.contract import RemoteFailure, Tool, ToolResult
from turnlog.agents.tools.excerpts import clipped, cut
from turnlog.agents.tools.ledger import CallRecord
from turnlog.events.domain.limits import MAX_NOTE_CHARS
from turnlog.events.domain.model import Json

# The attempt's own time limit comes first.
_DELEGATE_SECONDS = 24 * 3600.0
_ARGUMENT_CHARACTERS = 200


def team_tools(team: Team, question: Question) -> list[Tool]:
    """A delegate may write, so asking one is ordered like a write. A transfer takes effect once its round has ended."""
    tools = []
    for agent, is_delegate, spec in available(team, question).values():
        described = partial(Tool, name=spec.name, description=spec.description, input_schema=spec.parameters)
        if is_delegate:
            tools.append(described(run=partial(_ask, question, agent), timeout=_DELEGATE_SECONDS, resumable=True))
        else:
            tools.append(described(run=_transfer, read_only=True))
    return tools


async def _transfer(arguments: dict[str, Json], caller: Caller) -> ToolResult[Json]:
    return ToolResult("It was handed over. If you read this, it has been handed back to you since.")


async def _ask(question: Question, agent: str, arguments: dict[str, Json], caller: Caller) -> ToolResult[Json]:
    try:
        answer = await question.delegate(agent, arguments[QUESTION], key=caller.idempotency_key)
    except CannotAnswer as error:
        raise RemoteFailure(shown_failure(agent, error)) from None
    return ToolResult(without_citations(answer.text, len(answer.sources)), with_inherited((), answer.sources))


def transfer_among(calls: Sequence[CallRecord], team: Team, question: Question, round: int) -> CallRecord | None:
    """The first transfer among one round's calls, unless it took place and the question has come back."""
    transfers = (call for call in calls if call.tool in team and not team[call.tool].is_delegate)
    if (transfer := next((call for call in transfers if call.status == "ok"), None)) is None:
        return None
    numbers = {step.step_id: step.number for step in question.journal.steps}
    own = [each.number for each in question.handoffs if each.agent == question.agent]
    planned_at = numbers.get(f"plan:{round}")
    has_come_back = f"plan:{round + 1}" in numbers or (planned_at is not None and any(n > planned_at for n in own))
    return None if has_come_back else transfer


def note_for(transfer: CallRecord, calls: Sequence[CallRecord]) -> str:
    """The model's note, and the writes so far, which the next agent must not repeat."""
    writes = {call.call: call for call in calls if call.writes and call.status in ("ok", "unknown")}
    done = [
        f"{call.tool} {cut(call.arguments, _ARGUMENT_CHARACTERS)}" + " (outcome unknown)" * (call.status == "unknown")
        for call in writes.values()
    ]
    parts = [transfer.arguments.get(NOTE) or "", f"Already done: {'; '.join(done)}" if done else ""]
    note = "\n".join(clipped(part, MAX_NOTE_CHARS // 2 - 100) for part in parts if part)
    return note.encode(errors="replace").decode()
