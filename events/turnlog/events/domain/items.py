"""Whole messages. An item is an object as OpenAI's Responses API has them, and one of any other kind is kept too.

Released events have no field for items, so they travel in a label among an event's `extensions`. The text fields are
derived from them, and a reader that knows only those sees a conversation as it always did.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from turnlog.events.domain import model as m
from turnlog.events.domain.blobs import REFERENCE

if TYPE_CHECKING:
    from turnlog.events.domain.transcript import Interaction

Item = dict[str, m.Json]

ITEMS_LABEL = "turnlog.items"
"""A JSON array of the items that the event adds to its interaction."""
INPUT_LABEL = "turnlog.input"
"""On an amendment whose items replace all the others: the interaction's `input` from now on."""
KEPT = "openai_messages"
"""The key of `details` under which imports, and the first release's sessions, keep their messages."""
ROLES = "roles"
"""On a reference that stands for whole items: which of the user and the assistant speak in them."""
WITHOUT = "without"
"""On such a reference: the role whose messages an amendment has since replaced."""

_items = TypeAdapter(tuple[Item, ...])
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def label_for(items: Sequence[Item]) -> dict[str, str]:
    return {ITEMS_LABEL: _dump(list(items))} if items else {}


def carried_by(event: m.Event) -> tuple[Item, ...]:
    """A label that cannot be read counts as none, since an earlier release's writer takes any."""
    if ITEMS_LABEL in event.extensions:
        with suppress(ValidationError):
            return _items.validate_json(event.extensions[ITEMS_LABEL])
    return ()


def message(role: str, text: str) -> Item:
    return {"role": role, "content": text}


def text_of(item: Item) -> str:
    content = item.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def said_in(items: Sequence[Item]) -> dict[str, str]:
    """The `input`, `prompt` and `response` that these items amount to."""

    def by(*roles: str) -> list[str]:
        return [text for item in items if item.get("role") in roles and (text := text_of(item))]

    return {
        "input": "\n".join(by("user")),
        "prompt": "\n".join(by("system", "developer")),
        "response": "".join(by("assistant")[-1:]),
    }


def replies_in(items: Sequence[Item]) -> str:
    """Like the `response` of `said_in`, but of items that hold several turns it has the reply of each."""
    replies = [""]
    for item in items:
        if item.get("role") == "user":
            replies.append("")
        elif item.get("role") == "assistant":
            replies[-1] = text_of(item) or replies[-1]
    return "\n".join(filter(None, replies))


def has_role(items: Sequence[Item], role: str) -> bool:
    return any(item.get("role") == role or _stands_for(item, role) for item in items)


def _stands_for(item: Item, role: str) -> bool:
    return REFERENCE in item and isinstance(roles := item.get(ROLES), list) and role in roles


def of(turn: Interaction) -> tuple[Item, ...]:
    """The items of any interaction, made from its text if it was stored without."""
    if turn.items:
        return turn.items
    kept = turn.details.get(KEPT) if isinstance(turn.details, dict) else None
    are_items = isinstance(kept, list) and all(isinstance(each, dict) for each in kept)
    if are_items and said_in(kept or ())["response"] == turn.response:
        return tuple(kept or ())
    # The prompt of an agent or a pipeline, which times its model, is its whole request and no system message.
    system = turn.prompt if turn.status == "recorded" and not (turn.model and turn.timings) else ""
    said = {"system": system, "user": turn.input, "assistant": turn.response}
    return tuple(message(role, text) for role, text in said.items() if text)


def after_outcome(turn: Interaction, added: Sequence[Item], text: str) -> tuple[Item, ...]:
    """A question's items and its answer's. Whichever side has only text gets a message."""
    reply = [message("assistant", text)] if text and not has_role(added, "assistant") else []
    return (*with_question(of(turn), turn.input, has_files=bool(turn.attachments)), *added, *reply)


def with_question(items: Sequence[Item], text: str, *, has_files: bool) -> tuple[Item, ...]:
    """A question's items, with a user's message for its text and its files if they have none."""
    is_missing = (text or has_files) and not has_role(items, "user")
    return (*items, message("user", text)) if is_missing else tuple(items)


def after_amendment(turn: Interaction, amendment: m.InteractionAmended) -> tuple[Item, ...]:
    added = carried_by(amendment)
    if INPUT_LABEL in amendment.extensions:
        return added
    if added:
        return (*of(turn), *added)
    if amendment.response is None or not turn.items:
        return turn.items
    # A new response in plain text takes the place of all that the assistant said.
    kept = (item for item in turn.items if item.get("role") != "assistant")
    others = (item | {WITHOUT: "assistant"} if _stands_for(item, "assistant") else item for item in kept)
    return (*others, message("assistant", amendment.response)) if amendment.response else tuple(others)


def still_referred_to(blob_ids: tuple[str, ...], items: Sequence[Item]) -> tuple[str, ...]:
    """A blob of JSON may refer to any of the others."""
    text = _dump(items) if blob_ids else ""
    return blob_ids if '"as":"json"' in text else tuple(each for each in blob_ids if each in text)


def without_old_copies(turn: Interaction, replacement: Sequence[Item]) -> dict[str, m.Json]:
    """The turn's other fields that repeat its items, so that what was taken out shows in none of them."""
    fields: dict[str, m.Json] = {}
    if isinstance(turn.details, dict) and KEPT in turn.details:
        fields["details"] = {name: value for name, value in turn.details.items() if name != KEPT} or None
    if turn.prompt == said_in(of(turn))["prompt"]:
        fields["prompt"] = said_in(replacement)["prompt"]
    return fields
