"""The characters drawn on a page, as text in the order in which people read it: column by column. Pure.

Distances are in ems, the size of the type.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from turnlog.agents.documents.tables import Cell, table_text

_WORD_GAP, _SPAN_GAP, _SAME_LINE, _BAND_GAP = 0.15, 0.8, 0.45, 3.5
_GUTTERS_TRIED, _DEEPEST = 6, 4

_RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LEFT_TO_RIGHT_RUN = re.compile(r"[0-9A-Za-zÀ-ɏ٠-٩۰-۹](?:[0-9A-Za-zÀ-ɏ٠-٩۰-۹.,:/@_-]*[0-9A-Za-zÀ-ɏ٠-٩۰-۹])?")
_LATIN_PHRASE = re.compile(f"{_LEFT_TO_RIGHT_RUN.pattern}(?:(?<=[A-Za-z]) (?=[A-Za-z]){_LEFT_TO_RIGHT_RUN.pattern})*")
# Ligatures, the joined shapes of Arabic letters, and the radicals that some fonts give for Chinese characters.
_SHAPES = re.compile("[\ufb00-\ufdff\ufe70-\ufefc\u2e80-\u2fdf]+")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uff60]")
_LIST_MARK = re.compile(r"\W|\(?\w{1,2}[.)]|[\d.]+\.\d*")


class Glyph(NamedTuple):
    """One character where it is drawn. Baselines rise towards the top of the page."""

    text: str
    left: float
    right: float
    baseline: float
    size: float


@dataclass(slots=True)
class _Span:
    """Characters on one baseline with no wide gap between them, from left to right."""

    drawn: str
    left: float
    right: float
    baseline: float
    size: float

    def add(self, text: str, left: float, right: float, spaced: bool = False) -> None:
        self.drawn += f" {text}" if spaced or left - self.right > _WORD_GAP * self.size else text
        self.right = max(self.right, right)


_Line = list[_Span]


def page_text(glyphs: list[Glyph]) -> str:
    blocks = list(_blocks(_lines(_spans(glyphs)), _DEEPEST))
    text = ""
    for block in map(_block_text, filter(None, blocks)):
        # A sentence may run on from the foot of one column to the head of the next.
        text += ("\n" if block[:1].islower() else "\n\n") + block
    text = _SHAPES.sub(lambda shapes: unicodedata.normalize("NFKC", shapes[0]), text.strip())
    return re.sub(f"(?<={_UNSPACED.pattern})\n(?={_UNSPACED.pattern})", "", text)


def _spans(glyphs: list[Glyph]) -> list[_Span]:
    spans: list[_Span] = []
    previous, spaced = None, False
    for glyph in glyphs:
        if not glyph.text.strip():
            spaced = True
            continue
        # The line is reversed later, which must leave the letters of one ligature in their order.
        text = glyph.text[::-1] if _RIGHT_TO_LEFT.match(glyph.text) else glyph.text
        follows = (
            previous is not None
            and abs(glyph.baseline - previous.baseline) <= _SAME_LINE * previous.size
            and previous.left - _WORD_GAP * glyph.size <= glyph.left <= previous.right + _SPAN_GAP * glyph.size
        )
        if follows:
            spans[-1].add(text, glyph.left, glyph.right, spaced)
        else:
            spans.append(_Span(text, glyph.left, glyph.right, glyph.baseline, glyph.size))
        previous, spaced = glyph, False
    return spans


def _lines(spans: list[_Span]) -> list[_Line]:
    """From the top of the page, each across all columns."""
    rows: list[_Line] = []
    for span in sorted(spans, key=lambda each: -each.baseline):
        if rows and rows[-1][0].baseline - span.baseline <= _SAME_LINE * min(span.size, rows[-1][0].size):
            rows[-1].append(span)
        else:
            rows.append([span])
    lines = []
    for row in rows:
        line: _Line = []
        for span in sorted(row, key=lambda each: each.left):
            if line and span.left - line[-1].right <= _SPAN_GAP * span.size:
                overlaps = span.left < line[-1].right - span.size
                line[-1].add(span.drawn, span.left, span.right, spaced=overlaps)
            else:
                line.append(span)
        lines.append(line)
    return lines


def _blocks(lines: list[_Line], depth: int) -> Iterator[list[_Line]]:
    """Runs of lines to be read from top to bottom. A gutter is sought where many spans start."""
    starts = Counter(round(span.left) for line in lines for span in line)
    for start, _ in starts.most_common(_GUTTERS_TRIED if depth else 0):
        bands = [(band, _columns(band, start - 2)) for band in _bands(lines, start - 2)]
        if not any(columns for _, columns in bands):
            continue
        for has_columns, neighbours in groupby(bands, key=lambda each: bool(each[1])):
            if has_columns:
                parts = [column for _, columns in neighbours for column in columns]
            else:
                parts = [[line for band, _ in neighbours for line in band]]
            for part in parts:
                yield from _blocks(part, depth - 1)
        return
    yield lines


def _bands(lines: list[_Line], gutter: float) -> Iterator[list[_Line]]:
    """The lines in runs that end at wide spaces. A line that crosses the gutter is a run by itself."""
    band: list[_Line] = []
    for line in lines:
        crosses = any(span.left < gutter < span.right for span in line)
        if band and (crosses or band[-1][0].baseline - line[0].baseline > _BAND_GAP * line[0].size):
            yield band
            band = []
        if crosses:
            yield [line]
        else:
            band.append(line)
    if band:
        yield band


def _columns(band: list[_Line], gutter: float) -> list[list[_Line]]:
    """The two sides of the gutter, if both are prose. The sides of a table belong together, row by row."""
    left = [spans for line in band if (spans := [span for span in line if span.left < gutter])]
    right = [spans for line in band if (spans := [span for span in line if span.left >= gutter])]
    if not (_is_prose([line[-1] for line in left]) and _is_prose([line[0] for line in right])):
        return []
    return [right, left] if _is_right_to_left(right[0][0].drawn) else [left, right]


def _is_prose(spans: list[_Span]) -> bool:
    """Long lines, or shorter ones that go on in the middle of a sentence."""
    if len(spans) < 2:
        return False
    words = median(len(span.drawn.split()) + len(_UNSPACED.findall(span.drawn)) / 2 for span in spans)
    going_on = sum(span.drawn[0].isalpha() and not span.drawn[0].isupper() for span in spans)
    return words >= 5 or (words >= 2.5 and going_on * 4 >= len(spans))


def _block_text(lines: list[_Line]) -> str:
    steps = [above[0].baseline - below[0].baseline for above, below in pairwise(lines)]
    usual = sorted(steps)[len(steps) // 4] if steps else 0.0
    parts: list[str] = []
    previous: _Span | None = None
    for run in _aligned_runs(lines):
        if len(run) >= 3:
            rows = [[Cell([text]) for text in _read(line)] for line in run]
            parts.append(f"\n\n{table_text(rows)}\n")
            previous = None
            continue
        for line in run:
            first = line[0]
            goes_on = previous and previous.baseline - first.baseline <= 1.35 * usual
            same_type = previous and abs(previous.size - first.size) <= 0.15 * first.size
            parts.append(("\n" if goes_on and same_type else "\n\n") + " ".join(_read(line)))
            previous = first
    return re.sub(r"\n{3,}", "\n\n", "".join(parts)).strip("\n")


def _aligned_runs(lines: list[_Line]) -> Iterator[list[_Line]]:
    """Lines whose spans stand under one another, as a table's do. Any other line is a run by itself."""
    run: list[_Line] = []
    for line in lines:
        above = run[-1] if run else []
        aligned = (
            len(line) == len(above) > 1
            and not (len(line) == 2 and _LIST_MARK.fullmatch(line[0].drawn))
            and all(a.left < b.right and b.left < a.right for a, b in zip(above, line, strict=True))
        )
        if run and not aligned:
            yield run
            run = []
        run.append(line)
    yield run


def _is_right_to_left(drawn: str) -> bool:
    return len(_RIGHT_TO_LEFT.findall(drawn)) * 2 > sum(map(str.isalpha, drawn))


def _read(line: _Line) -> list[str]:
    """Each span's characters in the order of reading. Numbers and Latin words run left to right in any script."""
    if _is_right_to_left("".join(span.drawn for span in line)):
        return [_LATIN_PHRASE.sub(_reversed, span.drawn[::-1]) for span in reversed(line)]
    phrase = f"{_RIGHT_TO_LEFT.pattern}+(?: {_RIGHT_TO_LEFT.pattern}+)*"
    return [re.sub(phrase, _reversed, span.drawn) for span in line]


def _reversed(found: re.Match[str]) -> str:
    return found[0][::-1]
