"""The plain values that cross the Kafka interface."""

import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from turnlog.events.domain.errors import Misconfigured, Unavailable

if TYPE_CHECKING:
    from turnlog.events.kafka.interface import Transport

Headers = Sequence[tuple[str, bytes | None]]
TokenProvider = Callable[[], Awaitable[str]]


@dataclass(frozen=True)
class KafkaConfig:
    bootstrap: str
    tls: ssl.SSLContext | None = None
    sasl_mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token_provider: TokenProvider | None = None
    """For OAUTHBEARER. It is called for each new connection, so it should keep a token while that is good."""
    token_extensions: tuple[tuple[str, str], ...] = ()
    """SASL extensions sent with the token, such as Confluent Cloud's `logicalCluster`."""
    timeout: float = 10.0
    """Seconds for one operation, retries included."""
    transport: "Transport | None" = None
    """None is the real network."""


class Partition(NamedTuple):
    topic: str
    number: int = 0


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Record(NamedTuple):
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.timestamp_ms / 1000, UTC)

    def header(self, name: str) -> str | None:
        for key, value in self.headers:
            if key == name and value is not None:
                return value.decode(errors="replace")
        return None


class Fetched(NamedTuple):
    """Committed records. `end` counts open transactions too, so it is past all that was ever acknowledged."""

    records: list[Record]
    next_offset: int
    end: int


class ProducerId(NamedTuple):
    id: int
    epoch: int


class TopicSpec(NamedTuple):
    partitions: int
    replicas: int
    """-1 takes the broker's default."""
    configs: dict[str, str]


class BrokerFault(Unavailable):
    """An error code from a broker, or a broken connection. `topic` is empty unless one topic is at fault."""

    def __init__(self, message: str, *, code: int = 0, retriable: bool = False, topic: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.retriable = retriable
        self.topic = topic


class TopicMissing(BrokerFault):
    pass


class OffsetExpired(BrokerFault):
    pass


class NotAuthorised(BrokerFault, Misconfigured):
    """The cluster's ACLs forbid it. Trying again helps only once an operator has changed them."""


class Fenced(BrokerFault):
    """Another producer took this transactional id, or the id or its transaction expired."""
