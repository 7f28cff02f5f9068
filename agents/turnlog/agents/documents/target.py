"""The index that `ingest` writes to: making it, and what it already holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from opensearchpy import AsyncOpenSearch, NotFoundError, RequestError
from opensearchpy.helpers import async_scan

from turnlog.agents.documents.fields import KEYWORD, Fields
from turnlog.agents.retrieval.access import removal_id
from turnlog.agents.retrieval.bulk import REQUEST_SECONDS, Write, vector_mapping, write_all
from turnlog.agents.retrieval.embedders import Vector
from turnlog.agents.retrieval.indices import (
    BOOKKEEPING,
    KNN_SETTINGS,
    OTHER_TEXT,
    VECTOR,
    is_usable_name,
    removed_index,
)
from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.projector.analyzers import LANGUAGES, TEXT, analysis
from turnlog.projector.opensearch import REPLICAS, create_index, translated

_PROPERTIES = {
    "title": {**TEXT, "fields": {**TEXT["fields"], "keyword": KEYWORD}},
    "text": TEXT,
    "readers": {"type": "keyword"},
    OTHER_TEXT: TEXT,
    BOOKKEEPING: {"properties": {"document": {"type": "keyword"}, "unindexed": {"type": "object", "enabled": False}}},
}
_TUNINGS = {**REPLICAS, "mapping.total_fields.limit": 2000}


@dataclass(frozen=True, slots=True)
class Stored:
    """What the index notes about one passage."""

    document: str
    file: str
    whole_file: bool
    digest: str
    embedded: str
    """A digest of the text that its vector was made from, if it has one."""
    restricted: bool


class Target:
    """The index that one run of `ingest` writes to."""

    def __init__(self, opensearch: AsyncOpenSearch, prefix: str, name: str) -> None:
        if not is_usable_name(name, prefix):
            raise Refused(
                "invalid_index",
                f"{name!r} cannot name an index of documents: use lower case, with no spaces or wildcards, "
                "and none of turnlog's own names",
            )
        self.name = name
        self.mark: dict[str, Any] = {"installs": [prefix]}
        self.fields = Fields({})
        self.reads_any_language = True
        """False for an index that an earlier release made, which takes all text for English."""
        self._meta: dict[str, Any] = {}
        self._opensearch = opensearch
        self._prefix = prefix

    async def prepare(self, language: str = "") -> None:
        if language and language not in LANGUAGES:
            raise Refused("invalid_index", f"{language!r} is not one of the languages: {', '.join(LANGUAGES)}")
        with translated(f"preparing the index {self.name}"):
            if not await self._opensearch.indices.exists(index=self.name):
                await self._create(language)
            reply = await self._opensearch.indices.get_mapping(index=self.name)
            mapping = reply.get(self.name, {}).get("mappings", {})
            self._meta = mapping.get("_meta", {})
            if "installs" not in self._meta.get(BOOKKEEPING, {}):
                raise Refused(
                    "invalid_index",
                    f"{self.name} exists, and was not made by `turnlog ingest`. Choose another name; "
                    "to search it as it is, list it under [indices] in turnlog.toml",
                )
            self.mark, self.fields = self._meta[BOOKKEEPING], Fields(mapping)
            self.reads_any_language = mapping["properties"]["text"].get("analyzer") == TEXT["analyzer"]
            if language and language != self.mark.get("language"):
                raise Refused(
                    "invalid_index",
                    f"{self.name} was not made for {language}, and an index keeps its language; ingest into a new one",
                )
            if self._prefix not in self.mark["installs"]:
                await self._update({}, installs=[*self.mark["installs"], self._prefix])

    async def _create(self, language: str) -> None:
        self.mark |= {"language": language} if language else {}
        mappings = {"dynamic": False, "_meta": {BOOKKEEPING: self.mark}, "properties": _PROPERTIES}
        body = {"settings": {"analysis": analysis(language, stop_words=True)}, "mappings": mappings}
        # k-NN can be switched on only now, so it is, wherever the plugin is there to accept it.
        await create_index(self._opensearch, self.name, body, _TUNINGS | KNN_SETTINGS)

    async def _update(self, properties: dict[str, Any], **mark: Any) -> None:
        body = {"properties": properties} | ({"_meta": {**self._meta, BOOKKEEPING: self.mark | mark}} if mark else {})
        await self._opensearch.indices.put_mapping(index=self.name, body=body, request_timeout=REQUEST_SECONDS)
        self.mark = self.mark | mark

    async def add_vectors(self, embedder: str, model: str, dimension: int) -> None:
        if "dimension" in self.mark:
            if dimension != self.mark["dimension"]:
                raise Misconfigured(f"{self.name} holds vectors of {self.mark['dimension']} numbers, not {dimension}")
            return
        with translated(f"adding vectors to {self.name}"):
            try:
                await self._update(
                    {VECTOR: vector_mapping(dimension)}, embedder=embedder, model=model, dimension=dimension
                )
            except RequestError as error:
                raise Misconfigured(f"OpenSearch had no k-NN plugin when {self.name} was made") from error

    async def add_fields(self, records: Iterable[Mapping[str, Any]]) -> None:
        if added := self.fields.extend(records):
            with translated(f"adding fields to {self.name}"):
                await self._update(added)

    async def stored(self) -> dict[str, Stored]:
        """Passages that something other than `ingest` put there are left out, and so are never removed."""
        await self.refresh()
        noted = [f"{BOOKKEEPING}.{key}" for key in ("document", "file", "whole_file", "digest", "embedded")]
        request = {"query": {"exists": {"field": noted[0]}}, "_source": [*noted, "readers"]}
        passages = {}
        with translated(f"reading {self.name}"):
            async for hit in async_scan(self._opensearch, request, index=self.name, request_timeout=REQUEST_SECONDS):
                own, readers = hit["_source"][BOOKKEEPING], hit["_source"].get("readers")
                passages[hit["_id"]] = Stored(**own, restricted=readers is not None)
        return passages

    async def vectors(self, ids: Iterable[str]) -> dict[str, Vector]:
        """The vectors of these passages, by the digest of the text that each was made from."""
        if not (wanted := list(ids)):
            return {}
        with translated(f"reading {self.name}"):
            reply = await self._opensearch.mget(index=self.name, body={"ids": wanted}, request_timeout=REQUEST_SECONDS)
        sources = [doc.get("_source", {}) for doc in reply["docs"]]
        return {source[BOOKKEEPING]["embedded"]: source[VECTOR] for source in sources if source.get(VECTOR)}

    async def write(self, writes: list[Write]) -> dict[str, str]:
        return await write_all(self._opensearch, self.name, writes)

    async def note_removals(self, restricted: Mapping[str, bool]) -> None:
        """Otherwise, removing a document that was public when an answer drew on it would lift its restriction."""
        index = removed_index(self._prefix)
        with translated(f"preparing the index {index}"):
            if any(restricted.values()):
                await create_index(self._opensearch, index, {"mappings": {"enabled": False}})
            elif not restricted or not await self._opensearch.indices.exists(index=index):
                return
        notes = [Write(removal_id(self.name, document), {} if was else None) for document, was in restricted.items()]
        if refused := await write_all(self._opensearch, index, notes):
            raise Unavailable(f"OpenSearch refused a write to {index}: {next(iter(refused.values()))}")

    async def refresh(self) -> None:
        with translated(f"refreshing {self.name}"):
            try:
                await self._opensearch.indices.refresh(index=self.name, request_timeout=REQUEST_SECONDS)
            except NotFoundError:
                raise Unavailable(f"the index {self.name} was deleted during the ingest") from None
