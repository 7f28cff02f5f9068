"""A piece of an answer that is still being written, as it stands in the tokens topic. Never history."""

import json
from typing import NamedTuple

from turnlog.events.kafka.types import Outgoing, Record


class Piece(NamedTuple):
    conversation_id: str
    question_id: str
    attempt_id: str
    sequence: int
    """From 0 within an attempt. A piece may be written twice, or lost."""
    text: str

    def message(self) -> Outgoing:
        return Outgoing(self.conversation_id.encode(), json.dumps(self._asdict()).encode())


def read_piece(record: Record) -> Piece | None:
    """None for anything else: agents write this topic themselves, and no writer has checked it."""
    try:
        fields = json.loads(record.value or b"")
        piece = Piece(*(fields[name] for name in Piece._fields))
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return piece if tuple(map(type, piece)) == (str, str, str, int, str) else None
