"""A Word file as a document, by way of the HTML that `mammoth` makes of it."""

import io
import zipfile

from turnlog.agents.documents.html import read_html
from turnlog.agents.documents.limits import ELEMENTS, PAGE_BYTES, too_much
from turnlog.agents.documents.model import Document, Unreadable
from turnlog.events.domain.errors import missing_extra

_OLD_OFFICE_FORMAT = b"\xd0\xcf\x11\xe0"
_STYLES = "p[style-name='Title'] => h1:fresh"


def read_word(data: bytes, name: str) -> Document:
    """Tracked changes are read as accepted. Comments, images, and page headers and footers are left out."""
    try:
        import mammoth
    except ImportError as error:
        raise missing_extra("documents", "Reading Word files") from error
    if data.startswith(_OLD_OFFICE_FORMAT):
        raise Unreadable("it is protected by a password, or is a .doc; save it as a .docx without one")
    try:
        _check_unpacked_size(data)
        converted = mammoth.convert_to_html(
            io.BytesIO(data), style_map=_STYLES, include_embedded_style_map=False, convert_image=lambda image: []
        )
    except Unreadable:
        raise
    except Exception as error:  # A damaged file can make the parser raise nearly anything.
        raise Unreadable(f"it is not a readable Word file ({error})") from error
    return read_html(converted.value, name, has_layout_tables=False)


def _check_unpacked_size(data: bytes) -> None:
    """Before any of it is parsed. `zipfile` reads no more of a part than the size that the archive states."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in parts) > PAGE_BYTES:
            raise too_much("unpacked, and without its images, it is", PAGE_BYTES, "")
        tags = 0
        for part in parts:
            with archive.open(part) as stream:
                xml = stream.read(part.file_size)
            tags += xml.count(b"<") - xml.count(b"</")
    if tags > ELEMENTS:
        raise too_much("it is", ELEMENTS, "tags")
