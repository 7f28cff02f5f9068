"""Submits parcels, many conversations at once. Events are marked as copies, so no agent ever sees an old question."""

import asyncio
from collections.abc import AsyncIterable, Callable, Sequence
from dataclasses import dataclass

from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Refused, UnreadableLog
from turnlog.events.domain.names import slug
from turnlog.events.domain.receipts import Receipt
from turnlog.events.log.catalog import DELETED
from turnlog.events.tasks import stop_all
from turnlog.service.app.backend import Backend
from turnlog.service.transfer.model import BadRecord, Item, Parcel, Setting

_CONVERSATIONS_AT_ONCE = 200
_BYTES_AT_ONCE = 16 << 20
_EVENTS_AT_ONCE = 500
_RECEIPT_SECONDS = 120.0
_LEFT_OPEN = "it was still open when it was exported"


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


class Importer:
    def __init__(self, connection: Backend, on_bad: Callable[[BadRecord], None], *, may_delete: bool = False) -> None:
        self._connection = connection
        self._on_bad = on_bad
        self._may_delete = may_delete
        self.report = Imported()

    async def run(self, items: AsyncIterable[Item]) -> Imported:
        await self._connection.open()
        running: dict[str, tuple[asyncio.Task[None], int]] = {}

        async def finish_some() -> None:
            await asyncio.wait([task for task, _ in running.values()], return_when=asyncio.FIRST_COMPLETED)
            for name in [name for name, (task, _) in running.items() if task.done()]:
                running.pop(name)[0].result()

        try:
            async for item in items:
                if isinstance(item, BadRecord):
                    self._bad(item.where, item.reason)
                elif isinstance(item, Setting):
                    await self._setting(item)
                else:
                    name = item.events[0][1].conversation_id
                    while (
                        name in running
                        or len(running) >= _CONVERSATIONS_AT_ONCE
                        or sum(s for _, s in running.values()) > _BYTES_AT_ONCE
                    ):
                        await finish_some()
                    size = sum(len(codec.encode(event)) for _, event in item.events)
                    running[name] = asyncio.create_task(self._parcel(item)), size
            while running:
                await finish_some()
        finally:
            await stop_all(task for task, _ in running.values())
        return self.report

    def _bad(self, where: str, reason: str) -> None:
        self.report.bad += 1
        self._on_bad(BadRecord(where=where, reason=reason))

    async def _setting(self, setting: Setting) -> None:
        """Never over one that is there: it may be newer."""
        try:
            setting.check()
            if await self._connection.store.config.add(*setting):
                self.report.settings += 1
                self.report.keys += setting.key.startswith("key/")
        except Refused as error:
            self._bad(f"the setting {setting.key[:80]}", error.reason)

    async def _parcel(self, parcel: Parcel) -> None:
        store, (where, first) = self._connection.store, parcel.events[0]
        entry = await store.catalog.find(first.conversation_id)
        if entry and entry.state == DELETED:
            self.report.deleted += not isinstance(first, m.ConversationDeleted)
            return
        deletes = any(isinstance(event, m.ConversationDeleted) for _, event in parcel.events)
        if entry and deletes and not self._may_delete:
            self._bad(where, f"it would erase {slug(first.conversation_id)}; if that is meant, give --apply-deletions")
            return
        try:
            stored = {event.event_id for event in (await store.logs.read_entry(entry))[1]} if entry else set()
        except UnreadableLog as error:
            self._bad(where, str(error))
            return
        known = [each for each in parcel.events if each[1].event_id in stored]
        new = [each for each in parcel.events if each[1].event_id not in stored]
        # Another conversation may have the same id. Nothing more is added once anything has failed to fit.
        receipts: list[Receipt] = []
        for stage in (known, new[:1]):
            receipts += await self._submit(stage)
            if any(receipt.code for receipt in receipts):
                return
        receipts += await self._submit(new[1:])
        self.report.conversations += not deletes
        self.report.erased += bool(entry and deletes)
        parents = {each.event_id: each.interaction_id for each in receipts if not each.code}
        await self._submit(
            [(at, t.model_copy(update={"parent_id": parents.get(t.parent_id, t.parent_id)})) for at, t in parcel.traces]
        )
        if new:
            await self._submit(
                [
                    (where, each)
                    for each in _closings([event for _, event in parcel.events if event.event_id in parents])
                ]
            )

    async def _submit(self, events: Sequence[tuple[str, m.Event]]) -> list[Receipt]:
        submitter, receipts = self._connection.submitter, list[Receipt]()
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            some = events[start : start + _EVENTS_AT_ONCE]
            receipts += await asyncio.gather(*(submitter.submit(event, _RECEIPT_SECONDS) for _, event in some))
        for (where, _), receipt in zip(events, receipts, strict=True):
            if receipt.code:
                self._bad(where, receipt.reason)
            self.report.added += receipt.status == "accepted"
            self.report.already_there += receipt.status == "duplicate"
        return receipts


def _closings(events: Sequence[m.Event]) -> list[m.QuestionCancelled]:
    """An open question would hold up its conversation until its deadline."""
    closed = {event.question_id for event in events if isinstance(event, m.Outcome)}
    return [
        m.QuestionCancelled(
            conversation_id=event.conversation_id,
            event_id=f"imported-open-{place}",
            question_id=event.event_id,
            reason=_LEFT_OPEN,
            copied=True,
        )
        for place, event in enumerate(events, 1)
        if isinstance(event, m.QuestionAsked) and event.event_id not in closed
    ]
