"""The `planner` agent: plan and run, judge, and then answer or plan again.

Every plan and verdict is looked up in the journal before a model is asked, and every call before a
tool is run. So an attempt after a crash walks the same path, and does only what is still missing.
"""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from turnlog.agents.contract import Answer
from turnlog.agents.models import ModelFailed, Reply, Request, Restart, complete
from turnlog.agents.planner import messages
from turnlog.agents.planner.execution import Execution
from turnlog.agents.planner.messages import Round
from turnlog.agents.planner.parser import PlanParser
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
from turnlog.agents.tools.excerpts import clipped
from turnlog.agents.tools.ledger import PLAN, VERDICT
from turnlog.events.domain.model import Json

_KEPT_CHARACTERS = 4000
_DECORATION = " \n*`#"
_REPLAN = templates.REPLAN.removesuffix(":")


class PlannerAgent(ToolAgent):
    """Has a model plan all its tool calls at once, runs them as a graph, and plans again if they fall short."""

    async def _work(self, attempt: ToolAttempt) -> AsyncGenerator[str | Answer, None]:
        rounds: list[Round] = []
        while len(rounds) < self._limits.plans:
            last = await self._plan_and_run(attempt, rounds)
            rounds.append(last)
            if last.errors:
                continue
            step_id = f"verdict:{last.number}"
            if (verdict := attempt.ledger.find(step_id)) is None:
                if self._config.combine_solver:
                    started = time.time()
                    try:
                        async with aclosing(self._solve_and_compose(attempt, rounds)) as pieces:
                            async for piece in pieces:
                                yield piece
                        return
                    except NotAnAnswer as refusal:
                        reason = refusal.reply.text.strip(_DECORATION)[len(_REPLAN) :].lstrip(":* ")
                        verdict = {"accepted": False, "reason": clipped(reason, _KEPT_CHARACTERS)}
                        verdict |= model_call(refusal.reply, started)
                else:
                    verdict = await self._solve(attempt, rounds)
                attempt.ledger.settle(step_id, VERDICT, verdict | {"round": last.number})
            attempt.count(verdict)
            last.reason = verdict["reason"]
            if verdict["accepted"]:
                break
        else:
            attempt.flags.add(OUT_OF_PLANS)
        request = self._about_results(attempt, await self._system(attempt, "composer", templates.COMPOSER), rounds)
        async with aclosing(attempt.answer(self._models["composer"], request, len(rounds))) as pieces:
            async for piece in pieces:
                yield piece

    async def _plan_and_run(self, attempt: ToolAttempt, rounds: Sequence[Round]) -> Round:
        number = len(rounds) + 1
        earlier = [result for one in rounds for result in one.results]
        execution = Execution(number, attempt.tools, attempt.runner, self._limits, earlier)
        try:
            if (recorded := attempt.ledger.find(f"plan:{number}")) is None:
                recorded = await self._stream_plan(attempt, rounds, execution)
                # Nothing is awaited between the plan's closing and this, so no write can start before it.
                attempt.ledger.settle(f"plan:{number}", PLAN, recorded | {"round": number})
            else:
                for raw in recorded["steps"]:
                    execution.add(raw)
                execution.close(recorded["unreadable"])
            results = await execution.results()
        finally:
            await execution.abandon()
        attempt.count(recorded)
        calls = [call for result in results for call in result.calls]
        attempt.calls += calls
        ran = {r.step.id: {"status": r.status, "error": r.error, "calls": [c.call for c in r.calls]} for r in results}
        # Nobody is asked to approve a part of a plan that is invalid.
        await attempt.end_round(number, [] if execution.plan.errors else calls, ran)
        return Round(number, execution.plan.note, execution.plan.errors, results)

    async def _stream_plan(self, attempt: ToolAttempt, rounds: Sequence[Round], execution: Execution) -> Json:
        request = await self._planning_request(attempt, rounds)
        started, parser, reply = time.time(), PlanParser(), None
        async with aclosing(self._models["planner"].stream(request)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Restart):
                    parser = PlanParser()
                    await execution.start_over()
                elif isinstance(piece, Reply):
                    reply = piece
                else:
                    for raw in parser.feed(piece):
                        execution.add(raw)
        if reply is None:
            raise ModelFailed("the model's stream ended without a reply")
        for raw in parser.finish():
            execution.add(raw)
        cut_off = "; the reply was cut off, so write a shorter plan" if reply.finish_reason == "length" else ""
        unreadable = parser.error and parser.error + cut_off
        execution.close(unreadable)
        plan = execution.plan
        return model_call(reply, started) | {
            "steps": parser.steps,
            "graph": {step.id: list(step.dependencies) for step in plan.steps.values()},
            "note": plan.note,
            "errors": plan.errors,
            "unreadable": unreadable,
            "text": clipped(reply.text, _KEPT_CHARACTERS) if unreadable else "",
        }

    async def _planning_request(self, attempt: ToolAttempt, rounds: Sequence[Round]) -> Request:
        hint = " ".join(f"{one.note} {one.objection}" for one in rounds)
        used = [result.step.name for one in rounds for result in one.results]
        shown = self._relevant_tools(attempt, hint, [*used, *(name for name in attempt.tools if name in hint)])
        system = await self._system(attempt, "planner", templates.PLANNER, messages.tool_list(shown, attempt.tools))
        text, cuttable = attempt.question.text, list[str]()
        if rounds:
            results, cuttable = self._results(attempt, rounds)
            text = messages.for_planner(text, results, rounds)
        schema = messages.plan_schema(shown, self._limits.steps)
        return Request(messages=attempt.messages(system, text, cuttable), owner=attempt.question.owner, schema=schema)

    async def _solve(self, attempt: ToolAttempt, rounds: Sequence[Round]) -> Json:
        system = await self._system(attempt, "solver", templates.SOLVER)
        started = time.time()
        reply = await complete(
            self._models["solver"], self._about_results(attempt, system, rounds, messages.VERDICT_SCHEMA)
        )
        accepted, reason = messages.read_verdict(reply.text)
        return model_call(reply, started) | {"accepted": accepted, "reason": reason}

    async def _solve_and_compose(
        self, attempt: ToolAttempt, rounds: Sequence[Round]
    ) -> AsyncGenerator[str | Answer, None]:
        request = self._about_results(attempt, await self._system(attempt, "combined", templates.COMBINED), rounds)
        model = Gate(
            self._models["composer"],
            looks_like_an_answer=lambda text: not _REPLAN.startswith(text.lstrip(_DECORATION)[: len(_REPLAN)]),
            is_an_answer=lambda reply: not reply.text.lstrip(_DECORATION).startswith(_REPLAN),
        )
        async with aclosing(attempt.answer(model, request, len(rounds))) as pieces:
            async for piece in pieces:
                yield piece

    def _about_results(
        self, attempt: ToolAttempt, system: str, rounds: Sequence[Round], schema: Json = None
    ) -> Request:
        results, cuttable = self._results(attempt, rounds)
        text = messages.for_reader(attempt.question.text, results, rounds[-1], OUT_OF_PLANS in attempt.flags)
        return Request(messages=attempt.messages(system, text, cuttable), owner=attempt.question.owner, schema=schema)

    def _results(self, attempt: ToolAttempt, rounds: Sequence[Round]) -> tuple[str, list[str]]:
        return messages.results_text(rounds, attempt.sources, self._limits.result_tokens * CHARACTERS_PER_TOKEN)
