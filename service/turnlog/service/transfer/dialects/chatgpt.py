"""A conversation of ChatGPT's data export: a tree of messages, of which the branch that was last shown is taken."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator

from turnlog.events.domain.limits import Invalid
from turnlog.events.domain.model import Json
from turnlog.service.transfer.dialects import shapes
from turnlog.service.transfer.dialects.shapes import Fields, objects, optional, present, quoted, text_in
from turnlog.service.transfer.model import time_in

# What ChatGPT draws as a link or a widget is written between two characters of Unicode's private area.
_MARKER = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]")
_OLD_MARKER = re.compile("\u3010[^\u3010\u3011\u2020]*\u2020[^\u3010\u3011]*\u3011")
# What is left of an emoji where a text was cut. The surrogates in between stand for bytes that did not decode.
_HALF_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
# By the type of a content that has no `parts`, the fields that hold its text.
_TEXTS = {
    "code": ("text",),
    "execution_output": ("text",),
    "system_error": ("name", "text"),
    "tether_browsing_display": ("result", "summary"),
    "tether_quote": ("title", "url", "text"),
    "sonic_webpage": ("title", "url", "text"),
    "user_editable_context": ("user_profile", "user_instructions"),
    "model_editable_context": ("model_set_context",),
}
_CONTEXTS = ("user_editable_context", "model_editable_context")
_REASONING = ("thoughts", "reasoning_recap")
_RECORDINGS = ("audio_asset_pointer", "real_time_user_audio_video_asset_pointer")


def recognises(record: Fields) -> bool:
    return isinstance(record.get("mapping"), dict) and "messages" not in record


def translated(record: Fields) -> Fields:
    """Without the fields that change as a conversation goes on, so that a later export continues an earlier one."""
    messages: list[Fields] = []
    for node_id, node in _branch(record):
        try:
            if source := optional(node, "message", {}):
                messages += _messages(node_id, source, messages[-1] if messages else {})
        except Invalid as invalid:
            raise Invalid(f"the message {quoted(node_id)}: {invalid.reason}") from None
    about = present(
        conversation_id=record.get("conversation_id") or record.get("id"),
        name=record.get("title"),
        create_time=record.get("create_time"),
    )
    whole: Fields = _without_half_characters(about | {"messages": shapes.with_replies_joined(messages)})
    return whole


def _without_half_characters(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _without_half_characters(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_half_characters, value))
    return _HALF_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value


def _branch(record: Fields) -> list[tuple[str, Fields]]:
    nodes: dict[str, Fields] = record["mapping"]
    if not all(isinstance(node, dict) for node in nodes.values()):
        raise Invalid("`mapping` holds something other than nodes")
    branch: dict[str, Fields] = {}
    node_id = optional(record, "current_node", "")
    node_id = node_id if node_id in nodes else _latest_leaf(nodes)
    while node_id:
        if node_id in branch:
            raise Invalid(f"the message {quoted(node_id)} is its own ancestor")
        if node_id not in nodes:
            # An export may leave out the root, which has no message. Any other gap would lose what came before it.
            if {optional(node, "parent", "") for node in nodes.values()} - nodes.keys() != {node_id}:
                raise Invalid(f"the message {quoted(node_id)} is named as a parent, and is not in `mapping`")
            break
        branch[node_id] = nodes[node_id]
        node_id = optional(nodes[node_id], "parent", "")
    return list(reversed(branch.items()))


def _latest_leaf(nodes: dict[str, Fields]) -> str:
    def written(node_id: str) -> float:
        time = time_in(optional(nodes[node_id], "message", {}), "create_time")
        return time.timestamp() if time else 0

    parents = {optional(node, "parent", "") for node in nodes.values()}
    return max(reversed([each for each in nodes if each not in parents] or nodes), key=written, default="")


def _messages(node_id: str, source: Fields, previous: Fields) -> Iterator[Fields]:
    """None for the empty messages that ChatGPT puts between the others."""
    author: Fields = optional(source, "author", {})
    content: Fields = optional(source, "content", {})
    metadata: Fields = optional(source, "metadata", {})
    role, kind = text_in(author, "role"), optional(content, "content_type", "")
    about = {"created_at": source.get("create_time"), "model": role == "assistant" and metadata.get("model_slug")}
    if kind in _REASONING:
        if thought := _thought(content):
            yield shapes.message("assistant", [], reasoning_content=thought, **about)
        return
    parts = list(_parts(kind, content, metadata))
    if role == "tool":
        call_id = next((call["id"] for call in previous.get("tool_calls", ())), previous.get("tool_call_id"))
        if parts or "tool_calls" in previous:
            yield shapes.message("tool", parts, tool_call_id=call_id, name=author.get("name"), **about)
    elif role == "assistant" and (tool := optional(source, "recipient", "")) not in ("", "all"):
        arguments = {"input": shapes.message(role, parts)["content"]}
        yield shapes.message(role, [], tool_calls=[shapes.tool_call(node_id, tool, arguments)], **about)
    elif parts:
        is_context = kind in _CONTEXTS or metadata.get("is_visually_hidden_from_conversation")
        if is_context and role == "assistant" and kind not in _CONTEXTS:
            thought = shapes.as_text(shapes.message(role, parts)["content"])
            yield shapes.message(role, [], reasoning_content=thought, **about)
            return
        yield shapes.message("system" if is_context else role, parts, **about)


def _thought(content: Fields) -> str:
    pieces = [optional(each, name, "") for each in objects(content, "thoughts") for name in ("summary", "content")]
    return "\n".join(filter(None, [*pieces, optional(content, "content", "")]))


def _parts(kind: str, content: Fields, metadata: Fields) -> Iterator[Fields]:
    pieces: list[Json] = optional(content, "parts", [])
    if kind in _TEXTS:
        pieces = [optional(content, name, "") for name in _TEXTS[kind]]
    elif "parts" not in content and content:
        pieces = [content]
    if not all(isinstance(piece, str | dict | None) for piece in pieces):
        raise Invalid("one of its `parts` is neither text nor an object")
    others = [piece for piece in pieces if isinstance(piece, dict)]
    yield from map(_part, others)
    if (text := "\n".join(piece for piece in pieces if piece and isinstance(piece, str))).strip():
        yield shapes.text_part(_with_links(text, metadata))
    images = {optional(piece, "asset_pointer", "").rpartition("/")[2] for piece in others}
    for file in objects(metadata, "attachments"):
        if (file_id := optional(file, "id", "")) not in images:
            yield {"type": "file", "file": present(file_id=file_id, filename=optional(file, "name", ""))}


def _part(piece: Fields) -> Fields:
    kind = optional(piece, "content_type", "")
    if kind == "audio_transcription":
        return shapes.text_part(optional(piece, "text", ""))
    if kind == "image_asset_pointer":
        return {"type": "image_url", "image_url": {"url": text_in(piece, "asset_pointer")}}
    if kind in _RECORDINGS:
        pointer = optional(optional(piece, "audio_asset_pointer", piece), "asset_pointer", "")
        return {"type": "file", "file": {"file_url": pointer}}
    return piece | {"type": kind}


def _with_links(text: str, metadata: Fields) -> str:
    """A marker becomes the Markdown that the export gives for it, or a link to the page that it cites, or nothing."""
    cited = {
        citation["start_ix"]: f" ([{page.get('title') or page['url']}]({page['url']}))"
        for citation in objects(metadata, "citations")
        if isinstance(citation.get("start_ix"), int) and (page := optional(citation, "metadata", {})).get("url")
    }
    # A reference stands for one marker, so the text grows by no more than the file holds.
    shown = defaultdict[str, deque[str]](deque)
    for reference in objects(metadata, "content_references"):
        shown[optional(reference, "matched_text", "")].append(optional(reference, "alt", ""))
    text = _OLD_MARKER.sub(lambda found: cited.get(found.start(), found[0]), text)
    return _MARKER.sub(lambda found: shown[found[0]].popleft() if shown[found[0]] else "", text)
