"""/v1: feedback on answers, and what they cost."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, Field

from turnlog.events.domain.limits import MAX_COMMENT_CHARS
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.queries.pages import MAX_PAGE
from turnlog.service.app.errors import after_commit
from turnlog.service.app.usage import DIMENSIONS, UsageReport
from turnlog.service.http.context import Anyone, Body, Id, MaxResults, User, Write

router = APIRouter(prefix="/v1", tags=["Feedback and usage"])
Moment = Annotated[date | AwareDatetime | None, Query(description="A day in UTC, or a time with its zone.")]


class NewFeedback(Body):
    score: float = Field(ge=-1, le=1, strict=True, description="From -1, bad, to 1, good.")
    comment: str | None = Field(None, max_length=MAX_COMMENT_CHARS)


@router.post("/interactions/{interaction_id}/feedback")
async def give_feedback(user: Anyone, interaction_id: Id, body: NewFeedback, write: Write) -> Interaction:
    """Rate one of your own interactions, once it has its outcome. The latest feedback counts."""
    conversation_id, number = await user.account.locate(interaction_id)
    with after_commit(await user.account.feedback(interaction_id, body.score, body.comment or "", **write)):
        return await user.account.logged_interaction(conversation_id, number)


@router.get("/usage")
async def get_usage(
    user: User,
    by: Annotated[list[str] | None, Query(description="Any of owner, agent, model and day. By default, all.")] = None,
    owner: str | None = None,
    conversation_id: str | None = None,
    agent: str | None = None,
    model: str | None = None,
    since: Moment = None,
    until: Moment = None,
    max_results: MaxResults = MAX_PAGE,
    next_token: str | None = None,
) -> UsageReport:
    """Tokens and cost. An operator, and staff who serve everyone, get every owner's. `until` is not included."""
    return await user.account.usage(
        by=by or DIMENSIONS,
        owner=owner,
        conversation_id=conversation_id,
        agent=agent,
        model=model,
        since=since,
        until=until,
        max_results=max_results,
        next_token=next_token,
    )
