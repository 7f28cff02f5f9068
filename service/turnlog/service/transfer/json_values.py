"""The values of a JSON or JSON Lines file, one at a time, each with its line. A bad one does not hide the rest."""

import json
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from turnlog.events.domain.model import Json

_BLOCK = 1 << 20
LONGEST_VALUE = 256 << 20
_BETWEEN = re.compile(r"[\s\ufeff\x1e]*")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_decode = json.JSONDecoder().raw_decode


class Value(NamedTuple):
    line: int
    value: Json = None
    error: str = ""
    array: int = 0
    """Which top-level array it is an item of, from 1."""


class _Reader:
    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._indent = 0
        self.line = 1

    def _more(self) -> bool:
        block = self._file.read(max(_BLOCK, len(self._text) - self._at))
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

    def peek(self, skipping: re.Pattern[str]) -> str:
        """The next character that is not skipped, or none at the end."""
        while True:
            skipped = skipping.match(self._text, self._at)
            self.move(len(skipped[0]) if skipped else 0)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def value(self, array: int) -> Value:
        line = self.line
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so a fault before a newline is real, and one after the last may be a cut.
                is_cut = "\n" not in self._text[error.pos :] and len(self._text) - self._at < LONGEST_VALUE
                if is_cut and self._more():
                    continue
                problem = f"it is not valid JSON: {error.msg.removesuffix(' at')}"
            except (RecursionError, ValueError):
                problem = "it is nested too deeply, or holds too long a number"
            else:
                self.move(end - self._at)
                return Value(line, value, array=array)
            if not self._skip_to_next() and array:
                problem += "; nothing after it could be read"
            return Value(line, error=problem, array=array)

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
