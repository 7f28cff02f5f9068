"""Single Kafka requests, on aiokafka's connections, protocol classes and record batches.

These are not aiokafka's public API, so its version is pinned and no other module touches them.
docs/architecture.md says why its producer and admin client are not used.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import create_conn
from aiokafka.protocol import admin, coordination, metadata, offset, produce, transaction
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from turnlog.events.domain.errors import Misconfigured
from turnlog.events.kafka import codes
from turnlog.events.kafka import types as k
from turnlog.events.kafka.codes import Code

T = TypeVar("T")
Address = tuple[str, int]
Results = dict[k.Partition, T | k.BrokerFault]

_TOPIC_RESOURCE, _TOPIC_OVERRIDE = 2, 1
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_KINDS: dict[int, type[k.BrokerFault]] = {
    Code.OFFSET_OUT_OF_RANGE: k.OffsetExpired,
    Code.UNKNOWN_TOPIC_OR_PARTITION: k.TopicMissing,
    **dict.fromkeys(codes.FENCED, k.Fenced),
}
_FETCH_BYTES = 16 << 20


class Metadata(NamedTuple):
    brokers: dict[int, Address]
    replicas: dict[str, int]
    leaders: dict[str, list[int] | k.BrokerFault]


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, provider: k.TokenProvider, extensions: Iterable[tuple[str, str]]) -> None:
        self._provider = provider
        self._extensions = dict(extensions)

    async def token(self) -> str:
        return await self._provider()

    def extensions(self) -> dict[str, str]:
        return self._extensions


def security_options(config: k.KafkaConfig) -> dict[str, Any]:
    protocol = ("SASL_" if config.sasl_mechanism else "") + ("SSL" if config.tls else "PLAINTEXT")
    return {
        "client_id": "turnlog",
        "security_protocol": protocol,
        "ssl_context": config.tls,
        "sasl_mechanism": config.sasl_mechanism or "PLAIN",
        "sasl_plain_username": config.username,
        "sasl_plain_password": config.password,
        "sasl_oauth_token_provider": config.token_provider and _Tokens(config.token_provider, config.token_extensions),
    }


def fault(code: int, subject: str, detail: str | None = None, *, is_topic: bool = True) -> k.BrokerFault:
    """The error for a broker's code. `subject` is a topic, or else a transactional id or a group."""
    name = getattr(errors.for_code(code), "message", "") if errors.for_code(code).errno == code else f"error {code}"
    message = f"Kafka answered {name} for {subject}" + (f": {detail}" if detail else "")
    topic = subject if is_topic and code not in codes.ABOUT_THE_PRODUCER else ""
    return _KINDS.get(code, k.BrokerFault)(message, code=code, retriable=code in codes.RETRIABLE, topic=topic)


def encode_batch(messages: Sequence[k.Outgoing], producer: k.ProducerId | None = None, sequence: int = -1) -> bytes:
    identity = producer or k.ProducerId(-1, -1)
    builder = DefaultRecordBatchBuilder(2, 0, producer is not None, *identity, sequence, 1 << 30)
    for index, (key, value, headers) in enumerate(messages):
        builder.append(index, None, key, value, headers if isinstance(headers, list) else list(headers))
    return bytes(builder.build())


class _LeaderFetch(FetchRequest):  # type: ignore[misc]
    """From version 11 on a follower answers too, with what it has so far and no sign that it is not the leader."""

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions[self.API_KEY]
        return super().prepare({self.API_KEY: (oldest, min(newest, 10))})


