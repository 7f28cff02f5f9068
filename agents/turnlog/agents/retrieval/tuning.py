"""The weights and thresholds of search without a language model."""

import math
from dataclasses import dataclass

_SMALL_INDEX, _LARGE_INDEX = 100, 10_000


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The numbers that `bench/retrieval` chooses among. They are not settings: an install uses these defaults."""

    earlier_weight: float = 0.25
    """The weight of the question before this one, where this one has 1."""
    subject_weight: float = 0.3
    """What is added to the weight of the earlier question that names the subject, in a large index."""
    vector_share: float = 0.6
    """The vectors' part of a fused score. Keywords have the rest."""
    cross_encoder_share: float = 0.6
    """The built-in cross-encoder's part of a passage's score. The fused score has the rest."""
    meaning_weight: float = 4.0
    """What closeness in meaning counts for in choosing a sentence, where holding all the question's words is 1.5."""
    rank_penalty: float = 0.2
    """A sentence's score is divided by its passage's rank to this power."""
    least_support: float = 0.59
    """Below this `support` in a large index, the answer is that nothing was found."""
    least_relevance: float = -3.56
    """The same for the cross-encoder's `relevance`. Above it, less support will do if the index has all the words."""


def by_size(passages: int, if_small: float, if_large: float) -> float:
    """Moves from the one to the other as an index grows, since ever more passages come close by chance."""
    size = min(max(passages, _SMALL_INDEX), _LARGE_INDEX)
    largeness = math.log(size / _SMALL_INDEX) / math.log(_LARGE_INDEX / _SMALL_INDEX)
    return if_small + largeness * (if_large - if_small)
