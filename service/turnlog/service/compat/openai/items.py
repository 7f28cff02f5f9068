"""A turn's items as OpenAI's clients expect them: each with an id, a type and a status. Pure.

An item keeps the id that it came with. Any other's says where it is, so that it is found without a search.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from turnlog.agents.generation.lineage import own_sources
from turnlog.events.domain import items as whole
from turnlog.events.domain.approvals import ApprovalCall
from turnlog.events.domain.blobs import data_url
from turnlog.events.domain.items import Item
from turnlog.events.domain.model import Attachment, Json, Source
from turnlog.events.domain.transcript import Interaction
from turnlog.service.compat.openai.inputs import is_message, role_of

_PREFIXES = {"message": "msg", "function_call": "fc", "function_call_output": "fco", "reasoning": "rs"}
_PLACE = r"([a-z0-9-]{1,64}|h_[0-9a-f]{40})_([1-9][0-9]{0,17})"
_RESPONSE_ID = re.compile(f"resp_{_PLACE}")
_ITEM_ID = re.compile(rf"([a-z]{{2,4}}_{_PLACE}_[a-z]?[0-9]{{0,9}})(?:-[0-9]{{1,9}})?")
_CITATION = re.compile(r"\[([0-9]{1,3})\]")
# The Agents SDK gives this id to every item that it makes from a chat completion.
_NO_ID = "__fake_id__"
APPROVAL_REQUEST, APPROVAL_RESPONSE = "mcp_approval_request", "mcp_approval_response"


class Place(NamedTuple):
    interaction_id: str
    number: int
    item_id: str
    """Without the suffix by which a stream tells a second try at an item from the first."""


def response_id(turn: Interaction) -> str:
    return f"resp_{turn.interaction_id.replace('.', '_')}"


def interaction_of(response_id: str) -> str | None:
    return f"{found[1]}.{found[2]}" if (found := _RESPONSE_ID.fullmatch(response_id)) else None


def item_id(prefix: str, turn: Interaction, key: object) -> str:
    return f"{prefix}_{turn.interaction_id.replace('.', '_')}_{key}"


def answer_id(turn: Interaction) -> str:
    """That of the message whose text is streamed, which must be known before the answer is."""
    return item_id("msg", turn, "a")


def place_of(item_id: Json) -> Place | None:
    found = _ITEM_ID.fullmatch(item_id) if isinstance(item_id, str) else None
    return Place(f"{found[2]}.{found[3]}", int(found[3]), found[1]) if found else None


def identified(turn: Interaction) -> list[Item]:
    """The turn's stored items with their ids. Storing these in their place keeps the ids when one is taken out."""
    items = list(whole.of(turn))
    if turn.attachments and not whole.has_role(items, "user") and not any(place_of(each.get("id")) for each in items):
        items.insert(0, whole.message("user", ""))
    answer, found, seen = _place_of_answer(turn, items), [], {_NO_ID, ""}
    for place, item in enumerate(items):
        kind, name = "message" if is_message(item) else str(item.get("type")), item.get("id")
        if place == answer and not place_of(name):
            name = answer_id(turn)
        elif not isinstance(name, str) or name in seen:
            name = item_id(_PREFIXES.get(kind, "item"), turn, place)
        seen.add(name)
        found.append(item | {"id": name})
    return found


def _place_of_answer(turn: Interaction, items: Sequence[Item]) -> int | None:
    """The first message of the assistant's that nothing from the caller's side follows."""
    answer = None
    for place in reversed(range(0 if turn.status == "recorded" else len(items))):
        if role_of(items[place]) == "assistant":
            answer = place
        elif items[place].get("type") not in ("function_call", "reasoning"):
            break
    return answer


def shown(turn: Interaction, files: Sequence[Attachment] = ()) -> list[Item]:
    """`files` are the turn's attachments with their bytes, which become parts of its user's message."""
    items = [completed(item) for item in identified(turn)]
    if files and (asked := next((item for item in items if role_of(item) == "user"), None)):
        asked["content"] = [*(part for part in asked["content"] if part.get("text") != ""), *map(_file_part, files)]
    if turn.withheld:
        refusal = [{"type": "refusal", "refusal": turn.withheld}]
        return [*items, completed({"id": answer_id(turn), "role": "assistant", "content": refusal})]
    if answer := next((item for item in reversed(items) if role_of(item) == "assistant"), None):
        if turn.status == "cancelled" or "cut_off" in turn.flags:
            answer["status"] = "incomplete"
        for part in answer["content"]:
            if turn.sources and part.get("text") == turn.response and not part.get("annotations"):
                part["annotations"] = _annotations(turn.response, own_sources(turn.sources))
    return items


def completed(item: Item) -> Item:
    """With the fields that a request may leave out and a reply must have. An unknown kind stays as it is."""
    if is_message(item):
        content, kind = item.get("content") or "", "output_text" if role_of(item) == "assistant" else "input_text"
        parts = [_part(part, kind) for part in (content if isinstance(content, list) else [content])]
        return item | {"type": "message", "status": item.get("status") or "completed", "content": parts}
    if item.get("type") in ("function_call", "function_call_output"):
        return item | {"status": item.get("status") or "completed"}
    return dict(item)


def _part(given: Json, text_kind: str) -> dict[str, Json]:
    part = dict(given) if isinstance(given, dict) else {"type": text_kind, "text": str(given)}
    if part.get("type") == "text":
        part["type"] = text_kind
    if part.get("type") == "output_text":
        return part | {name: part.get(name) or [] for name in ("annotations", "logprobs")}
    if part.get("type") == "input_image":
        return {"image_url": None} | part | {"detail": part.get("detail") or "auto"}
    return part


def _file_part(file: Attachment) -> dict[str, Json]:
    url = data_url(file.media_type, file.data) if file.data else file.url
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data" if file.data else "file_url": url}


def _annotations(text: str, sources: Sequence[Source]) -> list[Json]:
    """One for each citation. An answer that cites none has each of its sources at its end."""
    citations = (found for found in _CITATION.finditer(text) if 0 < int(found[1]) <= len(sources))
    spans = [(sources[int(found[1]) - 1], *found.span()) for found in citations]
    return [
        {"type": "url_citation", "url": _url(source), "title": source.title or source.document_id}
        | {"start_index": start, "end_index": end}
        for source, start, end in spans or [(source, len(text), len(text)) for source in sources]
    ]


def _url(source: Source) -> str:
    named = source.attributes.get("url") if isinstance(source.attributes, dict) else None
    for url in (named, source.document_id):
        if isinstance(url, str) and url.startswith(("http://", "https://")):
            return url
    return f"turnlog://{quote(source.index, safe='')}/{quote(source.document_id)}"


def approval_requests(turn: Interaction, calls: Sequence[ApprovalCall]) -> list[Item]:
    return [
        {"type": APPROVAL_REQUEST, "id": item_id("mcpr", turn, f"r{place}"), "server_label": turn.agent}
        | {"name": call.tool, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        for place, call in enumerate(calls)
    ]


def approval_responses(turn: Interaction, calls: Sequence[ApprovalCall]) -> list[Item]:
    """Once it is decided, through whichever door."""
    if not (turn.approval and turn.approval.status in ("approved", "rejected")):
        return []
    decision = {"approve": turn.approval.status == "approved", "reason": turn.approval.reason or None}
    return [
        {"type": APPROVAL_RESPONSE, "id": item_id("mcpa", turn, f"d{place}"), "approval_request_id": request["id"]}
        | decision
        for place, request in enumerate(approval_requests(turn, calls))
    ]
