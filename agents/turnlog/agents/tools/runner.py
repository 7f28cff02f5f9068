"""Calling tools for one question: reuse, timeouts, retries, and writes that happen at most once.

The order for a write: any approval is given, everything before it is in the log, its start is granted to this attempt,
it runs, and its end is in the log before anything builds on it.
"""

import asyncio
import hashlib
import json
import time
import traceback
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import structlog
from pydantic_core import to_json

from turnlog.agents.caller import Caller
from turnlog.agents.contract import Question
from turnlog.agents.pauses import Pauses
from turnlog.agents.tools.approvals import Approvals
from turnlog.agents.tools.arguments import WrongArguments, fitted
from turnlog.agents.tools.config import Limits
from turnlog.agents.tools.contract import RemoteFailure, Tool, ToolError, ToolResult
from turnlog.agents.tools.excerpts import clipped, compact, cut
from turnlog.agents.tools.ledger import INTERRUPTED, TOOL_STARTED, CallRecord, Ledger, recorded_calls, storable
from turnlog.events.domain.model import Json
from turnlog.events.tasks import stop_all

log = structlog.get_logger(__name__)
_FIRST_BACKOFF = 0.1
_MAX_ERROR = 2000
_MAX_STARTED_ARGUMENTS = 50_000


def caller_of(question: Question) -> Caller:
    return Caller(
        owner=question.owner,
        groups=question.groups,
        conversation_id=question.conversation_id,
        question_id=question.question_id,
        index=question.index,
        filter=question.filter,
    )


