"""The runner's `Indices`, on OpenSearch."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opensearchpy import AsyncOpenSearch, TransportError

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.projector.opensearch import IndexMissing, create_index, get_documents, search, translated
from turnlog.projector.projections.indices import StoredDocument, Tally
from turnlog.projector.projections.projection import VISIBLE, Document, RefusedDocument

BULK_BYTES = 4 << 20
"""Well below the 10 MiB that the smallest hosted clusters take in one request."""
_ACTION_BYTES = 200
_TRIES = 6
_TALLIES = 1000
_BULK = {"require_alias": "true", "filter_path": "errors,items.*.status,items.*.error.type", "request_timeout": 60}
# Ids are made of slugs and digits, so they need no escaping.
_INDEX = b'{"index":{"_index":"%s","_id":"%s","version":%d,"version_type":"external_gte"}}\n%s\n'
_DELETE = b'{"delete":{"_index":"%s","_id":"%s","version":%d,"version_type":"external_gte"}}\n%s'
_TOO_LARGE = 413
_OUTRANKED = "version_conflict_engine_exception"
# Only these are about the document itself. Any other failure, whatever its status, is the cluster's and may pass.
_BAD_DOCUMENT = ("mapper_parsing_exception", "strict_dynamic_mapping_exception", "illegal_argument_exception")


class OpenSearchIndices:
    """Gives the runner an OpenSearch cluster. `Indices` describes each method."""

    def __init__(self, opensearch: AsyncOpenSearch) -> None:
        self._opensearch = opensearch

    async def aliases(self, wildcards: Sequence[str]) -> dict[str, set[str]]:
        with translated("listing the indices"):
            reply = await self._opensearch.indices.get_alias(index=",".join(wildcards))
        return {index: set(about["aliases"]) for index, about in reply.items()}

    async def create(self, name: str, body: Mapping[str, Any], tunings: Mapping[str, Any]) -> None:
        await create_index(self._opensearch, name, body, tunings)

    async def fields(self, index: str) -> set[str]:
        with translated("reading the mappings"):
            reply = await self._opensearch.indices.get_mapping(index=index)
        return set(reply[index]["mappings"]["properties"])

    async def swap(self, removed: Sequence[str], aliases: Mapping[str, str]) -> None:
        actions: list[dict[str, Any]] = [{"remove_index": {"index": index}} for index in removed]
        for alias, index in aliases.items():
            actions.append({"add": {"index": index, "alias": alias, "filter": VISIBLE, "is_write_index": False}})
        try:
            with translated("swapping the aliases"):
                await self._opensearch.indices.update_aliases(body={"actions": actions}, request_timeout=60)
        except Refused as error:
            raise Misconfigured(f"{error}. If an index is named {' or '.join(aliases)}, remove it") from error

    async def remove(self, names: Sequence[str]) -> None:
        with translated("removing an index"):
            await self._opensearch.indices.delete(index=",".join(names), params={"ignore_unavailable": "true"})

    async def write(self, aliases: Mapping[str, str], documents: Sequence[Document]) -> list[RefusedDocument]:
        encoded = {kind: alias.encode() for kind, alias in aliases.items()}
        refusals: list[RefusedDocument] = []
        for bulk in _bulks(documents):
            for tried in range(_TRIES):
                failures = await self._bulk(encoded, bulk)
                refusals += [failure for failure in failures if _is_lasting(failure)]
                if not (passing := [failure for failure in failures if not _is_lasting(failure)]):
                    break
                bulk = [failure.document for failure in passing]
                await asyncio.sleep(0.05 * 2**tried)
            else:
                raise Unavailable(f"OpenSearch keeps turning {len(bulk)} documents away: {passing[0].cause}")
        return refusals

    async def _bulk(self, aliases: Mapping[str, bytes], documents: Sequence[Document]) -> list[RefusedDocument]:
        """Those that are neither stored nor outranked."""
        body = b"".join(
            (_INDEX if source else _DELETE) % (aliases[kind], name.encode(), version, source)
            for kind, name, version, source, _ in documents
        )
        if (reply := await self._send(body)) is None:
            if len(documents) == 1:
                return [RefusedDocument(documents[0], "request_too_large")]
            half = len(documents) // 2
            return await self._bulk(aliases, documents[:half]) + await self._bulk(aliases, documents[half:])
        if not reply["errors"]:
            return []
        failures = []
        for document, item in zip(documents, reply["items"], strict=True):
            (result,) = item.values()
            cause = result.get("error", {}).get("type")
            if cause == "index_not_found_exception":
                raise IndexMissing(f"the index behind {aliases[document.kind].decode()} is gone")
            if cause not in (None, _OUTRANKED):
                failures.append(RefusedDocument(document, cause))
        return failures

    async def _send(self, body: bytes) -> dict[str, Any] | None:
        """None if the request is larger than the cluster takes."""
        headers = {"content-type": "application/x-ndjson"}
        with translated("indexing"):
            try:
                reply: dict[str, Any] = await self._opensearch.transport.perform_request(
                    "POST", "/_bulk", params=dict(_BULK), headers=headers, body=body
                )
            except TransportError as error:
                if error.status_code == _TOO_LARGE:
                    return None
                raise
        return reply

    async def get(
        self, index: str, ids: Sequence[str], without: Sequence[str] = ()
    ) -> tuple[str, list[StoredDocument | None]]:
        found = await get_documents(self._opensearch, index, ids, without)
        stored = [StoredDocument(each["_version"], each["_source"]) if each["found"] else None for each in found]
        return found[0]["_index"], stored

    async def refresh(self, names: Sequence[str]) -> None:
        with translated("a refresh"):
            await self._opensearch.indices.refresh(index=",".join(names), request_timeout=60)

    async def some(self, index: str, count: int) -> dict[str, dict[str, Any]]:
        reply = await search(self._opensearch, index, {"size": count})
        return {hit["_id"]: hit["_source"] for hit in reply["hits"]["hits"]}

    async def tally(self, index: str, after: Tally | None = None, among: Sequence[str] = ()) -> list[Tally]:
        by_conversation = {"id": {"terms": {"field": "conversation_id", "missing_bucket": True}}}
        page: dict[str, Any] = {"size": _TALLIES, "sources": [by_conversation]}
        if after:
            page["after"] = {"id": after.conversation_id}
        tallies = {"composite": page, "aggs": {"highest": {"max": {"field": "number"}}}}
        query = {"terms": {"conversation_id": among}} if among else VISIBLE
        reply = await search(self._opensearch, index, {"size": 0, "query": query, "aggs": {"tallies": tallies}})
        return [
            Tally(bucket["key"]["id"], bucket["doc_count"], int(bucket["highest"]["value"] or 0))
            for bucket in reply["aggregations"]["tallies"]["buckets"]
        ]

    async def purge(self, index: str, conversation_id: str) -> None:
        await self.refresh([index])
        body = {"query": {"term": {"conversation_id": conversation_id}}}
        with translated("removing a conversation"):
            await self._opensearch.delete_by_query(index=index, body=body, params={"conflicts": "proceed"})


def _is_lasting(failure: RefusedDocument) -> bool:
    return failure.cause in (*_BAD_DOCUMENT, "request_too_large")


def _bulks(documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    first = size = 0
    for place, document in enumerate(documents):
        added = len(document.source) + _ACTION_BYTES
        if size and size + added > BULK_BYTES:
            yield documents[first:place]
            first, size = place, 0
        size += added
    if size:
        yield documents[first:]
