"""Whether a Kafka cluster gives what turnlog needs, found by trying it on topics that are then removed."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Literal

from turnlog.events.domain.model import Frozen
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import KafkaConfig, Outgoing, Partition
from turnlog.events.log import topic_policy
from turnlog.events.log.install import NoRoom, TopicRefused
from turnlog.events.log.layout import KEEP_FOREVER, Layout
from turnlog.events.log.store import Store

Level = Literal["ok", "warning", "problem"]

_SAFE_REPLICAS = 3
_IN_SYNC = "min.insync.replicas"
_UNCLEAN = "unclean.leader.election.enable"


class Diagnosis(Frozen):
    """The result of one of `turnlog doctor`'s checks."""

    level: Level
    check: str
    detail: str
    advice: str = ""


def judged(check: str, is_fine: bool, detail: str, advice: str, level: Level = "problem") -> Diagnosis:
    return Diagnosis(level="ok" if is_fine else level, check=check, detail=detail, advice="" if is_fine else advice)


async def examine_cluster(kafka: KafkaConfig, layout: Layout) -> AsyncIterator[Diagnosis]:
    """Works before anything is installed, and needs the writer's rights."""
    store = Store(Cluster(kafka), layout)
    stem, conversation = f"{layout.prefix}.doctor_{secrets.token_hex(4)}", store.topics.conversation("any")
    specs = layout.shared_topics(1) | {conversation: layout.conversation_topic()}
    probes = {topic: f"{stem}_{place}" for place, topic in enumerate(specs)}
    try:
        brokers = len((await store.cluster.metadata([store.topics.inbox])).brokers)
        advice = f"With fewer than {_SAFE_REPLICAS}, a power failure can lose the last writes"
        yield judged("brokers", brokers >= _SAFE_REPLICAS, f"{brokers}", advice, "warning")
        try:
            creations = (store.installer.create(probes[topic], spec, like=topic) for topic, spec in specs.items())
            results = await asyncio.gather(*creations, return_exceptions=True)
            failures = {topic: each for topic, each in zip(specs, results, strict=True) if isinstance(each, Exception)}
            findings = list(_refusals(failures, probes)) or await _trial(store, probes, probes[conversation], brokers)
        finally:
            await store.admin.delete(list(probes.values()))
        for finding in findings:
            yield finding
    finally:
        store.close()


async def examine_replicas(store: Store) -> Diagnosis:
    found = await store.cluster.metadata([store.topics.inbox, store.topics.catalog, store.topics.archive])
    replicas, wanted = min(found.replicas.values()), min(len(found.brokers), _SAFE_REPLICAS)
    advice = "Add replicas with kafka-reassign-partitions.sh"
    return judged("the store's replicas", replicas >= wanted, f"{replicas}", advice)


def _refusals(failures: Mapping[str, Exception], probes: Mapping[str, str]) -> Iterator[Diagnosis]:
    for topic, failure in failures.items():
        if not isinstance(failure, NoRoom | TopicRefused):
            raise failure
        advice = "Lower live_topics, or raise the cluster's limit" if isinstance(failure, NoRoom) else ""
        detail = str(failure).replace(probes[topic], "a topic like it")
        yield Diagnosis(level="problem", check=topic, detail=detail, advice=advice)


async def _trial(store: Store, probes: Mapping[str, str], probe: str, brokers: int) -> list[Diagnosis]:
    """Do on a conversation's probe what a writer does, and judge the settings that the probes were given."""
    cluster, admin, group = store.cluster, store.admin, store.topics.group("writer")
    transactions = await Transactions.open(cluster, f"{group}.doctor")
    await transactions.send({Partition(probe): [Outgoing(None, b"")]})
    await transactions.commit()
    await cluster.fetch(Partition(probe), 0)
    await admin.trim(Partition(probe), 1)
    await cluster.anywhere(lambda connection: connection.coordinator(group, of_group=True))
    replicas = (await cluster.metadata([probe])).replicas[probe]
    keys = {_IN_SYNC, _UNCLEAN, *KEEP_FOREVER, *topic_policy.JUDGED_SETTINGS}
    configs = await admin.configs([*probes.values(), *store.layout.fixed_topics(1)], sorted(keys))
    findings = [
        Diagnosis(level="ok", check="permissions", detail="topics can be made, written, read, trimmed and removed")
    ]
    findings += durability(brokers, replicas, configs.get(probe, {}))
    findings.append(Diagnosis(level="ok", check="topic settings", detail=_tunings(store)))
    # A topic that is installed is judged as it is, and one that is not as it would be.
    in_force = {topic: configs.get(topic) or configs.get(name, {}) for topic, name in probes.items()}
    advice = "If the cluster allows a better value, give it in topic_settings"
    for weakness in topic_policy.weaknesses(store.layout, in_force):
        findings.append(Diagnosis(level="warning", check=weakness.topic, detail=weakness.detail, advice=advice))
    return findings


def _tunings(store: Store) -> str:
    conceded = {f"{key} ({instead or 'the default'})" for (key, _), instead in store.installer.concessions.items()}
    return f"accepted, with the cluster's own {', '.join(sorted(conceded))}" if conceded else "all accepted"


def durability(brokers: int, replicas: int, configs: Mapping[str, str]) -> Iterator[Diagnosis]:
    """Some brokers leave out the settings that they do not have, or do not let users see."""

    def unreported(key: str) -> Diagnosis:
        return Diagnosis(level="warning", check=key, detail="not reported", advice="Ask your provider what holds")

    wanted = min(brokers, _SAFE_REPLICAS)
    yield judged("replicas", replicas >= wanted, f"{replicas} for a new topic", f"Set TURNLOG_REPLICAS={wanted}")
    if in_sync := configs.get(_IN_SYNC):
        is_fine = int(in_sync) >= 2 or replicas < _SAFE_REPLICAS
        yield judged(_IN_SYNC, is_fine, in_sync, f"Set {_IN_SYNC} to 2, on the brokers or in topic_settings")
    else:
        yield unreported(_IN_SYNC)
    if unclean := configs.get(_UNCLEAN):
        yield judged(_UNCLEAN, unclean == "false", unclean, "Set it to false: it loses acknowledged events")
    else:
        yield unreported(_UNCLEAN)
    yield from (unreported(key) for key in KEEP_FOREVER if not configs.get(key))
    is_kept = all((configs.get(key) or value) == value for key, value in KEEP_FOREVER.items())
    detail = "unlimited" if is_kept else "limited by the cluster"
    yield judged("retention", is_kept, detail, "Allow retention.ms=-1 and retention.bytes=-1")
