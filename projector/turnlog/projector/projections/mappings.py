"""The shape of history's indices. Any change here or in `history` raises VERSION, and projectors then rebuild."""

from typing import Any

from turnlog.events.domain.usage import COUNTS
from turnlog.projector.analyzers import TEXT, analysis
from turnlog.projector.projections.projection import HIDDEN

VERSION = 3
"""It adds fields to the first's documents, and splits their text into words in any language."""

CONVERSATIONS, INTERACTIONS = "conversations", "interactions"
HAS_SOURCES = "has_sources"
NOTES = "notes"
USAGE_ROWS = "usage_rows"
LENGTHS = {"input": "input_chars", "response": "response_chars"}
"""Recall scores a turn without reading its text."""

_KEYWORD = {"type": "keyword", "ignore_above": 1024}
_DATE = {"type": "date"}
_LONG = {"type": "long"}
_FLAG = {"type": "boolean"}
_KEPT_ONLY = {"type": "object", "enabled": False}

_SHARED = {
    HIDDEN: _FLAG,
    "conversation_id": _KEYWORD,
    "owner": _KEYWORD,
    "update_time": _DATE,
    "version": _LONG,
    "attributes": _KEPT_ONLY,
    "attribute_terms": _KEYWORD,
}

FIELDS: dict[str, dict[str, Any]] = {
    CONVERSATIONS: {
        **_SHARED,
        "name": {**TEXT, "fields": {**TEXT["fields"], "keyword": _KEYWORD}},
        "create_time": _DATE,
        "last_interaction_time": _DATE,
        "num_interactions": _LONG,
        "application": _KEYWORD,
        "forked_from": _KEYWORD,
        "groups": _KEYWORD,
        "assigned_agent": _KEYWORD,
        "active_at": _LONG,
        "recent_activity": _LONG,
        NOTES: _LONG,
    },
    INTERACTIONS: {
        **_SHARED,
        **dict.fromkeys(("interaction_id", "agent", "status", "model", "flags", "error_code", "parent_id"), _KEYWORD),
        **dict.fromkeys(("input", "response", "error"), TEXT),
        **dict.fromkeys(LENGTHS.values(), _LONG),
        "prompt": {"type": "text"},
        **dict.fromkeys(("event_id", "revision", "cancel_requested", "rewritten_query"), _KEPT_ONLY),
        **dict.fromkeys(("sources", "usage", "timings", "details"), _KEPT_ONLY),
        HAS_SOURCES: _FLAG,
        "feedback": {"properties": {"score": {"type": "double"}, "comment": _KEPT_ONLY, "time": _DATE}},
        **dict.fromkeys(("spending", "attachments", "items", "blobs"), _KEPT_ONLY),
        # A row repeats its owner and day, since a sum by several keys cannot reach outside the row.
        USAGE_ROWS: {
            "type": "nested",
            "properties": dict.fromkeys(("owner", "agent", "model", "day"), _KEYWORD) | dict.fromkeys(COUNTS, _LONG),
        },
        "number": _LONG,
        "trace_number": _LONG,
        "approval": {
            "dynamic": False,
            "properties": {"status": _KEYWORD, "decider": _KEYWORD, "requested_at": _DATE, "expires_at": _DATE},
        },
        "time": _DATE,
    },
}


def index_body(kind: str) -> dict[str, Any]:
    return {"settings": {"analysis": analysis()}, "mappings": {"dynamic": "strict", "properties": FIELDS[kind]}}
