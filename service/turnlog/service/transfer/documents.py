"""Ingested documents in a backup: each index's passages as they are stored, with their readers and vectors."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from opensearchpy import AsyncOpenSearch, RequestError
from opensearchpy.helpers import async_scan

from turnlog.agents.documents.target import Target
from turnlog.agents.retrieval.bulk import REQUEST_SECONDS, Write, write_all
from turnlog.agents.retrieval.indices import BOOKKEEPING, removed_index
from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.projector.opensearch import IndexMissing, create_index, translated
from turnlog.service.transfer.model import DocumentRecord

_PASSAGES_AT_ONCE = 200
_BYTES_AT_ONCE = 4 << 20
# In the mark of an index until its last passage is in, so that a second run carries on where the first was cut off.
_RESTORING = "restoring"


async def read_documents(opensearch: AsyncOpenSearch, prefix: str) -> AsyncIterator[DocumentRecord]:
    """Of every index that this install ingested. Each is read as it was at one moment."""
    with translated("listing the indices of documents"):
        marked = await opensearch.indices.get_mapping(index="*", filter_path=f"*.mappings._meta.{BOOKKEEPING}.installs")
    for name in sorted(marked):
        if prefix in marked[name]["mappings"]["_meta"][BOOKKEEPING]["installs"]:
            mapping = await _mapping(opensearch, name)
            about = {"mark": mapping["_meta"][BOOKKEEPING], "properties": mapping["properties"]}
            yield DocumentRecord("index", name, value=about)
            async for hit in _hits(opensearch, name):
                yield DocumentRecord("passage", name, hit["_id"], hit["_source"])
            yield DocumentRecord("end", name)
    # Last, so that a document which is removed meanwhile is in one list or the other.
    with suppress(IndexMissing):
        async for hit in _hits(opensearch, removed_index(prefix)):
            yield DocumentRecord("removal", id=hit["_id"])


async def _mapping(opensearch: AsyncOpenSearch, name: str) -> Any:
    with translated(f"reading the mapping of {name}"):
        return (await opensearch.indices.get_mapping(index=name))[name]["mappings"]


async def _hits(opensearch: AsyncOpenSearch, index: str) -> AsyncIterator[dict[str, Any]]:
    with translated(f"reading {index}"):
        await opensearch.indices.refresh(index=index, request_timeout=REQUEST_SECONDS)
        async for hit in async_scan(opensearch, index=index, size=_PASSAGES_AT_ONCE, request_timeout=REQUEST_SECONDS):
            yield hit


class Restorer:
    """Takes a backup's records of documents in order.

    An index that is there already is only opened to this install. Its documents may have been removed or restricted
    since the backup, and must not come back as they were.
    """

    def __init__(self, opensearch: AsyncOpenSearch, prefix: str) -> None:
        self._opensearch = opensearch
        self._prefix = prefix
        self._begun = ""
        """The index whose records are coming."""
        self._target: Target | None = None
        """None if they are passed over."""
        self._writes: list[Write] = []
        self._bytes = 0
        self._removals: list[Write] = []
        self.passages = 0
        self.left_alone: list[str] = []
        self.problems: list[tuple[str, str]] = []
        """Where and why, for the caller to take."""

    async def take(self, record: DocumentRecord) -> None:
        if record.kind == "index":
            await self._abandon()
            await self._begin(record)
        elif record.kind == "removal":
            self._removals.append(Write(record.id, {}))
            if len(self._removals) >= _PASSAGES_AT_ONCE:
                await self._note_removals()
        elif record.index_name != self._begun:
            await self._abandon()
            self._begun = record.index_name
            self._problem("its passages are left out, since the record that describes it is missing")
        elif record.kind == "end":
            await self._end()
        elif self._target:
            self._writes.append(write := Write(record.id, record.value))
            self._bytes += len(write.lines())
            if len(self._writes) >= _PASSAGES_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
                await self._flush(self._target)

    async def finish(self) -> None:
        await self._abandon()
        await self._note_removals()

    def _problem(self, reason: str) -> None:
        self.problems.append((f"the index {self._begun[:255]}", reason))

    async def _begin(self, record: DocumentRecord) -> None:
        self._begun, mark = record.index_name, record.value["mark"]
        try:
            target = Target(self._opensearch, self._prefix, record.index_name)
            target.mark[_RESTORING] = True
            await target.prepare(mark.get("language", ""))
            if not target.mark.get(_RESTORING):
                self.left_alone.append(target.name)
                return
            if "dimension" in mark:
                await target.add_vectors(mark.get("embedder", ""), mark.get("model", ""), mark["dimension"])
            await self._add_fields(target, record.value["properties"])
            self._target = target
        except (Refused, Misconfigured) as error:
            self._problem(str(error))

    async def _add_fields(self, target: Target, properties: dict[str, Any]) -> None:
        """The records' own fields keep their types. The others are mapped as this release maps them."""
        known = (await _mapping(self._opensearch, target.name))["properties"]
        body = {"properties": {name: spec for name, spec in properties.items() if name not in known}}
        with translated(f"adding fields to {target.name}"):
            try:
                await self._opensearch.indices.put_mapping(index=target.name, body=body)
            except RequestError as error:
                raise Misconfigured(f"OpenSearch refused the mapping of its fields ({error.error})") from None

    async def _flush(self, target: Target) -> None:
        writes, self._writes, self._bytes = self._writes, [], 0
        refused = await target.write(writes)
        self.passages += len(writes) - len(refused)
        for passage_id, reason in refused.items():
            self._problem(f"OpenSearch refused the passage {passage_id[:80]!r}: {reason}")

    async def _end(self) -> None:
        if target := self._target:
            await self._flush(target)
            await target.refresh()
            mark = {name: value for name, value in target.mark.items() if name != _RESTORING}
            with translated(f"finishing {target.name}"):
                await self._opensearch.indices.put_mapping(index=target.name, body={"_meta": {BOOKKEEPING: mark}})
        self._begun, self._target = "", None

    async def _abandon(self) -> None:
        if self._target:
            await self._flush(self._target)
            self._problem("the file ends its passages early; import a whole copy of the backup to get the rest")
        self._begun, self._target = "", None

    async def _note_removals(self) -> None:
        notes, self._removals, index = self._removals, [], removed_index(self._prefix)
        if notes:
            await create_index(self._opensearch, index, {"mappings": {"enabled": False}})
            if refused := await write_all(self._opensearch, index, notes):
                raise Unavailable(f"OpenSearch refused a write to {index}: {next(iter(refused.values()))}")
