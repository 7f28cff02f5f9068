"""Record batches, to and from bytes."""

from typing import Any

from aiokafka import errors
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from turnlog.events.kafka import types as k
from turnlog.events.kafka.interface import RecordBatch

_FORMAT, _UNCOMPRESSED, _ANY_SIZE = 2, 0, 1 << 30


def encode_batch(batch: RecordBatch, *, transactional: bool) -> bytes:
    producer = batch.producer or k.ProducerId(-1, -1)
    builder = DefaultRecordBatchBuilder(_FORMAT, _UNCOMPRESSED, transactional, *producer, batch.sequence, _ANY_SIZE)
    for index, (key, value, headers) in enumerate(batch.records):
        builder.append(index, None, key, value, headers if isinstance(headers, list) else list(headers))
    return bytes(builder.build())


def decode_committed(data: bytes | None, aborted: list[tuple[int, int]] | None, start: int, end: int) -> k.Fetched:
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
