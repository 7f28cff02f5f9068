from dataclasses import dataclass, field
from datetime import timedelta

from turnlog.events.domain.rules import Policy
from turnlog.events.log.registry import Registry


@dataclass(frozen=True)
class WriterOptions:
    policy: Policy = field(default_factory=Policy)
    live_topics: int | None = 2000
    """Past this many, the idlest conversations are parked. None: never."""
    expire_idle_after: timedelta | None = None
    answers_as_json: bool = False
    session_timeout: float = 10.0
    registry: Registry | None = None
