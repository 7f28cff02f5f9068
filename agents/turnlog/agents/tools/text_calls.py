"""Tool calls that a model wrote as text, as happens when its endpoint does not parse that model's format."""

import json
import re
from collections.abc import Collection

from turnlog.agents.models import ToolCall
from turnlog.events.domain.model import Json

# What models put around and between their calls.
_WRAPPING = re.compile(
    r"(?:[\s,;]|```\w*|</?(?:tool_call|function_call|tools?)s?>|</function>|\[TOOL_CALLS\]|<\|\w+\|>)*"
)
_NAMED_TAG = re.compile(r"<function=([\w.-]+)>\s*")
_OPENING = re.compile(r'\s*(?:```(?:json|tool\w*)?\s*)?(?:\[?\s*\{\s*"|<tool|<function|<\||\[TOOL_CALLS)')
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_MENTION = re.compile(rf""""(?:{"|".join(_NAME_KEYS)})"\s*:\s*"([\w.-]+)"|<function=([\w.-]+)>""")
_DECODER = json.JSONDecoder(strict=False)


def may_begin_a_call(text: str) -> bool:
    return bool(_OPENING.match(text))


def calls_in(text: str, tools: Collection[str]) -> tuple[ToolCall, ...]:
    """The calls, if the text holds calls of these tools and nothing else. Prose may only be showing one."""
    calls: list[ToolCall | None] = []
    position = _after_wrapping(text, 0)
    while position < len(text):
        tag = _NAMED_TAG.match(text, position)
        try:
            value, end = _DECODER.raw_decode(text, tag.end() if tag else position)
        except (ValueError, RecursionError):
            return ()
        if tag:
            value = {"name": tag[1], "arguments": value}
        elif isinstance(value, dict):
            value = value.get("tool_calls", value)
        calls += map(_call, value if isinstance(value, list) else [value])
        position = _after_wrapping(text, end)
    known = tuple(call for call in calls if call and call.name in tools)
    return known if len(known) == len(calls) else ()


def mentions_a_call(text: str, tools: Collection[str]) -> bool:
    """Whether something like a call of one of these tools is anywhere in the text."""
    names = {name.replace(".", "_") for name in tools}
    return any((found[1] or found[2]).replace(".", "_") in names for found in _MENTION.finditer(text))


def _after_wrapping(text: str, position: int) -> int:
    wrapping = _WRAPPING.match(text, position)
    return wrapping.end() if wrapping else position


def _call(value: Json) -> ToolCall | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict):
        return None
    name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments: Json = next((value[key] for key in _ARGUMENT_KEYS if key in value), {})
    # Other keys, such as a description, mean that it is data about a tool.
    if name is None or value.keys() - {*_NAME_KEYS, *_ARGUMENT_KEYS, "type", "id"}:
        return None
    return ToolCall("", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
