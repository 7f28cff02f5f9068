"""A document into passages: by section, then paragraph, line, sentence and word, whichever is the first to fit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from turnlog.agents.documents.limits import PASSAGES, too_much
from turnlog.agents.documents.model import Document, Section
from turnlog.agents.documents.tables import table_pieces
from turnlog.agents.retrieval.words import SENTENCE_MARKS

# About what a small embedding model reads. A record up to the larger size was cut by its author, and stays whole.
PASSAGE_CHARACTERS = 1200
WHOLE_RECORD_CHARACTERS = 4000
_LONGEST_TITLE = 500

_BOUNDARIES = tuple(map(re.compile, (r"(?<=\n\n)", r"(?<=\n)", rf"(?<=[.!?]\s)|(?<=[{SENTENCE_MARKS}])", r"(?<=\s)")))
_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)


@dataclass(frozen=True)
class Chunk:
    """A piece of a document that is searched and quoted by itself."""

    title: str
    text: str
    page: int | None = None
    other_spellings: str = ""


def chunks_of(document: Document) -> list[Chunk]:
    if document.line is not None and len(document.sections[0].text) <= WHOLE_RECORD_CHARACTERS:
        return [Chunk(document.title, document.sections[0].text)]
    chunks = []
    for section in document.sections:
        names = (name[:_LONGEST_TITLE] for name in (document.title, *section.headings) if name)
        title = " › ".join(dict.fromkeys(names))[:_LONGEST_TITLE]
        chunks += [Chunk(title, text, section.page, _other_spellings(section, text)) for text in split(section.text)]
        if len(chunks) > PASSAGES:
            raise too_much("it is", PASSAGES, "passages")
    return chunks or [Chunk(document.title, "")]


def _other_spellings(section: Section, text: str) -> str:
    return " ".join(other for written, other in section.spellings if written in text)


def split(text: str, size: int = PASSAGE_CHARACTERS) -> list[str]:
    """Pieces of at most `size` characters that hold all of the text, in order. Each piece of a table has its header."""
    packed = [""]
    for piece in _pieces(text, size, 0):
        if len(packed[-1]) + len(piece) > size:
            packed.append("")
        packed[-1] += piece
    return [piece.strip("\n").rstrip() for piece in packed if piece.strip()]


def _pieces(text: str, size: int, level: int) -> Iterator[str]:
    if len(text) <= size:
        yield text
    elif level == len(_BOUNDARIES):
        yield from (text[start : start + size] for start in range(0, len(text), size))
    elif level == 1 and not _FENCE.search(text) and (tables := table_pieces(text, size)):
        for piece in tables:
            yield from [piece] if len(piece) <= size else _pieces_between(piece, size, level)
    else:
        yield from _pieces_between(text, size, level)


def _pieces_between(text: str, size: int, level: int) -> Iterator[str]:
    parts = _parts(text, _BOUNDARIES[level])
    for part in _with_whole_fences(parts) if level == 0 else parts:
        yield from _pieces(part, size, level + 1)


def _parts(text: str, boundary: re.Pattern[str]) -> Iterator[str]:
    """As `boundary.split`, without holding millions of words at once."""
    start = 0
    for found in boundary.finditer(text):
        yield text[start : found.start()]
        start = found.start()
    yield text[start:]


def _with_whole_fences(paragraphs: Iterable[str]) -> Iterator[str]:
    """A blank line inside fenced code ends no paragraph."""
    held: list[str] = []
    fences = 0
    for paragraph in paragraphs:
        held.append(paragraph)
        fences += len(_FENCE.findall(paragraph))
        if fences % 2 == 0:
            yield "".join(held)
            held = []
    yield from held