class Connection:
    """One connection to one broker, used for one request at a time."""

    def __init__(self, inner: Any, address: Address) -> None:
        self._inner = inner
        self._address = address

    @classmethod
    async def open(cls, address: Address, config: k.KafkaConfig) -> "Connection":
        try:
            # Callers bound every request, so aiokafka's own limit only has to be longer.
            return cls(await create_conn(*address, request_timeout_ms=600_000, **security_options(config)), address)
        except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError) as error:
            raise Misconfigured(f"Kafka at {_show(address)} refused the SASL credentials or mechanism") from error
        except (OSError, errors.KafkaError) as error:
            raise k.BrokerFault(f"cannot reach Kafka at {_show(address)}: {error}", retriable=True) from error

    @property
    def is_open(self) -> bool:
        return bool(self._inner.connected())

    def close(self) -> None:
        self._inner.close()

    async def _send(self, request: Any) -> Any:
        try:
            return await self._inner.send(request)
        except (OSError, errors.KafkaError) as error:
            raise k.BrokerFault(f"lost the connection to Kafka at {_show(self._address)}", retriable=True) from error

    async def metadata(self, topics: list[str] | None) -> Metadata:
        reply = await self._send(metadata.MetadataRequest(topics, allow_auto_topic_creation=False))
        return Metadata(
            {node: (host, port) for node, host, port, _ in reply.brokers},
            {name: len(partitions[0][3]) for _, name, _, partitions in reply.topics if partitions},
            {
                name: fault(code, name) if code else [p[2] for p in sorted(partitions, key=lambda p: p[1])]
                for code, name, _, partitions in reply.topics
            },
        )

    async def fetch(
        self, wanted: Mapping[k.Partition, tuple[int, int]], wait: float = 0, *, committed: bool = True
    ) -> Results[k.Fetched]:
        """`wanted` gives each partition's offset and the bytes to take from it."""
        isolation = _READ_COMMITTED if committed else _READ_UNCOMMITTED
        request = _LeaderFetch(int(wait * 1000), 1, _FETCH_BYTES, isolation, _by_topic(wanted))
        pages: Results[k.Fetched] = {}
        for topic, partitions in (await self._send(request)).topics:
            for number, code, end, _, _, aborted, *_, data in partitions:
                where = k.Partition(topic, number)
                pages[where] = fault(code, topic) if code else _committed(data, aborted, wanted[where][0], end)
        return pages

    async def produce(self, batches: Mapping[k.Partition, bytes], transactional_id: str | None) -> Results[int]:
        rows = _by_topic({where: (batch,) for where, batch in batches.items()})
        reply = await self._send(produce.ProduceRequest(transactional_id, -1, 30_000, rows))
        return {where: fault(row[1], where.topic) if row[1] else row[2] for where, row in _rows(reply.topics)}

    async def offsets(self, times: Mapping[k.Partition, int], *, settled: bool = False) -> Results[int]:
        rows = _by_topic({where: (time,) for where, time in times.items()})
        reply = await self._send(offset.OffsetRequest(-1, _READ_COMMITTED if settled else _READ_UNCOMMITTED, rows))
        return {where: fault(row[1], where.topic) if row[1] else row[3] for where, row in _rows(reply.topics)}

    async def delete_records(self, before: Mapping[k.Partition, int]) -> Results[int]:
        reply = await self._send(admin.DeleteRecordsRequest(_by_topic({p: (n,) for p, n in before.items()}), 30_000))
        return {where: fault(row[2], where.topic) if row[2] else row[1] for where, row in _rows(reply.topics)}

    async def coordinator(self, name: str, *, of_group: bool = False) -> Address:
        reply = await self._send(coordination.FindCoordinatorRequest(name, 0 if of_group else 1))
        _check(reply.error_code, name, is_topic=False)
        return reply.host, reply.port

    async def init_producer(self, transactional_id: str, timeout: float) -> k.ProducerId:
        reply = await self._send(transaction.InitProducerIdRequest(transactional_id, int(timeout * 1000)))
        _check(reply.error_code, transactional_id, is_topic=False)
        return k.ProducerId(reply.producer_id, reply.producer_epoch)

    async def join_transaction(self, name: str, producer: k.ProducerId, partitions: Iterable[k.Partition]) -> None:
        topics: defaultdict[str, list[int]] = defaultdict(list)
        for topic, number in partitions:
            topics[topic].append(number)
        reply = await self._send(transaction.AddPartitionsToTxnRequest(name, *producer, list(topics.items())))
        failed = [(row[1], where.topic) for where, row in _rows(reply.errors) if row[1]]
        if failed:
            # The partitions that are not at fault say that nothing was attempted.
            raise fault(*min(failed, key=lambda failure: failure[0] == Code.OPERATION_NOT_ATTEMPTED))

    async def end_transaction(self, name: str, producer: k.ProducerId, *, commit: bool) -> None:
        _check((await self._send(transaction.EndTxnRequest(name, *producer, commit))).error_code, name, is_topic=False)

    async def create_topics(self, topics: Mapping[str, k.TopicSpec]) -> dict[str, k.BrokerFault]:
        rows: list[Any] = [(name, s.partitions, s.replicas, [], list(s.configs.items())) for name, s in topics.items()]
        reply = await self._send(admin.CreateTopicsRequest(rows, 30_000, False))
        return {name: fault(code, name, detail) for name, code, detail in reply.topic_errors if code}

    async def add_partitions(self, topic: str, total: int) -> None:
        reply = await self._send(admin.CreatePartitionsRequest([(topic, (total, None))], 30_000, False))
        _, code, detail = reply.topic_errors[0]
        has_that_many = code == Code.INVALID_PARTITIONS
        _check(0 if has_that_many else code, topic, detail)

    async def delete_topics(self, topics: list[str]) -> dict[str, k.BrokerFault]:
        reply = await self._send(admin.DeleteTopicsRequest(topics, 30_000))
        return {name: fault(code, name) for name, code in reply.topic_error_codes if code}

    async def configs(self, topics: Iterable[str], keys: list[str] | None) -> dict[str, dict[str, str]]:
        """The settings in force for `keys`, or with None those set on the topic. Missing topics are left out."""
        reply = await self._send(admin.DescribeConfigsRequest([(_TOPIC_RESOURCE, name, keys) for name in topics]))
        found = {}
        for code, detail, _, name, entries in reply.resources:
            if not code:
                found[name] = {row[0]: row[1] for row in entries if keys or row[3] == _TOPIC_OVERRIDE}
            elif not isinstance(problem := fault(code, name, detail), k.TopicMissing):
                raise problem
        return found

    async def replace_configs(self, topic: str, configs: Mapping[str, str]) -> None:
        reply = await self._send(admin.AlterConfigsRequest([(_TOPIC_RESOURCE, topic, list(configs.items()))]))
        _check(reply.resources[0][0], topic, reply.resources[0][1])


