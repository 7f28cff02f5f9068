"""Writing documents and progress to one generation."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import structlog
from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import Unavailable
from turnlog.projector.opensearch import IndexMissing, get_documents, translated
from turnlog.projector.projections.generations import Generation
from turnlog.projector.projections.history import Document
from turnlog.projector.projections.mappings import INTERACTIONS, KINDS, PROGRESS

BULK_BYTES = 4 << 20
_TRIES = 6
_BULK = {"require_alias": "true", "filter_path": "errors,items.*.status,items.*.error.type", "request_timeout": 60}
_OUTRANKED = 409

log = structlog.get_logger("turnlog.projector")


class Indexer:
    def __init__(
        self, opensearch: AsyncOpenSearch, generation: Generation, fields: dict[str, set[str]] | None = None
    ) -> None:
        """`fields` is for a generation with an older mapping, which is kept current until it is replaced."""
        self._opensearch = opensearch
        self._fields = fields
        self._aliases = {kind: generation.write_alias(kind).encode() for kind in KINDS}
        self.generation = generation
        self.has_indices = asyncio.Event()
        """A rebuild clears it while it makes them, so that reading the logs need not wait."""
        self.has_indices.set()

    async def write(self, documents: Sequence[Document]) -> None:
        """Returns once each is stored, or outranked by a later version."""
        await self.has_indices.wait()
        for pending in _bulks(documents):
            for tried in range(_TRIES):
                if not (pending := await self._bulk(pending)):
                    break
                await asyncio.sleep(0.05 * 2**tried)
            else:
                raise Unavailable(f"OpenSearch keeps turning {len(pending)} documents away; is it overloaded or full?")

    async def _bulk(self, documents: Sequence[Document]) -> list[Document]:
        """Those that must be sent again."""
        # Ids are made of slugs and digits, so they need no escaping.
        action = b'{"index":{"_index":"%s","_id":"%s","version":%d,"version_type":"external"}}\n%s\n'
        body = b"".join(action % (self._aliases[d.kind], d.id.encode(), d.version, self._fit(d)) for d in documents)
        with translated("indexing"):
            reply = await self._opensearch.transport.perform_request(
                "POST", "/_bulk", params=dict(_BULK), headers={"content-type": "application/x-ndjson"}, body=body
            )
        again = []
        for document, item in zip(documents, reply["items"] if reply["errors"] else (), strict=False):
            status, cause = item["index"]["status"], item["index"].get("error", {}).get("type")
            if cause == "index_not_found_exception":
                raise IndexMissing(f"the indices of generation {self.generation.name} are gone")
            if status == 400:
                # No retry can mend it, and waiting would hold up every other conversation. `verify` names it too.
                log.error("OpenSearch refused a document", document=document.id, cause=cause)
            elif status >= 300 and status != _OUTRANKED:
                again.append(document)
        return again

    def _fit(self, document: Document) -> bytes:
        if self._fields is None:
            return document.source
        known = self._fields[document.kind]
        return json.dumps({name: part for name, part in json.loads(document.source).items() if name in known}).encode()

    async def sweep(self, conversation_id: str) -> None:
        """Remove a conversation's interactions by search, for when their numbers are not known."""
        index, query = self.generation.index(INTERACTIONS), {"term": {"conversation_id": conversation_id}}
        with translated("removing a conversation"):
            await self._opensearch.indices.refresh(index=index)
            await self._opensearch.delete_by_query(index=index, body={"query": query}, params={"conflicts": "proceed"})

    async def mark(self, shard: int, offset: int) -> None:
        """Everything before this offset of the events topic is stored. Progress never moves back."""
        await self.write([Document(PROGRESS, str(shard), offset, b'{"offset":%d}' % offset)])

    async def note(self, name: str, value: dict[str, Any]) -> None:
        alias = self.generation.write_alias(PROGRESS)
        put = partial(self._opensearch.index, index=alias, id=name, params={"require_alias": "true"})
        await self.has_indices.wait()
        with translated("noting progress"):
            await put(body={name: value})


def _bulks(documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    first = size = 0
    for index, document in enumerate(documents):
        if size >= BULK_BYTES:
            yield documents[first:index]
            first, size = index, 0
        size += len(document.source) + 150
    if size:
        yield documents[first:]


async def read_progress(
    opensearch: AsyncOpenSearch, index: str, names: Sequence[int | str]
) -> tuple[str, list[dict[str, Any]]]:
    """The index behind the name, and each of these documents or an empty one."""
    found = await get_documents(opensearch, index, map(str, names))
    return found[0]["_index"], [document.get("_source", {}) for document in found]
