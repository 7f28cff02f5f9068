"""The versions of three requests that carry leader epochs (KIP-320), which aiokafka lacks or leaves unfilled.

Each falls back to aiokafka's own request for a broker that is too old, or only speaks Kafka's protocol in part.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from aiokafka.protocol import fetch, metadata, offset
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Int16, Int32, Int64, Schema, String

from turnlog.events.kafka import types as k
from turnlog.events.kafka.interface import FetchQuery, OffsetQuery

Versions = dict[int, tuple[int, int]]

_TEXT = String("utf-8")
_NOT_A_REPLICA = -1
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_FETCH_BYTES = 16 << 20
_NO_FETCH_SESSION = (0, -1)


def by_topic(items: Mapping[k.Partition, tuple[Any, ...]]) -> list[tuple[str, list[Any]]]:
    """Rows that start with a partition's number, grouped as requests want them."""
    topics: defaultdict[str, list[Any]] = defaultdict(list)
    for (topic, number), fields in items.items():
        topics[topic].append((number, *fields))
    return list(topics.items())


def _is_spoken(request: Any, versions: Versions) -> bool:
    oldest, newest = versions.get(request.API_KEY, (0, -1))
    return bool(oldest <= request.API_VERSION <= newest)


class _MetadataResponse7(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 7
    _PARTITIONS = Array(
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", Array(Int32)),
        ("isr", Array(Int32)),
        ("offline_replicas", Array(Int32)),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", Array(("error_code", Int16), ("topic", _TEXT), ("internal", Boolean), ("partitions", _PARTITIONS))),
    )


class _MetadataRequest7(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 7
    RESPONSE_TYPE = _MetadataResponse7
    SCHEMA = metadata.MetadataRequest_v5.SCHEMA


class _OffsetRequest5(RequestStruct):  # type: ignore[misc]
    """aiokafka's own gives the epoch 64 bits, where the protocol has 32."""

    API_KEY, API_VERSION = 2, 5
    RESPONSE_TYPE = offset.OffsetResponse_v5
    _PARTITIONS = Array(("partition", Int32), ("current_leader_epoch", Int32), ("timestamp", Int64))
    SCHEMA = Schema(
        ("replica_id", Int32),
        ("isolation_level", Int8),
        ("topics", Array(("topic", _TEXT), ("partitions", _PARTITIONS))),
    )


class MetadataRequest:
    def __init__(self, topics: list[str] | None) -> None:
        self._topics = topics

    def prepare(self, versions: Versions) -> Any:
        if _is_spoken(_MetadataRequest7, versions):
            return _MetadataRequest7(topics=self._topics, allow_auto_topic_creation=False)
        return metadata.MetadataRequest(self._topics, allow_auto_topic_creation=False).prepare(versions)


class OffsetRequest:
    def __init__(self, wanted: Mapping[k.Partition, OffsetQuery], *, settled: bool) -> None:
        self._wanted = wanted
        self._isolation = _READ_COMMITTED if settled else _READ_UNCOMMITTED

    def prepare(self, versions: Versions) -> Any:
        if _is_spoken(_OffsetRequest5, versions):
            rows = by_topic({where: (query.leader_epoch, query.which) for where, query in self._wanted.items()})
            return _OffsetRequest5(_NOT_A_REPLICA, self._isolation, rows)
        rows = by_topic({where: (query.which,) for where, query in self._wanted.items()})
        return offset.OffsetRequest(_NOT_A_REPLICA, self._isolation, rows).prepare(versions)


class FetchRequest:
    """Version 10. From 11 on a follower answers too, with what it has so far and no sign that it is not the leader."""

    def __init__(self, wanted: Mapping[k.Partition, FetchQuery], wait: float, *, committed: bool) -> None:
        self._wanted = wanted
        least_bytes = 1
        self._terms = (int(wait * 1000), least_bytes, _FETCH_BYTES, _READ_COMMITTED if committed else _READ_UNCOMMITTED)

    def prepare(self, versions: Versions) -> Any:
        if _is_spoken(fetch.FetchRequest_v10, versions):
            no_log_start = -1
            rows = by_topic({p: (q.leader_epoch, q.offset, no_log_start, q.size) for p, q in self._wanted.items()})
            return fetch.FetchRequest_v10(_NOT_A_REPLICA, *self._terms, *_NO_FETCH_SESSION, rows, [])
        rows = by_topic({where: (query.offset, query.size) for where, query in self._wanted.items()})
        return fetch.FetchRequest(*self._terms, rows).prepare(versions)
