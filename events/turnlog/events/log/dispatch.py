"""A question whose turn has come, as it stands in the questions topic.

The key is the conversation, so each record replaces the one before, and a null value means that no question is open.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from turnlog.events.kafka.types import Headers, Record


class Dispatch(NamedTuple):
    conversation_id: str
    question_id: str
    agent: str
    owner: str
    number: int
    version: int
    """The agent must read the log at least this far."""
    log_topic: str
    log_start: int
    since_ms: int
    deadline_ms: int
    cancel_requested: bool

    @property
    def deadline(self) -> datetime:
        return datetime.fromtimestamp(self.deadline_ms / 1000, UTC)

    def headers(self) -> Headers:
        fields = self._asdict() | {"cancel_requested": "true" if self.cancel_requested else "false"}
        return [(name, str(value).encode()) for name, value in fields.items() if name != "conversation_id"]


def read_dispatch(record: Record) -> tuple[str, Dispatch | None]:
    """The conversation, and its open question if it has one."""
    conversation_id = (record.key or b"").decode()
    if record.value is None:
        return conversation_id, None
    found = {name: value or b"" for name, value in record.headers}
    return conversation_id, Dispatch(
        conversation_id,
        found["question_id"].decode(),
        found["agent"].decode(),
        found["owner"].decode(),
        int(found["number"]),
        int(found["version"]),
        found["log_topic"].decode(),
        int(found["log_start"]),
        int(found["since_ms"]),
        int(found["deadline_ms"]),
        found["cancel_requested"] == b"true",
    )


class OpenQuestions(dict[str, Dispatch]):
    """By conversation. `apply` keeps it in step with a shard of the questions topic."""

    def apply(self, record: Record) -> None:
        conversation_id, dispatch = read_dispatch(record)
        if dispatch:
            self[conversation_id] = dispatch
        else:
            self.pop(conversation_id, None)
