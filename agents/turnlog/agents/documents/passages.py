"""A document as the passages that are stored, each with an id that a second run finds again."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlog.agents.documents.chunks import chunks_of
from turnlog.agents.documents.model import Document, Unreadable
from turnlog.agents.retrieval.embedders import passage_text
from turnlog.agents.retrieval.readers import NOBODY

_LONGEST_ID = 512
_LARGEST_RECORD = 32 * 2**20


@dataclass(frozen=True)
class Passage:
    id: str
    own: dict[str, Any]
    """The title, the text and the readers."""
    fields: dict[str, Any]
    bookkeeping: dict[str, Any]
    to_embed: str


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
    passages = []
    for number, chunk in enumerate(chunks_of(document), 1):
        passage_id = document_id if number == 1 else f"{document_id}#{number}"
        own: dict[str, Any] = {"title": chunk.title, "text": chunk.text}
        if document.readers is not None:
            own["readers"] = list(document.readers or [NOBODY])
        noted: dict[str, Any] = {"document": document_id, "file": file, "whole_file": document.line is None}
        noted |= {"page": chunk.page} if chunk.page else {}
        try:
            content = json.dumps([passage_id, own, document.fields, noted], ensure_ascii=False, sort_keys=True).encode()
        except UnicodeEncodeError:
            raise Unreadable("it holds bytes that are not UTF-8, or half a surrogate pair; see --encoding") from None
        if len(passage_id.encode()) > _LONGEST_ID:
            raise Unreadable(f"its id is over OpenSearch's limit of {_LONGEST_ID} bytes")
        if len(content) > _LARGEST_RECORD:
            raise Unreadable("its fields beside the text are over 32 MiB")
        noted["digest"] = hashlib.blake2b(content, digest_size=12).hexdigest()
        passages.append(Passage(passage_id, own, document.fields, noted, passage_text(chunk.title, chunk.text)))
    return passages
