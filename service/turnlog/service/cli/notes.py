"""The commands that list, add, correct and erase an owner's notes."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.service.cli.command import Invocation, command
from turnlog.service.cli.conversations import Limit

if TYPE_CHECKING:
    from rich.text import Text

    from turnlog.events.domain.memory import Note

commands = typer.Typer()
notes = typer.Typer(help="Short facts about an owner, which assistants with memory are given.", no_args_is_help=True)
commands.add_typer(notes, name="notes")

NoteId = Annotated[str, typer.Argument(help="As `turnlog notes list` shows it.")]
Whose = Annotated[str | None, typer.Option(help="Act as this owner. By default, as the default owner or the note's.")]


@command(notes, "list")
async def list_notes(
    invocation: Invocation,
    superseded: Annotated[bool, typer.Option(help="Also those that others have replaced.")] = False,
    limit: Limit = None,
    owner: Whose = None,
) -> None:
    """List an owner's notes, newest first."""
    from functools import partial

    from turnlog.service.app.pages import every

    is_empty = True
    async with invocation.account(owner) as account:
        async for note in every(partial(account.notes, superseded=superseded), limit):
            invocation.emit(note, _described(note))
            is_empty = False
    if is_empty:
        invocation.say(f"No notes about {account.actor}.")


@command(notes)
async def add(
    invocation: Invocation,
    text: str,
    turn: Annotated[list[str] | None, typer.Option(help="An interaction that it comes from. Repeatable.")] = None,
    supersedes: Annotated[str | None, typer.Option(help="A note that it replaces.")] = None,
    owner: Whose = None,
) -> None:
    """Remember a fact about an owner."""
    async with invocation.account(owner) as account:
        note = await account.add_note(text, turns=turn or (), supersedes=supersedes)
    invocation.emit(note, _described(note))


@command(notes)
async def correct(invocation: Invocation, note: NoteId, text: str, owner: Whose = None) -> None:
    """Replace a note with a new one that has the same source turns."""
    async with invocation.account(owner) as account:
        corrected = await account.correct_note(note, text)
    invocation.emit(corrected, _described(corrected))


@command(notes)
async def erase(invocation: Invocation, note: NoteId, owner: Whose = None) -> None:
    """Erase a note, and those that it superseded. The turns that it came from stay."""
    async with invocation.account(owner) as account:
        await account.erase_note(note)
    invocation.emit({"note_id": note, "erased": True}, f"Erased {note}.")


def _described(note: "Note") -> "Text":
    from rich.text import Text

    from turnlog.service.cli.display import clock, plain

    about = [
        clock(note.time),
        note.agent and f"by {note.agent}",
        note.turns and f"from {', '.join(note.turns)}",
        note.superseded_by and f"superseded by {note.superseded_by}",
    ]
    text = Text(f"(withheld) {note.withheld}", "yellow") if note.withheld else Text(plain(note.text))
    return Text.assemble(
        (note.note_id, "cyan"), "  ", (plain("  ".join(map(str, filter(None, about)))), "dim"), "\n", text
    )
