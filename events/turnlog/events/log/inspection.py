"""What can be wrong with a store's topics: settings that would lose history, and topics that no conversation owns."""

import asyncio
from collections.abc import AsyncGenerator
from typing import NamedTuple

from turnlog.events.domain.names import slug
from turnlog.events.kafka.types import Partition, TopicMissing
from turnlog.events.log.entry import LIVE, Entry
from turnlog.events.log.layout import KEEP_FOREVER
from turnlog.events.log.position import read_position
from turnlog.events.log.store import Store

_TOPICS_AT_ONCE = 500
_SAFE = {"unclean.leader.election.enable": "false"}


class Finding(NamedTuple):
    kind: str
    """topic_setting or orphan_topic."""
    topic: str
    detail: str


class Orphan(NamedTuple):
    topic: str
    conversation_id: str | None
    """None if neither the catalog nor the topic's records tell whose it is."""
    generation: int


def is_in_use(entry: Entry | None, generation: int) -> bool:
    """Whether the conversation's topic of this generation holds its log, or is being made to."""
    if entry is None:
        return False
    return generation == entry.making or (entry.state == LIVE and generation == entry.generation)


async def conversation_topics(store: Store) -> list[tuple[str, str, int]]:
    """Each with its slug and generation. It lists the whole cluster, so it is not for a hot path."""
    topics = sorted(await store.admin.partition_counts(None))
    return [(topic, *parts) for topic in topics if (parts := store.topics.split_conversation(topic))]


async def orphans(store: Store) -> AsyncGenerator[Orphan]:
    """Topics that the catalog does not name. A topic that is just being removed is among them."""
    topics = await conversation_topics(store)
    for first in range(0, len(topics), _TOPICS_AT_ONCE):
        some = topics[first : first + _TOPICS_AT_ONCE]
        entries = await store.catalog.find_slugs([name for _, name, _ in some])
        for topic, name, generation in some:
            if (entry := entries.get(name)) is None:
                try:
                    (end,) = await store.cluster.ends([Partition(topic)], patience=0)
                    # An empty one may be a subscriber's, made on demand for a conversation that is yet to begin.
                    if end:
                        yield Orphan(topic, await _whose(store, topic, name), generation)
                except TopicMissing:
                    continue
            elif not is_in_use(entry, generation):
                yield Orphan(topic, entry.conversation_id, generation)
        await asyncio.sleep(0)


async def findings(store: Store) -> list[Finding]:
    return [*await _risky_settings(store), *await _orphan_findings(store)]


async def _whose(store: Store, topic: str, name: str) -> str | None:
    if slug(name) == name:
        return name
    key = (await store.cluster.first_key(Partition(topic)) or b"").decode(errors="replace")
    return key if slug(key) == name else None


async def _orphan_findings(store: Store) -> list[Finding]:
    if not (suspects := [orphan.topic async for orphan in orphans(store)]):
        return []
    # In this order: a topic that was retired before the first look is in a position, or gone by the last.
    retiring = {topic for shard in range(store.shards) for topic in (await read_position(store, shard)).retiring}
    remaining = await store.admin.partition_counts([topic for topic in suspects if topic not in retiring])
    detail = "it is no conversation's log; a writer removes it when it starts, and every few minutes"
    return [
        Finding("orphan_topic", topic, detail) for topic in suspects if topic in remaining and topic not in retiring
    ]


async def _risky_settings(store: Store) -> list[Finding]:
    topics = store.topics
    wanted = {topics.inbox: KEEP_FOREVER}
    for name in (topics.catalog, topics.archive, topics.positions, topics.questions, topics.config):
        wanted[name] = {"cleanup.policy": "compact"}
    owned = await conversation_topics(store)
    entries = await store.catalog.find_slugs([name for _, name, _ in owned])
    for topic, name, generation in owned:
        if (entry := entries.get(name)) and entry.state == LIVE and entry.generation == generation:
            wanted[topic] = KEEP_FOREVER
    names, found = list(wanted), []
    for first in range(0, len(names), _TOPICS_AT_ONCE):
        in_force = await store.admin.configs(names[first : first + _TOPICS_AT_ONCE], KEEP_FOREVER | _SAFE)
        for topic, configs in in_force.items():
            found += [
                Finding("topic_setting", topic, f"{key} is {configs[key]}, not {value}")
                for key, value in (wanted[topic] | _SAFE).items()
                if configs.get(key, value) != value
            ]
    return found
