"""The shape of the indices. Any change here or in `history` raises VERSION, and projectors then rebuild."""

from typing import Any

VERSION = 1

CONVERSATIONS, INTERACTIONS, PROGRESS = KINDS = ("conversations", "interactions", "progress")

# A tombstone holds nothing but this flag. It outranks a late write for ever, which a delete does for a minute.
HIDDEN = "hidden"
VISIBLE = {"bool": {"must_not": {"term": {HIDDEN: True}}}}

_KEYWORD = {"type": "keyword", "ignore_above": 1024}
_TEXT = {"type": "text"}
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
        "name": {**_TEXT, "fields": {"keyword": _KEYWORD}},
        "create_time": _DATE,
        "last_interaction_time": _DATE,
        "num_interactions": _LONG,
        "application": _KEYWORD,
        "forked_from": _KEYWORD,
        "active_at": _LONG,
        "recent_activity": _LONG,
    },
    INTERACTIONS: {
        **_SHARED,
        **dict.fromkeys(("interaction_id", "agent", "status", "model", "flags", "error_code", "parent_id"), _KEYWORD),
        **dict.fromkeys(("input", "prompt", "response"), _TEXT),
        **dict.fromkeys(("event_id", "revision", "cancel_requested", "rewritten_query", "error"), _KEPT_ONLY),
        **dict.fromkeys(("sources", "usage", "timings", "details"), _KEPT_ONLY),
        "number": _LONG,
        "trace_number": _LONG,
        "time": _DATE,
    },
    PROGRESS: {"offset": _KEPT_ONLY, "rebuild": _KEPT_ONLY},
}


def index_body(kind: str) -> dict[str, Any]:
    settings = {"auto_expand_replicas": "0-1"}
    if kind == PROGRESS:
        # Progress that a crash takes back only repeats work.
        settings |= {"number_of_shards": "1", "translog.durability": "async"}
    return {"settings": settings, "mappings": {"dynamic": "strict", "properties": FIELDS[kind]}}
