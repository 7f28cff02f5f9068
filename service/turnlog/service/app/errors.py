"""Errors that say more than the public ones, for the doors that can show it."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.events.domain.errors import OutcomeUnknown, Refused, TurnlogError
from turnlog.events.domain.receipts import Receipt


class FieldRefused(Refused):
    """A refusal that names the part of the request at fault."""

    def __init__(self, code: str, reason: str, field: str) -> None:
        super().__init__(code, reason)
        self.field = field


@contextmanager
def after_commit(receipt: Receipt) -> Iterator[None]:
    """Around whatever follows a write. Its failure must not read as a refusal, which says that nothing was stored."""
    try:
        yield
    except TurnlogError as error:
        if receipt.status == "duplicate" and isinstance(error, Refused):
            raise
        message = f"it is stored, as event {receipt.number}, but what followed failed: {error}."
        advice = f"It is safe to retry with the event id {receipt.event_id}"
        raise OutcomeUnknown(f"{message} {advice}", receipt.event_id) from error
