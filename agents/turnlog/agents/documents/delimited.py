"""CSV and its kin, as spreadsheets save them: any of four delimiters, and perhaps a title above the header."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

from turnlog.agents.documents.limits import MIB, RECORD_CHARACTERS, too_much
from turnlog.agents.documents.model import BadRecord, Document, Layout, Notice, Unreadable
from turnlog.agents.documents.records import record_of

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_SAMPLED_LINES = 200
_USUAL_COLUMNS = {"id", "sku", "title", "name", "description", "price", "question", "answer"}
_MOST_COLUMNS = 20_000


def read_csv(text: TextIO, layout: Layout) -> Iterator[Document | BadRecord | Notice]:
    csv.field_size_limit(RECORD_CHARACTERS)
    lines = _Lines(text)
    sample = lines.sample()
    if not any(line.strip() for line in sample):
        return
    delimiter, above = _find_header(sample, layout)
    rows = csv.reader(lines.of_rows(sample), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        *titles, first = islice(rows, above + 1)
    except csv.Error as error:
        raise Unreadable(f"the quotes of its header do not match ({error})") from error
    if any(cell.strip() for row in titles for cell in row):
        yield Notice(f"the {above} row(s) above the header were left out")
    header = [name.strip() for name in first]
    if repeated := [name for name, count in Counter(name.lower() for name in header if name).items() if count > 1]:
        raise Unreadable(f"its header names the column {min(repeated)!r} twice")
    while True:
        line = rows.line_num + 1
        lines.start_row()
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRecord(line, f"its quotes do not match ({error}); lines {line} to {rows.line_num} were left out")
            continue
        cells = [cell.strip() for cell in row]
        if any(cells) and cells != header:
            yield _row_record(header, cells, line, delimiter, layout)


class _Lines:
    """A file's lines, which stop with `Unreadable` where one row is over the limit."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._number = 0
        self._in_row = 0

    def sample(self) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < _SAMPLED_LINES and size < MIB and (line := self._next()):
            lines.append(line)
            size += len(line)
        return lines

    def start_row(self) -> None:
        self._in_row = 0

    def of_rows(self, sample: list[str]) -> Iterator[str]:
        for line in chain(sample, iter(self._next, "")):
            self._in_row += len(line)
            if self._in_row > RECORD_CHARACTERS:
                raise too_much(f"the row that reaches line {self._number} is", RECORD_CHARACTERS, "")
            yield line

    def _next(self) -> str:
        line = self._text.readline(RECORD_CHARACTERS + 1)
        self._number += 1
        if len(line) > RECORD_CHARACTERS:
            raise too_much(f"line {self._number} is", RECORD_CHARACTERS, "")
        return line.removesuffix("\x1a")


def _row_record(header: list[str], cells: list[str], line: int, delimiter: str, layout: Layout) -> Document | BadRecord:
    # A short row may have lost its readers, and must not turn public by that.
    lacks_readers = "readers" in [name.lower() for name in header[len(cells) :]]
    if lacks_readers or any(cells[len(header) :]):
        counts = f"it has {len(cells)} cells, and the header {len(header)}"
        return BadRecord(line, f"{counts}; quote cells that hold {delimiter!r}")
    named = enumerate(zip(header, cells, strict=False), 1)
    record = {name or f"column_{at}": cell for at, (name, cell) in named if cell}
    has_text_column = (layout.text_field or "text").lower() in map(str.lower, header)
    return record_of(record, line, layout, is_table_row=not has_text_column)


def _find_header(sample: list[str], layout: Layout) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header."""
    wanted = (layout.text_field or "text").lower()
    tables = {
        delimiter: list(csv.reader(sample, delimiter=delimiter, skipinitialspace=True)) for delimiter in _DELIMITERS
    }
    naming = [
        (above, -len(row), _DELIMITERS.index(delimiter))
        for delimiter, rows in tables.items()
        for above, row in enumerate(rows[:_ROWS_ABOVE_HEADER])
        if _is_header({cell.strip().lower() for cell in row}, layout)
    ]
    if naming:
        above, _, delimiter_at = min(naming)
        delimiter = _DELIMITERS[delimiter_at]
    elif layout.text_field:
        raise Unreadable(f"no header row names a column {wanted!r}; name the column of text with --text-field")
    else:
        delimiter = max(tables, key=lambda each: _regularity(tables[each]))
        above = _first_full_row(tables[delimiter])
    if len(tables[delimiter][above]) > _MOST_COLUMNS:
        raise too_much("it is", _MOST_COLUMNS, "columns")
    return delimiter, above


def _is_header(cells: set[str], layout: Layout) -> bool:
    """A row that names the readers always is: read as data, it would leave every record open to all."""
    if layout.text_field:
        return layout.text_field.lower() in cells
    return not cells.isdisjoint(("text", "readers")) or len(cells & _USUAL_COLUMNS) > 1


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number. The right delimiter has the most."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _first_full_row(rows: list[list[str]]) -> int:
    """A title or a date above the header fills a cell or two. The header names nearly every column in use."""
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in rows]
    sizes = sorted(len(cells) for cells in filled if cells) or [0]
    usual = sizes[len(sizes) // 2]
    for above, row in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        # pandas leaves the column of its index without a name.
        if filled[above] and len(filled[above] | {0}) >= usual:
            if all(not any(map(str.isalpha, cell)) for cell in row):
                break
            return above
    raise Unreadable("no row names its columns; put a header first, or name the column of text with --text-field")
