"""The messages that ask a model to rewrite a question, or to answer it from passages. Pure."""

import re
from collections.abc import Sequence

from turnlog.agents.generation.messages import as_data, shown_response, today
from turnlog.agents.models import Message
from turnlog.agents.prompts import Template
from turnlog.agents.retrieval.columns import full_text_of
from turnlog.events.domain.model import Attachment, Source
from turnlog.events.domain.transcript import Interaction

_REWRITE_TURN_CHARACTERS = 600
_LONGEST_QUERY = 600
_LONGEST_TITLE = 300


def passage_body(source: Source) -> str:
    return as_data(full_text_of(source))


def passage(number: int, source: Source) -> str:
    title = as_data(" ".join(source.title[:_LONGEST_TITLE].split()))
    return f"<passage>\n[{number}] {title}".rstrip() + f"\n{passage_body(source)}\n</passage>"


def question_message(
    template: Template, question: str, query: str, sources: Sequence[Source], images: Sequence[Attachment]
) -> Message:
    passages = "\n".join(passage(number, source) for number, source in enumerate(sources, 1))
    text = template.fill(passages=passages or "No passages were found.", question=question, query=query)
    return Message("user", text, images=tuple(images), cuttable=tuple(map(passage_body, sources)))


def rewrite_message(template: Template, question: str, history: Sequence[Interaction]) -> Message:
    lines = [
        f"{speaker}: {as_data(' '.join(text[:_REWRITE_TURN_CHARACTERS].split()))}"
        for turn in history
        for speaker, text in (("User", turn.input), ("Assistant", shown_response(turn)))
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
