"""A record, from JSON or from a row of a table, as a document."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from turnlog.agents.documents.model import BadRecord, Document, Layout, Section, Unreadable, parse_readers
from turnlog.agents.documents.outline import without_data_urls
from turnlog.agents.retrieval.columns import listed_columns
from turnlog.agents.retrieval.hits import text_at, value_at
from turnlog.events.domain.model import Json

# What catalogues call an entry's title and its text, where they have no fields of those names.
_NAMES = ("name", "product", "product name", "item", "item name", "question")
_PROSE = ("body", "content", "contents", "description", "answer")


def record_of(value: Json, line: int, layout: Layout, *, is_table_row: bool = False) -> Document | BadRecord:
    """A row of a table that has no column of text is a document all the same, and so is JSON with a name."""
    if not isinstance(value, dict):
        return BadRecord(line, "it is not a JSON object")
    fields: dict[str, Any] = dict(value)

    def take(*names: str) -> Json:
        for name in names:
            for key in sorted((key for key in fields if key.strip().lower() == name.lower()), key=lambda k: k != name):
                if (found := fields.pop(key)) is not None:
                    return found
        return value_at(fields, names[0])

    given_id = take(layout.id_field) if layout.id_field else take("_id", "id")
    if isinstance(given_id, dict) and "$oid" in given_id:
        given_id = given_id["$oid"]
    if isinstance(given_id, dict | list | bool):
        return BadRecord(line, "its id is neither text nor a number")
    if isinstance(given_id, float) and given_id.is_integer():
        given_id = int(given_id)
    record_id = "" if given_id is None else str(given_id)
    title, text = take(layout.title_field or "title"), take(layout.text_field or "text")
    try:
        readers = parse_readers(take("readers"))
    except Unreadable as error:
        return BadRecord(line, str(error), record_id)
    if text is None:
        prose = _first_of(fields, _PROSE)
        name = _first_of(fields, _NAMES) if title is None else None
        is_entry = is_table_row or title is not None or name is not None
        if not is_entry or (layout.text_field and (prose or title is None)):
            known = ", ".join(map(repr, islice(value, 12))) or "braces"
            return BadRecord(line, f"it has no text, only {known}; name its field with --text-field", record_id)
        title = fields[name] if name else title  # It stays a field too, for filters.
        if prose:
            text = fields.pop(prose)
        elif is_table_row or name:
            text = "; ".join(listed_columns({key: each for key, each in value.items() if not _lists_readers(key)}))
    title, text = text_at({"title": title}, "title").strip(), without_data_urls(text_at({"text": text}, "text"))
    return Document(id=record_id, title=title, sections=(Section(text),), readers=readers, fields=fields, line=line)


def _first_of(fields: Mapping[str, Json], names: tuple[str, ...]) -> str | None:
    """The key of the first of these that has a value, in any case and with any separator."""
    keys = {key.strip().lower().replace("_", " "): key for key, value in fields.items() if value}
    return next((keys[name] for name in names if name in keys), None)


def _lists_readers(key: str) -> bool:
    return key.strip().lower() == "readers"
