"""A conversation's summary and notes: what its head keeps of them, and what puts them out of use."""

from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from turnlog.events.domain import items
from turnlog.events.domain import model as m

NOTES_APPLICATION = "turnlog.notes"
"""The `application` of a conversation that was begun to hold a note with no source turn."""


class Note(m.Frozen):
    """A short fact about an owner."""

    note_id: str
    owner: str
    text: str
    time: datetime
    conversation_id: str | None = Field(None, description="That of its source turns, if it has any.")
    turns: tuple[str, ...] = Field((), description="The ids of the interactions that it came from.")
    agent: str = Field("", description="The assistant that wrote it, if one did.")
    supersedes: str | None = None
    superseded_by: str | None = None
    withheld: str | None = Field(None, description="Why its text is hidden from this reader, if it is.")
    sources: tuple[m.Source, ...] = Field((), exclude=True, repr=False)


class NotePlace(NamedTuple):
    number: int
    turns: tuple[int, ...]
    is_agents: bool


class SummaryPlace(NamedTuple):
    number: int
    first: int
    through: int


class MemoryPlaces(NamedTuple):
    """Where in the log the notes and the summary that are in use lie, and which turns each came from."""

    notes: tuple[NotePlace, ...] = ()
    summary: SummaryPlace | None = None

    def after(self, event: m.Event) -> "MemoryPlaces":
        match event:
            # A backup holds an erased note without its text.
            case m.NoteWritten() if event.text:
                place = NotePlace(event.number, event.interaction_numbers, bool(event.agent))
                return self._replace(notes=(*self.notes, place))
            case m.NoteErased():
                return self._replace(notes=tuple(each for each in self.notes if each.number != event.note_number))
            case m.SummaryWritten():
                return self._replace(summary=SummaryPlace(event.number, event.first_number, event.through_number))
            case m.InteractionRetracted():
                return self._without(event.interaction_number, only_agents=False)
            case m.InteractionAmended() if _changes_what_was_said(event):
                # Whoever amends a turn can also correct the note that they wrote about it. An agent cannot.
                return self._without(event.interaction_number, only_agents=True)
            case m.ConversationCleared():
                return MemoryPlaces()
        return self

    def _without(self, turn: int, *, only_agents: bool) -> "MemoryPlaces":
        notes = tuple(each for each in self.notes if turn not in each.turns or (only_agents and not each.is_agents))
        is_covered = self.summary and self.summary.first <= turn <= self.summary.through
        return MemoryPlaces(notes, None if is_covered else self.summary)


def _changes_what_was_said(amendment: m.InteractionAmended) -> bool:
    labels = amendment.extensions
    return amendment.response is not None or items.ITEMS_LABEL in labels or items.INPUT_LABEL in labels


def without_text(note: m.NoteWritten) -> m.NoteWritten:
    """An erased note, as it is served and exported. The event itself stays, since a log has no gaps."""
    return note.model_copy(update={"text": "", "sources": ()})
