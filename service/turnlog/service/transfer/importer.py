"""Submits parcels, many conversations at once. Events are marked as copies, so no agent ever sees an old question."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict, NotFound, Refused, UnreadableLog
from turnlog.events.domain.names import slug
from turnlog.events.domain.receipts import Receipt
from turnlog.events.log.entry import DELETED
from turnlog.events.tasks import stop_all
from turnlog.service.app.backend import Backend
from turnlog.service.transfer.continuation import LEFT_OPEN_PREFIX, Continuation, StoredLog
from turnlog.service.transfer.documents import Restorer
from turnlog.service.transfer.model import BadRecord, DocumentRecord, Item, Parcel, Setting

_CONVERSATIONS_AT_ONCE = 200
_BYTES_AT_ONCE = 16 << 20
_EVENTS_AT_ONCE = 500
_RECEIPT_SECONDS = 120.0
_LEFT_OPEN = "it was still open when it was exported"
_MERGE_ADVICE = "; the rest of it is left out. If the store's has only gone on since, --merge adds the rest at its end"

Located = tuple[str, m.Event]
_CHANGES = (
    m.InteractionAmended
    | m.InteractionRetracted
    | m.FeedbackGiven
    | m.ApprovalDecided
    | m.ConversationCleared
    | m.MemoryEvent
)


@dataclass
class Imported:
    conversations: int = 0
    added: int = 0
    """Events."""
    already_there: int = 0
    settings: int = 0
    keys: int = 0
    """Among the settings. With the first, the API begins to need one."""
    erased: int = 0
    """Conversations that were here, and that the file says were deleted."""
    deleted: int = 0
    """Conversations left out because the store knows them to be deleted."""
    bad: int = 0
    passages: int = 0
    """Of ingested documents."""
    indices_left_alone: list[str] = field(default_factory=list)
    """Indices of documents that were here already."""
    lacks_documents: bool = False
    """Whether the file is a turnlog export without ingested documents."""


@dataclass
class _Progress:
    """How far one conversation's import has come, from one parcel to the next."""

    continuation: Continuation | None = None
    """None before the first parcel."""
    was_stored: bool = False
    deletes: bool = False
    is_halted: bool = False
    place: int = 0
    """How many of the file's events the store has."""
    open_questions: dict[str, int] = field(default_factory=dict)
    """Copied questions with no outcome: the place of each, by its id."""
    interaction_ids: dict[str, str] = field(default_factory=dict)
    """Of the traces' parents, by the event id with which the traces name them."""


