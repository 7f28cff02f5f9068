"""Search over history by meaning: an optional index of vectors beside the interactions, and the query that uses it.

It holds no text, and only nominates: every hit is read from the interactions index, with the caller's filters.
It follows the events by itself, so a slow embedder delays no other read, and it may lag them.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any

from opensearchpy import RequestError

from turnlog.agents.retrieval.embedders import Embedder
from turnlog.agents.retrieval.fusion import fuse
from turnlog.agents.retrieval.indices import KNN_SETTINGS
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.events.domain.names import interaction_id
from turnlog.events.kafka.membership import serve_shards
from turnlog.events.log import feed
from turnlog.events.tasks import Outage, together
from turnlog.projector.opensearch import get_documents, search, translated
from turnlog.projector.projections.history import interaction_from
from turnlog.projector.projections.mappings import INTERACTIONS
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.search import Filters, Hit
from turnlog.service.app.backend import Backend

_DEPTH = 100
_VECTOR_SHARE = 0.65
_LONGEST_TEXT = 4000


async def _embedder(connection: Backend) -> tuple[Embedder, str]:
    """And the alias of its index: another model's vectors would not compare."""
    if (embedder := (await connection.toolkit()).retriever.embedders.get()) is None:
        raise Misconfigured("semantic_history needs an embedder")
    model = hashlib.sha256(embedder.config.model.encode()).hexdigest()[:8]
    return embedder, f"{connection.settings.prefix}-meanings-{model}"


async def search_by_meaning(
    connection: Backend, text: str, filters: Filters, size: int, token: str | None
) -> Page[Hit]:
    if not connection.settings.semantic_history or not text.strip():
        raise Refused("invalid_field", "semantic needs text to search for, and the setting semantic_history")
    check_page_size(size)
    (start,) = read_token(token, "meaning", int) if token else (0,)
    queries, (embedder, index) = await connection.queries(), await _embedder(connection)
    by_words = {
        hit.interaction.interaction_id: hit for hit in (await queries.search(text, filters, _DEPTH, None)).items
    }
    scope = [{"term": {k: v}} for k, v in (("owner", filters.owner), ("conversation_id", filters.conversation_id)) if v]
    nearest = {"vector": (await embedder.queries([text]))[0], "k": _DEPTH, "filter": {"bool": {"filter": scope}}}
    body = {"size": _DEPTH, "_source": ["interaction_id"], "query": {"knn": {"vector": nearest}}}
    near = (await search(connection.opensearch, index, body))["hits"]["hits"]
    scores = {hit["_source"]["interaction_id"]: hit["_score"] for hit in reversed(near)}
    allowed = {"bool": {"filter": [*filters.clauses(), {"ids": {"values": list(scores)}}]}}
    found = (await queries.raw(INTERACTIONS, {"size": _DEPTH, "query": allowed}))["hits"]["hits"]
    hits = {hit["_id"]: Hit(interaction=interaction_from(hit["_source"])) for hit in found} | by_words
    rankings = [
        ({name: hit.score or 0.0 for name, hit in by_words.items()}, 1 - _VECTOR_SHARE),
        ({name: score for name, score in scores.items() if name in hits}, _VECTOR_SHARE),
    ]
    ranked = [hits[name].model_copy(update={"score": score}) for name, score in fuse(rankings, _DEPTH).items()]
    more = make_token("meaning", start + size) if len(ranked) > start + size else None
    return Page(items=ranked[start : start + size], next_token=more)


async def keep_vectors(connection: Backend, stop: asyncio.Event) -> None:
    store, (embedder, index) = connection.store, await _embedder(connection)

    async def follow(shard: int) -> None:
        outage = Outage("embedding history", shard=shard)
        while True:
            try:
                await _Keeper(connection, embedder, index).follow(shard, outage)
            except Unavailable as error:
                await outage.wait(error)

    async def own(shard: int) -> None:
        await together(follow(shard), stop.wait())

    group, session = store.topics.group("meanings"), connection.settings.session_timeout_seconds
    await serve_shards(store.cluster.config, group, store.topics.events, session, own, stop)


class _Keeper:
    def __init__(self, connection: Backend, embedder: Embedder, alias: str) -> None:
        self._connection = connection
        self._opensearch = connection.opensearch
        self._embedder = embedder
        self._alias = alias

    async def follow(self, shard: int, outage: Outage) -> None:
        await self._ensure_index()
        (progress,) = await get_documents(self._opensearch, self._alias, [f"shard:{shard}"])
        offset = progress.get("_source", {}).get("offset", feed.REPLAY)
        async with aclosing(feed.follow_shard(self._connection.store, shard, offset)) as pages:
            async for page in pages:
                if page:
                    await self._take([event for event, _ in page])
                    await self._bulk({f"shard:{shard}": {"offset": page[-1][1]}})
                    outage.over()

    async def _ensure_index(self) -> None:
        keyword, method = {"type": "keyword"}, {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
        vector = {"type": "knn_vector", "dimension": len((await self._embedder.queries(["a"]))[0]), "method": method}
        fields = {"owner": keyword, "conversation_id": keyword, "interaction_id": keyword, "vector": vector}
        body = {
            "settings": {**KNN_SETTINGS, "auto_expand_replicas": "0-1"},
            "mappings": {"dynamic": False, "properties": fields},
            "aliases": {self._alias: {}},
        }
        with translated("making the index of history's vectors"):
            with suppress(RequestError):
                await self._opensearch.indices.create(index=f"{self._alias}-1", body=body, request_timeout=60)
            if not await self._opensearch.indices.exists(index=f"{self._alias}-1"):
                raise Misconfigured("semantic_history needs OpenSearch's k-NN plugin")

    async def _take(self, events: Sequence[m.Event]) -> None:
        texts = {
            (event.conversation_id, *part[:2]): (event, part[2])
            for event in events
            for part in _texts(event)
            if part[2]
        }
        vectors = await self._embedder.passages([text[:_LONGEST_TEXT] for _, text in texts.values()]) if texts else []
        documents = {}
        for ((name, number, field), (event, _)), vector in zip(texts.items(), vectors, strict=True):
            about = {"owner": event.owner, "conversation_id": name, "interaction_id": interaction_id(name, number)}
            documents[f"{about['interaction_id']}:{field}"] = about | {"vector": vector}
        await self._bulk(documents)
        if deleted := [event.conversation_id for event in events if isinstance(event, m.ConversationDeleted)]:
            every_model = f"{self._connection.settings.prefix}-meanings-*-1"
            query = {"query": {"terms": {"conversation_id": deleted}}}
            with translated("removing vectors"):
                await self._opensearch.indices.refresh(index=every_model)
                await self._opensearch.delete_by_query(index=every_model, body=query, params={"conflicts": "proceed"})

    async def _bulk(self, documents: dict[str, Any]) -> None:
        lines = [line for name, source in documents.items() for line in ({"index": {"_id": name}}, source)]
        with translated("indexing vectors"):
            if lines and (await self._opensearch.bulk(index=self._alias, body=lines, require_alias=True))["errors"]:
                raise Unavailable("OpenSearch turned some of history's vectors away")


def _texts(event: m.Event) -> list[tuple[int, str, str]]:
    """The interaction's number, its field and the text."""
    match event:
        case m.QuestionAsked():
            return [(event.number, "input", event.text)]
        case m.QuestionAnswered():
            return [(event.question_number, "response", event.text)]
        case m.InteractionRecorded() if not event.parent_id:
            return [(event.number, "input", event.input), (event.number, "response", event.response)]
        case m.InteractionAmended():
            return [(event.interaction_number, "response", event.response or "")]
    return []
