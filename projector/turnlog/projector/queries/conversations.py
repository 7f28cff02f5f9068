"""Conversations, most recently active first, in pages that neither skip nor repeat while they are written to.

A listing keeps the order that held when its first page was read. A conversation that has been active since
then is found at its old place, by the times of activity that its document remembers.
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.codec import microseconds
from turnlog.events.domain.memory import NOTES_APPLICATION
from turnlog.events.domain.transcript import Conversation
from turnlog.projector.opensearch import search
from turnlog.projector.projections.history import conversation_from
from turnlog.projector.queries.pages import MAX_PAGE, Page, make_token, read_token
from turnlog.projector.queries.sizes import page_of_hits

Source = dict[str, Any]
Place = tuple[int, str]

_PURPOSE = "conversations"
_ONLY_FOR_A_NOTE = [{"term": {"application": NOTES_APPLICATION}}, {"term": {"num_interactions": 0}}]
LISTED = {"bool": {"must_not": {"bool": {"filter": _ONLY_FOR_A_NOTE}}}}


class Served(NamedTuple):
    """The conversations that staff reach by group: their own, and those of owners in these groups."""

    staff: str
    groups: tuple[str, ...]

    def clause(self) -> dict[str, Any]:
        return {"bool": {"should": [{"term": {"owner": self.staff}}, {"terms": {"groups": list(self.groups)}}]}}


async def list_conversations(
    opensearch: AsyncOpenSearch, index: str, filters: list[Any], size: int, token: str | None
) -> Page[Conversation]:
    filters = [*filters, LISTED]
    body: dict[str, Any] = {
        "sort": [{"active_at": "desc"}, {"conversation_id": "desc"}],
        "track_total_hits": False,
        "query": {"bool": {"filter": filters}},
    }
    if token is None:
        sources, size = await _page(opensearch, index, body, size)
        placed = _placed(sources, None)
        as_of = min(max(placed, default=(0, ""))[0], microseconds(datetime.now(UTC)))
    else:
        as_of, time, conversation_id = read_token(token, _PURPOSE, int, int, str)
        body["query"] = {"bool": {"filter": [*filters, {"range": {"active_at": {"lte": as_of}}}]}}
        sources, size = await _page(opensearch, index, body | {"search_after": [time, conversation_id]}, size)
        placed = _placed(sources, as_of)
        # Second, because a conversation can only pass from the first search's set to this one's.
        oldest = min(placed)[0] if len(placed) > size else None
        moved = _placed(await _moved(opensearch, index, filters, as_of, oldest, time), as_of)
        placed |= {place: source for place, source in moved.items() if place < (time, conversation_id)}
    places = sorted(placed, reverse=True)
    last = places[size - 1] if len(places) > size else None
    return Page(
        items=[conversation_from(placed[place]) for place in places[:size]],
        next_token=make_token(_PURPOSE, max(as_of, last[0]), *last) if last else None,
    )


async def _page(opensearch: AsyncOpenSearch, index: str, body: dict[str, Any], size: int) -> tuple[list[Source], int]:
    """With one more than the page if there is one, and the page's size: less than was asked for, if they are large."""
    hits, count = await page_of_hits(opensearch, index, body, size)
    return [hit["_source"] for hit in hits], count if len(hits) > count else size


def _placed(sources: list[Source], as_of: int | None) -> dict[Place, Source]:
    return {
        (max(t for t in source["recent_activity"] if as_of is None or t <= as_of), source["conversation_id"]): source
        for source in sources
    }


async def _moved(
    opensearch: AsyncOpenSearch, index: str, filters: list[Any], as_of: int, oldest: int | None, newest: int
) -> list[Source]:
    """Active since `as_of`, and last active before it between `oldest` and `newest`."""
    was_here = {"range": {"recent_activity": {"gte": oldest, "lte": min(newest, as_of)}}}
    query = {
        "filter": [*filters, {"range": {"active_at": {"gt": as_of}}}, was_here],
        "must_not": {"range": {"recent_activity": {"gt": newest, "lte": as_of}}},
    }
    body = {"size": MAX_PAGE, "sort": ["conversation_id"], "query": {"bool": query}}
    found = batch = await _sources(opensearch, index, body)
    while len(batch) == MAX_PAGE:
        batch = await _sources(opensearch, index, body | {"search_after": [batch[-1]["conversation_id"]]})
        found = found + batch
    return found


async def _sources(opensearch: AsyncOpenSearch, index: str, body: dict[str, Any]) -> list[Source]:
    return [hit["_source"] for hit in (await search(opensearch, index, body))["hits"]["hits"]]
