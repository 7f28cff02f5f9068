"""Finding files, and handing each to the reader for its kind."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from charset_normalizer import from_bytes

from turnlog.agents.documents import prose, records
from turnlog.agents.documents.model import BadRecord, Document, Layout, Notice, Unreadable
from turnlog.events.domain.errors import Misconfigured, Refused

_KINDS = {
    "markdown": (".md", ".markdown", ".mdx"),
    "text": (".txt", ".text", ".rst"),
    "html": (".html", ".htm", ".xhtml"),
    "pdf": (".pdf",),
    "lines": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv", ".tsv"),
}
_KIND_OF = {suffix: kind for kind, suffixes in _KINDS.items() for suffix in suffixes}
_LARGEST_WHOLE_FILE = 512 * 2**20
_ARRAY_OVER_LINES = re.compile(rb"\s*\[[\s{]*\n")


@dataclass
class Found:
    files: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    unlisted: list[tuple[Path, str]] = field(default_factory=list)
    """Folders that could not be listed, and why."""


def find_files(root: Path) -> Found:
    """Hidden files are passed over. So is a folder's .json, which is more often settings than documents."""
    if not root.exists():
        raise Refused("not_found", f"there is no file or folder {root}")
    if not root.is_dir():
        return Found([root])
    found = Found()
    for folder, folders, names in os.walk(
        root, onerror=lambda e: found.unlisted.append((Path(e.filename), str(e.strerror)))
    ):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found.skipped += [path for name in folders if (path := Path(folder, name)).is_symlink()]
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            (found.skipped if _kind(path) in (None, "json") else found.files).append(path)
    return found


def _plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def _kind(path: Path) -> str | None:
    return _KIND_OF.get(_plain_name(path).suffix.lower())


class FileReader:
    """Iterates over one file's documents. Raises `Unreadable` where it can go no further."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path = path
        self._layout = layout
        self.share_read = 0.0

    def __iter__(self) -> Iterator[Document | BadRecord | Notice]:
        if (kind := _kind(self._path)) is None:
            raise Unreadable(f"its kind is unknown; the kinds are {' '.join(_KIND_OF)}, each also as .gz")
        try:
            if not self._path.is_file():
                raise Unreadable("it is a broken link, or not an ordinary file")
            with self._path.open("rb") as raw:
                size = os.fstat(raw.fileno()).st_size or 1
                stream = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
                if kind == "lines" and _ARRAY_OVER_LINES.match(stream.peek(64)):
                    kind = "json"
                for item in self._lines(stream) if kind == "lines" else self._whole(kind, stream):
                    self.share_read = raw.tell() / size if kind == "lines" else self.share_read
                    yield item
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Unreadable(f"its gzip data is damaged or cut short ({error})") from error
        except OSError as error:
            raise Unreadable(error.strerror or str(error)) from error
        except UnicodeError as error:
            raise Unreadable(f"it is not in the encoding that it should be ({error})") from error
        except (Misconfigured, RecursionError) as error:
            raise Unreadable(str(error)) from error

    def _lines(self, stream: "io.BufferedReader[Any]") -> Iterator[Document | BadRecord]:
        # A byte that is not UTF-8 spoils only its own line, which is refused as text that cannot be stored.
        encoding = self._layout.encoding or _marked_encoding(stream.peek(4))
        with io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape") as lines:
            yield from records.read_json_lines(lines, self._layout)

    def _whole(self, kind: str, stream: BinaryIO) -> Iterator[Document | BadRecord | Notice]:
        data, name = stream.read(_LARGEST_WHOLE_FILE + 1), _plain_name(self._path).stem
        if len(data) > _LARGEST_WHOLE_FILE:
            raise Unreadable("it is over 512 MiB; split it, or use JSON Lines, which has no limit")
        if kind == "pdf":
            yield prose.read_pdf(data, name)
            return
        if not self._layout.encoding and _is_binary(data):
            raise Unreadable("it is not text; if it is UTF-16, give --encoding utf-16-le")
        if kind == "html":
            yield prose.read_html(data, name, self._layout.encoding)
            return
        text, guessed = _decoded(data, self._layout.encoding)
        if guessed:
            yield Notice(f"it is not UTF-8, and was read as {guessed}; if that is wrong, give --encoding")
        text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
        if kind in ("csv", "json"):
            lines = text.count("\n") + 1
            for item in (records.read_csv if kind == "csv" else records.read_json)(text, self._layout):
                self.share_read = min(1.0, (getattr(item, "line", 0) or 0) / lines)
                yield item
        else:
            yield (prose.read_markdown if kind == "markdown" else prose.read_text)(text, name)


def _marked_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _is_binary(data: bytes) -> bool:
    """A stray NUL in text that is otherwise good UTF-8 is let through."""
    if b"\0" not in data or _marked_encoding(data) != "utf-8-sig":
        return False
    return data.count(0) * 20 > len(data) or "\ufffd" in data.decode(errors="replace")


def _decoded(data: bytes, encoding: str) -> tuple[str, str]:
    """The text, and its encoding if that had to be guessed."""
    try:
        return data.decode(encoding or _marked_encoding(data)), ""
    except UnicodeDecodeError:
        matches = [] if encoding else list(from_bytes(data))
    if not matches:
        raise Unreadable(f"it is not {encoding or 'UTF-8'} text; name its encoding with --encoding")
    # Short Western text fits many code pages equally well, and this is the one that Windows saves.
    western = any("cp1252" in each.could_be_from_charset and each.chaos <= matches[0].chaos for each in matches)
    guess = "cp1252" if western else matches[0].encoding
    return data.decode(guess), guess
