"""A document's text, gathered into sections under its headings."""

import re

from turnlog.agents.documents.limits import check_text
from turnlog.agents.documents.model import Section

_BLANK_LINES = re.compile(r"\n(?:[ \t]*+\n)++")
# An image or a font written into the text, as editors paste them. It may be wrapped over lines of equal length.
_DATA_URL = re.compile(
    r"data:[\w.+-]{0,60}/[\w.+-]{1,90}(?:;[\w=.+-]{1,40}){0,4}"
    r"(?:;base64,[\w+/=%-]++(?:\s++[A-Za-z0-9+/=]{40,}+)*+(?:\n[A-Za-z0-9+/=]++(?=\)))?|,[^\s)\"]{200,}+)",
    re.ASCII,
)


def without_data_urls(text: str) -> str:
    return _DATA_URL.sub("data:", text)


def with_single_blank_lines(text: str) -> str:
    return _BLANK_LINES.sub("\n\n", text)


class Outline:
    """Gathers text under the headings above it."""

    def __init__(self) -> None:
        self.first_heading = ""
        self._sections: list[Section] = []
        self._path: list[tuple[int, str]] = []
        self._text: list[str] = []
        self._characters = 0

    def heading(self, level: int, text: str) -> None:
        self._close(keep_empty=bool(self._path) and self._path[-1][0] >= level)
        self._path = [*(above for above in self._path if above[0] < level), (level, text)]
        if level == 1 and not self.first_heading:
            self.first_heading = text

    def write(self, text: str) -> None:
        self._characters += len(text)
        check_text(self._characters)
        self._text.append(text)

    def finish(self) -> tuple[Section, ...]:
        self._close(keep_empty=bool(self._path))
        return tuple(self._sections)

    def _close(self, keep_empty: bool) -> None:
        """A heading with nothing under it is its own text, so that its words are not lost."""
        text = with_single_blank_lines("".join(self._text)).strip("\n").rstrip()
        if text or keep_empty:
            self._sections.append(Section(text or self._path[-1][1], tuple(name for _, name in self._path)))
        self._text = []
