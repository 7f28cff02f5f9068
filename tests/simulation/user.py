"""A client that writes down what it submitted and what it was told, for the promises to be checked against."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, OutcomeUnknown, Unavailable, UnreadableLog
from turnlog.events.log.inbox import Submitter

_RECEIPT_SECONDS = 15


@dataclass
class Submitted:
    event: m.Submission
    sent_at: float
    tries: int = 0
    receipts: list = field(default_factory=list)
    """One, or for an erasure one from each shard. Empty while it waits."""
    answered_at: float = float("inf")

    @property
    def is_stored(self):
        return bool(self.receipts) and self.receipts[0].status != "refused"


class User:
    def __init__(self, world, store):
        self._world = world
        self._numbers = itertools.count(1)
        self.store = store
        self.submitter = Submitter(store)
        self.ledger = []

    def text(self, size=0):
        """Unlike any other, so that it can be searched for wherever it may have got to."""
        return f"<text {next(self._numbers)}>".ljust(size, ".")

    def event(self, kind, conversation_id, owner="ann", **fields):
        return kind(conversation_id=conversation_id, event_id=f"e{next(self._numbers)}", owner=owner, **fields)

    def record(self, conversation_id, owner="ann", size=0):
        return self.submit(self.event(m.InteractionRecorded, conversation_id, owner, input=self.text(size)))

    def ask(self, conversation_id, owner="ann", agent="echo", **fields):
        return self.submit(self.event(m.QuestionAsked, conversation_id, owner, text=self.text(), agent=agent, **fields))

    def fork(self, source, target, owner="ann"):
        return self.submit(self.event(m.ConversationForked, target, owner, source_conversation_id=source))

    def delete(self, conversation_id, owner="ann"):
        return self.submit(self.event(m.ConversationDeleted, conversation_id, owner))

    def erase(self, owner):
        return self.submit(m.ErasureRequested(owner=owner, event_id=f"e{next(self._numbers)}"))

    async def submit(self, event):
        """Repeats it for as long as its outcome is unknown, as the error says to."""
        self.ledger.append(entry := Submitted(event, time.monotonic()))
        label = f"{type(event).__name__} {event.event_id} in {getattr(event, 'conversation_id', event.owner)}"
        self._world.note(f"user submits {label}")
        while not entry.receipts:
            entry.tries += 1
            try:
                if isinstance(event, m.ErasureRequested):
                    entry.receipts = await self.submitter.erase_owner(event, _RECEIPT_SECONDS)
                else:
                    entry.receipts = [await self.submitter.submit(event, _RECEIPT_SECONDS)]
            except OutcomeUnknown:
                await asyncio.sleep(0.2)
        entry.answered_at, receipt = time.monotonic(), entry.receipts[0]
        self._world.note(f"user hears of {label}: {receipt.status} {receipt.code or receipt.number} {receipt.reason}")
        if entry.is_stored and isinstance(event, m.Event) and "stale reads" not in self._world.excuses:
            await self._read_back(event, receipt)
        return entry

    async def _read_back(self, event, receipt):
        name, problem = event.conversation_id, None
        try:
            found = await self.store.reader.read(name, receipt.number - 1, 1)
            head = await self.store.reader.head(name)
            if isinstance(event, m.ConversationDeleted):
                problem = "can still be read"
            elif [each.event_id for each in found] != [event.event_id] or head.version < receipt.number:
                problem = f"shows {found} there, and version {head.version}"
        except NotFound as error:
            problem = None if error.code == "deleted" else "is not found"
        except UnreadableLog as error:
            problem = None if "unreadable" in self._world.excuses else f"cannot be read: {error}"
        except Unavailable:
            pass
        if problem:
            self._world.broken.append(f"read your writes: after event {receipt.number}, {name} {problem}")
