"""Search over history: the query for it, and its hits. Pure."""

import html
from collections.abc import Sequence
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

TEXT_FIELDS = ("input", "response")
LOOSE_FIELDS = tuple(f"{name}.{FORMS}" for name in TEXT_FIELDS)
_WITH_ERROR = (*TEXT_FIELDS, "error")


class Highlight(Frozen):
    field: str
    parts: tuple[str, ...] = Field(description="Plain text in pieces. The second, fourth and so on are the matches.")


class Hit(Frozen):
    interaction: Interaction
    score: float | None = None
    highlights: tuple[Highlight, ...] = ()
    conversation_name: str = ""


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
    before: int | None = None
    """Only interactions with a lower number."""
    exclude: str | None = None
    """A conversation to leave out."""

    def clauses(self) -> list[dict[str, Any]]:
        if self.status not in (None, *STATUSES):
            raise Refused("invalid_field", f"status must be one of {', '.join(STATUSES)}")
        exact = terms(agent=self.agent, status=self.status, flags=self.flag)
        return [*self.scope(), NOT_A_TRACE, *exact, *time_clauses(self.since, self.until), *self.selection.clauses()]

    def scope(self) -> list[dict[str, Any]]:
        """The clauses that apply to history's vectors as well."""
        clauses = [VISIBLE, *terms(owner=self.owner, conversation_id=self.conversation_id)]
        if self.among is not None:
            clauses.append({"terms": {"owner": list(self.among)}})
        if self.before is not None:
            clauses.append({"range": {"number": {"lt": self.before}}})
        if self.exclude is not None:
            clauses.append({"bool": {"must_not": terms(conversation_id=self.exclude)}})
        return clauses


def terms(**values: str | None) -> list[dict[str, Any]]:
    return [{"term": {name: value}} for name, value in values.items() if value is not None]


def time_clauses(since: datetime | None, until: datetime | None) -> list[dict[str, Any]]:
    span = {name: _milliseconds(time) for name, time in (("gte", since), ("lt", until)) if time}
    return [{"range": {"time": {**span, "format": "epoch_millis"}}}] if span else []


def _milliseconds(time: datetime) -> int:
    if time.tzinfo is None:
        raise Refused("invalid_field", "since and until need a time zone")
    return int(time.timestamp() * 1000)


def search_body(text: str, filters: Filters, token: str | None, *, in_errors: bool = False) -> dict[str, Any]:
    """Best match first, or with no text newest first. The text is only ever words to match."""
    check_text(text)
    query: dict[str, Any] = {"filter": filters.clauses()}
    body: dict[str, Any] = {"track_total_hits": False, "query": {"bool": query}}
    body["sort"] = [{"_score" if text else "time": "desc"}, {"conversation_id": "desc"}, {"number": "desc"}]
    if text:
        fields = _WITH_ERROR if in_errors else TEXT_FIELDS
        # An index with an older mapping lacks some of them, and OpenSearch passes over a field that is not there.
        query["must"] = {"multi_match": {"query": text, "fields": searched(fields), "type": "most_fields"}}
        body["highlight"] = highlighting([path for name in fields for path in (name, f"{name}.{FORMS}")])
    if token is not None:
        body["search_after"] = read_token(token, _purpose(text), float if text else int, str, int)
    return body


def check_text(text: str) -> None:
    if len(text) > MAX_QUERY_CHARS:
        raise Refused("invalid_field", f"the search text is longer than {MAX_QUERY_CHARS} characters")


def highlighting(fields: Sequence[str]) -> dict[str, Any]:
    # The encoder escapes the text's own angle brackets, so that only our tags remain.
    marks = {"encoder": "html", "pre_tags": ["<>"], "post_tags": ["<>"], "number_of_fragments": 3}
    return {**marks, "fields": {path: {} for path in fields}}


def search_page(text: str, hits: list[dict[str, Any]], size: int) -> Page[Hit]:
    token = make_token(_purpose(text), *hits[size - 1]["sort"]) if len(hits) > size else None
    return Page(items=[hit_from(hit) for hit in hits[:size]], next_token=token)


def hit_from(hit: dict[str, Any]) -> Hit:
    highlights = tuple(
        Highlight(field=name, parts=tuple(map(html.unescape, fragment.split("<>"))))
        for name in _WITH_ERROR
        for fragment in _fragments(hit, name)
    )
    return Hit(interaction=interaction_from(hit["_source"]), score=hit["_score"], highlights=highlights)


def _fragments(hit: dict[str, Any], field: str) -> list[str]:
    """Loose matches are shown only where the words themselves did not match."""
    marked = hit.get("highlight", {})
    return list(marked.get(field) or marked.get(f"{field}.{FORMS}", ()))


def _purpose(text: str) -> str:
    return "best" if text else "latest"
