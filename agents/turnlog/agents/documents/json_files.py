"""JSON Lines and JSON arrays, read one record at a time."""

import json
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import TextIO

from turnlog.agents.documents.limits import MIB, RECORD_CHARACTERS, too_much
from turnlog.agents.documents.model import BadRecord, Document, Layout, Unreadable
from turnlog.agents.documents.records import record_of
from turnlog.events.domain.model import Json

# The end of a line that is over the limit is sought this far. Past that, the file is given up.
_LONGEST_SKIP = 256 * MIB
_SPACE = re.compile(r"[\s\ufeff\x1a]*")

# Python and pandas write NaN for a missing value. OpenSearch would refuse it.
_DECODER = json.JSONDecoder(
    parse_constant=lambda _: None, parse_float=lambda text: float(text) if math.isfinite(float(text)) else text
)


def read_json_lines(text: TextIO, layout: Layout) -> Iterator[Document | BadRecord]:
    for number, line in enumerate(iter(lambda: text.readline(RECORD_CHARACTERS + 1), ""), 1):
        if len(line) > RECORD_CHARACTERS and not line.endswith("\n"):
            if not _skip_rest_of_line(text):
                raise Unreadable(f"{too_much(f'line {number} is', RECORD_CHARACTERS, '')}. No later line was read")
            yield BadRecord(number, str(too_much("it is", RECORD_CHARACTERS, "")))
            continue
        # Files joined with `cat` carry a byte-order mark in the middle.
        if not (line := line.strip().removeprefix("\ufeff").removesuffix("\x1a")):
            continue
        try:
            value = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            yield BadRecord(number, f"it is not valid JSON ({_cause(error)}); one object a line")
        else:
            yield from (record_of(each, number, layout) for each in (value if isinstance(value, list) else [value]))


def _skip_rest_of_line(text: TextIO) -> bool:
    """Whether its end was reached."""
    parts = (text.readline(MIB) for _ in range(_LONGEST_SKIP // MIB))
    return any(not part or part.endswith("\n") for part in parts)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg
    return "it is nested too deeply" if isinstance(error, RecursionError) else "a number has too many digits"


def read_json(text: TextIO, layout: Layout) -> Iterator[Document | BadRecord]:
    """An array, or values one after another. Records are numbered from 1, in place of lines."""
    window, numbers = _Window(text), count(1)
    while window.next_character():
        if not window.take("["):
            yield record_of(window.value(), next(numbers), layout)
            continue
        while not window.take("]"):
            yield record_of(window.value(), next(numbers), layout)
            if not window.take(",") and window.next_character() != "]":
                raise Unreadable(f"it is not valid JSON (a comma or ] is missing in line {window.line()})")


class _Window:
    """The part of a JSON file that is being parsed, which always holds as much as the largest record may be."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._held = ""
        self._at = 0
        self._lines_before = 0
        self._ended = False

    def next_character(self) -> str:
        """The next one that is not space. Empty at the end."""
        while True:
            if not self._ended and len(self._held) - self._at <= RECORD_CHARACTERS:
                more = self._text.read(RECORD_CHARACTERS // 4)
                self._lines_before += self._held.count("\n", 0, self._at)
                self._held, self._at, self._ended = self._held[self._at :] + more, 0, not more
            elif (space := _SPACE.match(self._held, self._at)) and space.end() > self._at:
                self._at = space.end()
            else:
                return self._held[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.next_character() == character
        self._at += found
        return found

    def line(self, at: int | None = None) -> int:
        return self._lines_before + self._held.count("\n", 0, self._at if at is None else at) + 1

    def value(self) -> Json:
        self.next_character()
        try:
            value, end = _DECODER.raw_decode(self._held, self._at)
        except (ValueError, RecursionError) as error:
            stopped = getattr(error, "pos", self._at)
            is_cut_off = _cause(error).startswith("Unterminated") or stopped - self._at >= RECORD_CHARACTERS
            if self._ended or not is_cut_off:
                raise Unreadable(f"it is not valid JSON ({_cause(error)}, in line {self.line(stopped)})") from error
        else:
            if end - self._at <= RECORD_CHARACTERS:
                self._at = end
                parsed: Json = value
                return parsed
        raise too_much(f"the record that starts in line {self.line()} is", RECORD_CHARACTERS, "")
