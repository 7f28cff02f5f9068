"""Files that are one document each: Markdown, text, HTML and PDF."""

import io
import logging
import re
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt

from turnlog.agents.documents.model import Document, Section, Unreadable, parse_readers
from turnlog.events.domain.errors import missing_extra

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_READERS_LINE = re.compile(r"""^\W*readers["']?\s*[:=]""", re.IGNORECASE | re.MULTILINE)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = ("head", "title", "script", "style", "template", "noscript", "svg", "nav")
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "caption", "dd", "details", "div", "dl", "dt", "figcaption"),
    *("figure", "footer", "form", "header", "hr", "li", "main", "ol", "p", "section", "summary", "table", "ul"),
}


class _Outline:
    """Gathers text under the headings above it."""

    def __init__(self) -> None:
        self.first_heading = ""
        self._sections: list[Section] = []
        self._path: list[tuple[int, str]] = []
        self._text: list[str] = []

    def heading(self, level: int, text: str) -> None:
        self._close(keep_empty=bool(self._path) and self._path[-1][0] >= level)
        self._path = [*(above for above in self._path if above[0] < level), (level, text)]
        if level == 1 and not self.first_heading:
            self.first_heading = text

    def write(self, text: str) -> None:
        self._text.append(text)

    def finish(self) -> tuple[Section, ...]:
        self._close(keep_empty=bool(self._path))
        return tuple(self._sections)

    def _close(self, keep_empty: bool) -> None:
        """A heading with nothing under it is its own text, so that its words are not lost."""
        text = re.sub(r"\n(?:[ \t]*\n)+", "\n\n", "".join(self._text)).strip("\n").rstrip()
        if text or keep_empty:
            self._sections.append(Section(text or self._path[-1][1], tuple(name for _, name in self._path)))
        self._text = []


def read_text(text: str, name: str) -> Document:
    return Document(title=name, sections=(Section(re.sub(r"\n(?:[ \t]*\n)+", "\n\n", text)),))


def read_markdown(text: str, name: str) -> Document:
    fields, body = _front_matter(text)
    lines, outline, done = body.split("\n"), _Outline(), 0
    tokens = MarkdownIt("commonmark").parse(body)
    for token, inline in pairwise(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            outline.write("\n".join(lines[done : token.map[0]]))
            words = "".join(child.content for child in inline.children or () if child.type != "html_inline")
            outline.heading(int(token.tag[1]), words.strip())
            done = token.map[1]
    outline.write("\n".join(lines[done:]))
    named = {key.lower(): key for key in fields}
    title, readers = (fields.pop(named.get(key, key), None) for key in ("title", "readers"))
    if "readers" in named and not readers:
        readers = []
    return Document(
        title=str(title or outline.first_heading or name),
        sections=outline.finish(),
        readers=parse_readers(readers),
        fields=fields,
    )


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    found = _FRONT_MATTER.match(text)
    try:
        # Every value is read as text: a reader called "no" is not false, and version 1.10 is not 1.1.
        plain = found and not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(found[1]))
        fields = yaml.load(found[1], Loader=yaml.BaseLoader) if found and plain else None
    except yaml.YAMLError:
        fields = None
    if found and isinstance(fields, dict):
        return fields, text[found.end() :]
    head = found[1] if found else text.lstrip().partition("\n\n")[0]
    if text.lstrip().startswith(("---", "+++")) and _READERS_LINE.search(head):
        raise Unreadable("its front matter lists readers, and is not plain YAML between two lines of ---")
    return {}, text


def read_html(data: bytes, name: str, encoding: str = "") -> Document:
    try:
        from bs4 import BeautifulSoup
    except ImportError as error:
        raise missing_extra("documents", "Reading HTML") from error
    page = BeautifulSoup(data or b"<p>", "html.parser", from_encoding=encoding or None)
    title = " ".join(page.title.get_text().split()) if page.title else ""
    listed = [str(tag.get("content", "")) for tag in page.find_all("meta") if str(tag.get("name")).lower() == "readers"]
    outline = _Outline()
    _walk(page, outline)
    return Document(
        title=title or outline.first_heading or name,
        sections=tuple(Section(re.sub(r" ?\n ?(?! )", "\n", s.text).strip(), s.headings) for s in outline.finish()),
        readers=(parse_readers(",".join(listed)) or ()) if listed else None,
    )


def _walk(root: Any, outline: _Outline) -> None:
    from bs4.element import NavigableString, Tag

    # A stack, not recursion: unclosed tags nest as deep as the page is long.
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if type(node) is str:
            outline.write(node)
        elif type(node) is NavigableString:
            outline.write(re.sub(r"\s+", " ", node))
        elif not isinstance(node, Tag) or node.has_attr("hidden") or (node.name in _UNSEEN and not node.body):
            continue
        elif node.name in _HEADINGS:
            outline.heading(int(node.name[1]), " ".join(node.get_text().split()))
        elif node.name == "pre":
            outline.write(f"\n\n{node.get_text()}\n\n")
        else:
            gap = "\n\n" if node.name in _BLOCKS else "\n" if node.name in ("br", "tr") else ""
            # A cell or a row is marked where it starts, since it need not be closed.
            outline.write(" | " if node.name in ("td", "th") else gap)
            pending += [gap if node.name in _BLOCKS else "", *reversed(node.contents)]


def read_pdf(data: bytes, name: str) -> Document:
    try:
        from pypdf import PdfReader
    except ImportError as error:
        raise missing_extra("documents", "Reading PDF") from error
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        reader = PdfReader(io.BytesIO(data))
        locked = reader.is_encrypted and not reader.decrypt("")
        pages = [] if locked else [page.extract_text() for page in reader.pages]
        title = str(reader.metadata.title or "") if not locked and reader.metadata else ""
    except Exception as error:  # A damaged PDF can make the parser raise nearly anything.
        raise Unreadable(f"it is not a readable PDF ({error})") from error
    if locked:
        raise Unreadable("it is protected by a password")
    if not any(text.strip() for text in pages):
        raise Unreadable("it holds no text; a scanned PDF needs OCR first")
    # A font's broken character map can give half of a surrogate pair.
    sections = (Section(text.encode(errors="replace").decode(), page=number) for number, text in enumerate(pages, 1))
    return Document(title=title.strip() or name, sections=tuple(sections))
