"""What follows an answer, in the background: the conversation's summary is carried on, and notes are written."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any
from weakref import WeakValueDictionary

import structlog

from turnlog.agents.caller import Caller
from turnlog.agents.generation.lineage import all_sources, with_inherited
from turnlog.agents.memory.config import MemoryConfig
from turnlog.agents.memory.extraction import extract
from turnlog.agents.memory.selection import Lineage
from turnlog.agents.memory.store import MemoryStore
from turnlog.agents.memory.summaries import first_batch, lines_of, summarise
from turnlog.agents.memory.templates import NOTES
from turnlog.agents.models import Model
from turnlog.agents.prompts import Templates
from turnlog.agents.slots import FairSlots
from turnlog.agents.spending.tally import Tally, current_tally
from turnlog.events.domain import model as m
from turnlog.events.domain import usage
from turnlog.events.domain.errors import Conflict, NotFound, TurnlogError
from turnlog.events.domain.head import Head
from turnlog.events.domain.limits import MAX_SUMMARY_CHARS
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.events.tasks import Tasks

TURNS_PER_SUMMARY = 5
"""A summary is carried on once this many turns have left the window. Until then they are given as they are."""
_TURNS_AT_ONCE = 50
_MOST_BEHIND = 500
_MOST_SOURCES = 24
# Few, so that most of a model's slots stay with the answers.
_JOBS_AT_ONCE = 4
_MOST_WAITING = 2000
_JOB_SECONDS = 900
_TRIES = 3

log = structlog.get_logger("turnlog.agents")


@dataclass(frozen=True)
class _Job:
    caller: Caller
    number: int
    """Of the turn that has just been answered."""


class Upkeep:
    """One assistant's. It is lost if the process stops, and the next turn then catches the summary up."""

    def __init__(
        self,
        agent: str,
        config: MemoryConfig,
        window: int | None,
        store: MemoryStore,
        model: Model,
        templates: Templates,
    ) -> None:
        self._agent = agent
        self._config = config
        self._window = window
        self._store = store
        self._model = model
        self._templates = templates
        self._slots = FairSlots(_JOBS_AT_ONCE)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.tasks = Tasks()

    def follow(self, caller: Caller, number: int) -> None:
        if len(self.tasks) < _MOST_WAITING:
            self.tasks.start(self._in_turn(_Job(caller, number)))
        else:
            log.warning("memory is too far behind to follow a turn", **self._ids(_Job(caller, number)))

    async def _in_turn(self, job: _Job) -> None:
        async with self._locks.setdefault(job.caller.conversation_id, asyncio.Lock()):
            await self._slots.acquire(job.caller.owner)
            try:
                current_tally.set(tally := Tally(self._agent))
                if self._config.write_notes:
                    await self._logged("write notes", job, self._write_notes(job))
                if self._config.summaries and self._window is not None:
                    await self._logged("write a summary", job, self._summarise(job, self._window))
                if tally.spends:
                    await self._logged("report its usage", job, self._report(job, tally))
            finally:
                self._slots.release(job.caller.owner)

    async def _logged(self, what: str, job: _Job, work: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_JOB_SECONDS):
                await work
        except NotFound:
            pass  # What it was about has been deleted or hidden meanwhile.
        except (TurnlogError, TimeoutError) as error:
            log.warning(
                f"memory could not {what}", cause=getattr(error, "code", type(error).__name__), **self._ids(job)
            )

    async def _write_notes(self, job: _Job) -> None:
        caller, store = job.caller, self._store
        head = await store.head(caller)
        turns = await store.turns(caller, head, [job.number])
        if not (turns and turns[0].input.strip()):
            return
        template = await self._templates.resolve(NOTES, self._config.templates.get("notes", ""))
        for fact in await extract(self._model, template, caller.owner, turns[0].input, await store.notes(caller)):
            fields: dict[str, Any] = {"agent": self._agent, "event_id": uuid.uuid4().hex}
            add = partial(store.add_note, caller, fact.text, [job.number], supersedes=fact.supersedes, **fields)
            await self._unless_changed(caller, head, turns, add)

    async def _summarise(self, job: _Job, window: int) -> None:
        """A batch at a time, each stored before the next, until the summary reaches the window."""
        for batch in range(_MOST_BEHIND):
            head = await self._store.head(job.caller)
            left = islice(head.visible_before(job.number + 1), window, window + _MOST_BEHIND + 1)
            earlier = await self._store.summary(job.caller, head)
            behind = list(takewhile((earlier.through_number if earlier else 0).__lt__, left))[::-1]
            # If ours is out of use already, starting again is for the next turn: here it could go on and on.
            if len(behind) < TURNS_PER_SUMMARY or (batch and earlier is None):
                return
            if len(behind) > _MOST_BEHIND:
                earlier, behind = None, behind[1:]
            if not await self._carry_on(job.caller, head, earlier, behind[:_TURNS_AT_ONCE]):
                return

    async def _carry_on(
        self, caller: Caller, head: Head, earlier: m.SummaryWritten | None, numbers: Sequence[int]
    ) -> bool:
        turns = first_batch(await self._store.turns(caller, head, numbers))
        inherited = earlier.sources if earlier else ()
        shown = list(map(Lineage(_MOST_SOURCES, inherited).shown, turns))
        lines = [line for turn in shown for line in lines_of(turn)]
        reference = self._config.templates.get("summary", "")
        reply = await summarise(
            self._model, self._templates, caller.owner, lines, earlier.text if earlier else "", reference
        )
        summary = m.SummaryWritten(
            conversation_id=caller.conversation_id,
            actor=self._agent,
            text=reply.text.strip()[:MAX_SUMMARY_CHARS].encode(errors="replace").decode(),
            first_number=earlier.first_number if earlier else turns[0].number,
            through_number=turns[-1].number,
            sources=with_inherited((), [*inherited, *all_sources(shown)]),
            agent=self._agent,
            model=reply.model,
        )

        async def write(*, as_of: int) -> None:
            await self._store.write(caller, summary.model_copy(update={"as_of": as_of}))

        return await self._unless_changed(caller, head, turns, write)

    async def _unless_changed(
        self, caller: Caller, read_at: Head, turns: Sequence[Interaction], write: Callable[..., Awaitable[object]]
    ) -> bool:
        """The writer refuses after any change to a source turn. After one that kept its words, we try again."""
        head = read_at
        for _ in range(_TRIES):
            try:
                await write(as_of=head.version)
                return True
            except Conflict as conflict:
                if conflict.code != "version_conflict":
                    raise
            head = await self._store.head(caller)
            again = await self._store.turns(caller, head, [turn.number for turn in turns])
            if head.memory.summary != read_at.memory.summary or _said(again) != _said(turns):
                break
        return False

    async def _report(self, job: _Job, tally: Tally) -> None:
        """The tokens count as the turn's own. An amendment that changes no text carries them."""
        fields = {"interaction_number": job.number, "extensions": usage.label_for(tally.spends)}
        amendment = m.InteractionAmended.model_validate(
            {"conversation_id": job.caller.conversation_id, "actor": self._agent, **fields}
        )
        await self._store.write(job.caller, amendment)

    def _ids(self, job: _Job) -> dict[str, str]:
        return {"agent": self._agent, "interaction": interaction_id(job.caller.conversation_id, job.number)}


def _said(turns: Sequence[Interaction]) -> list[tuple[int, str, str]]:
    return [(turn.number, turn.input, turn.response) for turn in turns]
