"""Running a plan: each step starts as soon as it is cleared and its own inputs exist."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from turnlog.agents.planner.plan import BadStep, Plan, Step
from turnlog.agents.planner.references import ANYTHING, EVERY, BadReference, references, resolve, sole_reference
from turnlog.agents.tools.approvals import HELD
from turnlog.agents.tools.arguments import WrongArguments, fitted
from turnlog.agents.tools.config import Limits
from turnlog.agents.tools.contract import Tool
from turnlog.agents.tools.excerpts import compact
from turnlog.agents.tools.ledger import CallRecord
from turnlog.agents.tools.runner import Runner
from turnlog.events.domain.model import Json
from turnlog.events.tasks import stop_all

Status = Literal["ok", "partial", "failed", "unknown", "skipped", "refused", "held"]


@dataclass(frozen=True)
class StepResult:
    step: Step
    round: int
    status: Status
    error: str = ""
    calls: tuple[CallRecord, ...] = ()
    after: frozenset[str] = frozenset()
    """The writes that came before it."""

    @property
    def value(self) -> Json:
        results = [call.result for call in self.calls if call.status == "ok"]
        return results if self.step.for_each else results[0]

    @property
    def writes(self) -> frozenset[str]:
        return frozenset(call.call for call in self.calls if call.writes and call.call and not call.repeatable)


class Execution:
    """One plan. `earlier` holds the results of the plans before it, oldest first."""

    def __init__(
        self, round: int, tools: Mapping[str, Tool], runner: Runner, limits: Limits, earlier: Sequence[StepResult] = ()
    ) -> None:
        self._round = round
        self._tools = tools
        self._runner = runner
        self._limits = limits
        self._earlier = {result.step.id: result for result in earlier}
        self._earlier_writes = frozenset(call for result in earlier for call in result.writes)
        self._tasks: dict[str, asyncio.Task[StepResult]] = {}
        self._valid: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.plan = self._empty_plan()

    def add(self, raw: Json) -> None:
        for step in self.plan.add(raw):
            self._tasks[step.id] = asyncio.create_task(self._run(step))

    def close(self, error: str = "") -> None:
        """The plan is whole. Its writes may start when this task next waits, if it is valid."""
        if error:
            self.plan.errors.append(error)
        else:
            self.plan.close()
        self._valid.set_result(not self.plan.errors)

    async def results(self) -> list[StepResult]:
        await asyncio.gather(*self._tasks.values())
        return [self._result(step) for step in self.plan.steps.values()]

    async def abandon(self) -> None:
        await stop_all(self._tasks.values())

    async def start_over(self) -> None:
        """Forget the steps so far. None has written anything, as the plan was never whole."""
        await self.abandon()
        self._tasks, self.plan = {}, self._empty_plan()

    def _empty_plan(self) -> Plan:
        return Plan(self._tools, self._limits.steps, dict.fromkeys(self._earlier, ANYTHING))

    def _result(self, step: Step) -> StepResult:
        if step.id in self._tasks:
            return self._tasks[step.id].result()
        if step.id in self.plan.refused:
            return StepResult(step, self._round, "refused", self.plan.refused[step.id])
        return StepResult(step, self._round, "skipped", "not run: the plan is invalid")

    async def _run(self, step: Step) -> StepResult:
        tool = self._tools[step.name]
        inputs = {n: await self._tasks[n] if n in self._tasks else self._earlier[n] for n in step.dependencies}
        if not tool.read_only and not await asyncio.shield(self._valid):
            return StepResult(step, self._round, "skipped", "not run: the plan is invalid")
        if any(result.status == "held" for result in inputs.values()):
            return StepResult(step, self._round, "held", HELD)
        for name, result in inputs.items():
            usable = result.status == "partial" and tool.read_only and _only_loops_over(step, name)
            if result.status != "ok" and not usable:
                return StepResult(step, self._round, "skipped", f"not run: step '{name}' did not succeed")
        try:
            calls = self._arguments(step, tool, {name: result.value for name, result in inputs.items()})
        except (BadStep, BadReference, WrongArguments) as error:
            return StepResult(step, self._round, "failed", str(error))
        after = self._writes_before(step, inputs)
        records = await asyncio.gather(
            *(self._runner.call(tool, arguments, round=self._round, step=step.id, after=after) for arguments in calls)
        )
        incomplete = [name for name, result in inputs.items() if result.status != "ok"]
        return StepResult(step, self._round, *_summary(step, records, incomplete), tuple(records), after)

    def _arguments(self, step: Step, tool: Tool, values: dict[str, Json]) -> list[dict[str, Json]]:
        limit = self._limits.for_each
        scopes = list(islice(_scopes(list(step.for_each.items()), values), limit + 1))
        if len(scopes) > limit:
            raise BadStep(f"for_each would make more than {limit} calls; narrow the list first")
        calls = [resolve(step.args, scope) for scope in scopes]
        # One wrong item stops a batch of writes before the first, rather than halfway.
        return calls if tool.read_only else [fitted(tool, arguments) for arguments in calls]

    def _writes_before(self, step: Step, inputs: Mapping[str, StepResult]) -> frozenset[str]:
        """A step that a new plan repeats word for word keeps its result. Any other read sees the writes so far."""
        old = self._earlier.get(step.id)
        repeated = old is not None and old.status == "ok" and _work(old.step) == _work(step)
        before = old.after if old and repeated else self._earlier_writes
        return before.union(*(result.after | result.writes for result in inputs.values()))


def _work(step: Step) -> Json:
    return step.name, step.args, step.for_each


def _scopes(loops: list[tuple[str, Json]], values: dict[str, Json]) -> Iterator[dict[str, Json]]:
    if not loops:
        yield values
        return
    variable, source = loops[0]
    items = resolve(source, values)
    if not isinstance(items, list | dict):
        raise BadStep(f"for_each '{variable}': {source} is {compact(items)[:60]}, not a list")
    for item in items.values() if isinstance(items, dict) else items:
        yield from _scopes(loops[1:], values | {variable: item})


def _only_loops_over(step: Step, name: str) -> bool:
    """Then gaps in that step's list only mean fewer calls. Anywhere else they would make a value wrong."""
    elsewhere = [step.args, *(source for source in step.for_each.values() if not sole_reference(source))]
    if any(reference.name == name for reference in references(elsewhere)):
        return False
    paths = [reference.path for reference in references(step.for_each) if reference.name == name]
    return bool(paths) and all(path[:1] in ((), (EVERY,)) for path in paths)


def _summary(step: Step, calls: Sequence[CallRecord], incomplete: list[str]) -> tuple[Status, str]:
    if any(call.status == "held" for call in calls):
        return "held", HELD
    if not step.for_each:
        return calls[0].status, calls[0].error
    if bad := [call for call in calls if call.status != "ok"]:
        status: Status = "partial" if len(bad) < len(calls) else bad[0].status
        return status, f"{len(bad)} of {len(calls)} calls did not succeed"
    return ("partial", f"it covers only the part of '{incomplete[0]}' that succeeded") if incomplete else ("ok", "")
