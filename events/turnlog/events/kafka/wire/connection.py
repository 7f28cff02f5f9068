"""Single requests to a real broker. `interface.Connection` says what each means."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiokafka import errors
from aiokafka.protocol import admin, coordination, produce, transaction

from turnlog.events.kafka import types as k
from turnlog.events.kafka.codes import Code, fault
from turnlog.events.kafka.interface import (
    NO_EPOCH,
    Address,
    FetchQuery,
    Leader,
    Metadata,
    OffsetQuery,
    RecordBatch,
    Results,
)
from turnlog.events.kafka.pool import show
from turnlog.events.kafka.wire.records import decode_committed, encode_batch
from turnlog.events.kafka.wire.versions import FetchRequest, MetadataRequest, OffsetRequest, by_topic

_TOPIC_RESOURCE, _TOPIC_OVERRIDE = 2, 1
_ALL_REPLICAS = -1


class WireConnection:
    """A `Connection` to a real broker."""

    def __init__(self, socket: Any, address: Address, usable_until: float) -> None:
        self._socket = socket
        self._address = address
        self._usable_until = usable_until
        self.throttle = 0.0

    @property
    def is_usable(self) -> bool:
        return bool(self._socket.connected()) and time.monotonic() < self._usable_until

    def close(self) -> None:
        self._socket.close()

    async def _send(self, request: Any) -> Any:
        try:
            reply = await self._socket.send(request)
        except (OSError, errors.KafkaError) as error:
            raise k.BrokerFault(f"lost the connection to Kafka at {show(self._address)}", retriable=True) from error
        self.throttle = getattr(reply, "throttle_time_ms", 0) / 1000
        return reply

    async def metadata(self, topics: list[str] | None) -> Metadata:
        reply = await self._send(MetadataRequest(topics))
        found = Metadata({node: (host, port) for node, host, port, _ in reply.brokers}, {})
        has_epochs = reply.API_VERSION >= 7
        for code, name, _, partitions in reply.topics:
            leaders = {}
            for _, number, node, *rest in partitions:
                epoch = rest.pop(0) if has_epochs else NO_EPOCH
                leaders[number] = Leader(node, epoch, tuple(rest[0]))
            found.leaders[name] = fault(code, name) if code else [leaders[number] for number in sorted(leaders)]
        return found

    async def fetch(
        self, wanted: Mapping[k.Partition, FetchQuery], wait: float = 0, *, committed: bool = True
    ) -> Results[k.Fetched]:
        results: Results[k.Fetched] = {}
        for where, row in _rows((await self._send(FetchRequest(wanted, wait, committed=committed))).topics):
            _, code, end, _, _, aborted, *_, data = row
            offset = wanted[where].offset
            results[where] = fault(code, where.topic) if code else decode_committed(data, aborted, offset, end)
        return results

    async def produce(self, batches: Mapping[k.Partition, RecordBatch], transactional_id: str | None) -> Results[int]:
        transactional = transactional_id is not None
        rows = by_topic(
            {where: (encode_batch(batch, transactional=transactional),) for where, batch in batches.items()}
        )
        reply = await self._send(produce.ProduceRequest(transactional_id, _ALL_REPLICAS, 30_000, rows))
        return {where: fault(row[1], where.topic) if row[1] else row[2] for where, row in _rows(reply.topics)}

    async def offsets(self, wanted: Mapping[k.Partition, OffsetQuery], *, settled: bool = False) -> Results[int]:
        reply = await self._send(OffsetRequest(wanted, settled=settled))
        return {where: fault(row[1], where.topic) if row[1] else row[3] for where, row in _rows(reply.topics)}

    async def delete_records(self, before: Mapping[k.Partition, int]) -> Results[int]:
        reply = await self._send(admin.DeleteRecordsRequest(by_topic({p: (n,) for p, n in before.items()}), 30_000))
        return {where: fault(row[2], where.topic) if row[2] else row[1] for where, row in _rows(reply.topics)}

    async def coordinator(self, name: str, *, of_group: bool = False) -> Address:
        reply = await self._send(coordination.FindCoordinatorRequest(name, 0 if of_group else 1))
        _check(reply.error_code, name, is_topic=False)
        return reply.host, reply.port

    async def init_producer(self, transactional_id: str | None, timeout: float) -> k.ProducerId:
        reply = await self._send(transaction.InitProducerIdRequest(transactional_id, int(timeout * 1000)))
        _check(reply.error_code, transactional_id or "an idempotent producer", is_topic=False)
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


def _rows(topics: Any) -> Iterator[tuple[k.Partition, Any]]:
    return ((k.Partition(topic, row[0]), row) for topic, rows in topics for row in rows)
