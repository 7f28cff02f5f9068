"""A record's other fields: all are kept, and those that fit the index's mapping can be filtered on.

Left to itself, OpenSearch would map every key it met, and refuse a document whose value clashed with an earlier one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from turnlog.agents.retrieval.filters import NUMBER
from turnlog.agents.retrieval.indices import OTHER_TEXT, mapped_fields
from turnlog.events.domain.model import Json

MOST_FIELDS = 200
_DEEPEST = 5
_USABLE_KEY = re.compile(r"[^.*\s]([^.*]{0,100}[^.*\s])?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
_DATE_FORMAT = "strict_date_optional_time||yyyy-MM-dd HH:mm[:ss][.SSSSSS][.SSS][XXX]"
_LIKE_A_NUMBER_OR_DATE = re.compile(
    r"[$€£¥] ?\d[\d.,\s]*|\d[\d.,\s]*[$€£¥%]|-?\d{1,3}([.,\s]\d{3})*,\d+(\.\d+)?"
    r"|\d\d?[./-]\d\d?[./-]\d{4}|\d{4}/\d\d?/\d\d?|\d\d? [A-Z][a-z]{2,8} \d{4}"
)
_OWN = ("title", "text", "readers")

# A longer term could pass Lucene's limit of 32,766 bytes, and cost the whole document.
KEYWORD_CHARACTERS = 2048
KEYWORD = {"type": "keyword", "ignore_above": KEYWORD_CHARACTERS}
_SPECS: dict[str, dict[str, Any]] = {
    "double": {"type": "double", "ignore_malformed": True, "fields": {"keyword": KEYWORD}},
    "date": {"type": "date", "format": _DATE_FORMAT, "ignore_malformed": True, "fields": {"keyword": KEYWORD}},
}

FieldPath = tuple[str, ...]


def _leaves(value: Json, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    """Each scalar with its path. An object that holds none stands for itself."""
    if isinstance(value, dict) and value and len(path) <= _DEEPEST:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path)
    elif value is not None:
        yield path, value


def _usable(path: FieldPath) -> bool:
    reserved = path[0] in _OWN or path[0].startswith(("_", "turnlog"))
    return not reserved and len(path) <= _DEEPEST and all(_USABLE_KEY.fullmatch(key) for key in path)


def _kind(value: Json) -> str:
    if isinstance(value, str):
        return "double" if NUMBER.fullmatch(value) else "date" if _DATE.fullmatch(value) else "keyword"
    return "keyword" if isinstance(value, bool) else "double"


class Fields:
    """The fields that an index has mapped for its records, and the mappings of those that are new."""

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        mapped = dict(mapped_fields(mapping))
        words = {"type": "text", "analyzer": mapped.get("text", {}).get("analyzer", "english")}
        keyword = {**KEYWORD, "fields": {"keyword": KEYWORD, "text": words}, "copy_to": OTHER_TEXT}
        self._specs = _SPECS | {"keyword": keyword}
        self._objects = {tuple(path.split(".")) for path, spec in mapped.items() if "properties" in spec}
        self._scalars = {
            path: spec.get("type", "")
            for path, spec in ((tuple(name.split(".")), spec) for name, spec in mapped.items())
            if path not in self._objects and (len(path) == 1 or path[:-1] in self._objects) and _usable(path)
        }

    def extend(self, records: Iterable[Mapping[str, Json]]) -> dict[str, Any]:
        """Mappings for the fields that these records are the first to have, each typed as most of its values are."""
        kinds: defaultdict[FieldPath, Counter[str]] = defaultdict(Counter)
        for record in records:
            for path, value in _leaves(dict(record), ()):
                if not isinstance(value, dict) and path not in self._scalars:
                    kinds[path][_kind(value)] += 1
        added: dict[str, Any] = {}
        for path, counted in sorted(kinds.items(), key=lambda item: -item[1].total()):
            above = [path[:length] for length in range(1, len(path))]
            clashes = path in self._objects or not self._scalars.keys().isdisjoint(above)
            if clashes or not _usable(path) or len(self._scalars) >= MOST_FIELDS:
                continue
            self._scalars[path] = counted.most_common(1)[0][0]
            self._objects.update(above)
            level = added
            for key in path[:-1]:
                level = level.setdefault(key, {"properties": {}})["properties"]
            level[path[-1]] = self._specs[self._scalars[path]]
        return added

    def divide(self, record: Mapping[str, Json]) -> tuple[dict[str, Json], dict[str, Json]]:
        """The fields that OpenSearch can index, and those that must be stored out of its sight."""
        indexed: dict[str, Json] = {}
        unindexed: dict[str, Json] = {}
        for key, value in record.items():
            fits = _usable((key,)) and all(self._fits(*leaf) for leaf in _leaves(value, (key,)))
            (indexed if fits else unindexed)[key] = value
        return indexed, unindexed

    def out_of_range(self, record: Mapping[str, Json]) -> Iterator[tuple[str, Json]]:
        """The fields and values that a `range` filter will miss, though their author may not expect it to."""
        for path, value in _leaves(dict(record), ()):
            kind = self._scalars.get(path)
            if value == "" or kind is None or isinstance(value, dict):
                continue
            if _LIKE_A_NUMBER_OR_DATE.fullmatch(str(value)) if kind == "keyword" else _kind(value) != kind:
                yield ".".join(path), value

    def _fits(self, path: FieldPath, value: Json) -> bool:
        return path in self._objects and not value if isinstance(value, dict) else path in self._scalars
