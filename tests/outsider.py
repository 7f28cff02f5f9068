"""Kafka and Avro as another service would use them: a stock client, the `.avsc` files, and no turnlog import."""

import io
import json
import time
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

SCHEMAS = {path.stem: json.loads(path.read_text()) for path in (Path(__file__).parents[1] / "schemas").rglob("*.avsc")}
PARSED = {name: fastavro.parse_schema(schema) for name, schema in SCHEMAS.items()}
HEADERS = {
    name: b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    for name, schema in SCHEMAS.items()
}


def avro(name, **fields):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, SCHEMAS[name], fields)
    return HEADERS[name] + out.getvalue()


def from_avro(value):
    (name,) = [name for name, header in HEADERS.items() if value.startswith(header)]
    return name, fastavro.schemaless_reader(io.BytesIO(value[10:]), PARSED[name])


def consume(address, partitions):
    """Everything that these partitions hold."""
    settings = {"bootstrap.servers": address, "group.id": "outsider", "enable.partition.eof": True}
    consumer = Consumer(settings | {"isolation.level": "read_committed", "enable.auto.commit": False})
    consumer.assign([TopicPartition(*where, OFFSET_BEGINNING) for where in partitions])
    messages, ended, deadline = [], set(), time.monotonic() + 180
    while len(ended) < len(partitions):
        assert time.monotonic() < deadline
        if (message := consumer.poll(0.2)) is None:
            continue
        if not message.error():
            messages.append(message)
        elif message.error().code() == KafkaError._PARTITION_EOF:
            ended.add((message.topic(), message.partition()))
    consumer.close()
    return messages
