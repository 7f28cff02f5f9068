"""The agent `shout`, written without turnlog's package: a Kafka client and the `.avsc` files are enough.

python examples/plain_agent.py
turnlog ask c1 "Hello" --agent shout
"""

import io
import json
import os
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, Producer
from fastavro.schema import fingerprint, to_parsing_canonical_form

PREFIX = os.environ.get("TURNLOG_PREFIX", "turnlog")
KAFKA = {"bootstrap.servers": os.environ.get("TURNLOG_KAFKA", "127.0.0.1:19092")}
FILES = (Path(__file__).parents[1] / "schemas").rglob("QuestionAsked.avsc")
SCHEMAS = {
    bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")): schema
    for schema in (json.loads(file.read_text()) for file in FILES)
}

reading = {"auto.offset.reset": "earliest", "isolation.level": "read_committed", "enable.auto.commit": False}
consumer, producer = Consumer({**KAFKA, **reading, "group.id": f"{PREFIX}.agent.shout"}), Producer(KAFKA)
consumer.subscribe([f"{PREFIX}.questions"])

while True:
    message = consumer.poll(1)
    if message is None or message.error() or message.value() is None:  # A null value withdraws a question.
        continue
    headers = dict(message.headers())
    if headers["agent"] != b"shout":
        continue
    question = fastavro.schemaless_reader(io.BytesIO(message.value()[10:]), SCHEMAS[message.value()[2:10]])
    outcome = {"type": "answer", "text": question["text"].upper()}
    if headers["cancel_requested"] == b"true":
        outcome = {"type": "cancellation"}
    # If a crash makes us answer twice, the writer keeps the first.
    outcome |= {"conversation_id": question["conversation_id"], "question_id": question["event_id"]}
    producer.produce(f"{PREFIX}.inbox", key=message.key(), value=json.dumps(outcome))
    if producer.flush(30):
        raise SystemExit("Kafka did not take the answer")
    consumer.commit(message, asynchronous=False)
