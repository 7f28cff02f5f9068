"""Finding the citations in text that is still arriving, and dropping those of passages that were never retrieved.

Brackets also hold ranges, lists and indices, and to delete one of those would change what the answer says.
So numbers are removed only where nothing but a citation could stand. Where it is unclear, they stay.
"""

import re
from enum import Enum, auto

_SPACES = r"[ \t]{0,8}"
_RANGE = r"\d{1,12}(?: ?[-–] ?\d{1,12})?"
_NUMBERS = rf"{_RANGE}(?: ?[,;，、] ?{_RANGE}){{0,20}}"
_BRACKET = (
    rf"(?P<space>{_SPACES})[\[【［] ?(?P<label>(?i:source|passage|doc|document) ?)?"
    rf"(?P<numbers>{_NUMBERS})(?P<note>(?::\d{{1,3}})?†[^\[\]【】\n]{{0,120}})? ?[\]】］]"
)
_TOKEN = re.compile(rf"`+|~{{3,}}|\n|{_BRACKET}")
# The end of the text so far, if more could make a token of it or change a token's meaning.
_UNFINISHED = re.compile(rf"(?:`+|~+|{_SPACES}(?:[\[【［][^\[\]【】［］`\n]{{0,200}}(?:[\]】］]{_SPACES})?)?)\Z")
_LOOK_BACK, _LINE_START = 24, 200
# Indented, and with an operator or a call, which the text of a list's item has not.
_CODE_LINE = re.compile(r"(?: {4}|\t)\s*+(?![-*+] |\d+[.)] ).*(?:=|\w\()")

