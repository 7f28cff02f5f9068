"""Finding an owner's turns in all their conversations."""

from collections.abc import Iterable
from contextlib import aclosing
from datetime import datetime

from turnlog.events.domain.transcript import Interaction
from turnlog.projector.queries.pages import Page, check_page_size
from turnlog.projector.queries.recall import RecalledHit
from turnlog.projector.queries.search import Filters
from turnlog.projector.queries.sizes import PAGE_BYTES
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.hits import Hits
from turnlog.service.app.semantic_search import near_turns_if_any

MAX_QUERY_CHARS = 2000


class Recall(Hits):
    """The use case that recalls."""

    async def recall(
        self,
        query: str,
        *,
        max_results: int = 20,
        owner: str | None = None,
        conversation_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: int | None = None,
        exclude: str | None = None,
    ) -> Page[RecalledHit]:
        """The turns that bear most on the query, best first, each with the turn before it and the one after.

        `before` leaves out the interactions from that number on, as neighbours too. `exclude` names a conversation
        to leave out.
        """
        if not query.strip() or len(query) > MAX_QUERY_CHARS:
            raise FieldRefused("invalid_field", f"the query must have 1 to {MAX_QUERY_CHARS:,} characters", "q")
        check_page_size(max_results)
        whose = self._listed_owner(owner)
        filters = await self._among_served(
            Filters(whose, conversation_id, since=since, until=until, before=before, exclude=exclude)
        )
        near = await near_turns_if_any(self.backend, query, filters)
        hits: dict[object, RecalledHit] = {}
        size = 0
        async with aclosing(self._ranked_hits(query, near, filters, max_results)) as ranked:
            async for hit in ranked:
                # A fork repeats its source's turns, and one copy is enough.
                item = hit.interaction
                hits.setdefault((item.owner, item.event_id, item.time, item.input, item.response), hit)
                size += _size((item, hit.previous, hit.next))
                if len(hits) == max_results or size > PAGE_BYTES:
                    break
        return Page(items=await self._delivered("recall", list(hits.values())))


def _size(items: Iterable[Interaction | None]) -> int:
    return sum(len(item.model_dump_json()) for item in items if item)
