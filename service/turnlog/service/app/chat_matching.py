"""Comparing the history that a chat front end sends with the conversation that is stored for its chat. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turnlog.events.domain import items as whole
from turnlog.events.domain.items import Item
from turnlog.events.domain.transcript import Interaction

_TASK = "### Task:"
_FOR_A_TITLE = re.compile(
    r"\b(generate|provide|write|create|suggest)\b.{0,80}?\btitle\b.{0,120}?\b(chat|conversation)\b"
)
_LOOKED_AT = 1000


class Exchange(NamedTuple):
    """What the client's side says, a message or a function's output, and the reply to it."""

    asked: tuple[Item, ...]
    reply: tuple[Item, ...] = ()

    @property
    def question(self) -> tuple[str, ...]:
        texts = (whole.text_of(item) or whole.text_of({"content": item.get("output")}) for item in self.asked)
        return tuple(filter(None, map(_plain, texts)))

    @property
    def answer(self) -> str:
        return _plain("".join(str(item.get("call_id") or whole.text_of(item)) for item in self.reply))


def _plain(text: str) -> str:
    return "".join(text.split())


def exchanges_in(items: Sequence[Item]) -> list[Exchange]:
    found: list[Exchange] = []
    for item in items:
        if item.get("role") == "user" or item.get("type") == "function_call_output":
            # A message that got no reply, as after a failure, stands alone. The outputs of one round stay together.
            is_same_round = found and not found[-1].reply and "output" in item and "output" in found[-1].asked[-1]
            found.append(Exchange((*found.pop().asked, item) if is_same_round else (item,)))
        elif item.get("role") == "assistant" or item.get("type") == "function_call":
            last = found.pop() if found else Exchange(())
            found.append(last._replace(reply=(*last.reply, item)))
    return found


def exchange_of(turn: Interaction) -> Exchange:
    found = exchanges_in(whole.of(turn))
    return Exchange(*(tuple(item for each in found for item in each[side]) for side in (0, 1)))


def is_known_to_client(turn: Interaction) -> bool:
    """Not so a failure, or what was said unprompted through another door."""
    return turn.status != "failed" and bool(exchange_of(turn).asked or turn.attachments)


def agrees(given: Exchange, turn: Interaction) -> bool:
    """The client may hold only the start of an answer that it stopped, or an abandoned start before the answer."""
    stored = exchange_of(turn)
    if given.question != stored.question:
        return False
    is_unknown = bool(turn.withheld) or turn.status == "pending"
    return is_unknown or stored.answer.startswith(given.answer) or given.answer.endswith(stored.answer)


class Overlap(NamedTuple):
    given: int
    """How many of the client's earlier exchanges are stored."""
    stored: int
    """How many stored turns there are up to the last of those."""


def overlap(earlier: Sequence[Exchange], stored: Sequence[Interaction]) -> Overlap:
    """A client that fits its history to a context leaves out the start, so its whole may match only the end."""
    count = _common(earlier, stored)
    skipped = len(stored) - len(earlier)
    if count < len(earlier) and skipped > 0 and _common(earlier, stored[skipped:]) == len(earlier):
        return Overlap(len(earlier), len(stored))
    return Overlap(count, count)


def _common(earlier: Sequence[Exchange], stored: Sequence[Interaction]) -> int:
    differing = (place for place, pair in enumerate(zip(earlier, stored, strict=False)) if not agrees(*pair))
    return next(differing, min(len(earlier), len(stored)))


def is_side_call(text: str, *, is_streamed: bool) -> bool:
    """Front ends ask for titles and tags under the chat's own id. Open WebUI begins each such prompt alike."""
    start = text.lstrip()[:_LOOKED_AT]
    return start.startswith(_TASK) or (not is_streamed and bool(_FOR_A_TITLE.search(" ".join(start.lower().split()))))


def quotes(given: Exchange, turn: Interaction) -> bool:
    """Whether one message holds both sides of a turn, as a prompt about the chat does and an edit does not."""
    text, asked, answered = "".join(given.question), _plain(turn.input), _plain(turn.response)
    return bool(asked and answered) and asked in text and answered in text.partition(asked)[2]
