"""The `react` agent: the model calls tools natively, and is asked again after each round of calls."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

from turnlog.agents.contract import Answer
from turnlog.agents.models import Message, Reply, Request, ToolCall, ToolSpec
from turnlog.agents.tools import templates
from turnlog.agents.tools.agent import (
    CHARACTERS_PER_TOKEN,
    OUT_OF_PLANS,
    Gate,
    NotAnAnswer,
    ToolAgent,
    ToolAttempt,
    model_call,
)
from turnlog.agents.tools.approvals import HELD
from turnlog.agents.tools.contract import Tool
from turnlog.agents.tools.excerpts import clipped
from turnlog.agents.tools.ledger import PLAN, CallRecord, storable
from turnlog.agents.tools.results import outcomes
from turnlog.agents.tools.text_calls import calls_in, may_begin_a_call
from turnlog.agents.tools.toolbox import no_such_tool
from turnlog.events.domain.model import Json

# Text before a tool call is no part of the answer, and is rarely longer than this.
_PREAMBLE_CHARACTERS = 200
_KEPT_CHARACTERS = 4000
_EXTRAS_BYTES = 600_000
_LAST_WORDS = "No more tools can be called. Reply with what you have, and say plainly what is missing."


class ReactAgent(ToolAgent):
    """Lets the model call tools round by round, until it replies with an answer."""

    async def _work(self, attempt: ToolAttempt) -> AsyncGenerator[str | Answer, None]:
        system = await self._system(attempt, "system", templates.REACT)
        tools = _by_wire_name(attempt.tools)
        shown = self._relevant_tools(attempt)
        request = Request(
            messages=attempt.messages(system, attempt.question.text),
            owner=attempt.question.owner,
            tools=tuple(ToolSpec(name, t.description, t.input_schema) for name, t in tools.items() if t in shown),
            parallel_tool_calls=self._config.parallel_tool_calls,
        )
        model = self._models["composer"]
        gate = Gate(
            model,
            looks_like_an_answer=lambda text: len(text) > _PREAMBLE_CHARACTERS and not may_begin_a_call(text),
            is_an_answer=lambda reply: not (reply.tool_calls or calls_in(reply.text, tools)),
        )
        for number in range(1, self._limits.rounds + 1):
            if (recorded := attempt.ledger.find(f"plan:{number}")) is None:
                started = time.time()
                try:
                    async with aclosing(attempt.answer(gate, request, number - 1)) as pieces:
                        async for piece in pieces:
                            yield piece
                    return
                except NotAnAnswer as calling:
                    recorded = _as_plan(calling.reply, tools, number) | model_call(calling.reply, started)
                    attempt.ledger.settle(f"plan:{number}", PLAN, recorded)
            attempt.count(recorded)
            request = replace(request, messages=(*request.messages, *await self._run(attempt, tools, recorded)))
        attempt.flags.add(OUT_OF_PLANS)
        messages = (replace(request.messages[0], text=f"{system}\n\n{_LAST_WORDS}"), *request.messages[1:])
        async with aclosing(attempt.answer(model, replace(request, messages=messages, tools=()), number)) as pieces:
            async for piece in pieces:
                yield piece

    async def _run(self, attempt: ToolAttempt, tools: Mapping[str, Tool], plan: Json) -> list[Message]:
        """Reads run together, and writes one after another in the model's order, so none passes one that is held."""
        number = plan["round"]
        after = {call.call for call in attempt.calls if call.writes and call.call and not call.repeatable}
        writing, is_held = asyncio.Lock(), False

        async def run(step: Json) -> CallRecord:
            nonlocal is_held
            tool = tools.get(step["name"])
            if tool is None or not isinstance(step["args"], dict):
                error = "the arguments must be one JSON object" if tool else no_such_tool(step["name"], tools)
                return CallRecord(tool=step["name"], status="failed", round=number, error=error)
            if tool.read_only:
                return await attempt.runner.call(tool, step["args"], round=number, step=step["id"], after=after)
            async with writing:
                if is_held:
                    return CallRecord(tool=tool.name, status="held", round=number, error=HELD)
                record = await attempt.runner.call(tool, step["args"], round=number, step=step["id"])
                is_held = record.status == "held"
                return record

        tasks = [asyncio.create_task(run(step)) for step in plan["steps"]]
        try:
            records = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        attempt.calls += records
        ran = {
            step["id"]: {"status": record.status, "error": record.error, "calls": [record.call]}
            for step, record in zip(plan["steps"], records, strict=True)
        }
        await attempt.end_round(number, records, ran)
        shown = outcomes(records, attempt.sources, self._limits.result_tokens * CHARACTERS_PER_TOKEN)
        return _exchange(plan, records, shown)


def _by_wire_name(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """Endpoints allow fewer characters in a name than MCP does."""
    named: dict[str, Tool] = {}
    for tool in tools.values():
        name = re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64]
        named[f"{name[:58]}_{len(named)}" if name in named else name] = tool
    return named


def _as_plan(reply: Reply, tools: Mapping[str, Tool], number: int) -> dict[str, Json]:
    calls = reply.tool_calls or calls_in(reply.text, tools)
    # Our own ids, because providers repeat theirs.
    steps = [
        {"id": f"call{number:02}{position:03}", "name": call.name, "args": _arguments(call)}
        for position, call in enumerate(calls, 1)
    ]
    graph: dict[Json, Json] = {step["id"]: [] for step in steps}
    note = clipped(reply.text, _KEPT_CHARACTERS) if reply.tool_calls else ""
    plan = {"round": number, "steps": steps, "graph": graph, "note": note}
    # The endpoint wants these back with the results, so an attempt after a crash needs them too.
    extras = {"message": reply.extras, "calls": [call.extras for call in calls]}
    if (reply.extras or any(extras["calls"])) and storable(extras) and len(json.dumps(extras)) <= _EXTRAS_BYTES:
        plan["extras"] = extras
    return plan


def _arguments(call: ToolCall) -> Json:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) and storable(arguments) else clipped(call.arguments, 500)


def _exchange(plan: Json, records: Sequence[CallRecord], shown: Sequence[str]) -> list[Message]:
    extras = plan.get("extras") or {"message": {}, "calls": [{}] * len(plan["steps"])}
    # Some endpoints parse the arguments that they are sent back, so broken ones are left out.
    calls = tuple(
        ToolCall(step["id"], step["name"], json.dumps(step["args"] if isinstance(step["args"], dict) else {}), own)
        for step, own in zip(plan["steps"], extras["calls"], strict=True)
    )
    messages = [Message("assistant", plan["note"], tool_calls=calls, extras=extras["message"])]
    for call, record, text in zip(calls, records, shown, strict=True):
        repeated = record.writes and record.round < plan["round"]
        note = "This action was asked for before, and was not run again. It gave: " if repeated else ""
        messages.append(Message("tool", note + text, tool_call_id=call.id))
    return messages
