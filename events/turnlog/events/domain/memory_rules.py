"""When a summary, a note or a note's erasure is accepted."""

from collections.abc import Callable

from turnlog.events.domain import model as m
from turnlog.events.domain.draft import Decision, Draft, Refusal
from turnlog.events.domain.head import Head
from turnlog.events.domain.index import Kind
from turnlog.events.domain.memory import NOTES_APPLICATION

MAX_NOTES = 1000
"""In one conversation, superseded ones included."""
NO_SUCH_NOTE = Refusal("not_found", "there is no such note")
_OUTDATED = Refusal("version_conflict", "a turn that it came from has changed since it was read")


def decide(draft: Draft, event: m.MemoryEvent) -> Decision:
    head = draft.head
    match event:
        case m.NoteWritten():
            refusal = _objection_to_note(head, event)
        case m.SummaryWritten():
            refusal = _objection_to_summary(head, event)
        case m.NoteErased():
            refusal = None if is_erasable(head, event.note_number) else NO_SUCH_NOTE
    if refusal:
        return refusal
    if not head.version:
        draft.derive(m.ConversationCreated, application=NOTES_APPLICATION, occurred_at=event.occurred_at)
    return draft.accepted(draft.add(event))


def is_erased(head: Head, note_number: int) -> bool:
    return bool(head.events.about(Kind.NOTE_ERASURE, {note_number}))


def is_erasable(head: Head, number: int) -> bool:
    """A note that has gone with its turn is still in the raw log, so it can be erased too."""
    return 0 < number <= head.version and head.events.row(number)[0] == Kind.NOTE and not is_erased(head, number)


def holds_only_notes(head: Head) -> bool:
    is_for_notes = head.metadata is not None and head.metadata.application == NOTES_APPLICATION
    return is_for_notes and not head.events.of_kind(Kind.INTERACTION)


def is_same_note(stored: m.Event, submitted: m.Event) -> bool:
    """Whether a backup and the store differ only in that one of them has since erased this note."""
    if not (isinstance(stored, m.NoteWritten) and isinstance(submitted, m.NoteWritten) and submitted.copied):
        return False
    return not (stored.text and submitted.text) and stored.occurred_at == submitted.occurred_at


def _objection_to_note(head: Head, note: m.NoteWritten) -> Refusal | None:
    if not all(map(head.is_visible, note.interaction_numbers)):
        return Refusal("not_found", "a turn that the note names does not exist")
    if note.copied:
        return None
    if len(head.memory.notes) >= MAX_NOTES:
        return Refusal("too_many_notes", f"the conversation has {MAX_NOTES:,} notes, which is the limit; erase some")
    return _OUTDATED if _has_changed(head, note.as_of, note.interaction_numbers.__contains__) else None


def _objection_to_summary(head: Head, summary: m.SummaryWritten) -> Refusal | None:
    first, through = summary.first_number, summary.through_number
    if not (head.is_visible(first) and head.is_visible(through)):
        return Refusal("not_found", "a turn that the summary names does not exist")
    if summary.copied:
        return None
    if head.queue and head.queue[0].number <= through:
        return Refusal("busy", "a question in the summary's range is still open")
    return _OUTDATED if _has_changed(head, summary.as_of, range(first, through + 1).__contains__) else None


def _has_changed(head: Head, as_of: int | None, is_source: Callable[[int], bool]) -> bool:
    """A model takes a while to write, and what is retracted meanwhile must not come back in its words."""
    if as_of is None:
        return False
    return any(kind in (Kind.CHANGE, Kind.RETRACTION) and is_source(turn) for _, kind, turn in head.events.rows(as_of))
