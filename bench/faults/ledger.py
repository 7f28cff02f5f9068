"""What the store has acknowledged, which the checker holds it to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

SECRET = "secret-of"
"""With a conversation's id and a semicolon, this marks text that is going to be deleted."""


class Question(NamedTuple):
    event_id: str
    number: int | None
    """None in a fork's copy, which is numbered anew and not announced on the answers topic."""


@dataclass
class Ledger:
    questions: dict = field(default_factory=lambda: defaultdict(list))
    """By conversation, in the order sent."""
    deleted: set = field(default_factory=set)
    asked: int = 0
    forks: int = 0

    @property
    def kept(self):
        return self.questions.keys() - self.deleted
