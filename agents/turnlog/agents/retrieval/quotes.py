"""The sentences of a passage, each made fit to be quoted alone."""

import re

from turnlog.agents.retrieval.hits import ScoredPassage
from turnlog.agents.retrieval.words import sentences

_LONGEST_SENTENCE = 500
_BLOCK_END = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*+|#]|\d+[.)])\s)|(?<=\|)\n")
_TABLE = re.compile(r"^ *(\|.*)\n *\|[-:| ]+\n((?: *\|.*\n?)+)", re.MULTILINE)
_CELL_END = re.compile(r"(?<!\\)\|")
_LIST_MARK = re.compile(r"^(?:[-*+>]|#+|\d+[.)])\s+")
_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^()\s]{1,500}\)")
_LIKE_A_CITATION = re.compile(r"\[(\s*\d[\d,\s]*)\]")


def quotable(hit: ScoredPassage) -> list[str]:
    body = hit.full_text.strip().removeprefix(f"{hit.title}\n") or hit.title
    body = _TABLE.sub(_rows_with_headings, body)
    blocks = [_LIST_MARK.sub("", " ".join(_LINK.sub(r"\1", block).split())) for block in _BLOCK_END.split(body)]
    return [
        # A document's own "[2]" must not pass for a citation.
        _LIKE_A_CITATION.sub(r"(\1)", text if len(text) <= _LONGEST_SENTENCE else f"{text[:_LONGEST_SENTENCE]}…")
        for block in blocks
        for text in sentences(block)
        if any(character.isalnum() for character in text)
    ]


def _rows_with_headings(table: re.Match[str]) -> str:
    """A row says little without its columns' names, and the row of names says nothing."""
    names, *rows = ([cell.strip() for cell in _CELL_END.split(row)] for row in (table[1], *table[2].splitlines()))
    lines = (
        "; ".join(f"{name}: {cell}" if name else cell for name, cell in zip(names, row, strict=False) if cell)
        for row in rows
    )
    return "".join(f"\n\n{line}" for line in lines) + "\n\n"
