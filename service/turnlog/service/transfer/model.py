"""What the readers of every format give."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from turnlog.agents.prompts.template import Template
from turnlog.agents.search.pipelines.definitions import Pipeline
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Event, Frozen, InteractionRecorded, Json
from turnlog.service.app.keys import Key

SETTING_KINDS = ("template", "pipeline", "key", "revoked")


class Parcel(NamedTuple):
    """One conversation's events, in order, each with where it was read."""

    events: Sequence[tuple[str, Event]]
    traces: Sequence[tuple[str, InteractionRecorded]] = ()
    """Their `parent_id` is still the parent's event id."""


class Setting(NamedTuple):
    """A template, a pipeline or a hashed key."""

    key: str
    value: Json

    def check(self) -> None:
        """Raises `Refused`. A bad one would break every reader of its kind."""
        kind, _, name = self.key.partition("/")
        try:
            if kind == "template" and self.value != {"deleted": True}:
                Template.model_validate(self.value)
            elif kind == "key":
                Key.model_validate(self.value)
            elif kind == "pipeline":
                Pipeline.model_validate(self.value)
        except ValidationError:
            raise Refused("invalid_field", f"it is not a valid {kind}") from None
        if kind not in SETTING_KINDS or not name:
            raise Refused("invalid_field", f"its name must start with one of {', '.join(SETTING_KINDS)}, and a slash")


class BadRecord(Frozen):
    where: str
    reason: str


Item = Parcel | Setting | BadRecord


def time_in(fields: dict[str, Json], *names: str) -> datetime | None:
    """From ISO 8601 (UTC unless it says otherwise), or seconds or milliseconds since 1970."""
    for value in map(fields.get, names):
        try:
            if isinstance(value, str) and not value.isdecimal():
                found = datetime.fromisoformat(value)
                return found if found.tzinfo else found.replace(tzinfo=UTC)
            if isinstance(value, int | float | str) and not isinstance(value, bool):
                return datetime.fromtimestamp(float(value) / (1000 if float(value) > 1e11 else 1), UTC)
        except (ValueError, OverflowError, OSError):
            continue
    return None
