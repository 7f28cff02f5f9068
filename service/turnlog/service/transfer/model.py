"""What the readers of every format give."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from turnlog.agents.prompts.template import Template
from turnlog.agents.search.pipelines.definitions import Pipeline
from turnlog.events.domain import codec, limits
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Event, Frozen, InteractionRecorded, Json
from turnlog.service.app.keys import Key

SETTING_KINDS = ("template", "pipeline", "key", "revoked")
_PARCEL_EVENTS = 500
_PARCEL_BYTES = 4 << 20


class Parcel(NamedTuple):
    """A run of one conversation's events, in order, each with where it was read."""

    events: Sequence[tuple[str, Event]]
    size: int
    """Of the events, in bytes."""
    is_last: bool = True
    """Otherwise the next parcel goes on with the same conversation."""
    traces: Sequence[tuple[str, InteractionRecorded]] = ()
    """All the conversation's, which go in after its last parcel. Their `parent_id` is still the parent's event id."""


class Packer:
    """Gathers events into parcels of bounded size, so that no conversation is held whole."""

    def __init__(self) -> None:
        self._events: list[tuple[str, Event]] = []
        self._size = 0

    def add(self, where: str, event: Event) -> Iterator[Parcel]:
        if self._events and self._events[0][1].conversation_id != event.conversation_id:
            yield from self.finish()
        elif len(self._events) >= _PARCEL_EVENTS or self._size >= _PARCEL_BYTES:
            yield from self.finish(is_last=False)
        self._events.append((where, event))
        self._size += len(codec.encode(event))

    def finish(self, *, is_last: bool = True) -> Iterator[Parcel]:
        events, size = self._events, self._size
        self._events, self._size = [], 0
        if events:
            yield Parcel(events, size, is_last)


def parcels_of(events: Iterable[tuple[str, Event]]) -> Iterator[Parcel]:
    packer = Packer()
    for where, event in events:
        yield from packer.add(where, event)
    yield from packer.finish()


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


class DocumentRecord(NamedTuple):
    """An `index` of ingested documents, a `passage` of it, its `end`, or a restricted document's `removal`."""

    kind: str
    index_name: str = ""
    id: str = ""
    value: Json = None

    def checked(self) -> "DocumentRecord":
        """Raises `limits.Invalid`."""
        is_whole = {
            "index": _describes_index(self.value),
            "passage": self.id and isinstance(self.value, dict),
            "end": True,
            "removal": self.id,
        }
        if not all(isinstance(each, str) for each in self[:3]) or not is_whole.get(self.kind):
            raise limits.Invalid("it is not a valid record of documents")
        return self


def _describes_index(value: Json) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(name), dict) for name in ("mark", "properties"))


class BadRecord(Frozen):
    where: str
    reason: str


Item = Parcel | Setting | DocumentRecord | BadRecord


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
