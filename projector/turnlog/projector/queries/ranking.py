"""The order in which turns are recalled: by their words, by those said around them, and by their meaning. Pure.

OpenSearch only nominates turns. They are scored here, after those that the reader may not see have been taken out, and
by how rare a word is in this history, where OpenSearch would go by every owner's.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from turnlog.projector.analyzers import FORMS_WEIGHT

# BM25's k1 and b. A field counts a word once, so its length weighs less than is usual.
_SATURATION = 1.2
_LENGTH_EFFECT = 0.5
# A turn's score is multiplied by this for each better one of its conversation, so that one cannot fill the page.
_REPEAT = 0.85


@dataclass(frozen=True)
class Weights:
    """The defaults are those that `./run bench recall` chooses."""

    context: float = 0.6
    """What a word in the next turn is worth, beside one in the turn itself."""
    reach: float = 4
    """The number of events over which that worth falls to about a third."""
    phrase: float = 0.3
    """What it adds that two of the query's words stand together."""
    meaning: float = 0.25
    """The vectors' share of a score."""


@dataclass(frozen=True)
class Candidate:
    """A nominated turn, without its text. The query's words are known by their places in it."""

    interaction_id: str
    conversation_id: str
    owner: str
    number: int
    time: int
    may_have_sources: bool = False
    lengths: Mapping[str, int] = field(default_factory=dict)
    """The characters in its input and its response."""
    matches: frozenset[tuple[str, int]] = frozenset()
    """Pairs of how a word matched, and which. It is found in the `input` or the `response`, as a `loose` form, or in
    a `phrase` with the next word."""
    similarity: float | None = None


@dataclass(frozen=True)
class Candidates:
    """The nominated turns, and the counts that tell how rare each word is."""

    items: Sequence[Candidate]
    turns: int
    turns_with_word: Sequence[int]
    has_far_turns: bool = False
    """Whether there are turns too far in meaning to have been nominated."""


def rank(candidates: Candidates, weights: Weights) -> list[tuple[Candidate, float]]:
    """Best first, with scores from 0 to 1. Of equals, the later comes first, since it may correct the earlier."""
    by_words, by_meaning = _scaled(_word_scores(candidates, weights)), _scaled(_closeness(candidates))
    share = weights.meaning if any(by_words) and any(by_meaning) else float(any(by_meaning))
    scored = [
        (item, (1 - share) * words + share * meaning)
        for item, words, meaning in zip(candidates.items, by_words, by_meaning, strict=True)
        if item.matches or meaning
    ]
    better: Counter[str] = Counter()
    spread = []
    for item, score in _best_first(scored):
        spread.append((item, score * _REPEAT ** better[item.conversation_id]))
        better[item.conversation_id] += 1
    return _best_first(spread)


def _best_first(scored: list[tuple[Candidate, float]]) -> list[tuple[Candidate, float]]:
    return sorted(scored, key=lambda pair: (-pair[1], -pair[0].time, pair[0].conversation_id, -pair[0].number))


def _word_scores(candidates: Candidates, weights: Weights) -> list[float]:
    """BM25, where a turn also holds a part of each word that was said near it."""
    items = candidates.items
    usual_length = fmean([length for item in items for length in item.lengths.values() if length] or [1])
    own = [_frequencies(item, usual_length) for item in items]
    around = _said_around(items, own, weights.reach)
    seen = Counter(word for frequencies in own for word in frequencies)
    rarities = [
        _rarity(max(count, seen[word]), candidates.turns) for word, count in enumerate(candidates.turns_with_word)
    ]
    phrases = Counter(match for item in items for match in item.matches if match[0] == "phrase")
    scores = []
    for item, frequencies, near in zip(items, own, around, strict=True):
        words = sum(
            rarity * _saturated(frequencies.get(word, 0) + weights.context * near.get(word, 0))
            for word, rarity in enumerate(rarities)
        )
        together = sum(_rarity(phrases[match], candidates.turns) for match in sorted(item.matches) if match in phrases)
        scores.append(words + weights.phrase * together)
    return scores


def _frequencies(item: Candidate, usual_length: float) -> dict[int, float]:
    exact: dict[int, float] = defaultdict(float)
    for how, word in item.matches:
        if how in ("input", "response"):
            relative_length = item.lengths.get(how, usual_length) / usual_length
            exact[word] += 1 / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * relative_length)
    return {word: FORMS_WEIGHT for how, word in item.matches if how == "loose"} | exact


def _said_around(items: Sequence[Candidate], own: list[dict[int, float]], reach: float) -> list[dict[int, float]]:
    """For each turn, the words of the others in its conversation, fading with distance. One pass each way."""
    around: list[dict[int, float]] = [defaultdict(float) for _ in items]
    order = sorted(range(len(items)), key=lambda at: (items[at].conversation_id, items[at].number))
    for direction in (order, order[::-1]):
        carried: dict[int, float] = {}
        for last, at in pairwise(direction):
            if items[last].conversation_id != items[at].conversation_id:
                carried = {}
                continue
            fading = math.exp(-abs(items[at].number - items[last].number) / reach)
            carried = {word: fading * (carried.get(word, 0) + own[last].get(word, 0)) for word in carried | own[last]}
            for word, frequency in carried.items():
                around[at][word] += frequency
    return around


def _closeness(candidates: Candidates) -> list[float]:
    """Even unrelated texts are somewhat similar, so it counts from the furthest of those that were nominated."""
    known = [item.similarity for item in candidates.items if item.similarity is not None]
    floor = min(known, default=0.0) if candidates.has_far_turns else 0.0
    return [0.0 if item.similarity is None else max(0.0, item.similarity - floor) for item in candidates.items]


def _rarity(count: int, turns: int) -> float:
    return math.log(1 + (max(turns - count, 0) + 0.5) / (count + 0.5))


def _saturated(frequency: float) -> float:
    return frequency * (_SATURATION + 1) / (frequency + _SATURATION)


def _scaled(scores: list[float]) -> list[float]:
    best = max(scores, default=0.0) or 1.0
    return [score / best for score in scores]
