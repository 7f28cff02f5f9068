"""Searches whose replies are bounded by bytes. A document's size is known only once it is read, so they go in steps."""

from typing import Any

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import Refused
from turnlog.projector.opensearch import search

PAGE_BYTES = 8 << 20
LARGEST_RAW_REPLY = 32 << 20
_FIRST_STEP = 25
_GROWTH = 4


async def page_of_hits(
    opensearch: AsyncOpenSearch, index: str, body: dict[str, Any], count: int
) -> tuple[list[dict[str, Any]], int]:
    """Hits of a sorted search, and how many of them make the page. If there are more, another page follows."""
    hits: list[dict[str, Any]] = []
    size, step = 0, _FIRST_STEP
    while True:
        step = min(step, count + 1 - len(hits))
        after = {"search_after": hits[-1]["sort"]} if hits else {}
        found = (await search(opensearch, index, body | after | {"size": step}))["hits"]["hits"]
        for hit in found:
            hits.append(hit)
            size += _size(hit)
            if len(hits) > count or (size > PAGE_BYTES and len(hits) > 1):
                return hits, len(hits) - 1
        if len(found) < step:
            return hits, len(hits)
        step = _next_step(len(hits), size, PAGE_BYTES)


async def whole_reply(opensearch: AsyncOpenSearch, index: str, body: dict[str, Any]) -> dict[str, Any]:
    """For a search that has no next page, so that one with too much in it is refused rather than cut."""
    if body.get("size", 0) <= _FIRST_STEP:
        return await search(opensearch, index, body)
    reply = await search(opensearch, index, body | {"_source": False})
    hits = reply["hits"]["hits"]
    done, size, step = 0, 0, _FIRST_STEP
    while some := hits[done : done + step]:
        query = {"ids": {"values": [hit["_id"] for hit in some]}}
        found = (await search(opensearch, index, {"size": len(some), "query": query}))["hits"]["hits"]
        sources = {hit["_id"]: hit["_source"] for hit in found}
        for hit in some:
            hit["_source"] = sources.get(hit["_id"], {})
        done, size = done + len(some), size + sum(map(_size, some))
        if size > LARGEST_RAW_REPLY:
            raise Refused(
                "too_large", f"the hits hold more than {LARGEST_RAW_REPLY >> 20} MiB; ask for fewer at a time"
            )
        step = _next_step(done, size, LARGEST_RAW_REPLY)
    # One that was erased between the two searches is only a tombstone by now.
    reply["hits"]["hits"] = [hit for hit in hits if "conversation_id" in hit["_source"]]
    return reply


def _next_step(count: int, size: int, budget: int) -> int:
    """As many as should just pass the budget, if they are like those so far."""
    return min(_GROWTH * count, max(0, budget - size) * count // max(size, 1) + 1)


def _size(hit: dict[str, Any]) -> int:
    return sum(len(part if isinstance(part, str) else str(part)) for part in hit["_source"].values())
