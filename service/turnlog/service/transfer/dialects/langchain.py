"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` save them, in Python or JavaScript."""

from collections.abc import Iterator

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects import shapes
from turnlog.service.transfer.dialects.shapes import Fields, objects, optional, text_in

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_WITH_OWN_ROLE = ("chat", "generic")
_KINDS = (*_ROLES, *_WITH_OWN_ROLE, "remove")
_MEDIA = ("image", "audio", "video", "file")
# Blocks that repeat the message's `tool_calls`.
_CALLS = ("tool_use", "tool_call", "function_call")


def _unwrapped(fields: Fields) -> tuple[str, Json]:
    """Its kind, which may be given as a class's name such as AIMessageChunk, and its own fields."""
    if "lc" in fields and isinstance(path := fields.get("id"), list) and path:
        name, own = path[-1], fields.get("kwargs")
    else:
        name, own = fields.get("type"), fields.get("data", fields)
    return name.removesuffix("Chunk").removesuffix("Message").lower() if isinstance(name, str) else "", own


def recognises(fields: Fields) -> bool:
    kind, own = _unwrapped(fields)
    has_body = isinstance(own, dict) and ("content" in own or kind == "remove")
    return kind in _KINDS and has_body and ("role" not in fields or kind in _WITH_OWN_ROLE)


def translated(fields: Fields) -> Iterator[Fields]:
    kind, own = _unwrapped(fields)
    if kind == "remove":
        raise Invalid("it is an order to remove a message; save the messages as they are after it")
    role = text_in(own, "role").lower() if kind in _WITH_OWN_ROLE else _ROLES[kind]
    extra: Fields = optional(own, "additional_kwargs", {})
    calls = [
        shapes.tool_call(optional(call, "id", ""), optional(call, "name", ""), call.get("args"))
        for call in (*objects(own, "tool_calls"), *objects(own, "invalid_tool_calls"))
    ]
    blocks = [block for block in _blocks(own["content"]) if not (calls and block.get("type") in _CALLS)]
    thoughts = [thought for block in blocks if (thought := _thought_in(block))]
    yield shapes.message(
        _ROLES.get(role, role),
        [_part(block) for block in blocks if not _thought_in(block)],
        id=own.get("id"),
        name=own.get("name"),
        reasoning_content="\n".join(thoughts) or extra.get("reasoning_content"),
        tool_calls=calls or extra.get("tool_calls"),
        function_call=extra.get("function_call"),
        refusal=extra.get("refusal"),
        tool_call_id=own.get("tool_call_id"),
        artifact=own.get("artifact"),
        status="error" if own.get("status") == "error" else "",
        created_at=extra.get("created_at") or extra.get("timestamp"),
    )


def _blocks(content: Json) -> list[Fields]:
    blocks = [content] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not all(isinstance(block, str | dict) for block in blocks):
        raise Invalid("`content` is neither text nor a list of blocks")
    return [shapes.text_part(block) if isinstance(block, str) else block for block in blocks if block]


def _thought_in(block: Fields) -> str:
    kind = block.get("type")
    return optional(block, kind, "") if kind in ("reasoning", "thinking") else ""


def _part(block: Fields) -> Fields:
    kind = block.get("type")
    if kind == "text":
        return shapes.text_part(text_in(block, "text"))
    if kind in _MEDIA and any(map(block.get, places := ("url", "base64", "data"))):
        media_type = optional(block, "mime_type", "") or optional(block, "mimeType", "")
        about = block | optional(block, "metadata", {}) | optional(block, "extras", {})
        fallback = "image/*" if kind == "image" else ""
        return shapes.media_part(media_type or fallback, text_in(block, *places), optional(about, "filename", ""))
    return block
