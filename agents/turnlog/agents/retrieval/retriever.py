"""The query path: BM25 and vectors, steered by the conversation, fused, and limited to what the caller may read."""

import asyncio
import operator
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import structlog
from opensearchpy import AsyncOpenSearch, NotFoundError

from turnlog.agents.caller import Caller
from turnlog.agents.retrieval import queries
from turnlog.agents.retrieval.config import (
    BUILT_IN_EMBEDDERS,
    DEFAULT_EMBEDDER,
    NO_EMBEDDER,
    EmbedderConfig,
    IndexConfig,
    RerankerConfig,
)
from turnlog.agents.retrieval.cross_encoder import CrossEncoder
from turnlog.agents.retrieval.embedders import Embedder, Embedders, Vector, understands
from turnlog.agents.retrieval.filters import restricted_filter
from turnlog.agents.retrieval.fusion import above_the_worst, fuse
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.indices import IndexNotOpen, Indices, OpenIndex
from turnlog.agents.retrieval.languages import language_of
from turnlog.agents.retrieval.reranker import Reranker
from turnlog.agents.retrieval.tuning import Tuning, by_size
from turnlog.agents.retrieval.weighted_query import EarlierTurn, WeightedQuery, weighted_query
from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable
from turnlog.events.domain.model import Attachment, Json
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.opensearch import translated

log = structlog.get_logger(__name__)
T = TypeVar("T")

MOST_RESULTS = 100
_DEPTH = 100
# The search is approximate, and asked for a single passage it is apt to miss the closest.
_DEPTH_FOR_THE_CLOSEST = 20
# The default embedder puts "How does Ebola spread?" this close to some passage, and "Is it over now?" to none.
_STANDS_ALONE = 0.6
_ANY_INDEX = ""
_REST_SECONDS = 30.0
# An install that cannot reach the model hub should seldom keep a question waiting to find that out again.
_REST_WITHOUT_HUB_SECONDS = 600.0


