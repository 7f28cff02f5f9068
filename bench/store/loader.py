"""Fills a store as quickly as the protocol allows: copied events, from a stock producer, through the real writer.

They are what an import submits, but nothing waits for each one's receipt.
"""

import asyncio
import json

from confluent_kafka import Producer

from bench.common import shard_of
from bench.store.api import owner_of
from turnlog import InteractionRecorded, QuestionAnswered, QuestionAsked

_AT_ONCE = 20_000
_KINDS = {"interaction": InteractionRecorded, "question": QuestionAsked, "answer": QuestionAnswered}


def recorded(name, pairs):
    """One event for each turn."""
    for number, (asked, answered) in enumerate(pairs):
        yield name, {"type": "interaction", "event_id": f"r{number}", "input": asked, "response": answered}


def asked_and_answered(name, pairs):
    """Two events for each turn, as an agent leaves them."""
    for number, (asked, answered) in enumerate(pairs):
        yield name, {"type": "question", "event_id": f"q{number}", "text": asked, "agent": "echo"}
        yield name, {"type": "answer", "event_id": f"a{number}", "question_id": f"q{number}", "text": answered}


async def load(rig, submissions, on_progress=lambda _: None):
    settings = {"bootstrap.servers": rig.stack.settings["kafka"], "enable.idempotence": True, "linger.ms": 50}
    producer, inbox, last_on_shard = Producer(settings), f"{rig.stack.prefix}.inbox", {}

    async def catch_up():
        """Each shard's last submission is sent again: its receipt shows that the writer has come so far."""
        assert await asyncio.to_thread(producer.flush, 120) == 0
        for fields in last_on_shard.values():
            event = _KINDS[fields["type"]](**{name: value for name, value in fields.items() if name != "type"})
            assert (await rig.client.submit(event)).status == "duplicate"
        await rig.indexed()

    for count, (name, fields) in enumerate(submissions, 1):
        last_on_shard[shard := shard_of(name)] = fields
        fields |= {"conversation_id": name, "owner": owner_of(name), "copied": True}
        producer.produce(inbox, json.dumps(fields), name, shard)
        if count % _AT_ONCE == 0:
            await catch_up()
            on_progress(count)
    await catch_up()