_STOPS = ".!?…。！？।"
_CLAUSE_END = re.compile(r"[ \t]*(?:\Z|[\r\n\[【［.,;!?)…。，；！？）।])")
_NEW_SENTENCE = re.compile(r"[ \t]+[A-ZÀ-ÞА-Я]|[ \t]*[\u3040-\u9fff\uac00-\ud7af]")
_SUBSCRIPTED = re.compile(r"(?:[^\W\u3040-\u9fff\uac00-\ud7af]|[\])>])\Z")
_END_OF_A_PHRASE = re.compile(r"""[\w\u0900-\u0dff%)\]"'’”»*`°€$£]\Z""")
# After one of these the sentence still needs the bracket, as in "the default is [5]."
_LEAD_IN = re.compile(
    r"""(?:\b(?:is|are|was|were|be|becomes?|equals?|returns?|gives?|yields?|prints?|outputs?|gets?|holds?|contains?
        |in|of|to|at|as|by|on|from|with|within|between|like|than|and|or|not|the|a|an|press|type|enter|use|pass|choose
        |select|range|interval|list|array|vector|shape|size|index|value|result|default|key|option|button|e\.g\.|i\.e\.
        |ist|sind|lautet|beträgt|ergibt|liste|est|sont|vaut|es|son|vale|lista|é|è|en|de|равен|равно|список|массив)|[是为為はが])\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_MOST_PASSAGES = 100


class _Place(Enum):
    """What a bracket's surroundings say about it."""

    CITATION = auto()  # after a full stop or another citation, or marked as one
    CLAUSE_END = auto()  # where a lone number is a citation, but a list may be a value
    UNCLEAR = auto()
    NEEDED = auto()  # the sentence or the expression would be broken without it


class CitationFilter:
    """Passes a streamed answer on without its false citations, and notes the true ones in `cited`.

    It holds back only what may yet become a citation. Code is left alone.
    """

    def __init__(self, passages: int, *, keep: bool = True) -> None:
        self.cited: set[int] = set()
        self.dropped = False
        self._passages = passages
        self._keep = keep
        self._held = ""
        self._before = ""
        self._line = ""
        """The start of the present line."""
        self._after_a_citation = False
        self._open_code = ""

    def feed(self, fragment: str) -> str:
        text = self._held + fragment
        unfinished = _UNFINISHED.search(text)
        assert unfinished  # It matches the empty end too.
        self._held = unfinished[0]
        return self._filtered(text, unfinished.start())

    def finish(self) -> str:
        text, self._held = self._held, ""
        return self._filtered(text, len(text))

    def _filtered(self, text: str, end: int) -> str:
        """The text up to `end`. What comes after it is only looked at."""
        parts, position = [], 0
        for token in _TOKEN.finditer(text, 0, end):
            parts.append(self._plain(text[position : token.start()]))
            position = token.end()
            if token["numbers"] and not self._open_code and not _CODE_LINE.match(self._line + token["space"]):
                parts.append(self._bracket(token, text[position : position + _LOOK_BACK]))
            else:
                self._follow_code(token[0])
                parts.append(self._plain(token[0]))
        return "".join(parts) + self._plain(text[position:end])

    def _plain(self, text: str) -> str:
        if text:
            self._before = (self._before + text)[-_LOOK_BACK:]
            self._line = (self._line + text).rpartition("\n")[2][:_LINE_START]
            self._after_a_citation = False
        return text

    def _follow_code(self, token: str) -> None:
        if token[0] == "`" or (token[0] == "~" and not self._line.strip()):
            self._open_code = "" if token == self._open_code else self._open_code or token
        elif token == "\n" and len(self._open_code) < 3:
            self._open_code = ""

    def _bracket(self, token: re.Match[str], after: str) -> str:
        ranges = [[int(end) for end in re.findall(r"\d+", part)] for part in re.findall(_RANGE, token["numbers"])]
        written = [end for ends in ranges for end in ends]
        true = [n for ends in ranges for n in range(max(ends[0], 1), min(ends[-1], self._passages) + 1)]
        if (token["note"] or "").startswith(":"):
            true = []  # "4:0†source" numbers another product's messages and results, not our passages.
        all_true = bool(true) and all(1 <= number <= self._passages for number in written)
        is_alone = len(written) == 1
        could_cite = all(1 <= number <= _MOST_PASSAGES for number in written) and (is_alone or bool(true))
        place = self._place(token, after)

        is_marked = bool(token["label"] or token["note"])
        if is_marked or (could_cite and (place is _Place.CITATION or (place is _Place.CLAUSE_END and is_alone))):
            return self._citation(token["space"], true, all_true, after)
        if all_true and (is_alone or place is not _Place.NEEDED):
            self.cited.update(true)
            if place is not _Place.NEEDED and (is_alone or not self._keep):
                return self._citation(token["space"], true, all_true, after)
        return self._plain(token[0])

    def _place(self, token: re.Match[str], after: str) -> _Place:
        before, ends_clause = self._before, bool(_CLAUSE_END.match(after))
        if self._after_a_citation:
            return _Place.CITATION if ends_clause or not token["space"] else _Place.UNCLEAR
        if _LEAD_IN.search(before) or (not token["space"] and _SUBSCRIPTED.search(before)):
            return _Place.NEEDED
        if before.endswith(tuple(_STOPS)):
            is_list_item = bool(re.search(r"(?:\A|\n)\s*\d{1,2}\.\Z", before))
            if is_list_item:
                return _Place.NEEDED
            return _Place.CITATION if ends_clause or _NEW_SENTENCE.match(after) else _Place.UNCLEAR
        if not _END_OF_A_PHRASE.search(before):
            return _Place.NEEDED
        return _Place.CLAUSE_END if ends_clause else _Place.UNCLEAR

    def _citation(self, space: str, true: list[int], all_true: bool, after: str) -> str:
        self.cited.update(true)
        self.dropped |= not all_true
        self._after_a_citation = True
        if true and self._keep:
            return space + "".join(f"[{number}]" for number in dict.fromkeys(true))
        return space if self._keep and after.startswith(("[", "【", "［")) else ""


def without_citations(text: str, passages: int) -> str:
    citations = CitationFilter(passages, keep=False)
    return citations.feed(text) + citations.finish()
