"""Writing to an index: bulk requests whose items are judged one by one, and the mapping of a vector field."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opensearchpy import AsyncOpenSearch, TransportError

from turnlog.events.domain.errors import Unavailable
from turnlog.projector.opensearch import translated

REQUEST_SECONDS = 120
# AWS's small instances take 10 MiB in a request. A proxy may take less, and then answers 413.
_REQUEST_BYTES = 4 * 2**20
_PAUSES = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0, 15.0)


@dataclass(frozen=True)
class Write:
    """One document to store or to delete."""

    id: str
    source: dict[str, Any] | None = None
    """None deletes."""

    def lines(self) -> str:
        if self.source is None:
            return json.dumps({"delete": {"_id": self.id}}) + "\n"
        return f"{json.dumps({'index': {'_id': self.id}})}\n{json.dumps(self.source)}\n"


def vector_mapping(dimension: int) -> dict[str, Any]:
    # Lucene's engine needs no native library, and applies a filter during the search.
    method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
    return {"type": "knn_vector", "dimension": dimension, "method": method}


def compact(vector: Sequence[float]) -> list[float]:
    return [round(value, 6) for value in vector]


async def write_all(opensearch: AsyncOpenSearch, index: str, writes: Sequence[Write]) -> dict[str, str]:
    """Retries what OpenSearch was too busy for. Gives the reason for each id that it refused for good."""
    refused: dict[str, str] = {}
    for pending in _requests(writes):
        for pause in (*_PAUSES, None):
            items = await _send(opensearch, index, pending)
            busy = {}
            for (id_, lines), item in zip(pending.items(), items, strict=True):
                if item["status"] == 429 or item["status"] >= 500:
                    busy[id_], trouble = lines, item.get("error", {}).get("type", item["status"])
                elif "error" in item:
                    refused[id_] = str(item["error"].get("reason") or item["error"].get("type"))[:300]
            if not (pending := busy):
                break
            if pause is None:
                raise Unavailable(f"OpenSearch keeps turning down writes to {index} ({trouble}); try again later")
            await asyncio.sleep(pause)
    return refused


def _requests(writes: Sequence[Write]) -> Iterator[dict[str, str]]:
    request: dict[str, str] = {}
    size = 0
    for write in writes:
        lines = write.lines()
        length = len(lines.encode(errors="replace"))
        if request and size + length > _REQUEST_BYTES:
            yield request
            request, size = {}, 0
        request[write.id] = lines
        size += length
    if request:
        yield request


async def _send(opensearch: AsyncOpenSearch, index: str, pending: dict[str, str]) -> list[dict[str, Any]]:
    with translated(f"writing to {index}"):
        try:
            reply = await opensearch.bulk(index=index, body="".join(pending.values()), request_timeout=REQUEST_SECONDS)
        except TransportError as error:
            if error.status_code == 413:
                return await _send_in_halves(opensearch, index, pending)
            if error.status_code != 429:
                raise
            return [{"status": 429}] * len(pending)
    return [next(iter(item.values())) for item in reply["items"]]


async def _send_in_halves(opensearch: AsyncOpenSearch, index: str, pending: dict[str, str]) -> list[dict[str, Any]]:
    if len(pending) == 1:
        return [{"status": 413, "error": {"reason": "it is larger than the cluster takes in one request"}}]
    writes, middle = list(pending.items()), len(pending) // 2
    first = await _send(opensearch, index, dict(writes[:middle]))
    return first + await _send(opensearch, index, dict(writes[middle:]))
