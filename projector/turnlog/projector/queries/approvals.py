"""The interactions that asked for an approval, oldest first."""

from datetime import datetime
from typing import Any, NamedTuple

from turnlog.events.domain.approvals import EXPIRED, PENDING
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.projections.history import interaction_from
from turnlog.projector.queries.pages import Page, make_token, read_token

_PURPOSE = "approvals"


class ApprovalFilters(NamedTuple):
    """None lets anything pass."""

    status: str | None
    decider: str | None
    owner: str | None
    conversation_id: str | None


def approvals_body(filters: ApprovalFilters, now: datetime, token: str | None) -> dict[str, Any]:
    terms = {
        "approval.status": PENDING if filters.status == EXPIRED else filters.status,
        "approval.decider": filters.decider,
        "owner": filters.owner,
        "conversation_id": filters.conversation_id,
    }
    wanted: list[Any] = [{"exists": {"field": "approval.status"}}]
    wanted += [{"term": {name: value}} for name, value in terms.items() if value is not None]
    has_expired = {"range": {"approval.expires_at": {"lte": now.isoformat()}}}
    if filters.status in (PENDING, EXPIRED):
        wanted.append(has_expired if filters.status == EXPIRED else {"bool": {"must_not": has_expired}})
    # An index of the first mapping serves until its rebuild ends, and has no such field.
    order = [{"approval.requested_at": {"order": "asc", "unmapped_type": "date"}}, "interaction_id"]
    body = {"query": {"bool": {"filter": wanted}}, "sort": order, "track_total_hits": False}
    return body if token is None else body | {"search_after": read_token(token, _PURPOSE, int, str)}


def approvals_page(hits: list[dict[str, Any]], count: int) -> Page[Interaction]:
    token = make_token(_PURPOSE, *hits[count - 1]["sort"]) if len(hits) > count else None
    return Page(items=[interaction_from(hit["_source"]) for hit in hits[:count]], next_token=token)
