"""An answer without a model: the sentences that best fit the question, or a plain "nothing found". Pure."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from turnlog.agents.retrieval.hits import Results
from turnlog.agents.retrieval.quotes import quotable
from turnlog.agents.retrieval.relevance import GREATEST_LOGIT
from turnlog.agents.retrieval.tuning import Tuning, by_size
from turnlog.agents.retrieval.words import stems

NO_SUPPORT = "no_support"
NOTHING_FOUND = "I found nothing in the documents that answers this."

_PASSAGES, _QUOTES = 5, 3
_MOST_EMBEDDED, _CHARACTERS_EMBEDDED = 24, 1600
_SHARE_OF_THE_BEST = 0.7
# Shares of the question's words, the rarer counting more, that a passage must hold to be quoted for them alone.
_ENOUGH_WORDS, _ENOUGH_AGAINST_MEANING = 0.4, 0.9
_WORDS_IN_SUPPORT = 0.15
_LEAST_SUPPORT_IF_SMALL = 0.33
# No bar at all: a small index seldom has the asker's own words, and the cross-encoder undervalues a paraphrase.
_LEAST_RELEVANCE_IF_SMALL = -GREATEST_LOGIT
_REFERS_BACK = re.compile(r"(?:It|Its|They|Their|He|His|She|Her|These|Those|Otherwise|After that)\b")
_ROW = re.compile(r"(?P<column>[^:;]+): [^;]+; [^:;]+: ")

Closeness = Mapping[str, float]
"""The cosine between the question and each sentence for which it is known."""


@dataclass(frozen=True, kw_only=True)
class Sentence:
    """A sentence that might be quoted, with what its words say for it."""

    text: str
    words: frozenset[str]
    asked: frozenset[str]
    """Those of its words that the question has."""
    source: int
    """The number of its passage, from 1."""
    position: int
    fit: float
    """How well it and its title hold the question's words."""
    substance: float
    """Low for a heading or a question, which repeats the words and tells nothing."""


def candidates(question: str, results: Results) -> list[Sentence]:
    """The sentences of the best passages, the most promising first."""
    weights, context = _weights(question, results), stems(results.context, results.language)
    found = []
    for source, hit in enumerate(results.hits[:_PASSAGES], 1):
        title = stems(hit.title, results.language)
        for position, text in enumerate(quotable(hit)):
            words = stems(text, results.language)
            fit = _coverage(weights, words) + 0.5 * _coverage(weights, words | title)
            fit += 0.3 * len((words | title) & context) / (len(context) or 1) + 0.1 / (1 + position)
            substance = _substance(text, len(words - weights.keys()))
            found.append(
                Sentence(
                    text=text,
                    words=frozenset(words),
                    asked=frozenset(words & weights.keys()),
                    source=source,
                    position=position,
                    fit=fit,
                    substance=substance,
                )
            )
    return sorted(found, key=lambda each: -(1 + each.fit) * each.substance / each.source**0.4)


def worth_embedding(sentences: Sequence[Sentence]) -> list[str]:
    """The first candidates, bounded in number and in length, since embedding takes much of a question's time."""
    texts = list(dict.fromkeys(sentence.text for sentence in sentences))[:_MOST_EMBEDDED]
    lengths = accumulate(map(len, texts))
    return [text for text, so_far in zip(texts, lengths, strict=True) if so_far <= _CHARACTERS_EMBEDDED]


def support(question: str, results: Results, closeness: Closeness) -> float | None:
    """How near the best passage and the best sentence come to the question. None if only words can tell."""
    passages = [hit.similarity for hit in results.hits[:_PASSAGES] if hit.similarity is not None]
    best = [max(cosines) for cosines in (passages, list(closeness.values())) if cosines]
    return sum(best) / len(best) + _WORDS_IN_SUPPORT * words_held(question, results) if best else None


