"""The images and files that lie beside ChatGPT's conversations, put into the messages that point to them."""

import base64
import mimetypes
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from turnlog.events.domain import blobs
from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.bundles import READ_ERRORS, Bundle
from turnlog.service.transfer.dialects.shapes import Fields, media_part

_FILE_ID = re.compile(r"file[-_][A-Za-z0-9]+")
# Newer exports name every file `.dat`, and a pasted image has no name of its own.
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"WEBP": "image/webp"}
# Leaves room for the turn's long texts.
_BYTES_IN_A_TURN = blobs.MAX_BYTES_PER_EVENT - blobs.MAX_BLOB_BYTES


class Assets:
    """A file is read only when its turn is made, so no more than one turn's are held."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        named = ((_FILE_ID.match(PurePosixPath(name).name), name) for name in sorted(bundle.sizes))
        self._names = {found[0]: name for found, name in named if found}

    def filled(self, turn: Sequence[Fields]) -> list[Fields]:
        """A file that is missing, or too large, stays a pointer."""
        messages, room = list(turn), _BYTES_IN_A_TURN
        for place, message in enumerate(turn):
            if not isinstance(message.get("content"), list):
                continue
            parts = []
            for part in message["content"]:
                file_id, filename = _pointer_in(part)
                name = self._names.get(file_id)
                if name and 0 < (size := self._bundle.sizes[name]) <= min(room, blobs.MAX_BLOB_BYTES):
                    room -= size
                    parts.append(self._part(name, filename))
                else:
                    parts.append(part)
            messages[place] = message | {"content": parts}
        return messages

    def _part(self, name: str, filename: str) -> Fields:
        try:
            with self._bundle.open(name) as file:
                content = file.read(self._bundle.sizes[name])
        except READ_ERRORS as error:
            raise Invalid(f"its file {name} cannot be read: {error}") from None
        by_content = (kind for start, kind in _SIGNATURES.items() if start in (content[: len(start)], content[8:12]))
        media_type = next(by_content, None) or mimetypes.guess_type(filename or name)[0] or blobs.UNKNOWN_TYPE
        return media_part(media_type, base64.b64encode(content).decode(), filename)


def _pointer_in(part: Json) -> tuple[str, str]:
    """The id and the name of the file that it points to, or nothing."""
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith(("file-service:", "sediment:")):
            return url.rpartition("/")[2], ""
        case {"type": "file", "file": {"file_id": str(file_id), **others}}:
            return file_id, str(others.get("filename", ""))
    return "", ""
