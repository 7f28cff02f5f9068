"""An answer without a model: the sentences that best fit the question, or a plain "nothing found"."""

import re
from dataclasses import dataclass

from turnlog.agents.contract import Answer
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.words import sentences, stems

NO_SUPPORT = "no_support"
NOTHING_FOUND = "I found nothing in the documents that answers this."

_PASSAGES, _SENTENCES, _LONGEST_SENTENCE = 5, 3, 500
_ENOUGH_COVERAGE, _CLOSE_IN_MEANING, _FAR_IN_MEANING = 0.4, 0.5, 0.2
_BLOCK_END = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*+|#]|\d+[.)])\s)|(?<=\|)\n")
_TABLE = re.compile(r"^ *(\|.*)\n *\|[-:| ]+\n((?: *\|.*\n?)+)", re.MULTILINE)
_CELL_END = re.compile(r"(?<!\\)\|")
_LIST_MARK = re.compile(r"^(?:[-*+>]|#+|\d+[.)])\s+")
_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^()\s]{1,500}\)")
_LIKE_A_CITATION = re.compile(r"\[(\s*\d[\d,\s]*)\]")


@dataclass(frozen=True)
class _Candidate:
    score: float
    source: int
    position: int
    text: str
    words: frozenset[str]


def extractive_answer(question: str, results: Results) -> Answer:
    """Quotes with citations [n] into the answer's sources, which are the hits in order."""
    weights = _weights(question, results)
    quotes = _best_sentences(weights, stems(results.context), results.hits) if is_supported(question, results) else []
    if not quotes:
        flags = (*results.flags, NO_SUPPORT)
        return Answer(text=NOTHING_FOUND, rewritten_query=results.query, timings=results.timings, flags=flags)
    return Answer(
        text=" ".join(f"{quote.text} [{quote.source}]" for quote in quotes),
        sources=results.sources,
        rewritten_query=results.query,
        timings=results.timings,
        flags=results.flags,
    )


def is_supported(question: str, results: Results) -> bool:
    """Whether one of the best passages holds enough of the question's rarer words, or is close to it in meaning."""
    weights = _weights(question, results)
    for hit in results.hits[:_PASSAGES]:
        if hit.similarity is not None and hit.similarity >= _CLOSE_IN_MEANING:
            return True
        if _coverage(weights, stems(f"{hit.title} {hit.text}")) >= _ENOUGH_COVERAGE:
            return True
    return False


def _weights(question: str, results: Results) -> dict[str, float]:
    return results.rarity or dict.fromkeys(stems(question) or stems(results.context), 1.0)


def _coverage(weights: dict[str, float], words: set[str]) -> float:
    return sum(weight for word, weight in weights.items() if word in words) / (sum(weights.values()) or 1.0)


def _rows_with_headings(table: re.Match[str]) -> str:
    """A row says little without its columns' names, and the row of names says nothing."""
    names, *rows = ([cell.strip() for cell in _CELL_END.split(row)] for row in (table[1], *table[2].splitlines()))
    lines = (
        "; ".join(f"{name}: {cell}" if name else cell for name, cell in zip(names, row, strict=False) if cell)
        for row in rows
    )
    return "".join(f"\n\n{line}" for line in lines) + "\n\n"


def _quotable(hit: ScoredPassage) -> list[str]:
    body = hit.text.strip().removeprefix(f"{hit.title}\n") or hit.title
    body = _TABLE.sub(_rows_with_headings, body)
    blocks = [_LIST_MARK.sub("", " ".join(_LINK.sub(r"\1", block).split())) for block in _BLOCK_END.split(body)]
    return [
        # A document's own "[2]" must not pass for a citation.
        _LIKE_A_CITATION.sub(r"(\1)", text if len(text) <= _LONGEST_SENTENCE else f"{text[:_LONGEST_SENTENCE]}…")
        for block in blocks
        for text in sentences(block)
        if any(character.isalnum() for character in text)
    ]


def _best_sentences(weights: dict[str, float], context: set[str], hits: tuple[ScoredPassage, ...]) -> list[_Candidate]:
    candidates = []
    for source, hit in enumerate(hits[:_PASSAGES], 1):
        title = stems(hit.title)
        for position, text in enumerate(_quotable(hit)):
            words = stems(text)
            fit = _coverage(weights, words) + 0.5 * _coverage(weights, words | title)
            fit += 0.2 * len(words & context) / (len(context) or 1) + 0.1 / (1 + position)
            # A heading or a question repeats the words, and tells nothing.
            substance = min(1.0, (1 + len(words - weights.keys())) / 5) * (0.3 if text.endswith("?") else 1.0)
            candidates.append(_Candidate(fit * substance / source**0.4, source, position, text, frozenset(words)))
    chosen: list[_Candidate] = []
    for candidate in sorted(candidates, key=lambda each: -each.score):
        if len(chosen) == _SENTENCES or (chosen and candidate.score < 0.6 * chosen[0].score):
            break
        if all(len(candidate.words & other.words) < 0.8 * len(candidate.words | other.words) for other in chosen):
            chosen.append(candidate)
    order = list(dict.fromkeys(candidate.source for candidate in chosen))
    return sorted(chosen, key=lambda each: (order.index(each.source), each.position))