class Runner:
    """One attempt's calls. A round is a plan, or one reply of a model that calls tools natively."""

    def __init__(self, caller: Caller, ledger: Ledger, limits: Limits, pauses: Pauses | None = None) -> None:
        self.approvals = Approvals(pauses or Pauses(), caller, limits.timeout)
        self._caller = caller
        self._ledger = ledger
        self._limits = limits
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._finished = recorded_calls(ledger.journal.steps)
        self._running: dict[str, asyncio.Task[CallRecord]] = {}
        self._writes_asked: Counter[tuple[int, str]] = Counter()
        self._asked: set[str] = set()
        self._closed = False

    async def call(
        self, tool: Tool, arguments: dict[str, Json], *, round: int, step: str, after: Collection[str] = ()
    ) -> CallRecord:
        """Run a call, or reuse it. `after` names the writes that a read must see, so older reads will not do."""
        record = CallRecord(tool=tool.name, writes=not tool.read_only, status="failed", round=round, step=step)
        try:
            record.arguments = fitted(tool, arguments)
        except WrongArguments as error:
            return record.model_copy(update={"arguments": arguments, "error": str(error)})
        record.key = self._key(tool, record.arguments, round, after)
        record.call = self._next_try(record.key, round)
        if record.call not in self._asked and len(self._asked) >= self._limits.calls:
            error_text = f"not run: a question may make {self._limits.calls} calls"
            return record.model_copy(update={"call": "", "error": error_text})
        self._asked.add(record.call)
        if record.call in self._finished:
            return await self._whole(tool, self._finished[record.call])
        if record.call not in self._running:
            self._running[record.call] = asyncio.create_task(self._run(tool, record))
        return await asyncio.shield(self._running[record.call])

    async def close(self) -> None:
        self._closed = True
        await stop_all(self._running.values())

    async def _whole(self, tool: Tool, record: CallRecord) -> CallRecord:
        """With its result, where an earlier attempt kept only a reference to that."""
        if not (tool.by_reference and record.status == "ok") or record.call in self._running:
            return record
        result = await tool.by_reference.read_again(record.arguments, record.result, self._caller)
        return record.model_copy(update={"result": result})

    def _key(self, tool: Tool, arguments: Json, round: int, after: Collection[str]) -> str:
        if tool.read_only:
            return _digest(tool.name, arguments, sorted(after))
        # A plan that lists a write twice means it twice. A later plan that repeats it means the same write.
        same = _digest(tool.name, arguments)
        self._writes_asked[round, same] += 1
        return _digest(same, self._writes_asked[round, same])

    def _next_try(self, key: str, round: int) -> str:
        """The call's id. It is a new one only after an earlier round's failure that is known to be harmless."""
        failures = 0
        while (known := self._finished.get(f"{key}.{failures}")) and known.repeatable and known.round < round:
            failures += 1
        return f"{key}.{failures}"

    async def _run(self, tool: Tool, record: CallRecord) -> CallRecord:
        was_started = record.writes and self._ledger.find(f"started:{record.call}") is not None
        if not was_started and not await self.approvals.let_through(tool, record):
            if record.status != "held":
                record.started = time.time()
                self._ledger.note_call(record)
                self._finished[record.call] = record
            return record
        if record.writes:
            await self._ledger.flush()
        async with self._slots:
            record.started = time.time()
            if not record.writes or await self._granted(record) or tool.resumable:
                await self._try(tool, record)
            elif known := recorded_calls(self._ledger.journal.steps).get(record.call):
                self._finished[record.call] = known
                return known
            else:
                record.status, record.error = "unknown", INTERRUPTED
            record.seconds = time.time() - record.started
        if tool.by_reference and record.status == "ok":
            self._ledger.note_call(record.model_copy(update={"result": tool.by_reference.reference_to(record.result)}))
        else:
            self._ledger.note_call(record)
        if record.writes:
            await self._ledger.flush()
        self._finished[record.call] = record
        return record

    async def _granted(self, record: CallRecord) -> bool:
        step_id = f"started:{record.call}"
        if self._ledger.find(step_id) is not None:
            return False
        data = record.model_dump(include={"call", "key", "round", "step", "tool", "writes", "arguments", "started"})
        if len(compact(record.arguments)) > _MAX_STARTED_ARGUMENTS or not storable(record.arguments):
            data["arguments"] = cut(record.arguments, _MAX_STARTED_ARGUMENTS)
        return await self._ledger.claim(step_id, TOOL_STARTED, data)

    async def _try(self, tool: Tool, record: CallRecord) -> None:
        key = _digest(self._caller.conversation_id, self._caller.question_id, record.key)
        caller = replace(self._caller, idempotency_key=key)
        timeout = tool.timeout or self._limits.timeout
        retries = 0 if record.writes else self._limits.retries if tool.retries is None else tool.retries
        for record.tries in range(1, retries + 2):
            if record.tries > 1:
                await asyncio.sleep(_FIRST_BACKOFF * 2 ** min(record.tries - 2, 6))
            try:
                async with asyncio.timeout(timeout):
                    # A copy, so that a tool that changes its arguments changes no earlier result.
                    result = await tool.run(json.loads(json.dumps(record.arguments)), caller)
            except (ToolError, RemoteFailure) as error:
                record.error = clipped(str(error).encode(errors="replace").decode(), _MAX_ERROR)
                record.repeatable = isinstance(error, ToolError) or not record.writes
                return
            except TimeoutError:
                record.error = f"timed out (the limit is {timeout:g} s)"
            except (Exception, asyncio.CancelledError, SystemExit) as error:
                if self._closed:
                    raise
                # Its message may hold a secret or a user's text, so only its type and place are kept.
                place = traceback.extract_tb(error.__traceback__)[-1]
                kind = type(error).__name__
                log.warning("tool_raised", tool=tool.name, error=kind, file=place.filename, line=place.lineno)
                record.error = f"the tool raised {kind}"
            else:
                self._keep(result, record)
                return
        if record.writes:
            record.status, record.error = "unknown", f"{record.error}, outcome unknown"
        record.repeatable = not record.writes

    def _keep(self, result: ToolResult[Json], record: CallRecord) -> None:
        try:
            text = to_json(result.value, inf_nan_mode="null")
            problem = f"is over {self._limits.result_bytes} bytes" if len(text) > self._limits.result_bytes else ""
        except ValueError:
            problem = "is not JSON"
        if not problem:
            record.status, record.error, record.result, record.sources = "ok", "", json.loads(text), result.sources
        elif record.writes:
            record.status, record.error, record.result = "ok", "", f"Done, but the result {problem} and was not kept."
        else:
            record.error = f"the result {problem}"


def _digest(*parts: Json) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
