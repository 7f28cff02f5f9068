"""From a running OpenSearch's ml-commons memory indices to parcels."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from opensearchpy import AsyncOpenSearch
from opensearchpy.helpers import async_scan

from turnlog.events.domain import limits
from turnlog.events.domain.errors import Misconfigured
from turnlog.events.domain.model import ConversationCreated, Event, InteractionRecorded, Json
from turnlog.events.domain.submissions import checked, validated
from turnlog.projector.opensearch import IndexMissing, translated
from turnlog.service.transfer.model import BadRecord, Item, parcels_of, time_in

# The memories' index, the messages', and the field that joins them. The second is of 2.10 and 2.11.
_LAYOUTS = (
    (".plugins-ml-memory-meta", ".plugins-ml-memory-message", "memory_id"),
    (".plugins-ml-conversation-meta", ".plugins-ml-conversation-interactions", "conversation_id"),
)
_TEXTS = {"input": "input", "prompt": "prompt_template", "response": "response", "agent": "origin"}
_MEMORIES_AT_ONCE = 100
_PERMISSION = (
    "With system-index protection on, that is also the answer to a user without permission: "
    "use the admin certificate, or a role with system:admin/system_index"
)


async def read_memories(source: AsyncOpenSearch, owner: str) -> AsyncIterator[Item]:
    """Messages whose memory is gone are left out: they are what a deletion there leaves behind."""
    memories = messages = 0
    for meta, index, key in _LAYOUTS:
        async for group in _groups(source, meta):
            by_memory: dict[str, list[dict[str, Any]]] = {hit["_id"]: [] for hit in group}
            with suppress(IndexMissing), translated("reading the messages"):
                async for hit in async_scan(
                    source, {"query": {"terms": {key: list(by_memory)}}, "seq_no_primary_term": True}, index=index
                ):
                    by_memory[hit["_source"][key]].append(hit)
            for memory in group:
                memories, messages = memories + 1, messages + len(by_memory[memory["_id"]])
                for item in _items(memory, by_memory[memory["_id"]], owner):
                    yield item
    if not memories:
        raise Misconfigured(f"no memories were found in {_LAYOUTS[0][0]}. {_PERMISSION}")
    if not messages:
        yield BadRecord(where=_LAYOUTS[0][1], reason=f"no messages were found. {_PERMISSION}")


async def _groups(source: AsyncOpenSearch, index: str) -> AsyncIterator[list[dict[str, Any]]]:
    group = []
    with suppress(IndexMissing), translated("reading the memories"):
        async for hit in async_scan(source, index=index, scroll="30m"):
            group.append(hit)
            if len(group) == _MEMORIES_AT_ONCE:
                yield group
                group = []
    if group:
        yield group


def _items(memory: dict[str, Any], hits: list[dict[str, Any]], owner: str) -> list[Item]:
    source, where = memory["_source"], f"memory {memory['_id']}"
    common = {"conversation_id": memory["_id"], "owner": source.get("user") or owner, "copied": True}
    own = {"name": source.get("name") or "", "application": source.get("application_type") or ""}
    try:
        created = checked(validated(ConversationCreated, common | own | _shared(memory)))
    except limits.Invalid as error:
        return [BadRecord(where=where, reason=error.reason)]
    events: list[tuple[str, Event]] = [(where, created)]
    traces: list[tuple[str, InteractionRecorded]] = []
    bad: list[Item] = []
    for hit in sorted(hits, key=_order):
        source, where = hit["_source"], f"message {hit['_id']}"
        fields = common | _shared(hit) | {ours: source.get(theirs) or "" for ours, theirs in _TEXTS.items()}
        if is_trace := bool(source.get("parent_message_id") and source.get("trace_number") is not None):
            fields |= {"parent_id": source["parent_message_id"], "trace_number": source["trace_number"]}
        try:
            found = where, checked(validated(InteractionRecorded, fields))
        except limits.Invalid as error:
            bad.append(BadRecord(where=where, reason=error.reason))
        else:
            traces.append(found) if is_trace else events.append(found)
    return [*(parcel._replace(traces=traces) for parcel in parcels_of(events)), *bad]


def _order(hit: dict[str, Any]) -> tuple[float, int]:
    time = time_in(hit["_source"], "create_time")
    return time.timestamp() if time else 0, hit.get("_seq_no", 0)


def _shared(hit: dict[str, Any]) -> dict[str, Json]:
    info = hit["_source"].get("additional_info")
    if isinstance(info, str):  # Before 2.12 it was text, usually of JSON.
        with suppress(ValueError, RecursionError):
            info = json.loads(info)
    return {"event_id": hit["_id"], "occurred_at": time_in(hit["_source"], "create_time"), "attributes": info}
