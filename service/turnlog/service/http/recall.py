"""/v1: recall."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from turnlog.events.domain.model import Frozen
from turnlog.projector.queries.recall import RecalledHit
from turnlog.service.app.recall import MAX_QUERY_CHARS
from turnlog.service.http.context import Anyone, MaxResults, Whose

router = APIRouter(prefix="/v1", tags=["Recall"])


class RecalledHits(Frozen):
    hits: list[RecalledHit]


@router.get("/recall")
async def recall(
    user: Anyone,
    q: Annotated[str, Query(min_length=1, max_length=MAX_QUERY_CHARS, description="A question, or some words.")],
    max_results: MaxResults = 20,
    owner: Whose = None,
    conversation_id: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
) -> RecalledHits:
    """The turns that bear most on `q`, from all the caller's conversations, each with its neighbours."""
    page = await user.account.recall(
        q, max_results=max_results, owner=owner, conversation_id=conversation_id, since=since, until=until
    )
    return RecalledHits(hits=page.items)
