"""A document into passages: by section, then paragraph, line, sentence and word, whichever is the first to fit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from turnlog.agents.documents.model import Document

# About what a small embedding model reads. A record up to the larger size was cut by its author, and stays whole.
PASSAGE_CHARACTERS = 1200
WHOLE_RECORD_CHARACTERS = 4000
_LONGEST_TITLE = 500

_BOUNDARIES = tuple(map(re.compile, (r"(?<=\n\n)", r"(?<=\n)", r"(?<=[.!?]\s)|(?<=[。！？])", r"(?<=\s)")))
_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)


@dataclass(frozen=True)
class Chunk:
    title: str
    text: str
    page: int | None = None


def chunks_of(document: Document) -> list[Chunk]:
    if document.line is not None and len(document.sections[0].text) <= WHOLE_RECORD_CHARACTERS:
        return [Chunk(document.title, document.sections[0].text)]
    chunks = []
    for section in document.sections:
        title = " › ".join(dict.fromkeys(filter(None, (document.title, *section.headings))))[:_LONGEST_TITLE]
        chunks += [Chunk(title, text, section.page) for text in split(section.text)]
    return chunks or [Chunk(document.title, "")]


def split(text: str, size: int = PASSAGE_CHARACTERS) -> list[str]:
    """Pieces of at most `size` characters that hold all of the text, in order."""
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
    else:
        parts = _BOUNDARIES[level].split(text)
        for part in _with_whole_fences(parts) if level == 0 else parts:
            yield from _pieces(part, size, level + 1)


def _with_whole_fences(paragraphs: list[str]) -> Iterator[str]:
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