def is_supported(question: str, results: Results, closeness: Closeness, tuning: Tuning) -> bool:
    found = support(question, results, closeness)
    if found is None:
        return words_held(question, results) >= _ENOUGH_WORDS
    needed = by_size(results.searched, _LEAST_SUPPORT_IF_SMALL, tuning.least_support)
    if results.relevance is not None:
        if results.relevance < by_size(results.searched, _LEAST_RELEVANCE_IF_SMALL, tuning.least_relevance):
            return False
        # Asked for a blue tent where no passage names a tent, the cross-encoder is content with a blue kettle.
        if all(rarity < 1 for rarity in results.rarity.values()):
            needed = _LEAST_SUPPORT_IF_SMALL
    # A product's code or a rare name means little to an embedder.
    return found >= needed or words_held(question, results) >= _ENOUGH_AGAINST_MEANING


def words_held(question: str, results: Results) -> float:
    """The greatest share of the question's words that one of the best passages holds."""
    weights = _weights(question, results)
    held = (stems(f"{hit.title} {hit.full_text}", results.language) for hit in results.hits[:_PASSAGES])
    return max((_coverage(weights, words) for words in held), default=0)


def best_sentences(
    sentences: Sequence[Sentence], results: Results, closeness: Closeness, tuning: Tuning
) -> list[Sentence]:
    """The best few that differ from one another: the best passage's first, and each passage's in its own order."""

    def score(sentence: Sentence) -> float:
        own = closeness.get(sentence.text, 0.0)
        # A short sentence takes much of its meaning from the passage around it.
        around = results.hits[sentence.source - 1].similarity
        meaning = max(0.0, own + (own if around is None else around))
        worth = (sentence.fit + tuning.meaning_weight * meaning) * sentence.substance
        return worth / math.pow(sentence.source, tuning.rank_penalty)

    chosen: list[Sentence] = []
    for sentence in sorted(sentences, key=score, reverse=True):
        if len(chosen) == _QUOTES or (chosen and score(sentence) < _SHARE_OF_THE_BEST * score(chosen[0])):
            break
        if all(_differ(sentence, other) for other in chosen):
            chosen.append(sentence)
    chosen = [each for each in chosen if not any(_are_rows(each, o) and each.asked < o.asked for o in chosen)]
    # "It costs 12 euros." says nothing without the sentence before it.
    needed = {(each.source, each.position - 1) for each in chosen if _REFERS_BACK.match(each.text)}
    chosen += [each for each in sentences if (each.source, each.position) in needed and each not in chosen]
    order = list(dict.fromkeys(sentence.source for sentence in chosen))
    return sorted(chosen, key=lambda each: (order.index(each.source), each.position))


def cited(sentences: Sequence[Sentence]) -> str:
    return " ".join(f"{sentence.text} [{sentence.source}]" for sentence in sentences)


def _differ(one: Sentence, other: Sentence) -> bool:
    return len(one.words & other.words) < (1.0 if _are_rows(one, other) else 0.8) * len(one.words | other.words)


def _are_rows(one: Sentence, other: Sentence) -> bool:
    """Of one table. Rows all mean much the same, so only the question's words tell its row from the next product's."""
    first, second = _ROW.match(one.text), _ROW.match(other.text)
    return bool(first and second and first["column"] == second["column"])


def _substance(text: str, new_words: int) -> float:
    if text.endswith(("?", "？", "؟")):
        return 0.3
    is_statement = text.endswith((".", "。", "।")) and new_words >= 2
    return 1.0 if is_statement else min(1.0, (1 + new_words) / 5)


def _weights(question: str, results: Results) -> dict[str, float]:
    return results.rarity or dict.fromkeys(
        stems(question, results.language) or stems(results.context, results.language), 1.0
    )


def _coverage(weights: dict[str, float], words: set[str]) -> float:
    return sum(weight for word, weight in weights.items() if word in words) / (sum(weights.values()) or 1.0)
