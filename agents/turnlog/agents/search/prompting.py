"""From history and passages to what a model is shown. Pure."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from turnlog.agents.models import Message
from turnlog.agents.prompts import Template
from turnlog.agents.search.citations import without_citations
from turnlog.events.domain.model import Attachment, Source
from turnlog.events.domain.transcript import Interaction

_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:passage|conversation|think)\b|\|\w+\|>)", re.I)
_REWRITE_TURN_CHARACTERS = 600
_LONGEST_QUERY = 600
_LONGEST_TITLE = 300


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
        for message in (Message("user", turn.input), Message("assistant", _response(turn)))
    ]


def _response(turn: Interaction) -> str:
    """Without its citations, whose numbers would now mean other passages."""
    if turn.withheld:
        return ""
    return without_citations(turn.response) if turn.sources else turn.response


def images_of(attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(attachment for attachment in attachments if attachment.media_type.startswith("image/"))


def as_data(text: str) -> str:
    """Text that can neither close the tags around it nor pose as a chat template's markers."""
    return _OUR_TAGS.sub("&lt;", text)


def passage(number: int, source: Source) -> str:
    title = as_data(" ".join(source.title[:_LONGEST_TITLE].split()))
    return f"<passage>\n[{number}] {title}".rstrip() + f"\n{as_data(source.text)}\n</passage>"


def question_message(
    template: Template, question: str, query: str, sources: Sequence[Source], images: Sequence[Attachment]
) -> Message:
    passages = "\n".join(passage(number, source) for number, source in enumerate(sources, 1))
    text = template.fill(passages=passages or "No passages were found.", question=question, query=query)
    return Message("user", text, images=tuple(images), cuttable=tuple(as_data(source.text) for source in sources))


def rewrite_message(template: Template, question: str, history: Sequence[Interaction]) -> Message:
    lines = [
        f"{speaker}: {as_data(' '.join(text[:_REWRITE_TURN_CHARACTERS].split()))}"
        for turn in history
        for speaker, text in (("User", turn.input), ("Assistant", _response(turn)))
        if text.strip()
    ]
    text = template.fill(history="\n".join(lines), question=question, today=today())
    return Message("user", text, cuttable=tuple(lines))


def query_in(reply: str) -> str:
    """The rewritten query without the label or the quotes that models add. Empty if the reply is no query."""
    lines = [line.strip() for line in reply.splitlines()]
    first = next((line for line in lines if line and not line.endswith(":") and not line.startswith("```")), "")
    query = re.sub(r"^(?:(?:rewritten|search|standalone) )*(?:query|question): *", "", first, flags=re.I)
    if len(query) > 1 and query[0] + query[-1] in ('""', "“”", "``"):
        query = query[1:-1].strip()
    return query if len(query) <= _LONGEST_QUERY else ""
