"""Finding files, and handing each to the reader for its kind."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import chardet

from turnlog.agents.documents.delimited import read_csv
from turnlog.agents.documents.html import read_html
from turnlog.agents.documents.json_files import read_json, read_json_lines
from turnlog.agents.documents.limits import FILE_BYTES, MIB, PAGE_BYTES, too_much
from turnlog.agents.documents.markdown import read_markdown, read_text
from turnlog.agents.documents.model import BadRecord, Document, Layout, Notice, Unreadable
from turnlog.agents.documents.word import read_word
from turnlog.events.domain.errors import Misconfigured, Refused, missing_extra

_KINDS = {
    "markdown": (".md", ".markdown", ".mdx"),
    "text": (".txt", ".text", ".rst"),
    "html": (".html", ".htm", ".xhtml"),
    "pdf": (".pdf",),
    "word": (".docx", ".docm", ".dotx"),
    "lines": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv", ".tsv"),
}
_KIND_OF = {suffix: kind for kind, suffixes in _KINDS.items() for suffix in suffixes}
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), ".csv"),
    **dict.fromkeys((".ppt", ".pptx", ".odp"), ".pdf"),
}
_ARRAY_OVER_LINES = re.compile(rb"\s*\[[\s{]*\n")
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")

Item = Document | BadRecord | Notice


@dataclass
class Found:
    """What is in a folder: the files to read, and what is passed over."""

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
            is_read = _kind(path) not in (None, "json") and not path.name.startswith("~$")
            (found.files if is_read else found.skipped).append(path)
    return found


def why_skipped(path: Path) -> str:
    if path.is_dir():
        return "it is a link to a folder; ingest that folder by itself"
    if path.name.startswith("~$"):
        return "it is Word's note that a file is open"
    if _kind(path) == "json":
        return "a .json file is read only when it is named by itself"
    other = _SAVE_AS.get(_plain_name(path).suffix.lower())
    return f"its kind is unknown; save it as {other}" if other else "its kind is unknown"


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

    def __iter__(self) -> Iterator[Item]:
        if (kind := _kind(self._path)) is None:
            raise Unreadable(f"{why_skipped(self._path)}; the kinds are {' '.join(_KIND_OF)}, each also as .gz")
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
            tried = getattr(error, "encoding", self._layout.encoding)
            raise Unreadable(f"it is not {tried} text; name its encoding with --encoding") from error
        except (Misconfigured, RecursionError) as error:
            raise Unreadable(str(error)) from error

    def _lines(self, stream: "io.BufferedReader[Any]") -> Iterator[Item]:
        # JSON Lines is Unicode by definition. A byte that is not spoils only its own line, which is then refused.
        encoding = self._layout.encoding or json.detect_encoding(stream.peek(4)[:4])
        with io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape") as text:
            yield from read_json_lines(text, self._layout)

    def _whole(self, kind: str, stream: "io.BufferedReader[Any]") -> Iterator[Item]:
        data = _read_up_to(stream, PAGE_BYTES if kind in ("markdown", "text", "html") else FILE_BYTES)
        name = _plain_name(self._path).stem
        if kind == "pdf":
            yield from _read_pdf(data, name)
            return
        if kind == "word":
            yield read_word(data, name)
            return
        encoding = self._layout.encoding or _encoding_of(data)
        if kind == "html":
            yield read_html(data, name, self._layout.encoding)
            return
        if not self._layout.encoding and encoding not in _UNICODE:
            yield Notice(f"it is not UTF-8, and was read as {encoding}; if that is wrong, give --encoding")
        text = io.TextIOWrapper(held := io.BytesIO(data), encoding=encoding)
        if kind in ("csv", "json"):
            for item in (read_csv if kind == "csv" else read_json)(text, self._layout):
                self.share_read = held.tell() / len(data)
                yield item
        else:
            yield (read_markdown if kind == "markdown" else read_text)(text.read().removesuffix("\x1a"), name)


def _read_up_to(stream: "io.BufferedReader[Any]", limit: int) -> bytes:
    data = io.BytesIO()
    while part := stream.read(MIB):
        data.write(part)
        if data.tell() > limit:
            raise too_much("it is", limit, "for a file of its kind")
    return data.getvalue()


def _read_pdf(data: bytes, name: str) -> Iterator[Item]:
    try:
        from turnlog.agents.documents.pdf import read_pdf
    except ImportError as error:
        raise missing_extra("documents", "Reading PDF") from error
    return read_pdf(data, name)


def _encoding_of(data: bytes) -> str:
    usual = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(data, encoding_era=usual, max_bytes=len(data) + 1, compat_names=False)["encoding"]
    # It names none for a log full of control characters either, which is text all the same.
    if encoding is None and b"\0" in data:
        raise Unreadable("it is not text; if it is, name its encoding with --encoding")
    return encoding or "utf-8"
