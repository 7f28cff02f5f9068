"""A question may carry its own history, as items: a client that keeps the conversation sends it all each time. Pure.

Agents are given such items as `history`, so that none needs to know who kept it.
"""

import base64
import binascii
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from turnlog.agents.contract import Question
from turnlog.events.domain.items import Item, message, said_in
from turnlog.events.domain.model import Attachment, Json
from turnlog.events.domain.transcript import Interaction

INSTRUCTING_ROLES = ("system", "developer")
_PACKED = "turnlog.summary."
_DATA_URL = re.compile(r"data:([^;,]{1,200})(?:;[^;,]{1,200}){0,4}?;base64,")


def turns_in(items: Sequence[Item]) -> list[list[Item]]:
    """A turn begins with a user's message that follows something else."""
    turns: list[list[Item]] = [[]]
    has_reply = False
    for item in items:
        role = item.get("role")
        if role == "user" and has_reply:
            turns.append([])
            has_reply = False
        has_reply |= role not in ("user", *INSTRUCTING_ROLES)
        turns[-1].append(item)
    return turns


def unfolded(question: Question, history: Sequence[Interaction]) -> tuple[Question, Sequence[Interaction]]:
    """The question with only its last turn, whose files join its attachments, and the history with the others."""
    if not question.items:
        return question, history
    *earlier, last = turns_in(question.items)
    asked = replace(question, items=tuple(last), attachments=(*question.attachments, *files_in(last)))
    return asked, [*history, *(_interaction(question, turn) for turn in earlier)]


def is_carried(turn: Interaction) -> bool:
    return not turn.number


def _interaction(question: Question, items: Sequence[Item]) -> Interaction:
    said, now = said_in([spelled_out(item) for item in items]), datetime.now(UTC)
    return Interaction(
        interaction_id="",
        conversation_id=question.conversation_id,
        number=0,
        event_id="",
        owner=question.owner,
        input=said["input"],
        response=said["response"],
        status="recorded",
        time=now,
        update_time=now,
        version=0,
        items=tuple(items),
    )


def files_in(items: Sequence[Item]) -> list[Attachment]:
    """The images and files of the user's messages. A part that holds none that can be read is left out."""
    contents = (item.get("content") for item in items if item.get("role") == "user")
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [found for part in parts if (found := file_of(part))]


def file_of(part: Json) -> Attachment | None:
    if not isinstance(part, dict) or part.get("type") not in ("input_image", "input_file"):
        return None
    url = part.get("image_url") or part.get("file_data") or part.get("file_url")
    name = part.get("filename") or ""
    if not (isinstance(url, str) and isinstance(name, str)):
        return None
    if url.startswith(("http://", "https://")):
        media_type = "image/*" if part["type"] == "input_image" else "application/octet-stream"
        return Attachment(media_type=media_type, url=url, name=name)
    if not (found := _DATA_URL.match(url)):
        return None
    try:
        data = base64.b64decode("".join(url[found.end() :].split()), validate=True)
    except (binascii.Error, ValueError):
        return None
    return Attachment(media_type=found[1].lower(), data=data, name=name) if data else None


def compaction(summary: str) -> Item:
    """The item that stands for earlier ones. OpenAI names its field, but this is only encoded, and not encrypted."""
    return {"type": "compaction", "encrypted_content": _PACKED + base64.b64encode(summary.encode()).decode()}


def summary_in(item: Item) -> str | None:
    """None for any other item, and for another server's compaction."""
    content = item.get("encrypted_content")
    if item.get("type") != "compaction" or not (isinstance(content, str) and content.startswith(_PACKED)):
        return None
    try:
        return base64.b64decode(content.removeprefix(_PACKED), validate=True).decode()
    except ValueError:
        return None


def spelled_out(item: Item) -> Item:
    """A compaction as a message of the assistant's, and any other item as it is."""
    summary = summary_in(item)
    return item if summary is None else message("assistant", f"A summary of our conversation so far:\n{summary}")
