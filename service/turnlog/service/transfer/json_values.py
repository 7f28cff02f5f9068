"""The values of a JSON or JSON Lines file, one at a time, each with its line. A bad one does not hide the rest."""

import json
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from turnlog.events.domain.model import Json

_BLOCK = 1 << 20
_LARGEST_BLOCK = 4 << 20
MAX_CHARACTERS = 32_000_000
# A parsed item takes up to 200 bytes however short its text is, so items have a limit of their own.
MAX_ITEMS = 1_000_000
# The longest token that a cut can leave unreadable, apart from a string: a pair of escapes, or "-Infinity".
_LONGEST_TOKEN = 16
_BETWEEN = re.compile(r"[\s\ufeff\x1e]*")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_decode = json.JSONDecoder().raw_decode


class Extent(NamedTuple):
    """How much JSON a value is. Its items are counted as its commas and opening brackets."""

    characters: int = 0
    items: int = 0

    def plus(self, other: "Extent") -> "Extent":
        return Extent(self.characters + other.characters, self.items + other.items)

    @property
    def excess(self) -> str:
        """The limit that it passes, in words, or nothing."""
        if self.characters > MAX_CHARACTERS:
            return f"too large: the size limit for one conversation is {MAX_CHARACTERS:,} characters of JSON"
        if self.items > MAX_ITEMS:
            return f"too large: the size limit for one conversation is {MAX_ITEMS:,} JSON items"
        return ""


class Value(NamedTuple):
    line: int
    value: Json = None
    error: str = ""
    array: int = 0
    """Which top-level array it is an item of, from 1."""
    extent: Extent = Extent()


class _Reader:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._indent = 0
        self._passed = 0
        self.line = 1

    def _more(self) -> bool:
        block = self._file.read(max(_BLOCK, min(len(self._text) - self._at, _LARGEST_BLOCK)))
        self._text, self._at = self._text[self._at :] + block, 0
        return bool(block)

    def move(self, count: int) -> None:
        end = self._at + count
        if (newline := self._text.rfind("\n", self._at, end)) >= 0:
            self.line += self._text.count("\n", self._at, end)
            self._indent = end - newline - 1
        else:
            self._indent += count
        self._at = end
        self._passed += count

    def peek(self, skipping: re.Pattern[str]) -> str:
        """The next character that is not skipped, or none at the end."""
        while True:
            skipped = skipping.match(self._text, self._at)
            self.move(len(skipped[0]) if skipped else 0)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def value(self, array: int) -> Value:
        line, began = self.line, self._passed
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                problem = f"it is not valid JSON: {error.msg.removesuffix(' at')}"
                may_be_cut = self._may_be_cut(error)
            except (RecursionError, ValueError):
                problem, may_be_cut = "it is nested too deeply, or holds too long a number", False
            else:
                return self._taken(value, end, array)
            if may_be_cut and (excess := self._extent(len(self._text)).excess):
                problem = f"it is {excess}"
            elif may_be_cut and self._more():
                continue
            has_next = self._skip_to_next()
            if not may_be_cut and (excess := Extent(self._passed - began).excess):
                problem += f", and it is {excess}"
            if array and not has_next:
                problem += "; nothing after it could be read"
            return Value(line, error=problem, array=array)

    def _may_be_cut(self, error: json.JSONDecodeError) -> bool:
        """Whether the fault may be only that the text read so far ends inside the value."""
        is_at_end = len(self._text) - error.pos <= _LONGEST_TOKEN
        return is_at_end or error.msg.startswith("Unterminated string")

    def _extent(self, end: int) -> Extent:
        count, start = self._text.count, self._at
        return Extent(end - start, count(",", start, end) + count("[", start, end) + count("{", start, end))

    def _taken(self, value: Json, end: int, array: int) -> Value:
        line, extent = self.line, self._extent(end)
        self.move(extent.characters)
        if extent.characters > _BLOCK:
            # A large value's text is let go before the value is worked on.
            self._text, self._at = self._text[self._at :], 0
        if extent.excess:
            return Value(line, error=f"it is {extent.excess}", array=array)
        return Value(line, value, "", array, extent)

    def _skip_to_next(self) -> bool:
        """To the next line that opens a value as far in as the bad one did."""
        next_value = re.compile(r"\n[ \t]{0,%d}(?=[{\[])" % min(self._indent, 64))  # noqa: UP031
        while not (found := next_value.search(self._text, self._at)):
            self.move(max(0, len(self._text) - self._at - 70))
            if not self._more():
                self.move(len(self._text) - self._at)
                return False
        self.move(found.end() - self._at)
        return True


def json_values(file: IO[str]) -> Iterator[Value]:
    """A top-level array is not loaded whole: its items are given."""
    reader, arrays = _Reader(file), 0
    while first := reader.peek(_BETWEEN):
        if first != "[":
            yield reader.value(0)
            continue
        arrays += 1
        reader.move(1)
        last = Value(reader.line)
        while (first := reader.peek(_BETWEEN_ITEMS)) not in ("]", ""):
            yield (last := reader.value(arrays))
        if first:
            reader.move(1)
        elif not last.error:
            yield Value(reader.line, error="the file ends inside an array; it was cut short")
