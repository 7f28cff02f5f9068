"""Reads from the indices. Each shows every write that was confirmed before it began.

An `owner` of None reads anyone's conversations.
"""

from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import Any

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import NotFound, not_owner
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.names import slug, split_interaction_id
from turnlog.events.domain.transcript import Conversation, Interaction
from turnlog.events.log.store import Store
from turnlog.projector.opensearch import get_documents
from turnlog.projector.projections.barrier import Barrier
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.history import conversation_from, interaction_from
from turnlog.projector.projections.mappings import CONVERSATIONS, HAS_SOURCES, INTERACTIONS
from turnlog.projector.projections.projection import HIDDEN, VISIBLE
from turnlog.projector.queries.approvals import ApprovalFilters, approvals_body, approvals_page
from turnlog.projector.queries.conversations import Served, list_conversations
from turnlog.projector.queries.pages import MAX_PAGE, Page, check_page_size, make_token, read_token
from turnlog.projector.queries.recall import RecallQueries
from turnlog.projector.queries.search import NOT_A_TRACE, Filters, Hit, search_body, search_page, terms
from turnlog.projector.queries.sizes import page_of_hits, whole_reply

_EVENTS_PER_INTERACTION = 10
_MOST_OWNERS = 20_000
_BULKY = ("attributes", "attribute_terms", "recent_activity")


class History(Frozen):
    conversation: Conversation
    items: list[Interaction]
    next_token: str | None = None


