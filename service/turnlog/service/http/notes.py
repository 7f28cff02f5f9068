"""/v1: the caller's notes."""

from fastapi import APIRouter
from pydantic import Field

from turnlog.events.domain.memory import Note
from turnlog.events.domain.model import Frozen
from turnlog.service.http.context import Anyone, Body, Id, MaxResults, Write

router = APIRouter(prefix="/v1", tags=["Notes"])


class NoteList(Frozen):
    notes: list[Note]
    next_token: str | None = None


class NoteText(Body):
    text: str


class NewNote(NoteText):
    turns: list[str] = Field([], description="The ids of the interactions, of one conversation, that it comes from.")
    supersedes: str | None = Field(None, description="The id of a note that it replaces.")


@router.get("/notes")
async def list_notes(
    user: Anyone, superseded: bool = False, max_results: MaxResults = 100, next_token: str | None = None
) -> NoteList:
    """Newest first. With `superseded`, also those that others have replaced."""
    page = await user.account.notes(superseded=superseded, max_results=max_results, next_token=next_token)
    return NoteList(notes=page.items, next_token=page.next_token)


@router.post("/notes", status_code=201)
async def add_note(user: Anyone, body: NewNote, write: Write) -> Note:
    """It goes when one of its turns is erased, hidden or withheld."""
    return await user.account.add_note(**dict(body), event_id=write.get("event_id"))


@router.get("/notes/{note_id}")
async def get_note(user: Anyone, note_id: Id) -> Note:
    return await user.account.note(note_id)


@router.patch("/notes/{note_id}")
async def correct_note(user: Anyone, note_id: Id, body: NoteText, write: Write) -> Note:
    """Gives a new note, with the same source turns, that supersedes this one."""
    return await user.account.correct_note(note_id, body.text, event_id=write.get("event_id"))


@router.delete("/notes/{note_id}", status_code=204)
async def erase_note(user: Anyone, note_id: Id) -> None:
    """Erase it, and the notes that it superseded. The turns that it came from stay."""
    await user.account.erase_note(note_id)
