"""Chat Completions' messages and options as those of the Responses API, and a response as a completion. Pure."""

import json
from collections.abc import Iterator, Mapping, Sequence

from turnlog.agents.contract import CannotAnswer
from turnlog.events.domain.items import Item, text_of
from turnlog.events.domain.model import Json
from turnlog.service.app.responses import Response
from turnlog.service.compat.openai.drafts import Advance, Draft
from turnlog.service.compat.openai.inputs import check_items, check_only_text, invalid
from turnlog.service.compat.openai.items import response_id
from turnlog.service.compat.openai.objects import Object, output_of, tokens_of
from turnlog.service.compat.openai.parameters import NewCompletion

_SAME_OPTIONS = ("parallel_tool_calls", "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")
OPTION_NAMES = {"format": "response_format", "max_output_tokens": "max_tokens"}
_EXTRAS = ("call_extras", "reply_extras")


def items_from(messages: Sequence[Mapping[str, Json]]) -> list[Item]:
    found: list[Item] = []
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        items = list(_items(message, where))
        for item in items:
            check_items([item], "messages", place)
        found += items
    return found


def _items(message: Mapping[str, Json], where: str) -> Iterator[Item]:
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls") or []
    if role == "tool":
        if not isinstance(call_id := message.get("tool_call_id"), str):
            raise invalid(f"{where}.tool_call_id", "is missing")
        check_only_text(content, f"{where}.content")
        yield {"type": "function_call_output", "call_id": call_id, "output": text_of({"content": content})}
        return
    if content or role != "assistant":
        parts = [_part(part, role) for part in content] if isinstance(content, list) else content
        yield {"role": role, "content": parts}
    if not (isinstance(calls, list) and all(isinstance(_object(call).get("function"), dict) for call in calls)):
        raise invalid(f"{where}.tool_calls", "must be a list of calls of functions")
    for call in calls:
        function = {name: call["function"].get(name) for name in ("name", "arguments")}
        yield {"type": "function_call", "call_id": call.get("id"), **function} | _extras_of(call)


def _object(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def _extras_of(call: Object) -> Object:
    return {name: call[name] for name in _EXTRAS if call.get(name)}


def _part(part: Json, role: Json) -> Json:
    match _object(part).get("type"):
        case "text":
            return {"type": "output_text" if role == "assistant" else "input_text", "text": part.get("text")}
        case "image_url":
            image = _object(part.get("image_url")) or {"url": part.get("image_url")}
            return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail") or "auto"}
        case "file":
            return _object(part.get("file")) | {"type": "input_file"}
    return part


def _flat(wrapped: Json, inner: str) -> Json:
    """Chat Completions nests what the Responses API has beside the type."""
    if not isinstance(wrapped, dict):
        return wrapped
    return _object(wrapped.get(inner)) | {name: value for name, value in wrapped.items() if name != inner}


def options_from(body: NewCompletion) -> dict[str, Json]:
    choice = _flat(_flat(body.tool_choice, "function"), "allowed_tools")
    if isinstance(allowed := _object(choice).get("tools"), list):
        choice["tools"] = [_flat(each, "function") for each in allowed]
    return {name: getattr(body, name) for name in _SAME_OPTIONS} | {
        "tools": body.tools and [_flat(tool, "function") for tool in body.tools],
        "tool_choice": choice,
        "format": _flat(body.response_format, "json_schema"),
        "max_output_tokens": body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
        "stop": [body.stop] if isinstance(body.stop, str) else body.stop,
    }


def _envelope(response: Response, kind: str) -> Object:
    name = response_id(response.turn).replace("resp_", "chatcmpl-", 1)
    return {"id": name, "object": kind, "created": int(response.turn.time.timestamp()), "model": response.turn.agent}


def _message(response: Response) -> Object:
    output, turn = output_of(response), response.turn
    answered = {item.get("call_id") for item in output if item.get("type") == "function_call_output"}
    calls = [
        {"id": item.get("call_id"), "type": "function"}
        | {"function": {"name": item.get("name"), "arguments": item.get("arguments")}, **_extras_of(item)}
        for item in output
        if item.get("type") == "function_call" and item.get("call_id") not in answered
    ]
    parts = (part for item in output if item.get("type") == "message" for part in item["content"])
    notes = [note for part in parts for note in part.get("annotations", ()) if _object(note).get("url")]
    cited = [{"type": "url_citation", "url_citation": {k: v for k, v in note.items() if k != "type"}} for note in notes]
    message = {"role": "assistant", "content": turn.response or (None if calls else ""), "refusal": turn.withheld}
    return message | {"annotations": cited} | ({"tool_calls": calls} if calls else {})


def _finish_reason(response: Response, message: Object) -> str:
    is_cut_short = response.turn.status == "cancelled" or "cut_off" in response.turn.flags
    return "length" if is_cut_short else "tool_calls" if "tool_calls" in message else "stop"


def _usage(response: Response) -> Object:
    prompt, completion = tokens_of(response.turn.usage)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def completion_object(response: Response) -> Object:
    message = _message(response)
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(response, message)}
    return _envelope(response, "chat.completion") | {"choices": [choice], "usage": _usage(response)}


class CompletionChunks:
    """Chunks only add text, so an answer that does not continue what was sent begins again in a new paragraph."""

    def __init__(self, response: Response, *, with_usage: bool) -> None:
        self._envelope = _envelope(response, "chat.completion.chunk") | ({"usage": None} if with_usage else {})
        # Two starts would be no JSON, so that is sent only once it is whole.
        self._is_held_back = bool(response.request.get("format"))
        self._draft = Draft()

    def opening(self) -> Iterator[str]:
        yield self._chunk({"role": "assistant", "content": ""})

    def fragment(self, attempt: str, text: str) -> Iterator[str]:
        if not self._is_held_back:
            yield from self._text(self._draft.add(attempt, text))

    def closing(self, response: Response) -> Iterator[str]:
        if response.turn.status == "failed":
            raise CannotAnswer(response.turn.error or "", response.turn.error_code or "agent_error")
        message = _message(response)
        yield from self._text(self._draft.finish(response.turn.response))
        for place, call in enumerate(message.get("tool_calls", ())):
            yield self._chunk({"tool_calls": [call | {"index": place}]})
        if message["refusal"]:
            yield self._chunk({"refusal": message["refusal"]})
        yield self._chunk({}, _finish_reason(response, message))
        if "usage" in self._envelope:
            yield _data(self._envelope | {"choices": [], "usage": _usage(response)})

    def error(self, error: dict[str, str | None]) -> Iterator[str]:
        yield _data({"error": error})

    def _text(self, advance: Advance) -> Iterator[str]:
        if advance.text:
            yield self._chunk({"content": f"\n\n{advance.text}" if advance.starts_over else advance.text})

    def _chunk(self, delta: Object, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _data(self._envelope | {"choices": [choice]})


def _data(value: Object) -> str:
    return f"data: {json.dumps(value)}\n\n"
