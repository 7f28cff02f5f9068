"""The reads that recall makes of the indices. None knows who may see what."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from opensearchpy import AsyncOpenSearch
from pydantic import Field

from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Source
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.store import Store
from turnlog.projector.opensearch import search
from turnlog.projector.projections.barrier import Barrier
from turnlog.projector.projections.generations import Generation, Generations, public_alias
from turnlog.projector.projections.mappings import INTERACTIONS
from turnlog.projector.projections.projection import VISIBLE
from turnlog.projector.queries import candidates
from turnlog.projector.queries.candidates import Near
from turnlog.projector.queries.ranking import Candidate, Candidates
from turnlog.projector.queries.search import LOOSE_FIELDS, TEXT_FIELDS, Filters, Hit, highlighting, hit_from

T = TypeVar("T")

_VECTORS_PATIENCE = 2.0
_IMPATIENT_SECONDS = 30.0


class RecalledHit(Hit):
    time: datetime = Field(description="When it was said.")
    previous: Interaction | None = Field(None, description="The turn before it in its conversation.")
    next: Interaction | None = Field(None, description="The turn after it.")


class RecallQueries:
    """Nominates turns, and reads those that are chosen, for one request."""

    def __init__(self, opensearch: AsyncOpenSearch, barrier: Barrier, ends: dict[int, int]) -> None:
        self._opensearch = opensearch
        self._barrier = barrier
        self._ends = ends

    async def until_current(self) -> None:
        """The wait that its first read would have, so that other work can go on beside it."""
        await self._read(_nothing)

    async def candidates(self, words: Sequence[str], near: Sequence[Near], filters: Filters) -> Candidates:
        """Vectors may lag, so a turn that they name counts only if the interactions index still shows it."""
        body = candidates.words_body(words, filters)

        async def read(live: Generation) -> Candidates:
            by_words = await self._search(live, body)
            lacking = sorted({each.interaction_id for each in near} - {hit["_id"] for hit in by_words["hits"]["hits"]})
            others = await self._hits(live, candidates.named_body(lacking, filters)) if lacking else []
            # The first release's indices, which serve until they are replaced, do not mark turns that have sources.
            return candidates.candidates_from(by_words, others, near, marks_sources=live.version > 1)

        return await self._read(read)

    async def sources(self, names: Sequence[str]) -> dict[str, list[Source]]:
        """Of each of these interactions, enough to tell who may read it."""
        kept = [f"sources.{name}" for name in ("index", "document_id", "attributes")]
        body = _by_id(names) | {"_source": kept}
        hits = await self._read(lambda live: self._hits(live, body))
        return {hit["_id"]: [Source(**each) for each in hit["_source"].get("sources", ())] for hit in hits}

    async def hits(
        self, scored: Sequence[tuple[Candidate, float]], words: Sequence[str], before: int | None
    ) -> list[RecalledHit]:
        """These turns with their neighbours, in order. One that has been erased meanwhile is left out."""
        items = [item for item, _ in scored]
        # Highlighting is most of the cost, that of loose forms above all, so each turn gets only what it needs.
        marked = {item.interaction_id: _marked_fields(item) for item in items}

        async def read(live: Generation) -> tuple[list[dict[str, str]], list[dict[str, Any]]]:
            reply = await self._search(live, candidates.neighbours_body(items, before))
            sides = candidates.neighbours_from(reply, items)
            alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
            for name in set(marked).union(*(each.values() for each in sides)):
                alike[marked.get(name, ())].append(name)
            bodies = [_by_id(names) | _highlight(words, fields) for fields, names in alike.items()]
            return sides, [hit for body in bodies for hit in await self._hits(live, body)]

        neighbours, raw = await self._read(read)
        found = {hit["_id"]: hit_from(hit) for hit in raw}
        return [
            RecalledHit(
                interaction=hit.interaction,
                highlights=hit.highlights,
                score=score,
                time=hit.interaction.time,
                previous=_interaction(found, sides.get("previous")),
                next=_interaction(found, sides.get("next")),
            )
            for (item, score), sides in zip(scored, neighbours, strict=True)
            if (hit := found.get(item.interaction_id))
        ]

    async def _read(self, read: Callable[[Generation], Awaitable[T]]) -> T:
        return await self._barrier.read(read, searching=(INTERACTIONS,), ends=self._ends)

    async def _search(self, live: Generation, body: dict[str, Any]) -> dict[str, Any]:
        return await search(self._opensearch, live.index(INTERACTIONS), body)

    async def _hits(self, live: Generation, body: dict[str, Any]) -> list[dict[str, Any]]:
        return list((await self._search(live, body))["hits"]["hits"])


class VectorQueries:
    """Searches history's vectors. It waits briefly for the latest, and not at all while they are far behind."""

    def __init__(self, store: Store, opensearch: AsyncOpenSearch, vectors: Generations) -> None:
        self._opensearch = opensearch
        (self._kind,) = vectors.projection.kinds
        self._alias = public_alias(store.prefix, self._kind)
        self._impatient_until = 0.0
        self.barrier = Barrier(store, vectors, _VECTORS_PATIENCE)

    async def nearest(self, vector: list[float], filters: Filters) -> list[Near]:
        """Raises `IndexMissing` until their first build has ended."""
        if time.monotonic() > self._impatient_until:
            try:
                await self.barrier.read(_nothing, searching=(self._kind,))
            except Unavailable:
                self._impatient_until = time.monotonic() + _IMPATIENT_SECONDS
        body = candidates.vectors_body(vector, filters)
        return candidates.near_from(await search(self._opensearch, self._alias, body))


async def _nothing(_: Generation) -> None:
    pass


def _marked_fields(item: Candidate) -> tuple[str, ...]:
    if any(how in TEXT_FIELDS for how, _ in item.matches):
        return TEXT_FIELDS
    return LOOSE_FIELDS if item.matches else ()


def _highlight(words: Sequence[str], fields: Sequence[str]) -> dict[str, Any]:
    query = {"multi_match": {"query": " ".join(words), "fields": list(fields)}}
    return {"highlight": highlighting(fields) | {"highlight_query": query}} if fields else {}


def _by_id(names: Sequence[str]) -> dict[str, Any]:
    return {"size": len(names), "query": {"bool": {"filter": [VISIBLE, {"ids": {"values": list(names)}}]}}}


def _interaction(found: dict[str, Hit], name: str | None) -> Interaction | None:
    return found[name].interaction if name in found else None
