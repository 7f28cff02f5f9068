"""Watches a store's catalog with a stock Kafka client, to see when conversations get and lose their topics."""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tests.stack import until

_LONGEST_WAIT = 300


class CatalogWatch:
    """What has happened in the catalog since the watch began."""

    def __init__(self):
        self.entries = {}
        self.live_at = {}
        """When each conversation first got a topic, in seconds since 1970."""
        self.overflowed = set()
        """Those that were seen in the archive before they were seen with a topic."""
        self.moves = Counter()
        self._changed_at = time.monotonic()

    def apply(self, record):
        self._changed_at = time.monotonic()
        kind, _, name = record.key().decode().partition(":")
        if kind != "c" or not record.value():
            return
        entry, before = json.loads(record.value()), self.state(name)
        self.entries[name] = entry
        if entry["state"] == "live" and before != "live":
            if name in self.live_at:
                self.moves["revived"] += 1
            else:
                self.moves["got a topic later" if name in self.overflowed else "got a topic at once"] += 1
                self.live_at[name] = record.timestamp()[1] / 1000
        elif entry["state"] == "parked" and before == "live":
            self.moves["parked"] += 1
        elif entry.get("chunks") and name not in self.live_at:
            self.overflowed.add(name)

    def state(self, name):
        return self.entries.get(name, {}).get("state")

    def share_at_once(self, names):
        return sum(name in self.live_at and name not in self.overflowed for name in names) / len(names)

    async def reaches(self, state, names, seconds=_LONGEST_WAIT):
        """Whether all of them were in this state before the time was up."""
        deadline = time.monotonic() + seconds
        while any(self.state(name) != state for name in names):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.05)
        return True

    async def calm(self, seconds=3):
        """Returns once the writers have moved nothing for this long."""
        began = time.monotonic()
        while time.monotonic() - max(began, self._changed_at) < seconds:
            if time.monotonic() - began > _LONGEST_WAIT:
                raise TimeoutError(f"the writers were still moving logs after {_LONGEST_WAIT} s")
            await asyncio.sleep(0.1)


def _ends(consumer, topic):
    """Nothing while the topic is so new that a partition has no leader."""
    with suppress(KafkaException):
        shards = consumer.list_topics(topic, 60).topics[topic].partitions
        ends = {shard: consumer.get_watermark_offsets(TopicPartition(topic, shard), 60)[1] for shard in shards}
        return [TopicPartition(topic, shard, end) for shard, end in ends.items()]


@asynccontextmanager
async def watching_catalog(stack):
    settings = {"bootstrap.servers": stack.settings["kafka"], "group.id": "watch", "enable.auto.commit": False}
    # Two fetches a second, rather than one for each commit, so that watching costs the broker next to nothing.
    settings |= {"fetch.min.bytes": 1 << 20, "fetch.wait.max.ms": 500, "isolation.level": "read_committed"}
    consumer, watch, topic = Consumer(settings | {"log_level": 0}), CatalogWatch(), f"{stack.prefix}.catalog"
    consumer.assign(await until(lambda: _ends(consumer, topic)))

    async def follow():
        while True:
            for record in consumer.consume(10_000, 0):
                if not record.error():
                    watch.apply(record)
            await asyncio.sleep(0.1)

    following = asyncio.create_task(follow())
    try:
        yield watch
    finally:
        if not following.cancel():
            following.result()
        consumer.close()
