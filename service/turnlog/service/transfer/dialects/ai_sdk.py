"""The AI SDK's messages: those of its UI, with `parts`, and those for a model. Version 4's names are read too."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects import shapes
from turnlog.service.transfer.dialects.shapes import Fields, objects, optional, text_in

# By a part's type, a field that tells it from another product's part of the same type.
_TELLTALES = {
    "tool-call": "toolCallId",
    "tool-result": "toolCallId",
    "tool-approval-response": "approvalId",
    "image": "image",
    "file": "data",
    "reasoning": "text",
}
_ANNOTATIONS = ("source", "data-", "tool-approval-", "redacted-reasoning")
_DENIED = "The call was denied."


def recognises(fields: Fields) -> bool:
    if "role" not in fields:
        return False
    if any(name in fields for name in ("parts", "toolInvocations", "experimental_attachments")):
        return True
    parts = content if isinstance(content := fields.get("content"), list) else []
    return any(isinstance(part, dict) and _TELLTALES.get(str(part.get("type"))) in part for part in parts)


@dataclass
class _Step:
    """One reply of a model. A UI message holds all of a turn's, with the results of their calls."""

    parts: list[Fields] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Fields] = field(default_factory=list)
    results: list[Fields] = field(default_factory=list)
    annotations: list[Fields] = field(default_factory=list)

    def add(self, kind: str, part: Fields) -> None:
        if kind == "text":
            self.parts.append(shapes.text_part(text_in(part, "text")))
        elif kind == "reasoning":
            self.thoughts.append(text_in(part, "text", "reasoning"))
        elif kind in ("image", "file"):
            self.parts.append(_media(kind, part))
        elif kind.startswith(_ANNOTATIONS):
            self.annotations.append(part)
        elif kind == "tool-invocation" and "toolInvocation" in part:
            self._add_tool(kind, optional(part, "toolInvocation", {}))
        elif kind.startswith("tool-") or kind == "dynamic-tool":
            self._add_tool(kind, part)
        else:
            self.parts.append(part)

    def _add_tool(self, kind: str, part: Fields) -> None:
        call_id, name = text_in(part, "toolCallId"), optional(part, "toolName", "") or kind.removeprefix("tool-")
        is_only_result = kind == "tool-result" and "state" not in part
        if not is_only_result:
            self.calls.append(
                shapes.tool_call(call_id, name, part.get("input", part.get("args", part.get("rawInput"))))
            )
        if is_only_result and "output" in part:
            self.results.append(_model_output(call_id, name, optional(part, "output", {})))
        elif part.get("state") == "output-denied":
            self.results.append(
                shapes.tool_result(call_id, optional(part, "approval", {}).get("reason") or _DENIED, name)
            )
        elif found := [part[each] for each in ("errorText", "output", "result") if each in part]:
            self.results.append(shapes.tool_result(call_id, found[0], name))

    def messages(self, role: str, about: Fields) -> Iterator[Fields]:
        if self.parts or self.thoughts or self.calls or self.annotations:
            others = {"reasoning_content": "\n".join(self.thoughts), "annotations": self.annotations}
            yield shapes.message(role, self.parts, tool_calls=self.calls, **others, **about)
        yield from self.results


def translated(fields: Fields) -> Iterator[Fields]:
    steps = [_Step()]
    for part in _parts(fields):
        kind = text_in(part, "type")
        if kind == "step-start" or (kind in ("text", "reasoning") and steps[-1].results):
            steps.append(_Step())
        if kind != "step-start":
            steps[-1].add(kind, part)
    metadata = fields.get("metadata")
    time = (
        fields.get("createdAt")
        or fields.get("created_at")
        or (isinstance(metadata, dict) and metadata.get("createdAt"))
    )
    about = {"id": fields.get("id"), "metadata": metadata, "created_at": time}
    for step in steps:
        yield from step.messages(text_in(fields, "role"), about)


def _parts(fields: Fields) -> list[Fields]:
    """Version 4 gives the text and the calls both in `parts` and beside them, and the attachments only beside them."""
    parts = objects(fields, "parts")
    if not parts:
        parts = [{"type": "tool-invocation", "toolInvocation": each} for each in objects(fields, "toolInvocations")]
        if isinstance(content := fields.get("content"), str):
            parts += [shapes.text_part(content)] if content else []
        else:
            parts += objects(fields, "content")
    files = (*objects(fields, "experimental_attachments"), *objects(fields, "attachments"))
    return [*parts, *(each | {"type": "file"} for each in files)]


def _media(kind: str, part: Fields) -> Fields:
    media_type = next(filter(None, (optional(part, name, "") for name in ("mediaType", "mimeType", "contentType"))), "")
    place = _as_base64(part.get("url") or part.get("image") or part.get("data"))
    name = optional(part, "filename", "") or optional(part, "name", "")
    return shapes.media_part(media_type or ("image/*" if kind == "image" else ""), place, name)


def _as_base64(data: Json) -> str:
    """Text stays as it is. JSON.stringify writes a Buffer as a list, and a Uint8Array as an object, of numbers."""
    if isinstance(data, str):
        return data
    try:
        return base64.b64encode(bytes(list(data["data"] if "type" in data else data.values()))).decode()
    except (TypeError, ValueError, KeyError, AttributeError):
        raise Invalid("a file in it has neither a URL nor data") from None


def _model_output(call_id: str, name: str, output: Fields) -> Fields:
    if output.get("type") == "execution-denied":
        return shapes.tool_result(call_id, output.get("reason") or _DENIED, name)
    return shapes.tool_result(call_id, output.get("value", output), name)
