"""Tables, from whatever kind of file, as Markdown: merged cells are written out, and every piece has the header."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from turnlog.agents.documents.limits import check_text

_MOST_COLUMNS = 1000
_LONGEST_NAME = 100
_CELL_END = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"^(?=[^\n]*\|)(?=[^\n]*-)[-:| \t]++$", re.MULTILINE)
_FIGURE = re.compile(r"(?!(?:19|20)\d\d$)[$€£¥]? ?\d[\d.,\s]*[$€£¥%]?")

Row = Sequence[str]


@dataclass(eq=False)
class Cell:
    """A cell as its file has it, which may cover several rows and columns."""

    parts: list[str] = field(default_factory=list)
    is_header: bool = False
    rows: int = 1
    columns: int = 1


def table_text(rows: Sequence[Sequence[Cell]]) -> str:
    """A table of one row or one column only arranges its text, and gives paragraphs."""
    texts = {cell: " ".join("".join(cell.parts).split()) for row in rows for cell in row}
    grid = [row for row in _grid(rows, texts) if any(texts.get(cell) for cell in row)]
    width = max(map(len, grid), default=0)
    if width < 2 or len(grid) < 2:
        return "\n\n".join("".join(cell.parts).strip() for cell in texts)
    check_text(3 * width * len(grid))
    blocks = []
    if len(set(grid[0])) == 1 and len(grid[0]) == width:  # One cell across the top is the table's caption.
        blocks.append(texts[grid.pop(0)[0]])
    depth = _header_depth(grid, texts)
    header = [
        " ".join(dict.fromkeys(filter(None, (texts.get(row[at]) for row in grid[:depth] if at < len(row)))))
        for at in range(width)
    ]
    body = [[texts.get(cell, "") for cell in row] for row in grid[depth:]]
    return "\n\n".join([*blocks, _header_lines(_escaped(header)) + "".join(_line(_escaped(row)) for row in body)])


def _grid(rows: Sequence[Sequence[Cell]], texts: dict[Cell, str]) -> Iterator[list[Cell]]:
    """Each row with a merged cell in every place that it covers."""
    gap, characters = Cell(), 0
    from_above: dict[int, tuple[Cell, int]] = {}  # By column: the cell, and the first row that it no longer covers.
    for number, row in enumerate(rows):
        placed = {at: cell for at, (cell, end) in from_above.items() if number < end}
        from_above = {at: from_above[at] for at in placed}
        column = 0
        for cell in row:
            while column in placed:
                column += 1
            for at in range(column, column + min(cell.columns, _MOST_COLUMNS)):
                placed[at], from_above[at] = cell, (cell, number + cell.rows)
            check_text(characters + 50 * len(placed))
        line = [placed.get(at, gap) for at in range(max(placed, default=-1) + 1)]
        characters += sum(len(texts.get(cell, "")) + 3 for cell in line)
        check_text(characters)
        yield line


def _header_depth(grid: list[list[Cell]], texts: dict[Cell, str]) -> int:
    """How many rows name the columns. Most tables mark none, and mean the first unless it holds figures."""
    marked = 0
    while marked < len(grid) - 1 and all(cell.is_header or not texts.get(cell) for cell in grid[marked]):
        marked += 1
    if marked:
        return marked
    first = grid[0]
    names_its_row = first[0].is_header and not first[-1].is_header
    if names_its_row or len(grid) < 2 or any(_FIGURE.fullmatch(texts.get(cell, "")) for cell in first):
        return 0
    has_groups = len(grid) > 2 and any(cell.columns > 1 for cell in first) and any(cell.rows == 2 for cell in first)
    return 2 if has_groups else 1


def _escaped(row: Row) -> list[str]:
    return [text.replace("|", "\\|") for text in row]


def _line(row: Row) -> str:
    return f"| {' | '.join(row)} |\n"


def _header_lines(names: Row) -> str:
    return _line(names) + _line(["---"] * len(names))


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL_END.split(line.strip().removeprefix("|").removesuffix("|"))]


def table_pieces(paragraph: str, size: int) -> list[str] | None:
    """A Markdown table as tables of about `size` characters, after any text above it. None if it is no table.

    A row that does not fit becomes lines of a name and a value, which can be cut anywhere.
    """
    rule = _RULE.search(paragraph)
    if rule is None or rule.start() == 0 or not (rows := paragraph[rule.end() :].strip("\n")):
        return None
    above, _, first_line = paragraph[: rule.start() - 1].rpartition("\n")
    names = _cells(first_line)
    header = _header_lines(names)
    pieces, characters = [f"{above}\n\n"] if above else [], 0
    table = header
    for found in re.finditer(r"[^\n]+", rows):
        cells = _cells(found[0])
        line = _line(cells)
        if table != header and len(table) + len(line) >= size:
            pieces.append(table + "\n")
            table, characters = header, characters + len(table)
        if len(header) + len(line) < size:
            table += line
        else:
            pieces.append(_named_values(names, cells))
            characters += len(pieces[-1])
        check_text(characters // 2)
    return pieces if table == header else [*pieces, table + "\n"]


def _named_values(names: Row, cells: Row) -> str:
    labels = [f"{names[at][:_LONGEST_NAME]}: " if at < len(names) and names[at] else "" for at in range(len(cells))]
    return ";\n".join(label + cell for label, cell in zip(labels, cells, strict=True) if cell) + "\n\n"
