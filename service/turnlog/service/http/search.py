"""/v1: search over one's history, and answers from documents."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, Field

from turnlog.agents.contract import Answer, CannotAnswer
from turnlog.agents.generation.lineage import own_sources
from turnlog.agents.retrieval.columns import columns_of
from turnlog.agents.retrieval.retriever import MOST_RESULTS
from turnlog.events.domain.errors import Conflict, Refused, TurnlogError
from turnlog.events.domain.model import Frozen, Json
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.queries.search import MAX_QUERY_CHARS, Hit
from turnlog.service.app.document_answers import answer_in, answer_once
from turnlog.service.http.context import Anyone, Body, MaxResults, Whose, Write
from turnlog.service.http.problems import AboutStoredQuestion
from turnlog.service.http.questions import NewAttachment, attachments_of

router = APIRouter(prefix="/v1", tags=["Search"])
Score = Annotated[float | None, Query(ge=-1, le=1, description="Of feedback. The bound is included.")]


class Hits(Frozen):
    hits: list[Hit]
    next_token: str | None


@router.get("/search")
async def search_history(
    user: Anyone,
    q: Annotated[str, Query(max_length=MAX_QUERY_CHARS, description="Words, never query syntax.")] = "",
    owner: Whose = None,
    conversation_id: str | None = None,
    agent: str | None = None,
    status: Literal["pending", "answered", "failed", "cancelled", "recorded"] | None = None,
    flag: Annotated[str | None, Query(description="Such as out_of_plans or no_support.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    min_score: Score = None,
    max_score: Score = None,
    attribute: Annotated[list[str] | None, Query(description="Such as user.plan=pro. All must hold.")] = None,
    semantic: bool = False,
    max_results: MaxResults = 20,
    next_token: str | None = None,
) -> Hits:
    """The interactions that the caller may read, best match first; with no `q`, newest first."""
    filters: dict[str, Any] = {"conversation_id": conversation_id, "agent": agent, "status": status, "flag": flag}
    filters |= {"owner": owner, "min_score": min_score, "max_score": max_score, "attributes": attribute}
    page = await user.account.search(
        q, since=since, until=until, semantic=semantic, max_results=max_results, next_token=next_token, **filters
    )
    return Hits(hits=page.items, next_token=page.next_token)


class DocumentQuery(Body):
    query: str = Field(min_length=1)
    index: str = Field("", description="By default, the assistant's.")
    conversation_id: str | None = Field(None, description="Without one, nothing is stored.")
    prompt: str = Field("", description="Added instructions.")
    filter: Json = Field(None, description="A restricted OpenSearch query.")
    num_results: int | None = Field(None, ge=1, le=MOST_RESULTS)
    agent: str = Field("search", description="An assistant of kind search.")
    vector: list[float] | None = None
    per_hit_answers: bool | None = None
    attachments: list[NewAttachment] = Field(default_factory=list)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include={"num_results", "vector", "per_hit_answers"}, exclude_none=True)


class SearchResult(Frozen):
    id: str
    index: str
    score: float | None
    title: str
    text: str
    columns: str = Field(description="A record's other fields, as the model saw them.")


class Answered(Frozen):
    response: str
    rewritten_query: str
    search_results: list[SearchResult] = Field(description="A citation [n] means the nth.")
    interaction_id: str | None
    flags: tuple[str, ...]
    details: Json


@router.post("/query")
async def query_documents(user: Anyone, body: DocumentQuery, write: Write) -> Answered:
    """An answer with its sources. In a conversation it is an ordinary, ordered question."""
    given: dict[str, Any] = {name: getattr(body, name) for name in ("agent", "prompt", "index", "filter")}
    given |= {"options": body.options or None, "attachments": attachments_of(body.attachments)}
    if body.conversation_id is None:
        user.exchange.release_permit()
        answer = await answer_once(user.account, body.query, **given)
        return _answered(answer.text, answer, body, None)
    wait = user.wait(user.shared.backend.settings.agent_timeout_seconds)
    item = await answer_in(user.account, wait, body.conversation_id, body.query, **given, **write)
    try:
        _require_answer(item)
    except TurnlogError as error:
        raise AboutStoredQuestion(item.interaction_id, error) from None
    return _answered(item.response, item, body, item.interaction_id)


def _require_answer(item: Interaction) -> None:
    if item.status == "failed":
        raise CannotAnswer(item.error or "", item.error_code or "agent_error")
    if item.status == "cancelled":
        raise Conflict("cancelled", f"the question {item.interaction_id} was cancelled")
    if item.withheld:
        raise Refused("forbidden", item.withheld)


def _answered(text: str, answer: Answer | Interaction, body: DocumentQuery, interaction_id: str | None) -> Answered:
    results = [
        SearchResult(
            id=source.document_id,
            index=source.index,
            score=source.score,
            title=source.title,
            text=source.text,
            columns=columns_of(source),
        )
        for source in own_sources(answer.sources)
    ]
    return Answered(
        response=text,
        rewritten_query=answer.rewritten_query or body.query,
        search_results=results,
        interaction_id=interaction_id,
        flags=answer.flags,
        details=answer.details,
    )
