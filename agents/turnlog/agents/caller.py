"""Whom an agent works for, and what is left of an interaction that they may not see."""

from dataclasses import dataclass
from typing import Any

from turnlog.events.domain.model import Json
from turnlog.events.domain.transcript import Interaction

# The fields of an answer that may quote its sources, beside its text, each with its blank value.
DRAWN_FROM_SOURCES: dict[str, Any] = {"sources": (), "prompt": "", "rewritten_query": "", "details": None}


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Whom a tool or a search works for. The runtime fills it in; a model can neither see nor set it."""

    owner: str
    groups: tuple[str, ...] = ()
    conversation_id: str = ""
    question_id: str = ""
    idempotency_key: str = ""
    """The same for this call in every attempt and plan. Pass it on to the service that you write to."""
    index: str = ""
    filter: Json = None


def withheld(interaction: Interaction, reason: str) -> Interaction:
    """The interaction with its question, and the reason in place of all that was drawn from its sources."""
    blank = {**DRAWN_FROM_SOURCES, "response": "", "items": (), "blobs": ()}
    return interaction.model_copy(update={**blank, "withheld": reason})
