"""A document as the passages that are stored, each with an id that a second run finds again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlog.agents.documents.chunks import PASSAGE_CHARACTERS, Chunk, chunks_of
from turnlog.agents.documents.fields import KEYWORD_CHARACTERS
from turnlog.agents.documents.limits import MIB
from turnlog.agents.documents.model import Document, Unreadable
from turnlog.agents.retrieval.embedders import passage_text
from turnlog.agents.retrieval.indices import OTHER_TEXT
from turnlog.agents.retrieval.readers import NOBODY

_LONGEST_ID = 512
# Filters and readers must hold for each passage, so each has a copy of the record's fields. All copies together may
# be this large, or this many times the record.
_COPIED_BYTES, _COPIED_TIMES = MIB, 8


@dataclass(frozen=True)
class Passage:
    """A chunk as it is stored: one document of OpenSearch's."""

    id: str
    own: dict[str, Any]
    """The title, the text and the readers."""
    fields: dict[str, Any]
    bookkeeping: dict[str, Any]
    to_embed: str
    size: int
    """In bytes, without its vector."""


def digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()


def printable(path: Path | str) -> str:
    """A file's name need not be valid Unicode."""
    return str(path).encode(errors="backslashreplace").decode()


def file_id(path: Path, root: Path, holders: Mapping[str, str]) -> str:
    """Its path under the root, lengthened while another file that is still there has that id."""
    shortest = len(path.relative_to(root).parts) or 1
    for length in range(shortest, len(path.parts) + 1):
        name = printable(Path(*path.parts[-length:]).as_posix())
        if len(name.encode()) > _LONGEST_ID - 32:
            name = f"{digest(name)}/{name[-100:]}"
        holder = holders.get(name)
        if holder is None or holder == printable(path) or not Path(holder).exists():
            break
    return name


def passages_of(document: Document, document_id: str, file: str) -> list[Passage]:
    """The first passage has the document's own id, so that the document can be found however it is cut."""
    chunks = chunks_of(document)
    copied = _copied_fields(document, chunks) if len(chunks) > 1 else {}
    readers = None if document.readers is None else list(document.readers or [NOBODY])
    passages = []
    for number, chunk in enumerate(chunks, 1):
        passage_id = document_id if number == 1 else f"{document_id}#{number}"
        fields = document.fields if number == 1 else copied
        own: dict[str, Any] = {"title": chunk.title, "text": chunk.text}
        own |= {} if readers is None else {"readers": readers}
        own |= {OTHER_TEXT: chunk.other_spellings} if chunk.other_spellings else {}
        noted: dict[str, Any] = {"document": document_id, "file": file, "whole_file": document.line is None}
        noted |= {"page": chunk.page} if chunk.page else {}
        content = _encoded([passage_id, own, fields, noted])
        if len(passage_id.encode()) > _LONGEST_ID:
            raise Unreadable(f"its id is over OpenSearch's limit of {_LONGEST_ID} bytes")
        noted["digest"] = hashlib.blake2b(content, digest_size=12).hexdigest()
        passages.append(Passage(passage_id, own, fields, noted, passage_text(chunk.title, chunk.text), len(content)))
    return passages


def _copied_fields(document: Document, chunks: list[Chunk]) -> dict[str, Any]:
    """The fields of every passage but the first: all but texts that are too long to be filtered on by value."""
    copied = {
        name: value
        for name, value in document.fields.items()
        if not (isinstance(value, str) and len(value) > KEYWORD_CHARACTERS)
    }
    sizes = {name: len(_encoded({name: value})) for name, value in (copied | {"readers": document.readers}).items()}
    one_copy = sum(sizes.values())
    # By the size of a full passage: a file of many short sections is not to be refused for its front matter.
    record = one_copy + len(chunks) * PASSAGE_CHARACTERS
    if one_copy * len(chunks) > max(_COPIED_BYTES, _COPIED_TIMES * record):
        largest = max(sizes, key=sizes.__getitem__)
        raise Unreadable(
            f"its fields ({one_copy:,} bytes, the largest {largest[:40]!r}) would be copied into each of its "
            f"{len(chunks):,} passages, which is over the limit of {_COPIED_TIMES} times its size; "
            "leave that field out, or split the text into records"
        )
    return copied


def _encoded(value: object) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True).encode()
    except UnicodeEncodeError:
        raise Unreadable("it holds bytes that are not UTF-8, or half a surrogate pair; see --encoding") from None
