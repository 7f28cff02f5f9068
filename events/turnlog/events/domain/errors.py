"""Every error that turnlog raises. Messages hold ids, never message text.

TurnlogError
├── Refused             the store said no; `code` says why
│   ├── NotFound
│   └── Conflict
├── Unavailable         a server or a role did not answer in time
│   ├── OutcomeUnknown  the write may have happened; repeat it with the same event id
│   └── NoAnswerYet     the question is stored, and still open
├── UnreadableLog
└── Misconfigured
"""


class TurnlogError(Exception):
    """The base of every error that turnlog raises."""


class Refused(TurnlogError):
    """A request was refused, and nothing was stored."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class NotFound(Refused):
    """It does not exist, was deleted (`code` is "deleted") or is someone else's ("not_owner")."""


class Conflict(Refused):
    """The request does not fit what is already stored."""


class Unavailable(TurnlogError):
    """A server or a role did not answer in time."""


class OutcomeUnknown(Unavailable):
    """No receipt came. Repeating the write with this `event_id` is safe."""

    def __init__(self, message: str, event_id: str = "") -> None:
        super().__init__(message)
        self.event_id = event_id


class NoAnswerYet(Unavailable):
    """The wait ended first. The question stays open, and its outcome will be recorded."""

    def __init__(self, message: str, interaction_id: str = "") -> None:
        super().__init__(message)
        self.interaction_id = interaction_id


class UnreadableLog(TurnlogError):
    """A conversation's log is missing, damaged or written by a newer turnlog."""


class Misconfigured(TurnlogError):
    """A setting, an install or a server's configuration has to change."""


_NOT_FOUND = frozenset({"not_found", "deleted", "not_owner"})
_CONFLICT = frozenset(
    {"id_conflict", "version_conflict", "already_exists", "already_closed", "already_granted", "busy", "not_its_turn"}
    | {"expired", "handed_off", "already_claimed", "too_many_notes"}
)


def refusal_error(code: str, reason: str) -> Refused:
    """The narrowest error for a refusal's code."""
    kind = NotFound if code in _NOT_FOUND else Conflict if code in _CONFLICT else Refused
    return kind(code, reason)


def not_owner() -> NotFound:
    return NotFound("not_owner", "the conversation belongs to another owner")


def missing_extra(extra: str, purpose: str) -> Misconfigured:
    return Misconfigured(f"{purpose} needs the '{extra}' extra. In turnlog's checkout, run: pip install '.[{extra}]'")
