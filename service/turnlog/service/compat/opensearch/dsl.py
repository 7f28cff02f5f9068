"""A caller's search body, rebuilt from only what cannot reach past the rows that a filter allows. Pure."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json
from turnlog.projector.projections.history import attribute_term
from turnlog.projector.queries.pages import MAX_PAGE

_INFO = "additional_info"
_UNMAPPED = "no_such_field"
_MOST_CLAUSES = 200
_TEXT = "operator minimum_should_match fuzziness prefix_length max_expansions lenient zero_terms_query slop analyzer"
_ON_ONE_FIELD = {
    **dict.fromkeys(("term", "prefix", "wildcard"), "value wildcard case_insensitive"),
    **dict.fromkeys(("match", "match_phrase", "match_phrase_prefix", "match_bool_prefix"), f"query {_TEXT}"),
    "fuzzy": "value fuzziness prefix_length max_expansions transpositions",
    "range": "gt gte lt lte from to include_lower include_upper format time_zone",
}
_ON_MANY_FIELDS = {
    "multi_match": f"query type tie_breaker {_TEXT}",
    "simple_query_string": "query default_operator minimum_should_match lenient flags",
}
_COMPOUND = {
    "bool": ("must filter should must_not", "minimum_should_match adjust_pure_negative"),
    "constant_score": ("filter", ""),
    "dis_max": ("queries", "tie_breaker"),
    "boosting": ("positive negative", "negative_boost"),
}
# No min_doc_count: at 0, a terms aggregation lists the terms of other people's rows.
_AGGREGATIONS = {
    **dict.fromkeys(("value_count", "cardinality", "min", "max", "avg", "sum", "stats", "missing"), ""),
    "terms": "size order",
    "histogram": "interval",
    "date_histogram": "calendar_interval fixed_interval format time_zone",
}
_PLAIN = "from size search_after min_score track_total_hits track_scores"
_IGNORED = "_source version seq_no_primary_term timeout"
_HIGHLIGHT = "pre_tags post_tags fragment_size number_of_fragments encoder require_field_match"


def _refused(what: str, where: str) -> Refused:
    return Refused("invalid_search", f"[{what[:80]}] is not allowed in {where}")


def _object(value: Json, where: str) -> dict[str, Json]:
    if not isinstance(value, dict):
        raise Refused("invalid_search", f"[{where}] must be an object")
    return value


def _options(value: Json, allowed: str, where: str) -> dict[str, Json]:
    for name in _object(value, where).keys() - {*allowed.split(), "boost", "_name"}:
        raise _refused(name, where)
    return dict(value)


def _one(value: Json, where: str) -> tuple[str, Json]:
    entries = [entry for entry in _object(value, where).items() if entry[0] not in ("boost", "_name")]
    if len(entries) != 1:
        raise Refused("invalid_search", f"[{where}] must have exactly one entry")
    return entries[0]


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


class Translation:
    """Rewrites one search of the memory API for our indices, refusing whatever could reach past the caller's rows."""

    def __init__(self, fields: Mapping[str, str], text_fields: Iterable[str]) -> None:
        self._fields = fields
        self._text_fields = list(text_fields)
        self._clauses = 0

    def body(self, given: Json) -> dict[str, Any]:
        given = _options(given, f"query sort aggs aggregations highlight {_PLAIN} {_IGNORED}", "a search of memory")
        body = {name: given[name] for name in _PLAIN.split() if name in given}
        if not (isinstance(size := body.get("size", 10), int) and 0 <= size <= 10 * MAX_PAGE):
            raise Refused("invalid_search", f"[size] must be a number from 0 to {10 * MAX_PAGE}")
        body["query"] = self._query(given.get("query", {"match_all": {}}))
        if "sort" in given:
            body["sort"] = [self._sort(each) for each in _listed(given["sort"])]
        if aggregations := given.get("aggs") or given.get("aggregations"):
            body["aggs"] = self._aggregations(aggregations)
        if "highlight" in given:
            highlight = body["highlight"] = _options(given["highlight"], f"fields {_HIGHLIGHT}", "highlight")
            wanted = _object(highlight.get("fields"), "highlight.fields").items()
            highlight["fields"] = {
                name: _options(options, _HIGHLIGHT, "highlight")
                for field, options in wanted
                for name in self._matching(field)
            }
        return body

    def _field(self, name: Json) -> str:
        return self._fields.get(str(name), _UNMAPPED)

    def _matching(self, pattern: Json) -> list[str]:
        name, caret, boost = str(pattern).partition("^")
        theirs = [field for field in self._text_fields if fnmatchcase(field, name)] if "*" in name else [name]
        return [self._field(field) + caret + boost for field in theirs] or [_UNMAPPED]

    def _count(self) -> None:
        self._clauses += 1
        if self._clauses > _MOST_CLAUSES:
            raise Refused("invalid_search", f"a search may have at most {_MOST_CLAUSES} clauses")

    def _query(self, query: Json) -> Json:
        self._count()
        kind, spec = _one(query, "query")
        if kind in _COMPOUND:
            branches, options = _COMPOUND[kind]
            spec = _options(spec, f"{branches} {options}", kind)
            for name in spec.keys() & branches.split():
                many = isinstance(spec[name], list)
                spec[name] = list(map(self._query, spec[name])) if many else self._query(spec[name])
            return {kind: spec}
        if kind in _ON_ONE_FIELD or kind == "terms":
            return self._on_field(kind, *_one(spec, kind))
        if kind in _ON_MANY_FIELDS:
            spec = _options(spec, f"fields {_ON_MANY_FIELDS[kind]}", kind)
            return {
                kind: spec
                | {"fields": [n for each in _listed(spec.get("fields") or "*") for n in self._matching(each)]}
            }
        if kind == "exists":
            field = str(_options(spec, "field", kind).get("field"))
            if field.startswith(f"{_INFO}."):
                return {"prefix": {"attribute_terms": attribute_term(field.removeprefix(f"{_INFO}."), "")}}
            return {kind: {"field": "attribute_terms" if field == _INFO else self._field(field)}}
        if kind == "ids":
            return self._on_field("terms", "_id", _listed(_options(spec, "values", kind).get("values", [])))
        if kind in ("match_all", "match_none"):
            return {kind: _options(spec, "", kind)}
        raise _refused(kind, "a search of memory")

    def _on_field(self, kind: str, field: str, spec: Json) -> Json:
        if kind == "terms" and not isinstance(spec, list):
            raise _refused("terms lookup", "a search of memory")
        if isinstance(spec, dict):
            spec = _options(spec, _ON_ONE_FIELD[kind], kind)
        if field.partition(".")[0] != _INFO:
            return {kind: {self._field(field): spec}}
        if field == _INFO or kind not in ("term", "terms", "match", "match_phrase", "prefix"):
            raise _refused(kind, f"{_INFO}; use term, terms, match or prefix on {_INFO}.KEY")
        values = _listed(spec.get("value", spec.get("query")) if isinstance(spec, dict) else spec)
        terms = [attribute_term(field.removeprefix(f"{_INFO}."), value) for value in values]
        return (
            {"prefix": {"attribute_terms": "".join(terms)}}
            if kind == "prefix"
            else {"terms": {"attribute_terms": terms}}
        )

    def _sort(self, sort: Json) -> Json:
        field, spec = (sort, {}) if isinstance(sort, str) else _one(sort, "sort")
        if field not in (*self._fields, "_score", "_doc"):
            raise _refused(field, "sort")
        if isinstance(spec, dict):
            spec = _options(spec, "order missing unmapped_type", "sort")
        return {{**self._fields, "name": "name.keyword"}.get(field, field): spec}

    def _aggregations(self, named: Json) -> Json:
        rebuilt = {}
        for name, aggregation in _object(named, "aggs").items():
            self._count()
            inner = _object(aggregation, name).get("aggs") or aggregation.get("aggregations")
            kind, spec = _one({k: v for k, v in aggregation.items() if k not in ("aggs", "aggregations")}, name)
            if kind == "filter":
                spec = self._query(spec)
            elif kind in _AGGREGATIONS:
                spec = _options(spec, f"field {_AGGREGATIONS[kind]}", kind) | {"field": self._field(spec.get("field"))}
            else:
                raise _refused(kind, "the aggregations of a search of memory")
            rebuilt[name] = {kind: spec} | ({"aggs": self._aggregations(inner)} if inner else {})
        return rebuilt


def chosen_source(source: dict[str, Any], wanted: Json) -> dict[str, Any] | None:
    """`_source` filtering, by top-level field."""
    if isinstance(wanted, bool):
        return source if wanted else None
    includes, excludes = (
        (wanted.get("includes"), wanted.get("excludes")) if isinstance(wanted, dict) else (wanted, None)
    )

    def named(field: str, patterns: Json) -> bool:
        return any(fnmatchcase(field, str(pattern).partition(".")[0]) for pattern in _listed(patterns))

    return {k: v for k, v in source.items() if named(k, includes or "*") and not named(k, excludes or [])}