def _check(code: int, subject: str, detail: str | None = None, *, is_topic: bool = True) -> None:
    if code:
        raise fault(code, subject, detail, is_topic=is_topic)


def _show(address: Address) -> str:
    return f"{address[0]}:{address[1]}"


def _by_topic(items: Mapping[k.Partition, tuple[Any, ...]]) -> list[tuple[str, list[Any]]]:
    topics: defaultdict[str, list[Any]] = defaultdict(list)
    for (topic, number), fields in items.items():
        topics[topic].append((number, *fields))
    return list(topics.items())


def _rows(topics: Any) -> Iterator[tuple[k.Partition, Any]]:
    return ((k.Partition(topic, row[0]), row) for topic, rows in topics for row in rows)


def _committed(data: bytes | None, aborted: list[tuple[int, int]] | None, start: int, end: int) -> k.Fetched:
    """Drop markers, aborted batches and whatever comes before `start`."""
    ahead = sorted(aborted or (), key=lambda item: item[1], reverse=True)
    aborting: set[int] = set()
    records: list[k.Record] = []
    batches, position = MemoryRecords(data or b""), start
    while batches.has_next():
        batch = batches.next_batch()
        while ahead and ahead[-1][1] <= batch.base_offset:
            aborting.add(ahead.pop()[0])
        if batch.is_control_batch:
            if aborting and any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            records.extend(record for record in _unpack(batch) if record.offset >= start)
        position = max(position, batch.next_offset)
    return k.Fetched(records, position, end)


def _unpack(batch: Any) -> list[k.Record]:
    if not batch.validate_crc():
        raise k.BrokerFault(f"the record batch at offset {batch.base_offset} fails its checksum", retriable=True)
    records: list[k.Record] = []
    try:
        for record in batch:
            records.append(k.Record(record.offset, record.timestamp, record.key, record.value, record.headers))
    except (UnicodeDecodeError, errors.CorruptRecordException):
        # Brokers accept header names that are not UTF-8. The rest of the batch comes as empty records, to be refused.
        first = records[-1].offset + 1 if records else batch.base_offset
        records.extend(k.Record(n, batch.max_timestamp, None, b"", ()) for n in range(first, batch.next_offset))
    return records
