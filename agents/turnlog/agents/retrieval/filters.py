"""The restricted query language of `filter`: clauses that read only the document's own fields, at a bounded cost."""

import math
import re
from collections.abc import Mapping
from typing import Any

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json

_COMMON = {"boost"}
_OPTIONS = {
    "term": {"value", "case_insensitive"},
    "prefix": {"value", "case_insensitive"},
    "match": {"query", "operator", "minimum_should_match"},
    "match_phrase": {"query", "slop"},
    "range": {"gt", "gte", "lt", "lte", "format", "time_zone"},
}
_BRANCHES = ("must", "filter", "should", "must_not")
_ALLOWED = ", ".join(sorted([*_OPTIONS, "bool", "exists", "ids", "match_all", "match_none", "nested", "terms"]))
_DEEPEST, _MOST_CLAUSES, _MOST_VALUES, _LONGEST_VALUE = 8, 100, 1024, 4096
_SURROGATE = re.compile("[\ud800-\udfff]")
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?")


def restricted_filter(query: Json, ingested: Mapping[str, dict[str, Any]] | None = None) -> dict[str, Any]:
    """The query, rebuilt from what is allowed, or `Refused` naming what is not. A list means all of its clauses.

    Given the fields of an index made by `ingest`, each clause is aimed at the form of its field that suits it.
    """
    if query is None or query == {}:
        return {"match_all": {}}
    return _Rebuilder(ingested or {}).clause({"bool": {"filter": query}} if isinstance(query, list) else query, 1)


def _refused(reason: str) -> Refused:
    return Refused("invalid_filter", f"filter: {reason}")


class _Rebuilder:
    def __init__(self, fields: Mapping[str, dict[str, Any]]) -> None:
        self._fields = fields
        self._clauses = 0

    def clause(self, query: Json, depth: int) -> dict[str, Any]:
        self._clauses += 1
        if depth > _DEEPEST or self._clauses > _MOST_CLAUSES:
            raise _refused(f"at most {_MOST_CLAUSES} clauses, {_DEEPEST} deep, are allowed")
        kind, body = _only_entry(query, 'a clause is an object with one key, such as {"term": {"color": "black"}}')
        if kind == "bool":
            return {kind: self._bool(body, depth)}
        if kind in _OPTIONS:
            return {kind: self._on_field(kind, body)}
        if kind == "terms":
            path, values = _only_entry(body, "terms takes one field")
            values = _values(kind, values)
            return {kind: {self._exact(_field(path), values): values}}
        if kind == "nested":
            _known(kind, body, {"path", "query"})
            return {kind: {"path": _field(body.get("path")), "query": self.clause(body.get("query"), depth + 1)}}
        if kind == "exists":
            return {kind: {"field": _field(_known(kind, body, {"field"}).get("field"))}}
        if kind == "ids":
            return {kind: {"values": _values(kind, _known(kind, body, {"values"}).get("values"))}}
        if kind in ("match_all", "match_none"):
            _known(kind, body, set())
            return {kind: {}}
        raise _refused(f"{str(kind)[:60]!r} is not allowed; the clauses are {_ALLOWED}")

    def _bool(self, body: Json, depth: int) -> dict[str, Any]:
        rebuilt: dict[str, Any] = {}
        for key, value in _known("bool", body, {*_BRANCHES, "minimum_should_match"}).items():
            if key in _BRANCHES:
                rebuilt[key] = [
                    self.clause(each, depth + 1) for each in (value if isinstance(value, list) else [value])
                ]
            else:
                rebuilt[key] = _scalar(key, value)
        return rebuilt

    def _on_field(self, kind: str, body: Json) -> dict[str, Any]:
        path, spec = _only_entry(body, f"{kind} takes one field")
        path = _field(path)
        if not isinstance(spec, dict) and kind != "range":
            spec = {"query" if kind.startswith("match") else "value": spec}
        spec = {key: _scalar(kind, value) for key, value in _known(kind, spec, _OPTIONS[kind]).items()}
        mapped = self._fields.get(path, {})
        if kind == "range":
            if mapped.get("type") == "keyword" and any(isinstance(bound, int | float) for bound in spec.values()):
                raise _refused(f"{path!r} holds text, so it has no numeric range")
        elif kind.startswith("match") and mapped.get("type") == "keyword" and f"{path}.text" in self._fields:
            path += ".text"
        elif kind == "prefix" and f"{path}.keyword" in self._fields:
            path += ".keyword"
        elif kind == "term":
            path = self._exact(path, [spec.get("value")])
        return {path: spec}

    def _exact(self, path: str, values: list[Json]) -> str:
        """A stray word among numbers, or a whole title, is found in the field's keyword form."""
        kind = self._fields.get(path, {}).get("type")
        words = any(
            isinstance(value, bool) or (isinstance(value, str) and not NUMBER.fullmatch(value)) for value in values
        )
        return (
            f"{path}.keyword"
            if f"{path}.keyword" in self._fields and (kind == "text" or (kind == "double" and words))
            else path
        )


def _only_entry(value: Json, otherwise: str) -> tuple[str, Json]:
    if not isinstance(value, dict) or len(value) != 1:
        raise _refused(otherwise)
    return next(iter(value.items()))


def _known(kind: str, body: Json, allowed: set[str]) -> dict[str, Json]:
    if not isinstance(body, dict):
        raise _refused(f"{kind} takes an object")
    for key in body.keys() - allowed - _COMMON:
        raise _refused(f"{str(key)[:60]!r} is not allowed in {kind}")
    return body


def _field(path: Json) -> str:
    if not isinstance(path, str) or not 0 < len(path) <= 512 or "*" in path or _SURROGATE.search(path):
        raise _refused("a field is named in full, without a wildcard")
    return path


def _values(kind: str, values: Json) -> list[Json]:
    if isinstance(values, dict):
        raise _refused(f"a {kind} lookup in another document is not allowed; list the values")
    if not isinstance(values, list) or len(values) > _MOST_VALUES:
        raise _refused(f"{kind} takes a list of at most {_MOST_VALUES} values")
    return [_scalar(kind, value) for value in values]


def _scalar(kind: str, value: Json) -> Json:
    if isinstance(value, str) and len(value) <= _LONGEST_VALUE and not _SURROGATE.search(value):
        return value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise _refused(f"{kind} takes numbers, booleans or valid text of at most {_LONGEST_VALUE} characters")
