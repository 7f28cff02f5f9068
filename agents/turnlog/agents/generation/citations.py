"""Dropping citations of passages that were never retrieved, from text that is still arriving."""

import re

_INSIDE = r"[\d ,;\-–\[\]]"
_TOKEN = re.compile(rf"`+|\n|[ \t]{{0,8}}\[{_INSIDE}{{0,200}}")
_UNFINISHED = re.compile(rf"(`+|[ \t]{{0,8}}\[{_INSIDE}{{0,200}}|[ \t]{{1,8}})\Z")
_RANGE = r"\d+(?: ?[-–] ?\d+)?"
_CITATION = re.compile(rf"([ \t]*)\[ ?({_RANGE}(?: ?[,;] ?{_RANGE})*) ?\](?=(\[)?)")
_YEAR = re.compile(r"(1[5-9]|20)\d\d")


class CitationFilter:
    """Holds back only what may yet become a citation. Code, in backticks, is left alone."""

    def __init__(self, passages: int) -> None:
        self.cited: set[int] = set()
        self.dropped = False
        self._passages = passages
        self._held = ""
        self._open_code = ""

    def feed(self, fragment: str) -> str:
        text = self._held + fragment
        unfinished = _UNFINISHED.search(text)
        end = unfinished.start() if unfinished else len(text)
        self._held = text[end:]
        return _TOKEN.sub(self._token, text[:end])

    def finish(self) -> str:
        text, self._held = self._held, ""
        return _TOKEN.sub(self._token, text)

    def _token(self, found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == "`":
            self._open_code = "" if text == self._open_code else self._open_code or text
        elif text == "\n":
            self._open_code = self._open_code if len(self._open_code) >= 3 else ""
        elif not self._open_code:
            # Until nothing changes, because dropping one citation can close the brackets of another.
            while (checked := _CITATION.sub(self._citation, text)) != text:
                text = checked
        return text

    def _citation(self, found: re.Match[str]) -> str:
        space, listed, another_follows = found.groups()
        if _YEAR.fullmatch(listed):
            return found[0]
        ranges = [[int(end) for end in re.findall(r"\d+", part)] for part in re.findall(_RANGE, listed)]
        kept = [n for ends in ranges for n in range(max(ends[0], 1), min(ends[-1], self._passages) + 1)]
        self.cited.update(kept)
        self.dropped |= any(not 1 <= end <= self._passages for ends in ranges for end in ends)
        if not kept:
            return space if another_follows else ""
        return space + "".join(f"[{n}]" for n in dict.fromkeys(kept))


def without_citations(text: str) -> str:
    citations = CitationFilter(0)
    return citations.feed(text) + citations.finish()
