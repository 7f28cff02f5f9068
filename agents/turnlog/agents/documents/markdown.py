"""Markdown and plain text as documents."""

import re
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from turnlog.agents.documents.html import read_html
from turnlog.agents.documents.limits import ELEMENTS, MIB, check_text, too_much
from turnlog.agents.documents.model import Document, Section, Unreadable, parse_readers
from turnlog.agents.documents.outline import Outline, with_single_blank_lines, without_data_urls
from turnlog.events.domain.errors import Misconfigured

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_READERS_LINE = re.compile(r"""^\W*readers["']?\s*[:=]""", re.IGNORECASE | re.MULTILINE)
_HTML_TABLE = re.compile(r"\s*<table\b.*</table>\s*", re.DOTALL | re.IGNORECASE)
_MOST_LINES = 2 * ELEMENTS
_LONGEST_HEADING = 2000
_FRONT_MATTER_CHARACTERS = MIB


def read_text(text: str, name: str) -> Document:
    text = without_data_urls(text)
    check_text(len(text))
    return Document(title=name, sections=(Section(with_single_blank_lines(text)),))


class _Tokens(list[Token]):
    """Stops the parser at the limit. A paragraph is three tokens, and an item of a list five."""

    def append(self, token: Token) -> None:
        if len(self) > 2 * ELEMENTS:
            raise too_much("its paragraphs and list items are", 2 * ELEMENTS // 5, "")
        super().append(token)


def read_markdown(text: str, name: str) -> Document:
    text = without_data_urls(text)
    check_text(len(text))
    if text.count("\n") > _MOST_LINES:
        raise too_much("it is", _MOST_LINES, "lines")
    fields, body = _front_matter(text)
    outline = _outline_of(body)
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


def _outline_of(body: str) -> Outline:
    """The text stays as it was written, but for headings and for tables written in HTML."""
    parser, tokens = MarkdownIt("commonmark"), _Tokens()
    references: dict[str, Any] = {}
    parser.block.parse(body, parser, references, tokens)
    lines, outline, done = body.split("\n"), Outline(), 0
    for token, following in pairwise([*tokens, None]):
        if token is None or token.level or not token.map:
            continue
        is_table = token.type == "html_block" and _HTML_TABLE.fullmatch(token.content)
        if not is_table and token.type != "heading_open":
            continue
        outline.write("\n".join(lines[done : token.map[0]]))
        done = token.map[1]
        if is_table:
            outline.write(f"\n\n{_html_table(token.content)}\n\n")
        elif following and len(following.content) > _LONGEST_HEADING:  # A paragraph with a rule right under it.
            outline.write(f"\n{following.content}\n\n")
        elif following:
            [inline] = parser.parseInline(following.content, references)
            words = "".join(child.content for child in inline.children or () if child.type != "html_inline")
            outline.heading(int(token.tag[1]), words.strip())
    outline.write("\n".join(lines[done:]))
    return outline


def _html_table(markup: str) -> str:
    try:
        return "\n\n".join(section.text for section in read_html(markup, "", has_layout_tables=False).sections)
    except Misconfigured:  # Markdown is read without the `documents` extra too.
        return markup


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    found = _FRONT_MATTER.match(text)
    if found and len(found[1]) > _FRONT_MATTER_CHARACTERS:
        raise too_much("its front matter is", _FRONT_MATTER_CHARACTERS, "")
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
