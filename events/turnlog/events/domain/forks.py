"""Which events a fork copies, and how they are renumbered."""

from collections.abc import Iterable, Set
from typing import Any

from turnlog.events.domain import approvals, blobs
from turnlog.events.domain import model as m
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.index import Kind
from turnlog.events.domain.names import interaction_id, slug, split_interaction_id


class ForkCopier:
    """Takes the source's events in order, a few at a time, and gives the fork's copies of its visible interactions."""

    def __init__(self, source: Head, fork: Head, through_number: int | None) -> None:
        """`fork` is the head of the new conversation, with just its first event."""
        limit = source.version if through_number is None else through_number
        self._source_slug = slug(source.conversation_id)
        self._kept = {number for number in source.visible() if number <= limit}
        self._traces = set(source.visible(Kind.TRACE))
        self._numbers: dict[int, int] = {}
        """The new number of each interaction that has been copied."""
        self._open: set[str] = set()
        self._blobs: set[str] = set()
        self._chunks: set[int] = set()
        """The numbers of the chunks that may belong to those blobs. No others are read."""
        self.surveyed = 0 if source.events.of_kind(Kind.CHUNK) else source.version
        """A blob comes before what refers to it, so if there are any, `survey` first reads the other events."""
        self.source = source
        self.taken = 0
        """How many of the source's events it has been given, or has no use for."""
        self.head = fork

    @property
    def is_done(self) -> bool:
        return self.taken >= self.source.version

    def survey(self, events: Iterable[m.Event]) -> None:
        """Note the blobs that the copies need. Those of the turns that are left out must not outlive the source."""
        for event in events:
            self.surveyed = event.number
            if isinstance(event, m.AgentEvent):
                interaction = event.question_number
            elif isinstance(event, m.InteractionRecorded) and event.number in self._traces:
                interaction = (split_interaction_id(event.parent_id) or ("", 0))[1]
            else:
                interaction = getattr(event, "interaction_number", event.number)
            if interaction in self._kept:
                for blob_id in set(blobs.needed_by(event)) - self._blobs:
                    self._blobs.add(blob_id)
                    self._chunks.update(*map(self.source.events.with_id, blobs.chunk_ids(blob_id)))
        self.surveyed = self._past_chunks(self.surveyed, frozenset())

    def copy(self, events: Iterable[m.Event]) -> list[m.Event]:
        copies: list[m.Event] = []
        for event in events:
            number, self.taken = self.head.version + len(copies) + 1, event.number
            if (references := self._references(event, number)) is not None:
                fields = {"conversation_id": self.head.conversation_id, "number": number, "copied": True}
                copies.append(event.model_copy(update=fields | references | {"expected_version": None}))
        self.head, self.taken = advance(self.head, copies), self._past_chunks(self.taken, self._chunks)
        return copies

    def _past_chunks(self, number: int, wanted: Set[int]) -> int:
        """The end of the run of unwanted chunks that follows this event."""
        row = self.source.events.row
        while number < self.source.version and row(number + 1)[0] == Kind.CHUNK and number + 1 not in wanted:
            number += 1
        return number

    def _references(self, event: m.Event, number: int) -> dict[str, Any] | None:
        """The fields that must point into the fork instead, or None if the event is not copied."""
        match event:
            case m.QuestionAsked() | m.InteractionRecorded() if event.number in self._kept:
                self._numbers[event.number] = number
                if isinstance(event, m.QuestionAsked):
                    self._open.add(event.event_id)
                return {}
            case m.InteractionRecorded() if event.number in self._traces:
                parent_slug, parent = split_interaction_id(event.parent_id) or ("", 0)
                if parent_slug != self._source_slug or parent not in self._kept:
                    return None
                self._numbers[event.number] = number
                if parent not in self._numbers:
                    return {}
                return {"parent_id": interaction_id(self.head.conversation_id, self._numbers[parent])}
            case m.AgentEvent() if event.question_number in self._numbers:
                if isinstance(event, m.Outcome):
                    self._open.discard(event.question_id)
                return {"question_number": self._numbers[event.question_number]}
            case m.InteractionAmended() | m.FeedbackGiven() if event.interaction_number in self._numbers:
                return {"interaction_number": self._numbers[event.interaction_number]}
            case m.ApprovalDecided() if (paused := approvals.number_of(event)) in self._numbers:
                return {"approval_id": interaction_id(self.head.conversation_id, self._numbers[paused])}
            case m.BlobStored() if event.blob_id in self._blobs:
                return {}
            case m.CancelRequested() if event.question_id in self._open:
                return {}
        return None
