"""A response as OpenAI's object. Pure."""

from collections.abc import Mapping, Sequence

from turnlog.events.domain.items import Item
from turnlog.events.domain.model import Json
from turnlog.events.domain.usage import reported, totals
from turnlog.service.app.responses import Response
from turnlog.service.compat.openai import items

Object = dict[str, Json]

_STATUSES = {"pending": "in_progress", "answered": "completed", "failed": "failed", "cancelled": "cancelled"}
# What a reply says of each parameter that the request did not set.
_USUAL: Object = {
    "previous_response_id": None,
    "instructions": None,
    "background": False,
    "store": True,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "max_output_tokens": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_FIXED: Object = {
    "object": "response",
    "truncation": "auto",
    "top_logprobs": 0,
    "reasoning": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def response_object(response: Response) -> Object:
    turn, request = response.turn, response.request
    status = "queued" if response.is_queued else _STATUSES[turn.status]
    if is_cut_off := status == "completed" and "cut_off" in turn.flags:
        status = "incomplete"
    return {
        "id": items.response_id(turn),
        **_FIXED,
        "created_at": int(turn.time.timestamp()),
        "completed_at": int(turn.update_time.timestamp()) if status == "completed" else None,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "error": {"code": turn.error_code, "message": turn.error or ""} if status == "failed" else None,
        "model": turn.agent,
        "output": output_of(response),
        "usage": None if turn.status == "pending" else usage_object(turn.usage),
        "conversation": {"id": turn.conversation_id} if request.get("in_conversation", True) else None,
        "metadata": metadata_of(turn.attributes),
        "text": {"format": _format(request.get("format"))},
        **{name: request.get(name, usual) for name, usual in _USUAL.items()},
    }


def output_of(response: Response) -> list[Item]:
    if response.turn.status in ("pending", "failed"):
        return []
    given = {item["id"] for item in items.identified(response.asked)} if response.turn.items else set()
    output = [item for item in items.shown(response.turn) if item["id"] not in given and item.get("role") != "user"]
    return output + items.approval_requests(response.turn, response.calls)


def _format(given: Json) -> Object:
    """The Open Responses specification allows only null for the schema that a reply repeats."""
    if not isinstance(given, dict) or given.get("type") != "json_schema":
        return {"type": "json_object" if given else "text"}
    return given | {"schema": None, "strict": bool(given.get("strict"))}


def metadata_of(attributes: Json) -> dict[str, str]:
    """Those of the attributes that are text, as OpenAI's metadata is."""
    found = attributes if isinstance(attributes, dict) else {}
    return {name: value for name, value in found.items() if isinstance(value, str)}


def tokens_of(usage: Mapping[str, int]) -> tuple[int, int]:
    """Those of the prompts and those of the replies, under whichever names the agent gave them."""
    counts = totals(reported("", "", usage)) if usage else {}
    return counts.get("prompt_tokens", 0), counts.get("completion_tokens", 0)


def usage_object(usage: Mapping[str, int]) -> Object:
    prompt, completion = tokens_of(usage)
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": completion,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + completion,
    }


def page_object(data: Sequence[Item], *, has_more: bool) -> Object:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": list(data), "first_id": first, "last_id": last, "has_more": has_more}
