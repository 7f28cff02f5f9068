"""Reads from the indices. Each shows every write that was confirmed before it began."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from turnlog.events.domain.blobs import size_of
from turnlog.events.domain.errors import Refused, Unavailable
from turnlog.events.domain.transcript import Conversation, Interaction
from turnlog.events.log.blobs import Blobs
from turnlog.projector.projections.history import interaction_from
from turnlog.projector.projections.mappings import CONVERSATIONS, INTERACTIONS
from turnlog.projector.projections.projection import VISIBLE
from turnlog.projector.queries.conversations import LISTED, Served
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.reads import History
from turnlog.projector.queries.search import Filters, Hit, check_text
from turnlog.projector.queries.selection import Attributes, Selection
from turnlog.service.app.hits import Hits, Ranking
from turnlog.service.app.semantic_search import near_turns

T = TypeVar("T")

_TRACES_AT_ONCE = 20


class IndexReads(Hits):
    """The use cases that list, page and search."""

    index_patience: float | None = None
    """If set, a read of one conversation goes to its log when the indices have not answered in these many seconds.

    The indices are shared, so otherwise one owner's backlog in them would delay every other owner.
    """

    async def conversation(self, conversation_id: str) -> Conversation:
        indexed = (await self.backend.queries()).conversation(conversation_id, self.owner)
        return await self._in_time(indexed) or await self.logged_conversation(conversation_id)

    async def conversations(
        self, *, owner: str | None = None, max_results: int = 100, next_token: str | None = None
    ) -> Page[Conversation]:
        """Most recently active first."""
        served = Served(self.actor, self._serves) if self._serves_some else None
        page = await (await self.backend.queries()).conversations(
            self._listed_owner(owner), max_results, next_token, served=served
        )
        await self.record_listing("list", {each.conversation_id: each.owner for each in page.items})
        return page

    async def interaction(self, interaction_id: str) -> Interaction:
        """With its items whole, where a page of history only refers to their large values."""
        if found := await self._in_time((await self.backend.queries()).interaction(interaction_id, self.owner)):
            (found,) = await self.screened([found])
        else:
            found = await self.logged_interaction(*await self.locate(interaction_id))
        self.before_loading(sum(map(size_of, found.blobs)))
        return await Blobs(self.backend.store.reader).whole(found)

    async def history(
        self,
        conversation_id: str,
        *,
        max_results: int = 100,
        next_token: str | None = None,
        newest_first: bool = False,
        as_of: int | None = None,
    ) -> History:
        """A page of its interactions. With `as_of`, as they stood just after the event of that number."""
        page = None
        if as_of is None:
            queries = await self.backend.queries()
            page = await self._in_time(
                queries.history(conversation_id, self.owner, max_results, next_token, newest_first=newest_first)
            )
        page = page or await self._logged_history(conversation_id, as_of, max_results, next_token, newest_first)
        return page.model_copy(update={"items": await self.screened(page.items)})

    async def search(
        self,
        text: str = "",
        *,
        owner: str | None = None,
        conversation_id: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        flag: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        attributes: Attributes | None = None,
        semantic: bool = False,
        max_results: int = 20,
        next_token: str | None = None,
    ) -> Page[Hit]:
        """Interactions that hold these words, best first; with no text, newest first. Never query syntax.

        The scores are those of feedback. An interaction must have all of the `attributes`, and may have more.
        """
        selection = Selection.of(min_score, max_score, attributes)
        filters = Filters(self._listed_owner(owner), conversation_id, agent, status, flag, since, until, selection)
        filters = await self._among_served(filters)
        queries = await self.backend.queries()
        by_meaning = await self._search_ranking(text, filters) if semantic else None

        async def read(size: int, token: str | None) -> tuple[list[Hit], int, str | None]:
            """The hits that may be shown, how many were dropped, and the next token."""
            if by_meaning is None:
                # A customer is not shown a failure's own text.
                page = await queries.search(text, filters, size, token, in_errors=not self.is_customer)
            else:
                page = await self._page_by_meaning(by_meaning, size, token)
            served = await self._served_hits(page.items)
            shown = await self.screened([hit.interaction for hit in served])
            kept = list(filter(None, (_screened_hit(*pair, text) for pair in zip(served, shown, strict=True))))
            return kept, len(page.items) - len(kept), page.next_token

        hits, dropped, next_token = await read(max_results, next_token)
        # A short page, or a token that leads to nothing, would tell of a hit that was dropped.
        while next_token and dropped:
            more, dropped, next_token = await read(dropped, next_token)
            hits += more
        ahead, is_more = next_token, not ((self.owner and text) or self._serves_some)
        while ahead and not is_more:
            more, _, ahead = await read(5, ahead)
            is_more = bool(more)
        return Page(items=await self._delivered("search", hits), next_token=next_token if is_more else None)

    async def traces(self, parent: Interaction) -> AsyncIterator[Interaction]:
        """The interactions that were recorded under this one, by their trace numbers."""
        under = [{"term": {"conversation_id": parent.conversation_id}}, {"term": {"parent_id": parent.interaction_id}}]
        order = [{"trace_number": {"order": "asc", "missing": 0}}, {"number": "asc"}]
        body: dict[str, Any] = {"size": _TRACES_AT_ONCE, "sort": order, "query": {"bool": {"filter": under}}}
        while hits := (await self.raw_search(INTERACTIONS, body))["hits"]["hits"]:
            for item in await self.screened([interaction_from(hit["_source"]) for hit in hits]):
                yield item
            body["search_after"] = hits[-1]["sort"]

    async def raw_search(self, kind: str, body: dict[str, Any], *, within: str | None = None) -> dict[str, Any]:
        """OpenSearch's own reply, about this owner's documents alone. `body` must hold nothing that escapes its query.

        `within` names a conversation whose interactions are searched, leaving out those that are withheld.
        """
        rows: list[Any] = [VISIBLE] if self.owner is None else [VISIBLE, {"term": {"owner": self.owner}}]
        if kind == CONVERSATIONS:
            rows.append(LISTED)
        if within is not None:
            await self.require_conversation(within)
            # Whether a query matches would give a withheld answer's words away.
            hidden = await self._withheld_ids(within)
            rows += [{"term": {"conversation_id": within}}, {"bool": {"must_not": {"ids": {"values": hidden}}}}]
        query = {"bool": {"must": body["query"], "filter": rows}}
        return await (await self.backend.queries()).raw(kind, body | {"query": query})

    async def _withheld_ids(self, conversation_id: str) -> list[str]:
        if self.owner is None:
            return []
        pages = (await self.backend.queries()).with_sources(conversation_id)
        return [item.interaction_id async for page in pages for item in await self.screened(page) if item.withheld]

    async def _served_hits(self, hits: list[Hit]) -> list[Hit]:
        closed = await self._unserved(hit.interaction for hit in hits)
        return [hit for hit in hits if hit.interaction.conversation_id not in closed]

    async def _search_ranking(self, text: str, filters: Filters) -> Ranking:
        if not self.backend.has_vectors or not text.strip():
            raise Refused("invalid_field", "semantic needs text to search for, and the setting semantic_history")
        check_text(text)
        return await self._ranking(text, filters, near_turns)

    async def _page_by_meaning(self, ranking: Ranking, size: int, token: str | None) -> Page[Hit]:
        check_page_size(size)
        (start,) = read_token(token, "meaning", int) if token else (0,)
        found, end = await self._page_of_hits(ranking, max(start, 0), size)
        hits = [Hit(interaction=hit.interaction, score=hit.score, highlights=hit.highlights) for hit in found]
        return Page(items=hits, next_token=make_token("meaning", end) if end < len(ranking.scored) else None)

    async def _in_time(self, indexed: Awaitable[T]) -> T | None:
        if self.index_patience is None:
            return await indexed
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(self.index_patience):
                return await indexed
        return None


def _screened_hit(hit: Hit, shown: Interaction, text: str) -> Hit | None:
    """That a withheld response matched would give its words away, so such a hit needs a match in its input."""
    if not shown.withheld:
        return hit.model_copy(update={"interaction": shown})
    highlights = tuple(highlight for highlight in hit.highlights if highlight.field == "input")
    return Hit(interaction=shown, highlights=highlights) if highlights or not text else None
