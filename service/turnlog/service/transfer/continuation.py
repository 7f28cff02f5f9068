"""How a file's events go on from what the store already has of their conversation. Pure.

An import can be cut off between a question and its answer. If people then talk on, the store cancels that question,
and the file's numbers no longer fit. The rest of the file then goes after what they said, and the answer becomes an
amendment.
"""

import hashlib
from typing import Any, NamedTuple

from turnlog.events.domain import approvals
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Conflict
from turnlog.events.domain.names import interaction_id, split_interaction_id
from turnlog.events.domain.rules import STORE, digest

# The ids of the outcomes with which an import closes the questions that its file leaves open.
LEFT_OPEN_PREFIX = "imported-open-"
_HOW_ANSWERED = tuple(m.Provenance.model_fields)


class StandIn(NamedTuple):
    """An outcome that closed a copied question in place of its real one."""

    question_number: int
    event_id: str
    digest: bytes


class StoredLog:
    """What an import must know of a stored conversation: ids and numbers, and none of its text."""

    def __init__(self) -> None:
        self.version = 0
        self.numbers: dict[str, int] = {}
        """By event id."""
        self.open_questions: dict[str, bool] = {}
        """By id, whether each is a copy."""
        self.stand_ins: dict[str, StandIn] = {}
        """By the question's id."""
        self.erased_notes: set[int] = set()
        self._hidden: set[int] = set()
        self._cleared_at = 0

    def add(self, event: m.Event) -> None:
        self.version = self.numbers[event.event_id] = event.number
        match event:
            case m.QuestionAsked():
                self.open_questions[event.event_id] = event.copied
            case m.Outcome():
                is_stand_in = event.actor == STORE or event.event_id.startswith(LEFT_OPEN_PREFIX)
                if self.open_questions.pop(event.question_id, False) and is_stand_in:
                    self.stand_ins[event.question_id] = StandIn(event.question_number, event.event_id, digest(event))
            case m.InteractionRetracted():
                self._hidden.add(event.interaction_number)
            case m.NoteErased():
                self.erased_notes.add(event.note_number)
            case m.ConversationCleared():
                self._cleared_at = event.number

    def hides(self, interaction_number: int) -> bool:
        return interaction_number < self._cleared_at or interaction_number in self._hidden


