"""The chat completions protocol as endpoints really speak it: requests out, chunks in. No I/O."""

import json
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnlog.agents.models.interface import Message, Request, ToolCall, ToolSpec
from turnlog.agents.models.schemas import can_be_strict, tool_parameters
from turnlog.events.domain.blobs import data_url
from turnlog.events.domain.model import Attachment

# Gemini's thought signature, DeepSeek's reasoning, and OpenRouter's form of both.
EXTRAS = ("extra_content", "reasoning_content", "reasoning_details")


def request_body(request: Request, messages: Sequence[Message], refused: Collection[str] = ()) -> dict[str, Any]:
    """`refused` names the fields, of `EXTRAS` and "strict", that this endpoint does not take."""
    body: dict[str, Any] = {
        "messages": [_message(message, refused) for message in messages],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        body["parallel_tool_calls"] = request.parallel_tool_calls
        if request.must_call:
            body["tool_choice"] = "required"
    if request.schema is not None:
        wanted: dict[str, Any] = {"name": "reply", "schema": request.schema}
        if "strict" not in refused and can_be_strict(request.schema):
            wanted["strict"] = True
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    return body


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool_parameters(tool.parameters)}
    return {"type": "function", "function": function}


def _message(message: Message, refused: Collection[str]) -> dict[str, Any]:
    def taken(extras: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in extras.items() if name not in refused}

    wire: dict[str, Any] = {"role": message.role, "content": message.text} | taken(message.extras)
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": _image_url(image)}} for image in message.images]
        wire["content"] = [{"type": "text", "text": message.text}, *images]
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | taken(call.extras)
            for call in message.tool_calls
        ]
    if message.role == "tool":
        wire["tool_call_id"] = message.tool_call_id
    return wire


def _image_url(image: Attachment) -> str:
    return data_url(image.media_type, image.data) if image.data else image.url


@dataclass
class _OpenCall:
    index: int | None
    id: str
    name: str = ""
    arguments: str = ""
    extras: dict[str, Any] = field(default_factory=dict)


class Chunks:
    """Gathers one streamed reply. Reasoning that arrives in a field of its own is no part of its text."""

    def __init__(self) -> None:
        self.model = ""
        self.finish_reason = ""
        self.usage: dict[str, int] = {}
        self.extras: dict[str, Any] = {}
        self.has_choices = False
        self.first_fields: list[str] = []
        self._calls: list[_OpenCall] = []

    def add(self, chunk: dict[str, Any]) -> str:
        """The chunk's text. Takes a whole completion too, for endpoints that do not stream."""
        self.model = str(chunk.get("model") or self.model)
        usage = chunk.get("usage") or {}
        self.usage |= {name: int(usage[name]) for name in ("prompt_tokens", "completion_tokens") if usage.get(name)}
        self.first_fields = self.first_fields or list(chunk)
        self.has_choices |= "choices" in chunk
        choice = (chunk.get("choices") or [{}])[0]
        self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)
        delta = choice.get("delta") or choice.get("message") or {}
        if choice.get("text") and not delta:
            raise ValueError("a legacy completion")
        _gather_extras(self.extras, delta)
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, str):
            return content
        return "".join(part["text"] for part in content if part.get("type") == "text")

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """Each with an id of its own."""
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            unique = call.id if call.id and call.id not in calls else f"call_{uuid.uuid4().hex[:16]}"
            calls[unique] = ToolCall(unique, call.name, call.arguments.strip() or "{}", call.extras)
        return tuple(calls.values())

    def _add_to_call(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        index, call_id, name = part.get("index"), str(part.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call = self._continued(index, call_id, name, bool(arguments))
        if call is None:
            call = _OpenCall(index, call_id)
            self._calls.append(call)
        call.name = call.name or name
        _gather_extras(call.extras, part)
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def _continued(self, index: int | None, call_id: str, name: str, has_arguments: bool) -> _OpenCall | None:
        """The id tells calls apart. The index is only a hint: some endpoints omit it, and some always send 0."""
        same_id = [call for call in self._calls if not call_id or call.id == call_id]
        same_index = [call for call in same_id if index is None or call.index == index]
        if not name:
            return next(reversed(same_index or same_id), None)
        call = same_index[-1] if same_index else None
        if call is None or not call.name:
            return call
        begins_again = _is_json(call.arguments) and (has_arguments or not call_id)
        return None if call.name != name or begins_again else call


def _gather_extras(gathered: dict[str, Any], delta: dict[str, Any]) -> None:
    """Text and lists arrive in parts, and an object whole."""
    if isinstance(reasoning := delta.get("reasoning_content"), str):
        gathered["reasoning_content"] = gathered.get("reasoning_content", "") + reasoning
    if isinstance(details := delta.get("reasoning_details"), list) and details:
        gathered.setdefault("reasoning_details", []).extend(details)
    if content := delta.get("extra_content"):
        gathered["extra_content"] = content


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