class Retriever:
    """Finds the passages of an index that best fit a question, among those that the caller may read."""

    def __init__(
        self,
        opensearch: AsyncOpenSearch,
        prefix: str,
        *,
        indices: Mapping[str, IndexConfig] | None = None,
        embedders: Mapping[str, EmbedderConfig] | None = None,
        embedder: str = DEFAULT_EMBEDDER,
        reranker: RerankerConfig | None = None,
        cross_encoder: bool = True,
        tuning: Tuning | None = None,
    ) -> None:
        self.tuning = tuning or Tuning()
        self.embedders = Embedders(embedders, embedder)
        self.cross_encoder = CrossEncoder() if cross_encoder and reranker is None else None
        self._opensearch = opensearch
        self._indices = Indices(opensearch, prefix, indices)
        self._reranker = Reranker(reranker) if reranker else None
        self._said: set[tuple[str, str]] = set()
        self._resting_until: dict[str, float] = {}

    async def open(self, index: str) -> OpenIndex:
        """The index, if it is open for search. Otherwise `IndexNotOpen`."""
        return await self._indices.open(index)

    async def search(
        self,
        index: str,
        query: str,
        *,
        caller: Caller,
        earlier: Sequence[Interaction | EarlierTurn] = (),
        filter: Json = None,
        vector: Sequence[float] | None = None,
        images: Sequence[Attachment] = (),
        size: int = 5,
        text_fields: Sequence[str] = (),
        for_quoting: bool = False,
    ) -> Results:
        """The best passages that the caller may read.

        Pass `earlier` (oldest first, already screened) unless the query has been rewritten to stand alone.
        `text_fields` chooses what a hit's `text` is made of, not what is searched.
        `for_quoting` says that no language model will read the hits, so that the cross-encoder is worth its time.
        """
        if not 1 <= size <= MOST_RESULTS:
            raise Refused("invalid_size", f"a search gives from 1 to {MOST_RESULTS} results")
        if vector is not None and not isinstance(vector, list | tuple):
            raise Refused("invalid_vector", "a query vector is a list of numbers")
        began = time.perf_counter()
        opened = await self.open(index)
        readable = opened.readers_filter(caller)
        allowed = {"bool": {"filter": [readable, restricted_filter(filter, opened.fields if opened.mark else None)]}}
        weighted = weighted_query(query, earlier, self.tuning.earlier_weight)
        parts = await self._text_vectors(opened, [text for text, _ in weighted.texts], images) if vector is None else []
        embedder = self._embedder_of(opened) if parts else None
        embedded = time.perf_counter()

        counts = await self._request(opened, queries.counting_request(opened, weighted.question, readable))
        passages = queries.passages_counted(counts)
        if _is_default(embedder):
            weighted, parts = await self._with_subject(opened, weighted, parts, allowed, passages)
        own_vector = weighted.vector(parts) if parts else None
        vector = own_vector or vector
        nearest = [] if vector is None else [queries.vector_query(opened, vector, _DEPTH, allowed)]
        rankings = [queries.keyword_query(opened, weighted, allowed), *nearest]
        ranked = await asyncio.gather(*(self._ranking(opened, ranking) for ranking in rankings))
        keywords, vectors = ranked[0], ranked[1] if nearest else {}
        share = self.tuning.vector_share
        fused = fuse([(keywords, 1 - share), (above_the_worst(vectors), share)], _DEPTH)
        # Like the default embedder, it knows only English, runs here, and comes from the model hub.
        cross_encoder = self.cross_encoder if for_quoting and _is_default(embedder) else None
        reranker = self._reranker or cross_encoder
        wanted = max(size, reranker.config.depth) if reranker else size
        found = await self._fetch(opened, list(fused), wanted, caller)
        foreign = {key for key, raw in found if embedder and not understands(embedder.config, opened.hit(raw).text)}
        if embedder and (2 * len(foreign) > len(found) or await self._seems_foreign(opened, query, keywords, caller)):
            nearest, vectors, own_vector, cross_encoder = [], {}, None, None
            fused = fuse([(keywords, 1 - share)], _DEPTH)
            found = await self._fetch(opened, list(fused), wanted, caller)
        hits = [
            replace(
                opened.hit(raw, tuple(text_fields)),
                score=fused[key],
                similarity=queries.cosine(opened, vectors[key]) if key in vectors and key not in foreign else None,
            )
            for key, raw in found
        ]
        language = opened.language or _language_of(query, hits)
        searched = time.perf_counter()

        flags = () if nearest else ("keywords_only",)
        timings = {"embedding": embedded - began, "search": searched - embedded}
        results = Results(
            hits=tuple(hits),
            query=weighted.query,
            context=weighted.context,
            flags=flags,
            timings=timings,
            rarity=queries.rarity(counts, language),
            language=language,
            searched=passages,
            vector=tuple(own_vector or ()),
        )
        if self._reranker:
            results = await self._reranked(results, self._reranker.reranked, self._reranker.config.timeout)
        elif cross_encoder:
            if cross_encoder.is_loaded:  # A download that outlasted its question may have ended since.
                self._resting_until.pop(_ANY_INDEX, None)
            step = partial(cross_encoder.reranked, weighted=weighted, share=self.tuning.cross_encoder_share)
            results = await self._reranked(results, step, cross_encoder.config.timeout, _REST_WITHOUT_HUB_SECONDS)
        return replace(results, hits=results.hits[:size])

    async def embed(self, index: OpenIndex, text: str, images: Sequence[Attachment] = (), embedder: str = "") -> Vector:
        """A query's vector, by the index's embedder or a named one. Unlike `search`, it raises if there is none."""
        chosen = self.embedders.get(embedder) if embedder else self._embedder_of(index)
        if chosen is None:
            raise Refused("invalid_vector", f"the index {index.name} has no embedder")
        if images and not chosen.config.images:
            raise Refused("invalid_vector", f"the embedder of {index.name} takes no images")
        return await chosen.with_images(text, images) if images else (await chosen.queries([text]))[0]

    async def closeness(self, results: Results, texts: Sequence[str]) -> dict[str, float]:
        """The cosine between the query of these results and each text. Empty where the embedder cannot tell."""
        if not results.hits or not texts or "keywords_only" in results.flags:
            return {}
        index = await self.open(results.hits[0].index)
        asked = [list(results.vector)] if results.vector else await self._text_vectors(index, [results.query])
        if not asked or (embedder := self._embedder_of(index)) is None:
            return {}
        texts = [text for text in texts if understands(embedder.config, text)]

        async def embedded() -> list[Vector]:
            async with asyncio.timeout(embedder.config.timeout):
                return await embedder.passages(texts)

        vectors = await self._optional(index.name, "choosing sentences by words only", embedded) or ()
        return {text: sum(map(operator.mul, asked[0], vector)) for text, vector in zip(texts, vectors, strict=False)}

    def _embedder_of(self, index: OpenIndex) -> Embedder | None:
        if self.embedders.default == NO_EMBEDDER and index.mark is not None:
            return None
        embedder = self.embedders.get(index.config.embedder)
        made_by = (index.mark or {}).get("model")
        if embedder and made_by and made_by != embedder.config.model:
            raise Misconfigured(f"its vectors were made by {made_by}, and its embedder is now {embedder.config.model}")
        return embedder

    async def _with_subject(
        self, index: OpenIndex, weighted: WeightedQuery, parts: list[Vector], allowed: queries.Query, passages: int
    ) -> tuple[WeightedQuery, list[Vector]]:
        """The query and its vectors, with the latest question that stands alone added, if that is an earlier one."""
        # In a small index a follow-up's own words find its passage, and a subject would only hide a change of topic.
        weight = by_size(passages, 0.0, self.tuning.subject_weight)
        if not weight or index.mark is None or not weighted.earlier:
            return weighted, parts
        for age, text in enumerate([weighted.question, *weighted.earlier]):
            if not understands(BUILT_IN_EMBEDDERS[DEFAULT_EMBEDDER], text):
                break
            for vector in parts[age : age + 1] or await self._text_vectors(index, [text]):
                scores = await self._ranking(
                    index, queries.vector_query(index, vector, _DEPTH_FOR_THE_CLOSEST, allowed)
                )
                if (queries.cosine(index, max(scores.values(), default=0.0)) or 0.0) >= _STANDS_ALONE:
                    return (weighted.about(text, weight), [*parts, vector]) if age else (weighted, parts)
        return weighted, parts

    async def _seems_foreign(
        self, index: OpenIndex, question: str, keywords: Mapping[tuple[str, str, str], float], caller: Caller
    ) -> bool:
        """A word or two do not tell their language, but the passage that holds them does."""
        embedder = self._embedder_of(index)
        if embedder is None or not embedder.config.languages or language_of(question):
            return False
        best = await self._fetch(index, list(keywords)[:1], 1, caller)
        return any(not understands(embedder.config, index.hit(raw).text) for _, raw in best)

    async def _text_vectors(
        self, index: OpenIndex, texts: list[str], images: Sequence[Attachment] = ()
    ) -> list[Vector]:
        """One for each text, with the images in the first. Empty where the search must do without."""
        parts = await self._optional(index.name, "searching by keywords only", lambda: self._vectors(index, texts))
        if not parts:
            return []
        if images and (embedder := self._embedder_of(index)) and embedder.config.images:
            # Outside `_optional`: one caller's bad image must not switch vectors off for the others.
            parts[0] = await embedder.with_images(texts[0], images)
        return parts

    async def _vectors(self, index: OpenIndex, texts: list[str]) -> list[Vector]:
        """Empty where vectors are switched off, or the embedder does not know the language."""
        if index.config.vector_field not in index.fields:
            if self.embedders.default == NO_EMBEDDER:
                return []
            raise Misconfigured("it has no vectors")
        if (embedder := self._embedder_of(index)) is None:
            return []
        if not understands(embedder.config, texts[0], index.language):
            return []
        async with asyncio.timeout(embedder.config.timeout):
            vectors = await embedder.queries(texts)
        dimension = index.fields[index.config.vector_field].get("dimension", len(vectors[0]))
        if len(vectors[0]) != dimension:
            raise Misconfigured(f"its vectors have {dimension} numbers, and its embedder's {len(vectors[0])}")
        return vectors

    async def _reranked(
        self,
        results: Results,
        step: Callable[[Results], Awaitable[Results]],
        timeout: float,
        rest: float = _REST_SECONDS,
    ) -> Results:
        if not results.hits:
            return results

        async def in_time() -> Results:
            async with asyncio.timeout(timeout):
                return await step(results)

        began = time.perf_counter()
        if (reranked := await self._optional(_ANY_INDEX, "not reranking", in_time, rest)) is None:
            return replace(results, flags=(*results.flags, "not_reranked"))
        return replace(reranked, timings={**results.timings, "reranking": time.perf_counter() - began})

    async def _optional(
        self, index: str, consequence: str, step: Callable[[], Awaitable[T]], rest: float = _REST_SECONDS
    ) -> T | None:
        """A step that search can do without. A failure is logged once, and a slow failure is not repeated at once."""
        began = time.monotonic()
        if began < self._resting_until.get(index, 0.0):
            return None
        try:
            result = await step()
        except (Misconfigured, Unavailable, TimeoutError) as error:
            if time.monotonic() - began > 1:
                self._resting_until[index] = time.monotonic() + rest
            if (index, consequence) not in self._said:
                self._said.add((index, consequence))
                log.warning(consequence, index=index, reason=str(error) or "the model did not answer in time")
            return None
        self._said.discard((index, consequence))
        return result

    async def _request(self, index: OpenIndex, body: queries.Query) -> Any:
        with translated(f"the search of {index.name}"):
            try:
                return await self._opensearch.search(index=index.name, body=body, allow_partial_search_results=False)
            except NotFoundError:
                raise IndexNotOpen(index.name) from None

    async def _ranking(self, index: OpenIndex, query: queries.Query) -> dict[tuple[str, str, str], float]:
        reply = await self._request(
            index, {"query": query, "size": _DEPTH, "_source": False, "track_total_hits": False}
        )
        return {(raw["_index"], raw["_id"], raw.get("_routing", "")): raw["_score"] for raw in reply["hits"]["hits"]}

    async def _fetch(
        self, index: OpenIndex, keys: list[tuple[str, str, str]], wanted: int, caller: Caller
    ) -> list[tuple[tuple[str, str, str], Any]]:
        """The first `wanted` that are still there and readable. A get is realtime, so a revocation holds at once."""
        if not {name for name, _, _ in keys} <= set(index.concrete):
            index = await self._indices.open(index.name, fresh=True)
        found: list[tuple[tuple[str, str, str], Any]] = []
        while keys and len(found) < wanted:
            batch, keys = keys[:wanted], keys[wanted:]
            docs = [
                {"_index": name, "_id": id_} | ({"routing": routing} if routing else {}) for name, id_, routing in batch
            ]
            with translated(f"reading from {index.name}"):
                reply = await self._opensearch.mget(body={"docs": docs}, _source_excludes=index.hidden_fields or None)
            for key, raw in zip(batch, reply["docs"], strict=True):
                if "error" in raw:
                    raise Unavailable(f"OpenSearch failed at reading from {index.name}: {raw['error'].get('type')}")
                if raw["found"] and index.may_read(raw, caller):
                    found.append((key, raw))
        return found[:wanted]


def _is_default(embedder: Embedder | None) -> bool:
    return embedder is not None and embedder.config == BUILT_IN_EMBEDDERS[DEFAULT_EMBEDDER]


def _language_of(question: str, hits: Sequence[ScoredPassage]) -> str:
    """The best passage's, since a question is often too short to tell."""
    texts = [hit.text for hit in hits[:5]]
    return next(filter(None, map(language_of, (*texts[:1], question, *texts[1:]))), "")