class Importer:
    """Puts what a reader gives into the store, and counts what became of it."""

    def __init__(
        self, backend: Backend, on_bad: Callable[[BadRecord], None], *, may_delete: bool = False, merge: bool = False
    ) -> None:
        self._backend = backend
        self._on_bad = on_bad
        self._may_delete = may_delete
        self._merge = merge
        self._running: dict[str, tuple[asyncio.Task[None], int]] = {}
        """By conversation: the task that submits a parcel, and the parcel's size."""
        self._restorer: Restorer | None = None
        self.report = Imported()

    async def run(self, items: AsyncIterable[Item]) -> Imported:
        await self._backend.open()
        progress, is_export = _Progress(), False
        try:
            async for item in items:
                if isinstance(item, BadRecord):
                    self._bad(item.where, item.reason)
                elif isinstance(item, Setting):
                    is_export = True
                    await self._setting(item)
                elif isinstance(item, DocumentRecord):
                    await self._restore(item)
                else:
                    if self._restorer:
                        await self._restore(None)
                    is_export |= item.events[0][1].number > 0
                    name = item.events[0][1].conversation_id
                    while name in self._running or self._is_full:
                        await self._finish_some()
                    self._running[name] = asyncio.create_task(self._parcel(item, progress)), item.size
                    progress = _Progress() if item.is_last else progress
            while self._running:
                await self._finish_some()
            if self._restorer:
                await self._restore(None)
            self.report.lacks_documents = is_export and self._restorer is None
        finally:
            await stop_all(task for task, _ in self._running.values())
        return self.report

    @property
    def _is_full(self) -> bool:
        held = sum(size for _, size in self._running.values())
        return len(self._running) >= _CONVERSATIONS_AT_ONCE or held > _BYTES_AT_ONCE

    async def _finish_some(self) -> None:
        await asyncio.wait([task for task, _ in self._running.values()], return_when=asyncio.FIRST_COMPLETED)
        for name, (task, _) in list(self._running.items()):
            if task.done():
                del self._running[name]
                task.result()

    def _bad(self, where: str, reason: str) -> None:
        self.report.bad += 1
        self._on_bad(BadRecord(where=where, reason=reason))

    async def _setting(self, setting: Setting) -> None:
        """Never over one that is there: it may be newer."""
        try:
            setting.check()
            if await self._backend.store.config.add(*setting):
                self.report.settings += 1
                self.report.keys += setting.key.startswith("key/")
        except Refused as error:
            self._bad(f"the setting {setting.key[:80]}", error.reason)

    async def _restore(self, record: DocumentRecord | None) -> None:
        """None is the end of the documents. Only a file with documents needs OpenSearch."""
        restorer = self._restorer = self._restorer or Restorer(self._backend.opensearch, self._backend.settings.prefix)
        await (restorer.take(record) if record else restorer.finish())
        self.report.passages, self.report.indices_left_alone = restorer.passages, restorer.left_alone
        while restorer.problems:
            self._bad(*restorer.problems.pop(0))

    async def _parcel(self, parcel: Parcel, progress: _Progress) -> None:
        where, first = parcel.events[0]
        if progress.continuation is None and not progress.is_halted:
            progress.interaction_ids = {trace.parent_id: trace.parent_id for _, trace in parcel.traces}
            await self._begin(where, first, progress)
        if progress.continuation is None:
            return
        progress.deletes |= any(isinstance(event, m.ConversationDeleted) for _, event in parcel.events)
        if progress.deletes and progress.was_stored and not self._may_delete and not progress.is_halted:
            self._bad(where, f"it would erase {slug(first.conversation_id)}; if that is meant, give --apply-deletions")
            progress.is_halted = True
        if not progress.is_halted:
            await self._add(parcel, progress, progress.continuation)
        if parcel.is_last and not progress.is_halted:
            await self._finish(parcel, progress)

    async def _begin(self, where: str, first: m.Event, progress: _Progress) -> None:
        store, stored = self._backend.store, StoredLog()
        entry = await store.catalog.find(first.conversation_id)
        progress.is_halted = True
        if entry and entry.state == DELETED:
            self.report.deleted += not isinstance(first, m.ConversationDeleted)
            return
        try:
            if entry:
                async for events in store.reader.pages(first.conversation_id):
                    for event in events:
                        stored.add(event)
        except NotFound:  # It has just been deleted.
            self.report.deleted += 1
            return
        except UnreadableLog as error:
            self._bad(where, str(error))
            return
        progress.continuation = Continuation(stored, merge=self._merge)
        progress.was_stored, progress.is_halted = entry is not None, False

    async def _add(self, parcel: Parcel, progress: _Progress, continuation: Continuation) -> None:
        known: list[Located] = []
        new: list[Located] = []
        conflict: tuple[str, str] | None = None
        for where, original in parcel.events:
            try:
                for event in continuation.events_for(original):
                    (known if event.event_id in continuation.stored.numbers else new).append((where, event))
            except Conflict as error:
                conflict = where, error.reason
                break
        # Another conversation may have the same id. What is known is sent again to be compared, and then one new
        # event goes alone: nothing more is added if either fails to fit.
        for stage in (known, new[:1]):
            if any(receipt.code for receipt in await self._submit(stage, progress)):
                progress.is_halted = True
                return
        for run in _runs(new[1:]):
            if not progress.is_halted:
                await self._submit(run, progress)
        if conflict and not progress.is_halted:
            self._bad(*conflict)
            progress.is_halted = True

    async def _finish(self, parcel: Parcel, progress: _Progress) -> None:
        where, last = parcel.events[-1]
        self.report.conversations += not progress.deletes
        self.report.erased += progress.was_stored and progress.deletes
        if progress.deletes:
            return
        parents = progress.interaction_ids
        traces = [(at, trace.model_copy(update={"parent_id": parents[trace.parent_id]})) for at, trace in parcel.traces]
        await self._submit(traces, progress)
        # An open question would stay pending until its deadline, or until someone asks another.
        closings = [
            m.QuestionCancelled(
                conversation_id=last.conversation_id,
                event_id=f"{LEFT_OPEN_PREFIX}{place}",
                question_id=question_id,
                reason=_LEFT_OPEN,
                copied=True,
            )
            for question_id, place in progress.open_questions.items()
        ]
        await self._submit([(where, closing) for closing in closings], progress)

    async def _submit(self, events: Sequence[Located], progress: _Progress) -> list[Receipt]:
        submitter, receipts = self._backend.submitter, list[Receipt]()
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            some = events[start : start + _EVENTS_AT_ONCE]
            receipts += await asyncio.gather(*(submitter.submit(event, _RECEIPT_SECONDS) for _, event in some))
        for (where, event), receipt in zip(events, receipts, strict=True):
            if not receipt.code:
                self._count(event, receipt, progress)
            elif receipt.code != "version_conflict":
                self._bad(where, receipt.reason)
            elif not progress.is_halted:
                # Every later event would be refused for the same reason.
                self._bad(where, receipt.reason + _MERGE_ADVICE)
                progress.is_halted = True
        return receipts

    def _count(self, event: m.Event, receipt: Receipt, progress: _Progress) -> None:
        assert progress.continuation
        is_new = receipt.status == "accepted"
        self.report.added += is_new
        self.report.already_there += not is_new
        progress.place += 1
        match event:
            case m.QuestionAsked() if is_new or progress.continuation.stored.open_questions.get(event.event_id):
                progress.open_questions[event.event_id] = progress.place
            case m.Outcome():
                progress.open_questions.pop(event.question_id, None)
            case m.InteractionRecorded() if event.event_id in progress.interaction_ids:
                progress.interaction_ids[event.event_id] = receipt.interaction_id


def _runs(events: Sequence[Located]) -> Iterator[Sequence[Located]]:
    """Events to send together. One that changes earlier interactions waits until all before it are known to be in.

    If someone writes in the middle of a run, a later event's expected version can fit by chance, and its numbers would
    then mean that person's interactions.
    """
    start = 0
    for place, (_, event) in enumerate(events):
        if isinstance(event, _CHANGES):
            yield events[start:place]
            start = place
    yield events[start:]
