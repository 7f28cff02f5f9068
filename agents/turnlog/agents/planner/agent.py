"""The `planner` agent: plan and run, judge, and then answer or plan again.

Every plan and verdict is looked up in the journal before a model is asked, and every call before a
tool is run. So an attempt after a crash walks the same path, and does only what is still missing.
"""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from turnlog.agents.contract import Answer
from turnlog.agents.models import ModelFailed, Reply, Request, Restart, complete
from turnlog.agents.planner import briefing
from turnlog.agents.planner.briefing import Round
from turnlog.agents.planner.execution import Execution
from turnlog.agents.planner.parsing import PlanParser
from turnlog.agents.tools import templates
from turnlog.agents.tools.cutting import clipped
from turnlog.agents.tools.ledger import PLAN, PLAN_RUN, VERDICT
from turnlog.agents.tools.turn import CHARACTERS_PER_TOKEN, OUT_OF_PLANS, Gate, NotAnAnswer, ToolAgent, Turn, model_call
from turnlog.events.domain.model import Json

_KEPT_CHARACTERS = 4000
_DECORATION = " \n*`#"
_REPLAN = templates.REPLAN.removesuffix(":")


class PlannerAgent(ToolAgent):
    async def _work(self, turn: Turn) -> AsyncGenerator[str | Answer, None]:
        rounds: list[Round] = []
        while len(rounds) < self._limits.plans:
            last = await self._plan_and_run(turn, rounds)
            rounds.append(last)
            if last.errors:
                continue
            step_id = f"verdict:{last.number}"
            if (verdict := turn.ledger.find(step_id)) is None:
                if self._config.combine_solver:
                    started = time.time()
                    try:
                        async with aclosing(self._solve_and_compose(turn, rounds)) as pieces:
                            async for piece in pieces:
                                yield piece
                        return
                    except NotAnAnswer as refusal:
                        reason = refusal.reply.text.strip(_DECORATION)[len(_REPLAN) :].lstrip(":* ")
                        verdict = {"accepted": False, "reason": clipped(reason, _KEPT_CHARACTERS)}
                        verdict |= model_call(refusal.reply, started)
                else:
                    verdict = await self._solve(turn, rounds)
                turn.ledger.settle(step_id, VERDICT, verdict | {"round": last.number})
            turn.count(verdict)
            last.reason = verdict["reason"]
            if verdict["accepted"]:
                break
        else:
            turn.flags.add(OUT_OF_PLANS)
        request = self._about_results(turn, await self._system(turn, "composer", templates.COMPOSER), rounds)
        async with aclosing(turn.answer(self._models["composer"], request, len(rounds))) as pieces:
            async for piece in pieces:
                yield piece

    async def _plan_and_run(self, turn: Turn, rounds: Sequence[Round]) -> Round:
        number = len(rounds) + 1
        earlier = [result for one in rounds for result in one.results]
        execution = Execution(number, turn.tools, turn.runner, self._limits, earlier)
        try:
            if (recorded := turn.ledger.find(f"plan:{number}")) is None:
                recorded = await self._stream_plan(turn, rounds, execution)
                # Nothing is awaited between the plan's closing and this, so no write can start before it.
                turn.ledger.settle(f"plan:{number}", PLAN, recorded | {"round": number})
            else:
                for raw in recorded["steps"]:
                    execution.add(raw)
                execution.close(recorded["unreadable"])
            results = await execution.results()
        finally:
            await execution.abandon()
        turn.count(recorded)
        turn.calls += [call for result in results for call in result.calls]
        ran = {r.step.id: {"status": r.status, "error": r.error, "calls": [c.call for c in r.calls]} for r in results}
        turn.ledger.note(f"run:{number}", PLAN_RUN, {"round": number, "steps": ran})
        return Round(number, execution.plan.note, execution.plan.errors, results)

    async def _stream_plan(self, turn: Turn, rounds: Sequence[Round], execution: Execution) -> Json:
        request = await self._planning_request(turn, rounds)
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

    async def _planning_request(self, turn: Turn, rounds: Sequence[Round]) -> Request:
        hint = " ".join(f"{one.note} {one.objection}" for one in rounds)
        used = [result.step.name for one in rounds for result in one.results]
        shown = self._relevant_tools(turn, hint, [*used, *(name for name in turn.tools if name in hint)])
        system = await self._system(turn, "planner", templates.PLANNER, briefing.tool_list(shown, turn.tools))
        text, cuttable = turn.question.text, list[str]()
        if rounds:
            results, cuttable = self._results(turn, rounds)
            text = briefing.for_planner(text, results, rounds)
        schema = briefing.plan_schema(shown, self._limits.steps)
        return Request(messages=turn.messages(system, text, cuttable), owner=turn.question.owner, schema=schema)

    async def _solve(self, turn: Turn, rounds: Sequence[Round]) -> Json:
        system = await self._system(turn, "solver", templates.SOLVER)
        started = time.time()
        reply = await complete(
            self._models["solver"], self._about_results(turn, system, rounds, briefing.VERDICT_SCHEMA)
        )
        accepted, reason = briefing.read_verdict(reply.text)
        return model_call(reply, started) | {"accepted": accepted, "reason": reason}

    async def _solve_and_compose(self, turn: Turn, rounds: Sequence[Round]) -> AsyncGenerator[str | Answer, None]:
        request = self._about_results(turn, await self._system(turn, "combined", templates.COMBINED), rounds)
        model = Gate(
            self._models["composer"],
            looks_like_an_answer=lambda text: not _REPLAN.startswith(text.lstrip(_DECORATION)[: len(_REPLAN)]),
            is_an_answer=lambda reply: not reply.text.lstrip(_DECORATION).startswith(_REPLAN),
        )
        async with aclosing(turn.answer(model, request, len(rounds))) as pieces:
            async for piece in pieces:
                yield piece

    def _about_results(self, turn: Turn, system: str, rounds: Sequence[Round], schema: Json = None) -> Request:
        results, cuttable = self._results(turn, rounds)
        text = briefing.for_reader(turn.question.text, results, rounds[-1], OUT_OF_PLANS in turn.flags)
        return Request(messages=turn.messages(system, text, cuttable), owner=turn.question.owner, schema=schema)

    def _results(self, turn: Turn, rounds: Sequence[Round]) -> tuple[str, list[str]]:
        return briefing.results_text(rounds, turn.sources, self._limits.result_tokens * CHARACTERS_PER_TOKEN)
