"""All that the driver needs from a cluster. `wire/` does it for real, and the simulation's twin in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from turnlog.events.kafka import types as k

T = TypeVar("T")
Address = tuple[str, int]
Results = dict[k.Partition, T | k.BrokerFault]
Assigned = Callable[[frozenset[int]], None]

# What `offsets` can be asked for.
LATEST, EARLIEST = -1, -2
NO_EPOCH = -1


class Leader(NamedTuple):
    node: int
    epoch: int = NO_EPOCH
    """Rises with each change of leader."""
    replicas: tuple[int, ...] = ()
    """The brokers that hold the partition, this one included."""


class Metadata(NamedTuple):
    brokers: dict[int, Address]
    leaders: dict[str, list[Leader] | k.BrokerFault]

    @property
    def replicas(self) -> dict[str, int]:
        """How many each topic has, going by its last partition."""
        return {
            topic: len(leaders[-1].replicas)
            for topic, leaders in self.leaders.items()
            if isinstance(leaders, list) and leaders
        }


class FetchQuery(NamedTuple):
    offset: int
    size: int
    """In bytes. The first record batch comes whole, however large."""
    leader_epoch: int = NO_EPOCH


class OffsetQuery(NamedTuple):
    which: int
    leader_epoch: int = NO_EPOCH


class RecordBatch(NamedTuple):
    """With a producer, the broker knows a repeat of the batch by its sequence, and does not write it again."""

    records: Sequence[k.Outgoing]
    producer: k.ProducerId | None = None
    sequence: int = -1


class Connection(Protocol):
    """One connection to one broker, used for one request at a time. Every failure is a `BrokerFault`."""

    throttle: float
    """For how many seconds the last reply asked us to hold off."""

    @property
    def is_usable(self) -> bool:
        """Whether it is open, and its login is good for another request."""

    def close(self) -> None: ...

    async def metadata(self, topics: list[str] | None) -> Metadata: ...

    async def fetch(
        self, wanted: Mapping[k.Partition, FetchQuery], wait: float = 0, *, committed: bool = True
    ) -> Results[k.Fetched]: ...

    async def produce(self, batches: Mapping[k.Partition, RecordBatch], transactional_id: str | None) -> Results[int]:
        """The first offset of each batch, once every in-sync replica has it."""

    async def offsets(self, wanted: Mapping[k.Partition, OffsetQuery], *, settled: bool = False) -> Results[int]:
        """With `settled`, the latest offset is the one before any open transaction."""

    async def delete_records(self, before: Mapping[k.Partition, int]) -> Results[int]: ...

    async def coordinator(self, name: str, *, of_group: bool = False) -> Address: ...

    async def init_producer(self, transactional_id: str | None, timeout: float) -> k.ProducerId:
        """Without a transactional id, a new producer that is idempotent and no more."""

    async def join_transaction(self, name: str, producer: k.ProducerId, partitions: Iterable[k.Partition]) -> None: ...

    async def end_transaction(self, name: str, producer: k.ProducerId, *, commit: bool) -> None: ...

    async def create_topics(self, topics: Mapping[str, k.TopicSpec]) -> dict[str, k.BrokerFault]: ...

    async def add_partitions(self, topic: str, total: int) -> None: ...

    async def delete_topics(self, topics: list[str]) -> dict[str, k.BrokerFault]: ...

    async def configs(self, topics: Iterable[str], keys: list[str] | None) -> dict[str, dict[str, str]]:
        """The settings in force for `keys`, or with None those set on the topic. Missing topics are left out."""

    async def replace_configs(self, topic: str, configs: Mapping[str, str]) -> None: ...


class Transport(Protocol):
    """The way to a cluster: connections to its brokers, and membership of its consumer groups."""

    async def connect(self, address: Address) -> Connection: ...

    async def join_group(self, group: str, topic: str, session: float, assigned: Assigned, protocol: str = "") -> None:
        """Be a member until cancelled or a `BrokerFault`, telling `assigned` which of the partitions are ours.

        Only members that name the same `protocol` can be in the group together. Empty is a stock consumer's.
        """
