"""A question's journal as the tool agents use it: the kinds of step, and writing without holding up the work."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel

from turnlog.agents.contract import Journal
from turnlog.events.domain import limits
from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.model import Json, Source, StepRecorded
from turnlog.events.tasks import stop_all

PLAN = "plan"
PLAN_RUN = "plan_run"
VERDICT = "verdict"
TOOL_STARTED = "tool_started"
TOOL_FINISHED = "tool_finished"
RESULT_PART = "result_part"
# In each step's data, to tell it from another agent's step of the same kind.
FORMAT = {"format": "turnlog.tools/1"}

# ASCII characters. Quoting a part can double it, and an event must stay under 900 KiB with its sources.
_PART = 250_000
_QUOTED = 200_000
INTERRUPTED = "interrupted, outcome unknown"


class Superseded(TurnlogError):
    """Another attempt at the question got ahead. The next try follows what that one recorded."""


class CallRecord(BaseModel):
    """How one call of a tool ended."""

    call: str = ""
    key: str = ""
    round: int = 0
    step: str = ""
    tool: str
    writes: bool = False
    arguments: Json = None
    status: Literal["ok", "failed", "unknown", "held"]
    """One that is held for an approval has not ended, and is never recorded."""
    result: Json = None
    error: str = ""
    repeatable: bool = False
    tries: int = 0
    started: float = 0
    seconds: float = 0
    sources: tuple[Source, ...] = ()


def recorded_calls(steps: Iterable[StepRecorded]) -> dict[str, CallRecord]:
    """The finished calls by id. Where attempts overlapped, a known outcome beats an unknown one, then the first."""
    parts: dict[tuple[str, str], list[str]] = {}
    calls: dict[str, CallRecord] = {}
    for step in steps:
        if step.kind == RESULT_PART:
            pieces = parts.setdefault((step.attempt_id, step.data["call"]), [])
            pieces[step.data["part"] :] = [step.data["text"]]
        elif step.kind == TOOL_FINISHED:
            data = dict(step.data)
            if data.get("parts"):
                data |= json.loads("".join(parts[step.attempt_id, data["call"]]))
            record = CallRecord(**data, sources=step.sources[: data.get("quotes", 0)])
            if record.call not in calls or calls[record.call].status == "unknown":
                calls[record.call] = record
    return calls


class Ledger:
    """Writes a tool agent's plans and calls to the question's journal, in the background where that is safe."""

    def __init__(self, journal: Journal, inherited: Sequence[Source] = ()) -> None:
        self.journal = journal
        self._writing: list[asyncio.Task[None]] = []
        # Whatever is recorded after a document was read may quote it, so every later step names it.
        self._read: dict[tuple[str, str], Source] = {}
        self._remember(inherited)
        for step in journal.steps:
            self._remember(step.sources)

    def find(self, step_id: str) -> Json:
        return next((step.data for step in self.journal.steps if step.step_id == step_id), None)

    def note(self, step_id: str, kind: str, data: Json) -> None:
        """Record in the background, unless an earlier attempt has."""
        if self.find(step_id) is None:
            self._writing.append(asyncio.create_task(self._record(step_id, kind, data)))

    def note_call(self, record: CallRecord) -> None:
        self._remember(record.sources)
        self._writing.append(asyncio.create_task(self._record_call(record)))

    def settle(self, step_id: str, kind: str, data: Json) -> None:
        """Record a decision in the background. If another attempt has made it, `flush` raises `Superseded`."""

        async def claim() -> None:
            if not await self.claim(step_id, kind, data):
                raise Superseded(f"another attempt recorded {step_id} first")

        self._writing.append(asyncio.create_task(claim()))

    async def claim(self, step_id: str, kind: str, data: Json) -> bool:
        return await self.journal.claim(step_id, kind, FORMAT | data, sources=self._named())

    async def flush(self) -> None:
        """Return once all that was noted so far is in the log."""
        if writing := list(self._writing):
            await asyncio.wait(writing)
        for task in writing:
            task.result()

    async def close(self) -> None:
        await stop_all(self._writing)

    def _remember(self, sources: Sequence[Source]) -> None:
        for source in sources:
            self._read.setdefault(_identity(source), source.model_copy(update={"title": "", "text": ""}))

    def _named(self, besides: Sequence[Source] = ()) -> list[Source]:
        given = set(map(_identity, besides))
        return [source for identity, source in self._read.items() if identity not in given]

    async def _record_call(self, record: CallRecord) -> None:
        data = record.model_dump(exclude={"sources"}) | {"quotes": len(record.sources)}
        bulk = json.dumps({"arguments": record.arguments, "result": record.result}, separators=(",", ":"))
        if len(bulk) > _PART or not storable(data):
            starts = range(0, len(bulk), _PART)
            for number, start in enumerate(starts):
                part = {"call": record.call, "part": number, "text": bulk[start : start + _PART]}
                await self._record(f"part:{record.call}:{number}", RESULT_PART, part)
            data |= {"arguments": None, "result": None, "parts": len(starts)}
        await self._record(f"finished:{record.call}", TOOL_FINISHED, data, record.sources)

    async def _record(self, step_id: str, kind: str, data: Json, quoted: Sequence[Source] = ()) -> None:
        sources = [*within_an_event(quoted), *self._named(besides=quoted)]
        await self.journal.record(step_id, kind, FORMAT | data, sources=sources)


def storable(value: Json) -> bool:
    """Whether the log takes this JSON as it is, a few levels down in a step's data."""
    try:
        limits.check(StepRecorded(conversation_id="-", question_id="-", step_id="-", kind="-", data=[[[value]]]))
    except limits.Invalid:
        return False
    return True


def distinct(sources: Iterable[Source]) -> list[Source]:
    first: dict[tuple[str, str], Source] = {}
    for source in sources:
        first.setdefault(_identity(source), source)
    return list(first.values())


def within_an_event(sources: Sequence[Source]) -> tuple[Source, ...]:
    """Every source, the later ones without their text if an event could not hold it."""
    kept, size = [], 0
    for source in sources:
        size += len(source.model_dump_json().encode())
        kept.append(source if size <= _QUOTED else source.model_copy(update={"text": ""}))
    return tuple(kept)


def _identity(source: Source) -> tuple[str, str]:
    return source.index, source.document_id
