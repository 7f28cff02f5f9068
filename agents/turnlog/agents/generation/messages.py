"""A conversation's history and instructions as the messages that a model is shown. Pure."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from turnlog.agents.generation.citations import without_citations
from turnlog.agents.models import Message
from turnlog.agents.prompts import Template
from turnlog.events.domain.model import Attachment
from turnlog.events.domain.transcript import Interaction

_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:passage|conversation|think)\b|\|\w+\|>)", re.I)


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def system_text(template: Template, instructions: str) -> str:
    """Instructions follow a template that has no place for them, rather than being lost."""
    text = template.fill(instructions=instructions, today=today())
    return text if instructions.strip() in text else f"{text}\n\n{instructions}"


def latest(history: Sequence[Interaction], turns: int) -> list[Interaction]:
    """The last turns that asked something, oldest first."""
    return [turn for turn in history if turn.input.strip()][-turns:] if turns else []


def answered(history: Sequence[Interaction]) -> list[Interaction]:
    """Some chat templates refuse two user messages in a row, so a turn without a response is left out."""
    return [turn for turn in history if turn.response.strip() and not turn.withheld]


def history_messages(history: Sequence[Interaction]) -> list[Message]:
    return [
        message
        for turn in answered(history)
        for message in (Message("user", turn.input), Message("assistant", shown_response(turn)))
    ]


def shown_response(turn: Interaction) -> str:
    """Without its citations, whose numbers would now mean other passages."""
    if turn.withheld:
        return ""
    return without_citations(turn.response) if turn.sources else turn.response


def images_of(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(attachment for attachment in attachments if attachment.media_type.startswith("image/"))


def as_data(text: str) -> str:
    """Text that can neither close the tags around it nor pose as a chat template's markers."""
    return _OUR_TAGS.sub("&lt;", text)
