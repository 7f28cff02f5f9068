"""Search over history: the query for it, and its hits. Pure."""

import html
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import Field

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.analyzers import FORMS, searched
from turnlog.projector.projections.history import interaction_from
from turnlog.projector.projections.projection import VISIBLE
from turnlog.projector.queries.pages import Page, make_token, read_token
from turnlog.projector.queries.selection import Selection

MAX_QUERY_CHARS = 500
STATUSES = ("pending", "answered", "failed", "cancelled", "recorded")
NOT_A_TRACE = {"bool": {"must_not": {"exists": {"field": "parent_id"}}}}

_FIELDS = ("input", "response")


class Highlight(Frozen):
    field: str
    parts: tuple[str, ...] = Field(description="Plain text in pieces. The second, fourth and so on are the matches.")


class Hit(Frozen):
    interaction: Interaction
    score: float | None = None
    highlights: tuple[Highlight, ...] = ()


@dataclass(frozen=True)
class Filters:
    owner: str | None = None
    conversation_id: str | None = None
    agent: str | None = None
    status: str | None = None
    flag: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    selection: Selection = field(default_factory=Selection)
    among: tuple[str, ...] | None = None
    """Only these owners'."""

    def clauses(self) -> list[dict[str, Any]]:
        if self.status not in (None, *STATUSES):
            raise Refused("invalid_field", f"status must be one of {', '.join(STATUSES)}")
        exact = {name: getattr(self, name) for name in ("owner", "conversation_id", "agent", "status")}
        terms = [{"term": {name: value}} for name, value in (exact | {"flags": self.flag}).items() if value is not None]
        owners = [] if self.among is None else [{"terms": {"owner": list(self.among)}}]
        return [VISIBLE, NOT_A_TRACE, *terms, *time_clauses(self.since, self.until), *self.selection.clauses(), *owners]


def time_clauses(since: datetime | None, until: datetime | None) -> list[dict[str, Any]]:
    span = {name: _milliseconds(time) for name, time in (("gte", since), ("lt", until)) if time}
    return [{"range": {"time": {**span, "format": "epoch_millis"}}}] if span else []


def _milliseconds(time: datetime) -> int:
    if time.tzinfo is None:
        raise Refused("invalid_field", "since and until need a time zone")
    return int(time.timestamp() * 1000)


def search_body(text: str, filters: Filters, token: str | None) -> dict[str, Any]:
    """Best match first, or with no text newest first. The text is only ever words to match."""
    if len(text) > MAX_QUERY_CHARS:
        raise Refused("invalid_field", f"the search text is longer than {MAX_QUERY_CHARS} characters")
    query: dict[str, Any] = {"filter": filters.clauses()}
    body: dict[str, Any] = {"track_total_hits": False, "query": {"bool": query}}
    body["sort"] = [{"_score" if text else "time": "desc"}, {"conversation_id": "desc"}, {"number": "desc"}]
    if text:
        # An index with the first mapping has no loose forms, and OpenSearch passes over a field that is not there.
        query["must"] = {"multi_match": {"query": text, "fields": searched(_FIELDS), "type": "most_fields"}}
        # The encoder escapes the text's own angle brackets, so that only our tags remain.
        marks = {"encoder": "html", "pre_tags": ["<>"], "post_tags": ["<>"], "number_of_fragments": 3}
        body["highlight"] = {**marks, "fields": {path: {} for name in _FIELDS for path in (name, f"{name}.{FORMS}")}}
    if token is not None:
        body["search_after"] = read_token(token, _purpose(text), float if text else int, str, int)
    return body


def search_page(text: str, hits: list[dict[str, Any]], size: int) -> Page[Hit]:
    items = [
        Hit(
            interaction=interaction_from(hit["_source"]),
            score=hit["_score"],
            highlights=tuple(
                Highlight(field=name, parts=tuple(map(html.unescape, fragment.split("<>"))))
                for name in _FIELDS
                for fragment in _fragments(hit, name)
            ),
        )
        for hit in hits[:size]
    ]
    more = len(hits) > size
    return Page(items=items, next_token=make_token(_purpose(text), *hits[size - 1]["sort"]) if more else None)


def _fragments(hit: dict[str, Any], field: str) -> list[str]:
    """Loose matches are shown only where the words themselves did not match."""
    marked = hit.get("highlight", {})
    return list(marked.get(field) or marked.get(f"{field}.{FORMS}", ()))


def _purpose(text: str) -> str:
    return "best" if text else "latest"
