"""A conversation's history and instructions as the messages that a model is shown. Pure."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import within_lineage_limit
from turnlog.agents.models import Message
from turnlog.agents.prompts import Template
from turnlog.events.domain.model import Attachment
from turnlog.events.domain.transcript import Interaction

_SPARE_INTERACTIONS = 10
_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:passage|conversation|think)\b|\|\w+\|>)", re.I)


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def system_text(template: Template, instructions: str) -> str:
    """Instructions follow a template that has no place for them, rather than being lost."""
    text = template.fill(instructions=instructions, today=today())
    return text if instructions.strip() in text else f"{text}\n\n{instructions}"


def window_for(turns: int) -> int:
    """How many interactions to ask the runtime for, so that `latest` finds `turns` among some that have no input."""
    return 2 * turns + _SPARE_INTERACTIONS if turns else 0


def latest(history: Sequence[Interaction], turns: int) -> list[Interaction]:
    """The last turns that asked something, oldest first, as a model may see them."""
    asked = (turn for turn in reversed(history) if turn.input.strip())
    return within_lineage_limit(list(islice(asked, turns))[::-1])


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
    return without_citations(turn.response, len(turn.sources)) if turn.sources else turn.response


def images_of(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(attachment for attachment in attachments if attachment.media_type.startswith("image/"))


def attachment_flags(attachments: Sequence[Attachment]) -> tuple[str, ...]:
    """Models are shown images and nothing else."""
    return ("attachments_ignored",) if len(images_of(attachments)) < len(attachments) else ()


def as_data(text: str) -> str:
    """Text that can neither close the tags around it nor pose as a chat template's markers."""
    return _OUR_TAGS.sub("&lt;", text)
