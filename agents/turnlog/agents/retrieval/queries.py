"""The requests that a search sends to OpenSearch."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from turnlog.agents.retrieval.indices import OTHER_TEXT, OpenIndex
from turnlog.agents.retrieval.languages import ENGLISH, function_words, language_of
from turnlog.agents.retrieval.weighted_query import WeightedQuery
from turnlog.agents.retrieval.words import content_words, keywords, most_terms, stem
from turnlog.events.domain.errors import Refused
from turnlog.projector.analyzers import FORMS, FORMS_WEIGHT

Query = dict[str, Any]

# OpenSearch allows 1,024 clauses by default, and each word is one for each field.
_MOST_CLAUSES = 600
_MOST_COUNTED_WORDS = 24
_SIDE_FIELD_WEIGHT = 0.3


def _word_fields(index: OpenIndex) -> dict[str, float]:
    """Each with its weight."""
    side = [path for path in (index.config.title_field, OTHER_TEXT) if path in index.fields]
    return dict.fromkeys(side, _SIDE_FIELD_WEIGHT) | dict.fromkeys(index.config.text_fields, 1.0)


def _forms_fields(index: OpenIndex) -> dict[str, float]:
    """The subfields of looser terms, which only an index made by `ingest` has."""
    forms = {f"{path}.{FORMS}": weight * FORMS_WEIGHT for path, weight in _word_fields(index).items()}
    return {path: weight for path, weight in forms.items() if index.mark is not None and path in index.fields}


def _matching(index: OpenIndex, text: str, weight: float = 1.0, language: str = "") -> Query:
    options = {"query": text, "type": "most_fields", "lenient": True}
    matches = [
        {"multi_match": {**options, "fields": [f"{path}^{each:g}" for path, each in fields.items()]}}
        for fields in (_word_fields(index), _forms_fields(index))
        if fields
    ]
    # Added to English scores, loose matches are noise. Unless the text is known to be in another language, they
    # count only for a passage that its words match worse.
    share_of_the_lesser = 0.0 if language in ("", ENGLISH) else 1.0
    return {"dis_max": {"queries": matches, "tie_breaker": share_of_the_lesser, "boost": weight}}


def keyword_query(index: OpenIndex, weighted: WeightedQuery, allowed: Query) -> Query:
    room = _MOST_CLAUSES // (len(_word_fields(index)) + len(_forms_fields(index)))
    clauses = []
    for text, weight in weighted.texts:
        # A question of function words alone, such as "The Who", is searched as it is unless earlier turns help.
        words = []
        for word in keywords(text) or (text.split() if len(weighted.texts) == 1 else []):
            # Text without spaces is one long word, so the last that fits is cut rather than dropped.
            words.append(word if most_terms(word) <= room else word[:room])
            room -= most_terms(words[-1])
            if room <= 0:
                break
        if words:
            clauses.append(_matching(index, " ".join(words), weight, language_of(text) or index.language))
        if room <= 0:
            break
    return {"bool": {"should": clauses or [{"match_none": {}}], "minimum_should_match": 1, "filter": allowed}}


def vector_query(index: OpenIndex, vector: Sequence[float], k: int, allowed: Query) -> Query:
    """The filter goes inside, so that the k nearest are k that the caller may read."""
    path = index.config.vector_field
    spec = index.fields.get(path, {})
    if spec.get("type") != "knn_vector":
        raise Refused("invalid_vector", f"the index {index.name} has no vectors")
    if len(vector) != spec.get("dimension", len(vector)):
        raise Refused(
            "invalid_vector", f"the vectors of {index.name} have {spec['dimension']} numbers, not {len(vector)}"
        )
    if not all(isinstance(value, int | float) and abs(value) < 1e30 for value in vector) or not any(vector):
        raise Refused("invalid_vector", "a query vector holds finite numbers, not all zero")
    nearest = {"vector": list(vector), "k": k}
    if spec.get("method", {}).get("engine") == "nmslib":  # It can filter only afterwards.
        return {"bool": {"must": {"knn": {path: nearest}}, "filter": allowed}}
    return {"knn": {path: {**nearest, "filter": allowed}}}


def cosine(index: OpenIndex, score: float) -> float | None:
    """Known only for an index made by `ingest`, whose scores are (1 + cosine) / 2."""
    return 2 * score - 1 if index.mark is not None else None


def counting_request(index: OpenIndex, question: str, readable: Query) -> Query:
    """Counts the readable passages, and those that hold each word of the question."""
    words = Counter(content_words(question, language_of(question))).most_common(_MOST_COUNTED_WORDS)
    counts = {word: _matching(index, word) for word, _ in words}
    counts[""] = {"match_all": {}}
    return {"size": 0, "query": readable, "aggs": {"words": {"filters": {"filters": counts}}}}


def passages_counted(reply: Query) -> int:
    return int(reply["aggregations"]["words"]["buckets"][""]["doc_count"])


def rarity(reply: Query, language: str) -> dict[str, float]:
    counts = {key: bucket["doc_count"] for key, bucket in reply["aggregations"]["words"]["buckets"].items()}
    total = counts.pop("") + 1
    return {
        stem(word, language): math.log((total + 1) / (count + 1)) / math.log(total + 1)
        for word, count in counts.items()
        if word not in function_words(language)
    }
