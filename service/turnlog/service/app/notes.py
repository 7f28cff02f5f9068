"""Short facts about an owner. Each is an event in the conversation that it came from, and goes with it."""

import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from turnlog.agents.generation.lineage import with_inherited
from turnlog.events.domain import memory_rules
from turnlog.events.domain import model as m
from turnlog.events.domain.codec import microseconds
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.head import Head
from turnlog.events.domain.limits import MAX_SOURCE_TURNS, MAX_SUPERSEDED
from turnlog.events.domain.memory import Note
from turnlog.events.domain.names import id_bytes, interaction_id
from turnlog.events.domain.transcript import time_of
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.writes import Writes

_PURPOSE = "notes"


class Notes(Writes):
    """The use cases on notes. They are their owner's alone: staff reach only their own."""

    async def add_note(
        self, text: str, *, turns: Sequence[str] = (), supersedes: str | None = None, event_id: str | None = None
    ) -> Note:
        """Remember a fact about the owner. `turns` are the ids of the interactions of one conversation that say it.

        The note goes when any of them is erased, hidden or withheld. One with none stays until it is erased.
        """
        return await self.write_note(text, turns=turns, supersedes=supersedes, event_id=event_id)

    async def write_note(
        self, text: str, *, turns: Sequence[str], supersedes: str | None, event_id: str | None, **fields: Any
    ) -> Note:
        """`add_note`, with the further fields that an assistant's note has."""
        event_id = event_id or uuid.uuid4().hex
        if turns:
            head, numbers = await self._source_turns((turns,) if isinstance(turns, str) else turns)
            fields |= {"conversation_id": head.conversation_id, "owner": head.owner, "interaction_numbers": numbers}
            fields["sources"] = await self._documents_behind(head, numbers)
        else:
            # A conversation of its own, so that erasing the note can be a deletion, which leaves nothing in Kafka.
            name = hashlib.sha256(id_bytes(repr((self.actor, event_id)))).hexdigest()[:32]
            fields |= {"conversation_id": f"note-{name}", "owner": self.actor}
        if supersedes is not None:
            _, earlier = await self._logged_note(supersedes)
            if earlier.owner != fields["owner"]:
                raise FieldRefused("invalid_field", "the note to supersede is about another owner", "supersedes")
            fields["supersedes"] = _line_of(earlier)
        return await self._store_note(text=text, event_id=event_id, **fields)

    async def notes(
        self, *, superseded: bool = False, max_results: int = 100, next_token: str | None = None
    ) -> Page[Note]:
        """The owner's notes, newest first. With `superseded`, also those that others have replaced."""
        check_page_size(max_results)
        found = [note for note in await self._all_notes(self.actor) if superseded or not note.superseded_by]
        if next_token is not None:
            last = tuple(read_token(next_token, _PURPOSE, int, str))
            found = [note for note in found if _place(note) < last]
        token = make_token(_PURPOSE, *_place(found[max_results - 1])) if len(found) > max_results else None
        return Page(items=await self._screened_notes(found[:max_results]), next_token=token)

    async def current_notes(self) -> list[Note]:
        """Those that an assistant may be given, newest first."""
        found = [note for note in await self._all_notes(self.actor, only_recent=True) if not note.superseded_by]
        return [note for note in await self._screened_notes(found) if not note.withheld]

    async def note(self, note_id: str) -> Note:
        _, event = await self._logged_note(note_id)
        found = [note for note in await self._all_notes(event.owner) if note.note_id == note_id]
        if not found:
            raise NotFound(*memory_rules.NO_SUCH_NOTE)
        return (await self._screened_notes(found))[0]

    async def correct_note(self, note_id: str, text: str, *, event_id: str | None = None) -> Note:
        """Gives the new note, which has the same source turns and supersedes this one."""
        head, earlier = await self._logged_note(note_id)
        is_retry = await self._stored(head, event_id) is not None
        if not is_retry and (newer := (await self.note(note_id)).superseded_by):
            raise Conflict("version_conflict", f"the note has been superseded; correct {newer} instead")
        same = {name: getattr(earlier, name) for name in ("conversation_id", "owner", "interaction_numbers", "sources")}
        return await self._store_note(text=text, event_id=event_id, supersedes=_line_of(earlier), **same)

    async def erase_note(self, note_id: str) -> None:
        """Erase it, and the notes that it superseded. The turns that it came from stay."""
        head, note = await self._logged_note(note_id, even_hidden=True)
        # Oldest first, so that a failure on the way brings no superseded note back into use.
        for earlier_id in reversed(note.supersedes):
            with suppress(NotFound):
                holder, earlier = await self._logged_note(earlier_id, even_hidden=True)
                if earlier.owner == note.owner:
                    await self._erase(holder, earlier.number)
        await self._erase(await self.head(head.conversation_id), note.number)

    async def _erase(self, head: Head, number: int) -> None:
        if memory_rules.holds_only_notes(head) and all(each.number == number for each in head.memory.notes):
            await self.write(m.ConversationDeleted, conversation_id=head.conversation_id)
        else:
            await self.write(m.NoteErased, conversation_id=head.conversation_id, note_number=number)

    async def _store_note(self, **fields: Any) -> Note:
        event = self.build(m.NoteWritten, **fields)
        receipt = await self._write(event)
        stored = event.model_copy(update={"number": receipt.number, "occurred_at": receipt.occurred_at})
        if receipt.status == "duplicate":
            _, stored = await self._logged_note(_id_of(stored))
        return _note_from(stored)

    async def _source_turns(self, turns: Sequence[str]) -> tuple[Head, list[int]]:
        if len(turns) > MAX_SOURCE_TURNS:
            raise FieldRefused("invalid_field", f"a note names at most {MAX_SOURCE_TURNS} turns", "turns")
        places = [await self.locate(each) for each in turns]
        if len({name for name, _ in places}) > 1:
            raise FieldRefused("invalid_field", "a note's turns must all be in one conversation", "turns")
        return await self.head(places[0][0]), sorted({number for _, number in places})

    async def _documents_behind(self, head: Head, numbers: Sequence[int]) -> tuple[m.Source, ...]:
        """Those of the turns' steps too, since a tool writes its note before the answer has any."""
        reader = self.backend.store.reader
        events = [event for number in numbers for event in await reader.events_about(head.conversation_id, number)]
        return with_inherited((), (source for event in events for source in getattr(event, "sources", ())))

    async def _logged_note(self, note_id: str, *, even_hidden: bool = False) -> tuple[Head, m.NoteWritten]:
        try:
            conversation_id, number = await self.locate(note_id)
            head = await self.head(conversation_id)
        except NotFound:
            raise NotFound(*memory_rules.NO_SUCH_NOTE) from None
        is_in_use = any(each.number == number for each in head.memory.notes)
        if not (is_in_use or (even_hidden and memory_rules.is_erasable(head, number))):
            raise NotFound(*memory_rules.NO_SUCH_NOTE)
        (event,) = await self.backend.store.reader.events(conversation_id, [number])
        assert isinstance(event, m.NoteWritten)
        return head, event

    async def _all_notes(self, owner: str, *, only_recent: bool = False) -> list[Note]:
        events = await (await self.backend.note_queries()).of_owner(owner, only_recent=only_recent)
        events.sort(key=lambda event: (time_of(event), _id_of(event)), reverse=True)
        # Where several supersede one, the newest is named.
        successors = {earlier: _id_of(event) for event in reversed(events) for earlier in event.supersedes}
        return [_note_from(event, successors.get(_id_of(event))) for event in events]

    async def _screened_notes(self, notes: list[Note]) -> list[Note]:
        if self.owner is None or not any(note.sources for note in notes):
            return notes
        reasons = await self.backend.access.reasons([note.sources for note in notes], self.reader)
        return [
            note.model_copy(update={"text": "", "sources": (), "withheld": reason}) if reason else note
            for note, reason in zip(notes, reasons, strict=True)
        ]


def _id_of(event: m.NoteWritten) -> str:
    return interaction_id(event.conversation_id, event.number)


def _line_of(earlier: m.NoteWritten) -> tuple[str, ...]:
    """A note names all that went before it, so that they stay superseded if one between is deleted."""
    return (_id_of(earlier), *earlier.supersedes)[:MAX_SUPERSEDED]


def _place(note: Note) -> tuple[int, str]:
    return microseconds(note.time), note.note_id


def _note_from(event: m.NoteWritten, superseded_by: str | None = None) -> Note:
    return Note(
        note_id=_id_of(event),
        owner=event.owner,
        text=event.text,
        time=time_of(event),
        conversation_id=event.conversation_id if event.interaction_numbers else None,
        turns=tuple(interaction_id(event.conversation_id, number) for number in event.interaction_numbers),
        agent=event.agent,
        supersedes=next(iter(event.supersedes), None),
        superseded_by=superseded_by,
        sources=event.sources,
    )
