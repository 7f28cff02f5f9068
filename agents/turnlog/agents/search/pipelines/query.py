"""The `query` of a `_search`: the clauses of a filter, plus those that rank by text or by vector."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from turnlog.agents.retrieval.filters import restricted_filter
from turnlog.agents.retrieval.indices import OpenIndex
from turnlog.agents.retrieval.queries import Query, vector_query
from turnlog.agents.search.pipelines.body import image_from
from turnlog.agents.search.pipelines.validation import Strict, invalid, read
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Attachment, Json

Embed = Callable[[str, Sequence[Attachment], str], Awaitable[Sequence[float]]]
BestScore = Callable[[Query], Awaitable[float]]

_DEEPEST, _MOST_CLAUSES, _MOST_VECTORS = 8, 100, 4
_Text = Annotated[str, Field(max_length=4096)]


class _Boosted(Strict):
    boost: float | None = Field(None, ge=0)


class _Words(_Boosted):
    query: _Text
    fields: list[_Text] | None = Field(None, max_length=50)
    minimum_should_match: int | _Text | None = None
    lenient: bool | None = None


class _MultiMatch(_Words):
    type: Literal["best_fields", "most_fields", "cross_fields", "phrase", "phrase_prefix", "bool_prefix"] | None = None
    operator: Literal["and", "or", "AND", "OR"] | None = None
    fuzziness: Literal["AUTO", "auto", "0", "1", "2", 0, 1, 2] | None = None
    tie_breaker: float | None = None


class _SimpleQueryString(_Words):
    default_operator: Literal["and", "or", "AND", "OR"] | None = None


class _Bool(_Boosted):
    must: Json = None
    should: Json = None
    filter: Json = None
    must_not: Json = None
    minimum_should_match: int | _Text | None = None


class _Hybrid(Strict):
    queries: list[Json] = Field(min_length=1, max_length=5)
    filter: Json = None
    pagination_depth: int | None = None


class _Nearest(_Boosted):
    k: int = Field(10, ge=1, le=1000)
    filter: Json = None


class _Knn(_Nearest):
    vector: list[float]


class _Neural(_Nearest):
    query_text: _Text = ""
    query_image: str = ""
    model_id: str = ""


@dataclass
class _VectorClause:
    clause: Query  # empty until its vector is known
    spec: _Knn | _Neural
    allowed: Query
    words: dict[str, Any]


class GuardedQuery:
    """A caller's query, rebuilt from the clauses that are allowed and limited to what the caller may read."""

    def __init__(self, query: Json, index: OpenIndex, readable: Query) -> None:
        self._index = index
        self._readable = readable
        self._clauses = 0
        self._ranking_texts: list[dict[str, Any]] = []
        self._vectors: list[_VectorClause] = []
        self._hybrid: list[Query] = []
        self._query = self._clause({"match_all": {}} if query is None else query, 1, ranks=True)

    def search_for(self, question: str, rewritten: str) -> bool:
        """Put the rewrite wherever the query repeats the question, or in place of an only text that resembles it."""
        wanted = _words(question)
        texts = [_words(str(slot["query"])) for slot in self._ranking_texts]
        if len(set(texts)) == 1 and set(texts[0]) & set(wanted):
            wanted = texts[0]
        for slot, text in zip(self._ranking_texts, texts, strict=True):
            if text == wanted:
                slot["query"] = rewritten
        return wanted in texts

    async def finished(self, embed: Embed, best_score: BestScore, weights: Sequence[float] = ()) -> Query:
        """The query to send. `weights` are those of a hybrid query's parts, which by default count alike."""
        for pending in self._vectors:
            spec = pending.spec
            if isinstance(spec, _Neural):
                images = [image_from(spec.query_image)] if spec.query_image else []
                vector = await embed(pending.words["query"], images, spec.model_id)
            else:
                vector = spec.vector
            nearest = vector_query(self._index, vector, spec.k, pending.allowed)
            pending.clause["bool"] = {"must": nearest, "boost": 1.0 if spec.boost is None else spec.boost}
        if self._hybrid:
            await self._scale_hybrid(best_score, weights or [1.0] * len(self._hybrid))
        return {"bool": {"must": self._query, "filter": self._readable}}

    async def _scale_hybrid(self, best_score: BestScore, weights: Sequence[float]) -> None:
        """Words and vectors score on different scales, so each part is divided by its best score."""
        if len(weights) != len(self._hybrid):
            raise invalid(f"[hybrid] has {len(self._hybrid)} queries, and the pipeline {len(weights)} weights")
        for part, weight in zip(self._hybrid, weights, strict=True):
            best = await best_score({"bool": {"must": part, "filter": self._readable}})
            part["bool"]["boost"] = weight / sum(weights) / (best or 1.0)

    def _hybrid_clause(self, spec: _Hybrid, depth: int) -> Query:
        if depth > 1:
            raise invalid("[hybrid] must be the outermost query")
        allowed = self._filter(spec.filter)
        for query in spec.queries:
            self._hybrid.append({"bool": {"must": self._clause(query, depth + 1, ranks=True), "filter": allowed}})
        return {"bool": {"should": self._hybrid, "minimum_should_match": 1}}

    def _clause(self, query: Json, depth: int, ranks: bool) -> Query:
        self._clauses += 1
        if depth > _DEEPEST or self._clauses > _MOST_CLAUSES:
            raise invalid(f"[query] at most {_MOST_CLAUSES} clauses, {_DEEPEST} deep, are allowed")
        kind, body = _only_entry(query, "query")
        if kind == "bool":
            return {kind: self._bool(read(_Bool, body, kind), depth, ranks)}
        if kind == "hybrid":
            return self._hybrid_clause(read(_Hybrid, body, kind), depth)
        if kind in ("neural", "knn"):
            return self._nearest(kind, body)
        if kind in ("multi_match", "simple_query_string"):
            model = _MultiMatch if kind == "multi_match" else _SimpleQueryString
            words = read(model, body, kind).model_dump(exclude_none=True)
            clause = {kind: words}
        else:
            clause = self._filter(query)
            words = next(iter(clause[kind].values())) if kind == "match" else {}
        if ranks and "query" in words:
            self._ranking_texts.append(words)
        return clause

    def _bool(self, spec: _Bool, depth: int, ranks: bool) -> Query:
        rebuilt = spec.model_dump(exclude_none=True, include={"boost", "minimum_should_match"})
        for branch in ("must", "should", "filter", "must_not"):
            if (given := getattr(spec, branch)) is not None:
                rebuilt[branch] = [
                    self._clause(clause, depth + 1, ranks and branch in ("must", "should"))
                    for clause in (given if isinstance(given, list) else [given])
                ]
        return rebuilt

    def _nearest(self, kind: str, body: Json) -> Query:
        path, given = _only_entry(body, kind)
        # An index made by `ingest` has one vector field, whose name its user never chose.
        if self._index.mark is None and path != self._index.config.vector_field:
            raise invalid(f"[{kind}] {path[:60]!r} is not the vector field set for {self._index.name}")
        if len(self._vectors) == _MOST_VECTORS:
            raise invalid(f"[query] at most {_MOST_VECTORS} neural and knn clauses are allowed")
        spec = read(_Neural, given, kind) if kind == "neural" else read(_Knn, given, kind)
        if isinstance(spec, _Neural) and not (spec.query_text or spec.query_image):
            raise invalid("[neural] needs query_text or query_image")
        words = {"query": spec.query_text if isinstance(spec, _Neural) else ""}
        if words["query"]:
            self._ranking_texts.append(words)
        allowed = {"bool": {"filter": [self._readable, self._filter(spec.filter)]}}
        self._vectors.append(_VectorClause({}, spec, allowed, words))
        return self._vectors[-1].clause

    def _filter(self, query: Json) -> Query:
        try:
            return restricted_filter(query, self._index.fields if self._index.mark else None)
        except Refused as refusal:
            more = (
                ", multi_match, simple_query_string, neural, knn, hybrid" if "the clauses are" in refusal.reason else ""
            )
            raise invalid(f"[query] {refusal.reason.removeprefix('filter: ')}{more}") from None


def _only_entry(value: Json, where: str) -> tuple[str, Json]:
    if not isinstance(value, dict) or len(value) != 1:
        raise invalid(f"[{where}] takes an object with one key")
    return next(iter(value.items()))


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.lower()))
