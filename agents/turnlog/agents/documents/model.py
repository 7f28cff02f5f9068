"""A document as read from a file, and what can go wrong in reading one."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from turnlog.events.domain.model import Json


class Unreadable(Exception):
    """A file or a record cannot be taken in. The message says why."""


@dataclass(frozen=True)
class Section:
    """The text under one heading, or on one page."""

    text: str
    """Blocks, with a blank line between them."""
    headings: tuple[str, ...] = ()
    page: int | None = None
    spellings: tuple[tuple[str, str], ...] = ()
    """Words of the text, each with another spelling by which it is to be found."""


@dataclass(frozen=True, kw_only=True)
class Document:
    """A whole file or one record of a file: what has an id and readers, and is cut into passages."""

    sections: tuple[Section, ...]
    id: str = ""
    title: str = ""
    readers: tuple[str, ...] | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    line: int | None = None
    """Where a record stands in its file. None for a document that is a whole file."""


@dataclass(frozen=True)
class BadRecord:
    """A record that is left out, while the rest of its file goes in."""

    line: int
    reason: str
    id: str = ""


@dataclass(frozen=True)
class Notice:
    """Something that the user should know about a file that did go in."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read files whose fields or encoding are not the usual ones."""

    id_field: str = ""
    title_field: str = ""
    text_field: str = ""
    encoding: str = ""


def parse_readers(value: Json) -> tuple[str, ...] | None:
    """A list, or text that lists names. Blank text is no list (everyone); an empty list is nobody."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.lstrip().startswith("[") else re.split(r"[,;|\n]", value)
        except ValueError:
            raise Unreadable(
                'readers starts like a JSON list, and is not one; write ["ann", "hr"] or ann, hr'
            ) from None
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str | int) and not isinstance(name, bool) for name in names):
        raise Unreadable("readers must be a list of users and groups")
    return tuple(text for name in names if (text := str(name).strip()))
