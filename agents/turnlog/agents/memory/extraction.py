"""Having a model find the notes in a user's message.

It reads the user's own words alone, so that no document or tool result can plant a note through an answer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from turnlog.agents.generation.messages import as_data, today
from turnlog.agents.memory.messages import note_line
from turnlog.agents.memory.selection import relevant_notes
from turnlog.agents.models import Message, Model, ModelFailed, Request, complete, parse_json
from turnlog.agents.prompts import Template
from turnlog.events.domain.limits import MAX_FACT_CHARS
from turnlog.events.domain.memory import Note

_MOST_PER_TURN = 3
_NOTES_CHARACTERS = 4000
_LONGEST_MESSAGE = 8000
_NOTE = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "supersedes": {"type": "string"}},
    "required": ["text", "supersedes"],
    "additionalProperties": False,
}
_SCHEMA = {
    "type": "object",
    "properties": {"notes": {"type": "array", "items": _NOTE, "maxItems": _MOST_PER_TURN}},
    "required": ["notes"],
    "additionalProperties": False,
}


class Fact(NamedTuple):
    text: str
    supersedes: str | None


async def extract(model: Model, template: Template, owner: str, message: str, notes: Sequence[Note]) -> list[Fact]:
    """What is new beside `notes`. It is not shown those that draw on documents, whose lineage a new note would lack."""
    said = as_data(" ".join(message[:_LONGEST_MESSAGE].split()))
    shown = relevant_notes([note for note in notes if not note.sources], said, _NOTES_CHARACTERS)
    listed = as_data("\n".join(map(note_line, shown))) or "There are no notes yet."
    text = template.fill(notes=listed, message=said, today=today())
    request = Request(messages=(Message("user", text, cuttable=(listed, said)),), owner=owner, schema=_SCHEMA)
    return facts_in((await complete(model, request)).text, notes)


def facts_in(reply: str, notes: Sequence[Note]) -> list[Fact]:
    """Without what is noted already, or is no short text. An id that names no current note supersedes nothing."""
    try:
        found = parse_json(reply)
    except ValueError:
        found = None
    if not isinstance(listed := found.get("notes") if isinstance(found, dict) else found, list):
        raise ModelFailed("the model's reply is not a list of notes", "invalid_reply")
    known, ids = {_plain(note.text) for note in notes}, [note.note_id for note in notes]
    facts = []
    for each in listed:
        text, supersedes = (each.get("text"), each.get("supersedes")) if isinstance(each, dict) else (each, None)
        if isinstance(text, str) and 0 < len(text.strip()) <= MAX_FACT_CHARS and _plain(text) not in known:
            known.add(_plain(text))
            facts.append(
                Fact(text.strip().encode(errors="replace").decode(), supersedes if supersedes in ids else None)
            )
    return facts[:_MOST_PER_TURN]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")
