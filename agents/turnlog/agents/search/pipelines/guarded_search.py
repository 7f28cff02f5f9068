"""One guarded `_search`, whose reply holds only what the caller may read at this moment."""

from dataclasses import dataclass
from typing import Any

from opensearchpy import AsyncOpenSearch, NotFoundError

from turnlog.agents.caller import Caller
from turnlog.agents.retrieval.indices import BOOKKEEPING, IndexNotOpen, OpenIndex
from turnlog.agents.retrieval.queries import Query
from turnlog.agents.search.pipelines.body import SearchBody
from turnlog.events.domain.errors import Unavailable
from turnlog.projector.opensearch import translated


@dataclass(frozen=True)
class Found:
    reply: dict[str, Any]
    documents: list[dict[str, Any]]
    """The reply's hits again, each with the whole of its `_source`."""


async def guarded_search(
    opensearch: AsyncOpenSearch, index: OpenIndex, body: SearchBody, query: Query, caller: Caller
) -> Found:
    hidden = index.hidden_fields + ([BOOKKEEPING] if index.mark else [])
    reply = await _search(opensearch, index, body.passed_on(hidden) | {"query": query})
    matched = reply["hits"]["hits"]
    hits, documents = [], []
    for hit, current in zip(matched, await _current(opensearch, index, matched), strict=True):
        if current["found"] and index.may_read(current, caller):
            hits.append(hit | {"_source": index.hit(current).source} if body.source is True else hit)
            documents.append(current | {"_score": hit["_score"]})
    best = max((hit["_score"] for hit in hits if hit["_score"] is not None), default=None)
    shown: dict[str, Any] = {"max_score": best, "hits": hits}
    if total := reply["hits"].get("total"):
        shown = {"total": _total(total, index, body, len(matched), len(hits))} | shown
    return Found({name: reply[name] for name in ("took", "timed_out", "_shards")} | {"hits": shown}, documents)


async def best_score(opensearch: AsyncOpenSearch, index: OpenIndex, query: Query) -> float:
    reply = await _search(opensearch, index, {"query": query, "size": 1, "_source": False, "track_total_hits": False})
    return float(reply["hits"]["max_score"] or 0.0)


async def _search(opensearch: AsyncOpenSearch, index: OpenIndex, body: Query) -> Any:
    with translated(f"the search of {index.name}"):
        try:
            return await opensearch.search(index=index.name, body=body, allow_partial_search_results=False)
        except NotFoundError:
            raise IndexNotOpen(index.name) from None


async def _current(opensearch: AsyncOpenSearch, index: OpenIndex, hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A get is realtime, so a change of readers holds before the index is refreshed."""
    if not hits:
        return []
    docs = [
        {"_index": hit["_index"], "_id": hit["_id"]} | ({"routing": hit["_routing"]} if "_routing" in hit else {})
        for hit in hits
    ]
    with translated(f"reading from {index.name}"):
        reply = await opensearch.mget(body={"docs": docs}, _source_excludes=index.hidden_fields or None)
    if any("error" in doc for doc in reply["docs"]):
        raise Unavailable(f"OpenSearch failed at reading from {index.name}")
    return list(reply["docs"])


def _total(total: dict[str, Any], index: OpenIndex, body: SearchBody, matched: int, shown: int) -> dict[str, Any]:
    # In an index of the user's own, a query cannot tell an empty list of readers from none. Its count would
    # include documents that nobody may read, and so tell of their words: count only what was checked.
    if index.mark is None and index.config.readers_field.split(".")[0] in index.fields:
        whole = body.start == 0 and matched < body.size
        return {"value": shown, "relation": "eq" if whole else "gte"}
    return total | {"value": total["value"] - (matched - shown)}
