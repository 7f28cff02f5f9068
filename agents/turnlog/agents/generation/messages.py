"""A conversation's history and instructions as the messages that a model is shown. Pure."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import within_lineage_limit
from turnlog.agents.models import Message
from turnlog.agents.prompts import Template
from turnlog.events.domain.model import Attachment
from turnlog.events.domain.routes import ANSWERED_BELOW
from turnlog.events.domain.transcript import Interaction

_SPARE_INTERACTIONS = 10
NOT_ASKED = "(The assistant wrote first.)"
_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:passage|conversation|memory|think)\b|\|\w+\|>)", re.I)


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
    """The last turns that asked something, and what was said unprompted since, as a model may see them."""
    said = [turn for turn in history if _asks(turn) or turn.response.strip()]
    asked = [place for place, turn in enumerate(said) if _asks(turn)]
    return within_lineage_limit(said[asked[-turns] if len(asked) > turns else 0 :]) if turns else []


def _asks(turn: Interaction) -> bool:
    return bool(turn.input.strip() or turn.attachments)


def answered(history: Sequence[Interaction]) -> list[Interaction]:
    """Without the turns that nothing replies to. A reply may be in a later turn, as in an Agents SDK session."""
    kept: list[Interaction] = []
    is_reply_next = False
    for turn in reversed(history):
        if turn.response.strip() and not turn.withheld:
            kept.append(turn)
            is_reply_next = not _asks(turn)
        elif not turn.withheld and (is_reply_next or (kept and ANSWERED_BELOW in turn.flags)):
            kept.append(turn)
    return kept[::-1]


def history_messages(history: Sequence[Interaction]) -> list[Message]:
    """Some chat templates insist that the user begins and the roles alternate, so one side's messages are joined."""
    messages: list[Message] = []
    for turn in answered(history):
        asked = Message("user", turn.input, images=earlier_images(turn))
        for message in (asked, Message("assistant", shown_response(turn))):
            if not (message.text.strip() or message.images):
                continue
            if messages and messages[-1].role == message.role:
                last = messages.pop()
                messages.append(
                    Message(last.role, f"{last.text}\n\n{message.text}", images=last.images + message.images)
                )
            else:
                messages.append(message)
    if messages and messages[-1].role == "user":
        messages.pop()
    return [Message("user", NOT_ASKED), *messages] if messages and messages[0].role == "assistant" else messages


def shown_response(turn: Interaction) -> str:
    """Without its citations, whose numbers would now mean other passages."""
    if turn.withheld:
        return ""
    return without_citations(turn.response, len(turn.sources)) if turn.sources else turn.response


def images_of(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(attachment for attachment in attachments if attachment.media_type.startswith("image/"))


def earlier_images(turn: Interaction) -> tuple[Attachment, ...]:
    """Those that the runtime has read, and links."""
    return images_of([each for each in turn.attachments if each.data or (each.url and not each.attachment_id)])


def attachment_flags(attachments: Sequence[Attachment]) -> tuple[str, ...]:
    """Models are shown images and nothing else."""
    return ("attachments_ignored",) if len(images_of(attachments)) < len(attachments) else ()


def as_data(text: str) -> str:
    """Text that can neither close the tags around it nor pose as a chat template's markers."""
    return _OUR_TAGS.sub("&lt;", text)
