"""Which indices may be searched, and what is in them."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from opensearchpy import AsyncOpenSearch, NotFoundError

from turnlog.agents.caller import Caller
from turnlog.agents.retrieval.columns import unlisted_columns
from turnlog.agents.retrieval.config import IndexConfig
from turnlog.agents.retrieval.hits import ScoredPassage, text_at, value_at
from turnlog.agents.retrieval.readers import may_read, readers_query
from turnlog.events.domain.errors import Misconfigured, NotFound
from turnlog.projector.opensearch import translated

# In an index made by `ingest`: the key of its mark in `_meta` and of each passage's bookkeeping, and two fields.
BOOKKEEPING = "turnlog"
VECTOR = "turnlog_vector"
OTHER_TEXT = "turnlog_other"

_NAME = re.compile(
    r"[^\x00-\x20\x7fA-Z\\/*?\"<>|,#:%._+\-\ud800-\udfff][^\x00-\x20\x7fA-Z\\/*?\"<>|,#:%\ud800-\udfff]*"
)
_OWN = ("conversations", "interactions", "progress", "write-", "history-vectors", "removed-documents")
_REMEMBERED_SECONDS = 2.0
# With derived source, which is its default, OpenSearch 3.5 fails every read of a document after a scroll.
KNN_SETTINGS = {"knn": True, "knn.derived_source.enabled": False}


class IndexNotOpen(NotFound):
    """The same whether the index is absent or closed to search, so that asking reveals nothing."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "index_not_open",
            f"no index named {name[:255]!r} is open for search: "
            "load it with `turnlog ingest PATH --index NAME`, or list it under [indices] in turnlog.toml",
        )


def is_usable_name(name: str, prefix: str) -> bool:
    """One index by its plain name: no pattern, list, remote cluster or system index, and none of turnlog's own."""
    own = name.startswith(tuple(f"{prefix}-{kind}" for kind in _OWN))
    return bool(_NAME.fullmatch(name)) and len(name.encode()) <= 255 and not own


def removed_index(prefix: str) -> str:
    """Notes the restricted documents that `ingest` removed."""
    return f"{prefix}-removed-documents"


