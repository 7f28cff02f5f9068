"""A zip file or a folder of files to import, such as ChatGPT's export before or after it is unpacked."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from turnlog.events.domain.limits import Invalid

ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
# JSON of real conversations packs to a fifth or a tenth. Deflate's most is about a thousandth.
MAX_INFLATION = 200
ALWAYS_INFLATED_BYTES = 32 << 20
MAX_LISTING_BYTES = 16 << 20
READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError, zipfile.BadZipFile, NotImplementedError)

_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)
_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Python inflates the other methods with no bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 0x1


@dataclass(frozen=True)
class Bundle:
    sizes: dict[str, int]
    """Of every file, unpacked, by its path within."""
    open: Callable[[str], IO[bytes]]

    def conversation_files(self) -> list[str]:
        """ChatGPT's `conversations.json`, or its numbered parts; without those, every JSON file. Raises `Invalid`."""
        paths = {name: PurePosixPath(name) for name in sorted(self.sizes)}
        found = [name for name, path in paths.items() if _CONVERSATIONS.fullmatch(path.name)]
        inner_zip = next((name for name, path in paths.items() if path.suffix.lower() == ".zip"), None)
        if not found and inner_zip:
            raise Invalid(f"it holds no conversations.json, but a zip file, {inner_zip}; import that one")
        if not (found := found or [name for name, path in paths.items() if path.suffix.lower() in _SUFFIXES]):
            raise Invalid("it holds no conversations.json, and no other JSON file")
        return found


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def folder_bundle(folder: Path) -> Bundle:
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    sizes = {name: path.stat().st_size for name, path in files.items() if not _is_hidden(name)}
    return Bundle(sizes, lambda name: files[name].open("rb"))


class _ListingGuard:
    """`zipfile` takes the whole list of members in one read, and makes an object of each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.is_listing = True
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if self.is_listing and size > MAX_LISTING_BYTES:
            raise Invalid(
                f"it holds too many files: the size limit for a zip file's list is {MAX_LISTING_BYTES:,} bytes"
            )
        return self._file.read(size)


@contextmanager
def zip_bundle(file: io.BufferedReader) -> Iterator[Bundle]:
    """Nothing is unpacked to disk. Raises `Invalid`, and `zipfile.BadZipFile`."""
    if not file.seekable():
        raise Invalid("a zip file cannot be read from a pipe; give its name")
    packed = file.seek(0, os.SEEK_END)
    guarded = _ListingGuard(file)
    with zipfile.ZipFile(cast(IO[bytes], guarded)) as archive:
        guarded.is_listing = False
        members = {each.filename.replace("\\", "/"): each for each in archive.infolist() if not each.is_dir()}
        sizes = {name: each.file_size for name, each in members.items() if not _is_hidden(name)}
        # The stated sizes can be trusted, since `zipfile` reads no further than they say.
        if sum(sizes.values()) > max(ALWAYS_INFLATED_BYTES, MAX_INFLATION * packed):
            raise Invalid(
                f"it is refused as a zip bomb: its {packed:,} bytes unpack to {sum(sizes.values()):,}, most of all "
                f"{max(sizes, key=sizes.__getitem__)}, and the size limit is {MAX_INFLATION} times its own size. "
                "If you trust it, unpack it and import the folder"
            )

        def open_member(name: str) -> IO[bytes]:
            if members[name].flag_bits & _ENCRYPTED or members[name].compress_type not in _METHODS:
                raise Invalid("it is encrypted, or packed with another method than deflate; unpack it first")
            return archive.open(members[name])

        yield Bundle(sizes, open_member)
