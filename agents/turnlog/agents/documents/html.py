"""A web page as a document: what a reader sees of it, under its headings."""

import re
from typing import Any

from turnlog.agents.documents.limits import HTML_TAGS, too_much
from turnlog.agents.documents.model import Document, Section, parse_readers
from turnlog.agents.documents.outline import Outline, without_data_urls
from turnlog.agents.documents.tables import Cell, table_text
from turnlog.events.domain.errors import missing_extra

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = ("head", "title", "script", "style", "template", "noscript", "svg", "nav")
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "caption", "dd", "details", "div", "dl", "dt", "figcaption"),
    *("figure", "footer", "form", "header", "hr", "li", "main", "ol", "p", "section", "summary", "table", "ul"),
    *("td", "th", "tr", *_HEADINGS),
}
_END_OF_TABLE = object()


def read_html(markup: bytes | str, name: str, encoding: str = "", *, has_layout_tables: bool = True) -> Document:
    """Bytes are read in the encoding that the page declares, unless one is given."""
    try:
        from bs4 import BeautifulSoup
    except ImportError as error:
        raise missing_extra("documents", "Reading HTML") from error
    if _tags_in(markup) > HTML_TAGS:
        raise too_much("it is", HTML_TAGS, "tags")
    page = BeautifulSoup(markup or "<p>", "html.parser", from_encoding=encoding or None)
    title = " ".join(page.title.get_text().split()) if page.title else ""
    listed = [str(tag.get("content", "")) for tag in page.find_all("meta") if str(tag.get("name")).lower() == "readers"]
    outline = _Walk(has_layout_tables).through(page)
    return Document(
        title=title or outline.first_heading or name,
        sections=tuple(Section(re.sub(r" ?\n ?(?! )", "\n", s.text).strip(), s.headings) for s in outline.finish()),
        readers=(parse_readers(",".join(listed)) or ()) if listed else None,
    )


def _tags_in(markup: bytes | str) -> int:
    if isinstance(markup, str):
        return markup.count("<") - markup.count("</")
    return markup.count(b"<") - markup.count(b"</")


class _Walk:
    """Writes a page's text into an outline. Rows and cells are known by where they start: they need not be closed."""

    def __init__(self, has_layout_tables: bool) -> None:
        self._has_layout_tables = has_layout_tables
        self._outline = Outline()
        self._rows: list[list[Cell]] = []
        self._open_tables = 0
        """The table of data that is being read, and those inside its cells, which count as those cells' text."""
        self._in_head = False

    def through(self, root: Any) -> Outline:
        from bs4.element import NavigableString, Tag

        # A stack, not recursion: unclosed tags nest as deep as the page is long.
        pending: list[Any] = [root]
        while pending:
            node = pending.pop()
            if node is _END_OF_TABLE:
                self._close_table()
            elif type(node) is str:
                self._write(node)
            elif type(node) is NavigableString:
                self._write(re.sub(r"\s+", " ", without_data_urls(node)))
            elif isinstance(node, Tag) and not node.has_attr("hidden") and (node.name not in _UNSEEN or node.body):
                pending += reversed(self._enter(node))
        return self._outline

    def _enter(self, tag: Any) -> list[Any]:
        """What is to be walked in its place."""
        if tag.name in _HEADINGS and not self._open_tables:
            self._outline.heading(int(tag.name[1]), " ".join(tag.get_text().split()))
            return []
        if tag.name == "pre":
            return [f"\n\n{without_data_urls(tag.get_text())}\n\n"]
        if tag.name == "table" and (self._open_tables or self._holds_data(tag)):
            self._open_tables += 1
            return ["\n\n", *tag.contents, _END_OF_TABLE]
        if self._open_tables == 1:
            self._note_place(tag)
        if tag.name in _BLOCKS:
            return ["\n\n", *tag.contents, "\n\n"]
        return ["\n"] if tag.name == "br" else list(tag.contents)

    def _holds_data(self, table: Any) -> bool:
        """Old pages and emails are laid out with tables, which hold whole sections."""
        if not self._has_layout_tables:
            return True
        first = table.find(["th", "table", *_HEADINGS])
        return table.get("role") != "presentation" and (first is None or first.name == "th")

    def _note_place(self, tag: Any) -> None:
        if tag.name in ("thead", "tbody", "tfoot"):
            self._in_head = tag.name == "thead"
        if tag.name == "tr" or (tag.name in ("td", "th") and not self._rows):
            self._rows.append([])
        if tag.name in ("td", "th"):
            # A rowspan of 0 reaches to the end.
            rows, columns = _span(tag, "rowspan") or HTML_TAGS, _span(tag, "colspan") or 1
            self._rows[-1].append(Cell(is_header=self._in_head or tag.name == "th", rows=rows, columns=columns))

    def _write(self, text: str) -> None:
        if self._rows and self._rows[-1]:
            self._rows[-1][-1].parts.append(text)
        else:
            self._outline.write(text)

    def _close_table(self) -> None:
        self._open_tables -= 1
        if not self._open_tables:
            self._outline.write(f"\n\n{table_text(self._rows)}\n\n")
            self._rows, self._in_head = [], False


def _span(cell: Any, attribute: str) -> int:
    digits = re.match(r"\s*([0-9]{1,6})", str(cell.get(attribute, "")))
    return int(digits[1]) if digits else 1