class Queries:
    """Lists, pages and searches the indices of history, behind the barrier."""

    def __init__(self, store: Store, opensearch: AsyncOpenSearch, history: Generations, timeout: float) -> None:
        self._store = store
        self._opensearch = opensearch
        self.barrier = Barrier(store, history, timeout)

    async def conversation(self, conversation_id: str, owner: str | None) -> Conversation:
        return await self.barrier.read(
            lambda generation: self._conversation(generation, conversation_id, owner),
            shard=self._store.shard_of(conversation_id),
        )

    async def interaction(self, interaction_id: str, owner: str | None) -> Interaction:
        found = None
        if split_interaction_id(interaction_id):
            found = await self.barrier.read(lambda generation: self._get(generation, INTERACTIONS, interaction_id))
        if found is None or found.get(HIDDEN):
            raise NotFound("not_found", "there is no such interaction")
        return interaction_from(_owned(found, owner))

    async def conversations(
        self,
        owner: str | None,
        max_results: int,
        next_token: str | None,
        *,
        forked_from: str | None = None,
        assigned_agent: str | None = None,
        served: Served | None = None,
    ) -> Page[Conversation]:
        check_page_size(max_results)
        exact = terms(owner=owner, forked_from=forked_from, assigned_agent=assigned_agent)
        filters = [VISIBLE, *exact, *([served.clause()] if served else ())]
        return await self.barrier.read(
            lambda live: list_conversations(
                self._opensearch, live.index(CONVERSATIONS), filters, max_results, next_token
            ),
            searching=(CONVERSATIONS,),
        )

    async def served_owners(self, served: Served) -> tuple[str, ...] | None:
        """The owners of those conversations, or None if they are too many to name in a query."""
        owners = {"terms": {"field": "owner", "size": _MOST_OWNERS}}
        body = {"size": 0, "query": {"bool": {"filter": [VISIBLE, served.clause()]}}, "aggs": {"owners": owners}}
        found = (await self.raw(CONVERSATIONS, body))["aggregations"]["owners"]
        return None if found["sum_other_doc_count"] else tuple(bucket["key"] for bucket in found["buckets"])

    async def history(
        self, conversation_id: str, owner: str | None, max_results: int, next_token: str | None, *, newest_first: bool
    ) -> History:
        check_page_size(max_results)
        order = "desc" if newest_first else "asc"
        body: dict[str, Any] = {"sort": [{"number": order}], "track_total_hits": False}
        if next_token is not None:
            body["search_after"] = read_token(next_token, order, int)

        async def find(generation: Generation, *more: dict[str, Any]) -> tuple[list[dict[str, Any]], int]:
            query = {"bool": {"filter": [*terms(conversation_id=conversation_id), NOT_A_TRACE, *more]}}
            index = generation.index(INTERACTIONS)
            return await page_of_hits(self._opensearch, index, body | {"query": query}, max_results)

        async def read(generation: Generation) -> History:
            conversation = await self._conversation(generation, conversation_id, owner)
            # The newest page is usually among the last events, and looking only there spares sorting all the rest.
            (top,) = body.get("search_after", [conversation.version])
            floor = top - _EVENTS_PER_INTERACTION * (max_results + 1)
            hits: list[dict[str, Any]] = []
            count = 0
            if newest_first and floor > top / 2:
                hits, count = await find(generation, {"range": {"number": {"gt": floor}}})
            if len(hits) == count:
                hits, count = await find(generation)
            items = [interaction_from(hit["_source"]) for hit in hits[:count]]
            token = make_token(order, items[-1].number) if len(hits) > count else None
            return History(conversation=conversation, items=items, next_token=token)

        return await self.barrier.read(read, shard=self._store.shard_of(conversation_id), searching=(INTERACTIONS,))

    async def with_sources(self, conversation_id: str) -> AsyncIterator[list[Interaction]]:
        """Pages that hold each of a conversation's interactions and traces that drew on a document."""
        body: dict[str, Any] = {"sort": ["number"], "track_total_hits": False}

        async def read(live: Generation) -> tuple[list[dict[str, Any]], int]:
            # The first release's indices, which serve until they are replaced, do not mark them.
            marked = [{"term": {HAS_SOURCES: True}}] if live.version > 1 else []
            query = {"bool": {"filter": [*terms(conversation_id=conversation_id), *marked]}}
            return await page_of_hits(self._opensearch, live.index(INTERACTIONS), body | {"query": query}, MAX_PAGE)

        shard = self._store.shard_of(conversation_id)
        while True:
            hits, count = await self.barrier.read(read, shard=shard, searching=(INTERACTIONS,))
            yield [interaction_from(hit["_source"]) for hit in hits[:count]]
            if len(hits) == count:
                return
            body["search_after"] = hits[count - 1]["sort"]

    async def search(
        self, text: str, filters: Filters, max_results: int, next_token: str | None, *, in_errors: bool = False
    ) -> Page[Hit]:
        check_page_size(max_results)
        body = search_body(text, filters, next_token, in_errors=in_errors)
        hits, count = await self.barrier.read(
            lambda live: page_of_hits(self._opensearch, live.index(INTERACTIONS), body, max_results),
            searching=(INTERACTIONS,),
        )
        return search_page(text, hits, count)

    async def approvals(
        self, filters: ApprovalFilters, now: datetime, max_results: int, next_token: str | None
    ) -> Page[Interaction]:
        check_page_size(max_results)
        body = approvals_body(filters, now, next_token)
        hits, count = await self.barrier.read(
            lambda live: page_of_hits(self._opensearch, live.index(INTERACTIONS), body, max_results),
            searching=(INTERACTIONS,),
        )
        return approvals_page(hits, count)

    async def recall(self) -> RecallQueries:
        return RecallQueries(self._opensearch, self.barrier, await self.barrier.ends())

    async def names(self, conversation_ids: Collection[str]) -> dict[str, str]:
        """Of those that have one. It follows a read that has passed the barrier, and so does not wait."""
        if not conversation_ids:
            return {}
        ids = [slug(each) for each in conversation_ids]
        found = await self.barrier.read(
            lambda live: get_documents(self._opensearch, live.index(CONVERSATIONS), ids, _BULKY), ends={}
        )
        sources = (each.get("_source", {}) for each in found)
        return {source["conversation_id"]: source["name"] for source in sources if source.get("name")}

    async def raw(self, kind: str, body: dict[str, Any]) -> dict[str, Any]:
        """A search as it is given. The caller must leave out tombstones, and other owners' documents."""
        return await self.barrier.read(
            lambda live: whole_reply(self._opensearch, live.index(kind), body), searching=(kind,)
        )

    async def _conversation(self, generation: Generation, conversation_id: str, owner: str | None) -> Conversation:
        if (found := await self._get(generation, CONVERSATIONS, slug(conversation_id))) is None:
            raise NotFound("not_found", "there is no such conversation")
        if found.get(HIDDEN):
            raise NotFound("deleted", "the conversation was deleted")
        return conversation_from(_owned(found, owner))

    async def _get(self, generation: Generation, kind: str, document_id: str) -> dict[str, Any] | None:
        (found,) = await get_documents(self._opensearch, generation.index(kind), [document_id])
        source: dict[str, Any] | None = found.get("_source")
        return source


def _owned(source: dict[str, Any], owner: str | None) -> dict[str, Any]:
    if owner not in (None, source["owner"]):
        raise not_owner()
    return source
