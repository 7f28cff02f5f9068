"""Refuses a turn that would be stored blank only because its messages were not understood. Pure.

A part or an item of an unknown kind is kept whole, as long as its side of the turn says something else.
"""

from collections.abc import Iterator, Sequence

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects.shapes import Fields, quoted

_SIDES = ("user", "assistant")
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio", "reasoning_content")
_IN_PLACE_OF_A_REPLY = (*_IN_PLACE_OF_CONTENT, "annotations")
# Where other products put what a message says, beside an empty `content`.
_ELSEWHERE = ("text", "message", "value", "body", "annotations")
# Parts that rightly have no text, in OpenAI's and Anthropic's names.
_WITHOUT_TEXT = (
    *("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file", "document"),
    *("refusal", "reasoning", "thinking", "redacted_thinking", "tool_use", "tool_result"),
)
_ITEMS = (
    "reasoning",
    "compaction",
    "item_reference",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
)


def _is_item(fields: Fields) -> bool:
    """Whether it is one of the Responses API's items that have no role."""
    kind = fields.get("type")
    return isinstance(kind, str) and (kind in _ITEMS or kind.endswith(("_call", "_call_output")))


def check(turn: Sequence[Fields], number: int) -> None:
    """Raises `Invalid`."""
    for side in _SIDES:
        doubts = [doubt for message in turn for doubt in _doubts(message, side)]
        if doubts and all(doubts):
            raise Invalid(f"turn {number} would be blank, since a message is not understood: {doubts[0]}")


def _doubts(message: Fields, side: str) -> Iterator[str]:
    """For each thing that the message may say for this side: why it is not understood, or nothing if it is."""
    if "role" not in message:
        if not _is_item(message):
            yield f"it has no role, and its type is {quoted(message.get('type'))}"
        return
    if message["role"] != side:
        return
    content = message.get("content")
    if any(map(message.get, _IN_PLACE_OF_A_REPLY if side == "assistant" else _IN_PLACE_OF_CONTENT)) and not content:
        yield ""
    elif "content" not in message:
        yield f"it has no `content`, only {', '.join(map(quoted, list(message)[:8]))}"
    elif not content and (name := next(filter(message.get, _ELSEWHERE), None)):
        yield f"its `content` is empty, and `{name}` is not read"
    elif isinstance(content, list):
        yield from map(_doubt_of_part, content)
    elif not isinstance(content, str | None):
        yield "its `content` is neither text nor a list of parts"
    elif content:
        yield ""


def _doubt_of_part(part: Json) -> str:
    if isinstance(part, str):
        return ""
    if not isinstance(part, dict):
        return "a part of its `content` is neither text nor an object"
    if isinstance(part.get("text"), str) or part.get("type") in _WITHOUT_TEXT:
        return ""
    return f"it has no text, only a part of the type {quoted(part.get('type'))}"
