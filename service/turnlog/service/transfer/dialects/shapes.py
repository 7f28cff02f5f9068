"""What the translations share: reading a field of a known type, and making OpenAI's messages and parts."""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import TypeVar

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json

Fields = dict[str, Json]
T = TypeVar("T", str, list[Json], Fields)

_KINDS = {str: "text", list: "a list", dict: "an object"}


def optional(fields: Fields, name: str, empty: T) -> T:
    """A field of the type of `empty`, which stands for one that is missing or null. Raises `Invalid`."""
    value = fields.get(name)
    if value is None:
        return empty
    if not isinstance(value, type(empty)):
        raise Invalid(f"`{name}` is not {_KINDS[type(empty)]}")
    return value


def text_in(fields: Fields, *names: str) -> str:
    """The first of these fields that is there. Raises `Invalid`."""
    for name in names:
        if fields.get(name) is not None:
            return optional(fields, name, "")
    raise Invalid(f"`{names[0]}` is missing")


def objects(fields: Fields, name: str) -> list[Fields]:
    found: list[Json] = optional(fields, name, [])
    if not all(isinstance(each, dict) for each in found):
        raise Invalid(f"`{name}` is not a list of objects")
    return found


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def quoted(value: Json) -> str:
    """A name from the file, short enough for a message."""
    return repr(as_text(value)[:40])


def present(**fields: Json) -> Fields:
    return {name: value for name, value in fields.items() if value}


def text_part(text: str) -> Fields:
    return {"type": "text", "text": text}


def media_part(media_type: str, place: str, name: str = "") -> Fields:
    """`place` is a URL, or the content in base64, which never has a colon."""
    url = place if ":" in place[:32] else f"data:{media_type or 'application/octet-stream'};base64,{place}"
    if media_type.startswith("image"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {
        "type": "file",
        "file": {"file_data" if url.startswith("data:") else "file_url": url, **present(filename=name)},
    }


def message(role: str, parts: list[Fields], **others: Json) -> Fields:
    """Content that is only text is one string, as most programs expect."""
    is_text = all(part.keys() == {"type", "text"} and isinstance(part["text"], str) for part in parts)
    content = "\n".join(part["text"] for part in parts) if is_text else parts
    return {"role": role, "content": content, **present(**others)}


def tool_call(call_id: str, name: str, arguments: Json) -> Fields:
    function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
    return {"id": call_id, "type": "function", "function": function}


def tool_result(call_id: str, result: Json, name: str = "") -> Fields:
    return message("tool", [text_part(as_text(result))], tool_call_id=call_id, name=name)


def with_replies_joined(messages: Iterable[Fields]) -> list[Fields]:
    """A reply that came in pieces is one message, since only a turn's last is its `response`."""
    joined: list[Fields] = []
    for is_reply, run in groupby(messages, _is_plain_reply):
        first, *others = run
        if is_reply:
            joined.append(first | {"content": "\n\n".join(each["content"] for each in (first, *others))})
        else:
            joined += [first, *others]
    return joined


def _is_plain_reply(fields: Fields) -> bool:
    is_text = fields.get("role") == "assistant" and isinstance(fields.get("content"), str) and fields["content"] != ""
    return is_text and fields.keys() <= {"role", "content", "created_at", "model"}
