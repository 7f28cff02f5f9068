"""Where the roles report what they do. This one measures nothing; `turnlog.service.telemetry` has one that does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from turnlog.events.domain.model import Event, Outcome, QuestionAsked


class Meter:
    def committed(self, events: Sequence[Event], refusal_codes: Sequence[str]) -> None:
        """The writer has finished a transaction."""

    def attempting(self, question: QuestionAsked) -> AbstractContextManager[str]:
        """Around one call of an agent. Gives the traceparent for what comes of it, or none to keep the question's."""
        return nullcontext("")

    def closed(self, question: QuestionAsked, outcome: Outcome) -> None:
        """An agent's outcome was accepted."""