class Continuation:
    """Turns each of a file's events into what must be submitted for it. A second run gives the same ids again."""

    def __init__(self, stored: StoredLog, *, merge: bool = False) -> None:
        self.stored = stored
        self._merge = merge
        self._version = stored.version
        self._shares_beginning = False
        self._has_parted = False
        self._is_displaced = False
        """Whether the rest of the file goes after events that it does not have."""
        self._open: set[str] = set()
        self._visible: dict[int, int] = {}
        """The file's interactions: by its number for each, the store's."""
        self._notes: dict[int, int] = {}
        """The same for its notes."""

    def events_for(self, event: m.Event) -> list[m.Event]:
        """Raises `Conflict` if the event cannot go in now."""
        if not self.stored.version or isinstance(event, m.ConversationDeleted):
            return [event]
        if not self._has_parted:
            self._look_for_parting(event)
        events = [self._placed(each) for each in self._rewritten(event)] if self._is_displaced else [event]
        self._note(event, events)
        return events

    def _look_for_parting(self, event: m.Event) -> None:
        stored_at = self.stored.numbers.get(event.event_id)
        if stored_at and event.number in (0, stored_at) and not self._was_replaced(event):
            self._shares_beginning = True
            return
        self._has_parted = True
        follows_on = event.number == self.stored.version + 1
        unfinished = (name in self.stored.stand_ins or self.stored.open_questions.get(name) for name in self._open)
        was_cut_off = any(unfinished) or stored_at is not None
        self._is_displaced = self._shares_beginning and not follows_on and (was_cut_off or self._merge)

    def _was_replaced(self, event: m.Event) -> bool:
        """The store numbers its own outcomes' ids, so a stand-in can have the very id of the file's outcome."""
        stand_in = self.stored.stand_ins.get(event.question_id) if isinstance(event, m.Outcome) else None
        return stand_in is not None and (stand_in.event_id, stand_in.digest) != (event.event_id, digest(event))

    def _rewritten(self, event: m.Event) -> list[m.Event]:
        if event.event_id.startswith((f"{STORE}-", LEFT_OPEN_PREFIX)):
            event = event.model_copy(update={"event_id": _derived_id("moved", event)})
        match event:
            case m.AgentEvent() | m.CancelRequested() if self._comes_too_late(event):
                return self._late(event, self.stored.stand_ins[event.question_id].question_number)
            case m.InteractionAmended() | m.InteractionRetracted() | m.FeedbackGiven() if event.number:
                if (number := self._visible.get(event.interaction_number)) is None:
                    raise Conflict("version_conflict", f"the file has no interaction {event.interaction_number}")
                moved = event.model_copy(update={"interaction_number": number})
                return [moved] if self._may_change(number, event.event_id) else []
            case m.InteractionRecorded() if parent := split_interaction_id(event.parent_id):
                parent_id = interaction_id(event.conversation_id, self._visible.get(parent[1], parent[1]))
                return [event.model_copy(update={"parent_id": parent_id})]
            case m.ApprovalDecided():
                number = self._visible.get(approvals.number_of(event), 0)
                moved_id = {"approval_id": interaction_id(event.conversation_id, number)}
                return [event.model_copy(update=moved_id)] if self._may_change(number, event.event_id) else []
            case m.SummaryWritten():
                return []  # Its range would now take in turns that it never saw. The next answer has a new one written.
            case m.NoteWritten() | m.NoteErased():
                return self._moved_note(event)
            case m.ConversationCleared():
                # It must hide the file's interactions, and not what people have said since.
                retractions = [
                    m.InteractionRetracted(**_envelope(event, f"cleared-{original}"), interaction_number=number)
                    for original, number in self._visible.items()
                ]
                return [each for each in retractions if self._may_change(each.interaction_number, each.event_id)]
        return [event]

    def _moved_note(self, event: m.NoteWritten | m.NoteErased) -> list[m.Event]:
        if isinstance(event, m.NoteErased):
            number = self._notes.get(event.note_number)
            is_due = number and (event.event_id in self.stored.numbers or number not in self.stored.erased_notes)
            return [event.model_copy(update={"note_number": number})] if is_due else []
        turns = tuple(self._visible.get(number, 0) for number in event.interaction_numbers)
        if not all(number and self._may_change(number, event.event_id) for number in turns):
            return []
        name = event.conversation_id
        ids = {interaction_id(name, old): interaction_id(name, new) for old, new in self._notes.items()}
        supersedes = tuple(ids.get(each, each) for each in event.supersedes)
        return [event.model_copy(update={"interaction_numbers": turns, "supersedes": supersedes})]

    def _comes_too_late(self, event: m.AgentEvent | m.CancelRequested) -> bool:
        return event.question_id in self.stored.stand_ins and event.event_id not in self.stored.numbers

    def _late(self, event: m.AgentEvent | m.CancelRequested, number: int) -> list[m.Event]:
        """A question has one outcome. So the answer's text becomes an amendment, and all else is kept as a trace."""
        if isinstance(event, m.CancelRequested | m.QuestionHandedOff):
            return []
        fields = event.__dict__
        kept = {name: fields[name] for name in _HOW_ANSWERED if name in fields}
        if not isinstance(event, m.QuestionAnswered):
            kept["details"] = {name: fields[name] for name in ("kind", "data", "code", "reason") if name in fields}
        parent_id, text = interaction_id(event.conversation_id, number), fields.get("text", "")
        trace = m.InteractionRecorded(
            **_envelope(event, "trace"), **kept, agent=event.agent, response=text, parent_id=parent_id
        )
        amendment = m.InteractionAmended(**_envelope(event, "late"), interaction_number=number, response=text)
        return [trace, amendment] if text and self._may_change(number, amendment.event_id) else [trace]

    def _may_change(self, number: int, event_id: str) -> bool:
        return event_id in self.stored.numbers or not self.stored.hides(number)

    def _placed(self, event: m.Event) -> m.Event:
        """With its new number. The expected version stops the import cleanly if someone writes meanwhile."""
        if stored_at := self.stored.numbers.get(event.event_id):
            return event.model_copy(update={"number": stored_at, "expected_version": None})
        if isinstance(event, m.QuestionAsked) and not all(self.stored.open_questions.values()):
            raise Conflict("busy", "the conversation has an open question; import again once that has its outcome")
        self._version += 1
        return event.model_copy(update={"number": self._version, "expected_version": self._version - 1})

    def _note(self, event: m.Event, submitted: list[m.Event]) -> None:
        match event:
            case m.QuestionAsked():
                self._open.add(event.event_id)
                self._visible[event.number] = submitted[0].number
            case m.InteractionRecorded():
                self._visible[event.number] = submitted[0].number
            case m.NoteWritten() if submitted:
                self._notes[event.number] = submitted[0].number
            case m.Outcome():
                self._open.discard(event.question_id)
            case m.InteractionRetracted():
                self._visible.pop(event.interaction_number, None)
            case m.ConversationCleared():
                self._visible.clear()


def _derived_id(purpose: str, event: m.Event) -> str:
    return f"imported-{purpose}-{hashlib.sha256(event.event_id.encode()).hexdigest()[:24]}"


def _envelope(event: m.Event, purpose: str) -> dict[str, Any]:
    """The common fields of an event that stands for `event`."""
    same = {name: event.__dict__[name] for name in ("conversation_id", "owner", "actor", "occurred_at", "copied")}
    return same | {"event_id": _derived_id(purpose, event)}
