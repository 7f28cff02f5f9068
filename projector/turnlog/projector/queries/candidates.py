"""The searches that nominate turns for recall and find their neighbours, and what their replies say. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from turnlog.events.domain.names import interaction_id
from turnlog.projector.analyzers import FORMS, FORMS_WEIGHT
from turnlog.projector.projections.mappings import HAS_SOURCES, LENGTHS
from turnlog.projector.queries.ranking import Candidate, Candidates
from turnlog.projector.queries.search import LOOSE_FIELDS, NOT_A_TRACE, TEXT_FIELDS, Filters

DEPTH = 100
"""How many turns the words nominate, and how many vectors are looked at."""

# Function words are left out of the query, but still stand between its words in a text.
_PHRASE_SLOP = 2
_KEYS = ["conversation_id", "owner", "number", "version", HAS_SOURCES, *LENGTHS.values()]
_WITHOUT_TEXT = {"_source": False, "docvalue_fields": [*_KEYS, {"field": "time", "format": "epoch_millis"}]}


class Near(NamedTuple):
    """One vector that is close to the query's."""

    interaction_id: str
    similarity: float
    version: int | None
    """For a response's vector, the version of the interaction from which it was made."""


def words_body(words: Sequence[str], filters: Filters) -> dict[str, Any]:
    """Each clause has a name, so that a hit tells which words it holds without its text being read."""
    clauses: list[dict[str, Any]] = []
    for place, word in enumerate(words):
        clauses += [_match(word, [name], _name=f"{name} {place}") for name in TEXT_FIELDS]
        clauses.append(_match(word, LOOSE_FIELDS, _name=f"loose {place}", boost=FORMS_WEIGHT))
    for place, pair in enumerate(pairwise(words)):
        clauses.append(_match(" ".join(pair), TEXT_FIELDS, _name=f"phrase {place}", type="phrase", slop=_PHRASE_SLOP))
    return {
        **_WITHOUT_TEXT,
        "size": DEPTH,
        "track_total_hits": True,
        "query": {"bool": {"filter": filters.clauses(), "should": clauses}},
        "sort": ["_score", {"time": "desc"}],
        "aggs": {"words": {"filters": {"filters": [_counted(word) for word in words]}}},
    }


def _counted(word: str) -> dict[str, Any]:
    """A response that drew on documents may be withheld, so its words are not counted."""
    said, answered = (_match(word, [name, f"{name}.{FORMS}"]) for name in TEXT_FIELDS)
    return {"bool": {"should": [said, {"bool": {"must": answered, "must_not": {"term": {HAS_SOURCES: True}}}}]}}


def _match(text: str, fields: Sequence[str], **options: Any) -> dict[str, Any]:
    return {"multi_match": {"query": text, "fields": list(fields), **options}}


def vectors_body(vector: list[float], filters: Filters) -> dict[str, Any]:
    knn = {"vector": vector, "k": DEPTH, "filter": {"bool": {"filter": filters.scope()}}}
    return {"size": DEPTH, "_source": False, "version": True, "query": {"knn": {"vector": knn}}}


def near_from(reply: dict[str, Any]) -> list[Near]:
    found = []
    for hit in reply["hits"]["hits"]:
        name, _, field = hit["_id"].rpartition(":")
        # OpenSearch's score is the cosine, moved to lie between 0 and 1.
        found.append(Near(name, 2 * hit["_score"] - 1, hit["_version"] if field == "response" else None))
    return found


def named_body(names: Sequence[str], filters: Filters) -> dict[str, Any]:
    """Those of these interactions that are still there, and pass the filters."""
    query = {"bool": {"filter": [*filters.clauses(), {"ids": {"values": list(names)}}]}}
    return {**_WITHOUT_TEXT, "size": len(names), "query": query}


def candidates_from(
    by_words: dict[str, Any], others: list[dict[str, Any]], near: Sequence[Near], *, marks_sources: bool
) -> Candidates:
    """From the reply to `words_body`, and the hits of `named_body` for the near turns that it lacks."""
    hits = {hit["_id"]: hit for hit in (*by_words["hits"]["hits"], *others)}
    items = {name: _candidate(hit, marks_sources) for name, hit in hits.items()}
    # The closer of a turn's two vectors comes last. That of a response which has since been amended is passed over.
    for name, similarity, version in sorted(near, key=lambda each: each.similarity):
        if name in hits and (version is None or version >= hits[name]["fields"]["version"][0]):
            items[name] = replace(items[name], similarity=similarity)
    return Candidates(
        [item for item in items.values() if item.matches or item.similarity is not None],
        turns=by_words["hits"]["total"]["value"],
        turns_with_word=[bucket["doc_count"] for bucket in by_words["aggregations"]["words"]["buckets"]],
        has_far_turns=len(near) >= DEPTH,
    )


def _candidate(hit: dict[str, Any], marks_sources: bool) -> Candidate:
    values = {name: value for name, (value, *_) in hit["fields"].items()}
    return Candidate(
        interaction_id=hit["_id"],
        conversation_id=values["conversation_id"],
        owner=values["owner"],
        number=values["number"],
        time=int(float(values["time"])),
        may_have_sources=values.get(HAS_SOURCES, not marks_sources),
        lengths={field: values[name] for field, name in LENGTHS.items() if name in values},
        matches=frozenset((how, int(place)) for how, place in map(str.split, hit.get("matched_queries", ()))),
    )


def neighbours_body(items: Sequence[Candidate], before: int | None) -> dict[str, Any]:
    """Numbers count events, so the next turn's is not known without asking."""

    def side(bound: str, nearest: str) -> dict[str, Any]:
        beside = [
            [{"term": {"conversation_id": item.conversation_id}}, {"range": {"number": {bound: item.number}}}]
            for item in items
        ]
        sides = {"filters": [{"bool": {"filter": clauses}} for clauses in beside]}
        return {"filters": sides, "aggs": {"number": {nearest: {"field": "number"}}}}

    among = {"terms": {"conversation_id": sorted({item.conversation_id for item in items})}}
    query = {"bool": {"filter": [among, NOT_A_TRACE, *Filters(before=before).scope()]}}
    return {"size": 0, "query": query, "aggs": {"previous": side("lt", "max"), "next": side("gt", "min")}}


def neighbours_from(reply: Mapping[str, Any], items: Sequence[Candidate]) -> list[dict[str, str]]:
    """For each item, the ids of its `previous` and `next` turn, where it has one."""
    return [
        {
            side: interaction_id(item.conversation_id, int(number))
            for side, found in reply["aggregations"].items()
            if (number := found["buckets"][place]["number"]["value"]) is not None
        }
        for place, item in enumerate(items)
    ]
