"""Files of many records: JSON Lines, a JSON array, and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from turnlog.agents.documents.model import BadRecord, Document, Layout, Notice, Section, Unreadable, parse_readers
from turnlog.agents.retrieval.hits import text_at, value_at
from turnlog.events.domain.model import Json

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_LONGEST_CELL = 2**31 - 1


def read_json_lines(lines: Iterable[str], layout: Layout) -> Iterator[Document | BadRecord]:
    for number, line in enumerate(lines, 1):
        # Files joined with `cat` carry a byte-order mark in the middle.
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            value = _parsed(line)
        except (ValueError, RecursionError) as error:
            yield BadRecord(number, f"it is not valid JSON ({getattr(error, 'msg', 'too large')}); one object a line")
        else:
            yield from (_record(each, number, layout) for each in (value if isinstance(value, list) else [value]))


def read_json(text: str, layout: Layout) -> Iterator[Document | BadRecord]:
    """An array's records are numbered from 1, in place of lines."""
    try:
        value = _parsed(text)
    except (ValueError, RecursionError) as error:
        if not (isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"):
            raise Unreadable(f"it is not valid JSON ({error})") from error
        yield from read_json_lines(text.split("\n"), layout)
    else:
        for number, each in enumerate(value if isinstance(value, list) else [value], 1):
            yield _record(each, number, layout)


def _parsed(text: str) -> Json:
    # Python and pandas write NaN for a missing value. OpenSearch would refuse it.
    return json.loads(
        text, parse_constant=lambda _: None, parse_float=lambda n: f if math.isfinite(f := float(n)) else n
    )


def read_csv(text: str, layout: Layout) -> Iterator[Document | BadRecord | Notice]:
    csv.field_size_limit(_LONGEST_CELL)
    if not text.strip():
        return
    delimiter, above = _find_header(text, layout)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    if any(cell.strip() for row in list(islice(rows, above)) for cell in row):
        yield Notice(f"the {above} row(s) above the header were left out")
    header = [name.strip() for name in next(rows)]
    names = [name.lower() for name in header if name]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise Unreadable(f"its header names the column {min(repeated)!r} twice")
    while True:
        line = rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRecord(line, f"its quotes do not match ({error}); lines {line} to {rows.line_num} were left out")
            continue
        if not any(cell.strip() for cell in row) or [cell.strip() for cell in row] == header:
            continue
        # A short row may have lost its readers, and must not turn public by that.
        lacks_readers = "readers" in [name.lower() for name in header[len(row) :]]
        if lacks_readers or any(cell.strip() for cell in row[len(header) :]):
            yield BadRecord(
                line, f"it has {len(row)} cells, and the header {len(header)}; quote cells that hold {delimiter!r}"
            )
        else:
            cells = enumerate(zip(header, row, strict=False), 1)
            yield _record(
                {name or f"column_{at}": cell.strip() for at, (name, cell) in cells if cell.strip()}, line, layout
            )


def _find_header(text: str, layout: Layout) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the one that names the text column."""
    wanted = (layout.text_field or "text").lower()
    found = []
    for delimiter in _DELIMITERS:
        rows = csv.reader(io.StringIO(text[:1_000_000]), delimiter=delimiter, skipinitialspace=True)
        for above, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
            if wanted in (cell.strip().lower() for cell in row):
                found.append((above, -len(row), _DELIMITERS.index(delimiter)))
    if not found:
        raise Unreadable(f"no header row names a column {wanted!r}; name the column of text with --text-field")
    above, _, delimiter_at = min(found)
    return _DELIMITERS[delimiter_at], above


def _record(value: Json, line: int, layout: Layout) -> Document | BadRecord:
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
    if text is None and (title is None or _holds_prose(fields)):
        known = ", ".join(map(repr, islice(value, 12)))
        return BadRecord(line, f"it has no text, only {known or 'braces'}; name its field with --text-field", record_id)
    try:
        readers = parse_readers(take("readers"))
    except Unreadable as error:
        return BadRecord(line, str(error), record_id)
    title, text = text_at({"title": title}, "title").strip(), text_at({"text": text}, "text")
    return Document(id=record_id, title=title, sections=(Section(text),), readers=readers, fields=fields, line=line)


def _holds_prose(fields: dict[str, Any]) -> bool:
    """A title alone is a document, unless the text is plainly there under another name."""
    return any(key.lower() in ("body", "content", "contents", "description") and fields[key] for key in fields)
