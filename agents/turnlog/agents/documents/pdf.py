"""A PDF as a document, with a section for each page. `pdfminer` says which character is drawn where."""

import io
import logging
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

from pdfminer.pdfdevice import PDFTextDevice
from pdfminer.pdfdocument import PDFDocument, PDFPasswordIncorrect
from pdfminer.pdffont import PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.pdfparser import PDFParser
from pdfminer.pdftypes import resolve1
from pdfminer.utils import decode_text

from turnlog.agents.documents.hyphens import rejoined
from turnlog.agents.documents.limits import ELEMENTS, MIB, check_text, too_much
from turnlog.agents.documents.model import Document, Notice, Section, Unreadable
from turnlog.agents.documents.page_layout import Glyph, page_text

_STREAM_BYTES = 64 * MIB
_STREAM_START = re.compile(rb"(?<!end)stream\r?\n")
_IMAGE_OR_ATTACHMENT = re.compile(rb"/Subtype\s*/Image|/EmbeddedFile")


def read_pdf(data: bytes, name: str) -> Iterator[Document | Notice]:
    logging.getLogger("pdfminer").setLevel(logging.ERROR)
    _check_streams(data)
    try:
        pdf = PDFDocument(PDFParser(io.BytesIO(data)), caching=False)
        pages, title = list(_pages(pdf)), _title(pdf)
    except PDFPasswordIncorrect:
        raise Unreadable("it is protected by a password") from None
    except Unreadable:
        raise
    except Exception as error:  # A damaged PDF can make the parser raise nearly anything.
        raise Unreadable(f"it is not a readable PDF ({str(error)[:200] or type(error).__name__})") from error
    blank = [str(number) for number, text in enumerate(pages, 1) if not text.strip()]
    if len(blank) == len(pages):
        raise Unreadable("it holds no text; a scanned PDF needs OCR first")
    sections = (
        Section(text, page=number, spellings=spellings) for number, (text, spellings) in enumerate(rejoined(pages), 1)
    )
    yield Document(title=title.strip() or name, sections=tuple(sections))
    if blank:
        listed = ", ".join(blank[:10]) + ("…" if len(blank) > 10 else "")
        yield Notice(f"no text is on page {listed}; a scanned page needs OCR first")


def _check_streams(data: bytes) -> None:
    """The parser unpacks each stream whole, whatever its size. It never opens an image."""
    view = memoryview(data)
    for found in _STREAM_START.finditer(data):
        described = data[max(0, found.start() - 1000) : found.start()].rpartition(b" obj")[2]
        if _IMAGE_OR_ATTACHMENT.search(described):
            continue
        unpacker, size = zlib.decompressobj(), 0
        for start in range(found.end(), len(data), 4096):
            try:
                size += len(unpacker.decompress(view[start : start + 4096]))
            except zlib.error:  # It is not packed, or not in this way.
                break
            if size > _STREAM_BYTES:
                raise too_much("unpacked, a part of it is", _STREAM_BYTES, "")
            if unpacker.eof:
                break


def _title(pdf: PDFDocument) -> str:
    title = resolve1(pdf.info[0].get("Title")) if pdf.info else None
    return decode_text(title) if isinstance(title, bytes) else ""


def _pages(pdf: PDFDocument) -> Iterator[str]:
    resources, characters = PDFResourceManager(), 0
    for page in PDFPage.create_pages(pdf):
        device = _GlyphCollector(resources)
        PDFPageInterpreter(resources, device).process_page(page)
        text = "\n\n".join(page_text(glyphs) for glyphs in device.by_direction.values())
        characters += len(text)
        check_text(characters)
        # A font's broken character map can give half of a surrogate pair.
        yield text.encode(errors="replace").decode()


class _GlyphCollector(PDFTextDevice):
    """Notes a page's characters, apart for each direction of writing and turned so that it runs to the right."""

    def __init__(self, resources: PDFResourceManager) -> None:
        super().__init__(resources)
        self.by_direction: dict[int, list[Glyph]] = {}
        self._count = 0

    def render_char(
        self, matrix: Any, font: Any, fontsize: float, scaling: float, rise: float, cid: int, *_: Any
    ) -> float:
        self._count += 1
        if self._count > ELEMENTS:
            raise too_much("a page of it is", ELEMENTS, "characters")
        advance: float = font.char_width(cid) * fontsize * scaling
        try:
            text = font.to_unichr(cid)
        except PDFUnicodeNotDefined:
            return advance
        a, b, c, d, x, y = matrix
        degrees = round(math.degrees(math.atan2(b, a)) / 5) * 5 - (90 if font.is_vertical() else 0)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        left = x * cos + y * sin
        glyph = Glyph(
            text=text,
            left=left,
            right=left + abs(advance) * math.hypot(a, b),
            baseline=y * cos - x * sin,
            size=abs(fontsize) * math.hypot(c, d),
        )
        self.by_direction.setdefault(degrees % 360, []).append(glyph)
        return advance