def mapped_fields(mapping: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, spec in {**mapping.get("properties", {}), **mapping.get("fields", {})}.items():
        yield above + name, spec
        yield from mapped_fields(spec, f"{above}{name}.")


@dataclass(frozen=True)
class OpenIndex:
    """An index that may be searched, with its fields and the rule of who may read what."""

    name: str
    config: IndexConfig
    concrete: tuple[str, ...] = ()
    fields: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    mark: Mapping[str, Any] | None = None
    """What `ingest` noted about an index that it made."""

    @property
    def hidden_fields(self) -> list[str]:
        """To leave out of `_source` when searching."""
        return [self.config.vector_field] if self.config.vector_field else []

    @property
    def language(self) -> str:
        """The language that it was made for, if one was named."""
        return str((self.mark or {}).get("language", ""))

    def readers_filter(self, caller: Caller) -> dict[str, Any]:
        """Narrows a query. It lets an empty list of readers through, so check each hit with `may_read` too."""
        path = self.config.readers_field
        if not path:
            return {"match_all": {}}
        if self.fields.get(path, {}).get("type") == "text":
            path += ".keyword"
        return readers_query(path, caller)

    @property
    def _fields_with_a_role(self) -> set[str]:
        readers = self.config.readers_field.partition(".")[0]
        return {"readers", readers, self.config.title_field, *self.config.text_fields}

    def readers_of(self, source: Mapping[str, Any]) -> object:
        return value_at(source, self.config.readers_field) if self.config.readers_field else None

    def may_read(self, raw: Mapping[str, Any], caller: Caller) -> bool:
        """`raw` is one of OpenSearch's hits, with the readers field in its `_source`."""
        return raw["_index"] in self.concrete and may_read(caller, self.readers_of(raw.get("_source", {})))

    def hit(self, raw: Mapping[str, Any], text_fields: tuple[str, ...] = ()) -> ScoredPassage:
        source = dict(raw.get("_source", {}))
        source.pop(self.config.vector_field, None)
        source.pop(OTHER_TEXT, None)
        kept = source.pop(BOOKKEEPING, {}) if self.mark is not None else {}
        source = kept.get("unindexed", {}) | source
        provenance = {
            "document": kept.get("document"),
            "page": kept.get("page"),
            "url": source.get("url") if isinstance(source.get("url"), str) else None,
            "routing": raw.get("_routing"),
            "restricted": True if self.readers_of(source) is not None else None,
        }
        title = text_at(source, self.config.title_field)
        text = text_at(source, *(text_fields or self.config.text_fields))
        has_columns = kept.get("whole_file") is False and not text_fields
        unsaid = {name: value for name, value in source.items() if name not in self._fields_with_a_role}
        return ScoredPassage(
            index=self.name,
            id=raw["_id"],
            score=raw.get("_score") or 0.0,
            title=title,
            text=text,
            columns=unlisted_columns(title, text, unsaid) if has_columns else "",
            source=source,
            provenance={key: value for key, value in provenance.items() if value is not None},
        )


class Indices:
    """The guard before every search: an index is open if this install ingested it, or its settings name it."""

    def __init__(self, opensearch: AsyncOpenSearch, prefix: str, configs: Mapping[str, IndexConfig] | None) -> None:
        self._opensearch = opensearch
        self._prefix = prefix
        self._configs = configs or {}
        self._remembered: dict[str, tuple[float, OpenIndex]] = {}

    async def open(self, name: str, *, fresh: bool = False) -> OpenIndex:
        if not is_usable_name(name, self._prefix):
            raise IndexNotOpen(name)
        until, known = self._remembered.get(name, (0.0, None))
        if known and not fresh and time.monotonic() < until:
            return known
        self._remembered.pop(name, None)
        with translated(f"reading the mapping of {name}"):
            try:
                reply = await self._opensearch.indices.get_mapping(index=name)
            except NotFoundError:
                raise IndexNotOpen(name) from None
        opened = self._described(name, {index: body["mappings"] for index, body in reply.items()})
        self._remembered[name] = time.monotonic() + _REMEMBERED_SECONDS, opened
        return opened

    def _described(self, name: str, mappings: dict[str, Any]) -> OpenIndex:
        # A data stream's backing indices are the one kind with a leading dot that holds a user's documents.
        if not mappings or not all(is_usable_name(index.removeprefix(".ds-"), self._prefix) for index in mappings):
            raise IndexNotOpen(name)
        fields = {path: spec for mapping in mappings.values() for path, spec in mapped_fields(mapping)}
        marks = [mapping.get("_meta", {}).get(BOOKKEEPING) for mapping in mappings.values()]
        mark = marks[0] if all(isinstance(each, dict) and "installs" in each for each in marks) else None
        config = self._configs.get(name)
        if mark is not None and (config or all(self._prefix in each["installs"] for each in marks)):
            own = {"vector_field": VECTOR if VECTOR in fields else "", "embedder": mark.get("embedder", "")}
            config = IndexConfig(**own | (config.model_dump(exclude_unset=True) if config else {}))
        if config is None:
            raise IndexNotOpen(name)
        for mapping in mappings.values():
            _check_readers(name, config.readers_field, mapping)
        return OpenIndex(name, config, tuple(mappings), fields, mark)


def _check_readers(name: str, path: str, mapping: Mapping[str, Any]) -> None:
    fields, stored = dict(mapped_fields(mapping)), mapping.get("_source", {})
    if path not in fields:
        return
    kind = fields[path].get("type")
    parent = fields.get(path.rpartition(".")[0], {})

    def covers(patterns: list[str]) -> bool:
        return any(fnmatchcase(path, pattern) or path.startswith(f"{pattern}.") for pattern in patterns)

    if "fields" in parent or kind == "alias":
        trouble = "must be named as it is in _source"
    elif kind != "keyword" and (kind, fields.get(f"{path}.keyword", {}).get("type")) != ("text", "keyword"):
        trouble = "must be a keyword, or text with a .keyword subfield"
    elif (
        not stored.get("enabled", True)
        or covers(stored.get("excludes", []))
        or not covers(stored.get("includes", ["*"]))
    ):
        trouble = "must be kept in _source"
    else:
        return
    raise Misconfigured(f'the readers field {path} of {name} {trouble}; set readers_field = "" if it lists no readers')
