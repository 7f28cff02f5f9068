"""Finding an owner's turns in all their conversations."""

from datetime import datetime

from turnlog.projector.queries.pages import Page, check_page_size
from turnlog.projector.queries.recall import RecalledHit
from turnlog.projector.queries.search import Filters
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
        ranking = await self._ranking(query, filters, near_turns_if_any)
        hits: dict[object, RecalledHit] = {}
        start, is_whole = 0, True
        # A fork repeats its source's turns. One copy is enough, so the page is filled up again.
        while is_whole and (wanted := max_results - len(hits)):
            found, start = await self._page_of_hits(ranking, start, wanted)
            for hit in found:
                item = hit.interaction
                hits.setdefault((item.owner, item.event_id, item.time, item.input, item.response), hit)
            is_whole = len(found) == wanted
        return Page(items=await self._delivered("recall", list(hits.values())))
