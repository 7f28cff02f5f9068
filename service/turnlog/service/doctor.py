"""Checks a cluster for what docs/operations.md asks of it. Its probes make and remove one topic and one index."""

import secrets
from collections.abc import AsyncIterator, Callable
from typing import Literal

from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.model import Frozen
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log.layout import KEEP_FOREVER
from turnlog.events.log.topics import Topics
from turnlog.projector.opensearch import translated
from turnlog.projector.projections.verification import risky_topic_settings
from turnlog.service.app.backend import Backend
from turnlog.service.app.status import Monitor
from turnlog.service.servers import kafka_config, layout_of

Level = Literal["ok", "warning", "problem"]
_OLDEST_OPENSEARCH = (2, 19)


class Finding(Frozen):
    level: Level
    check: str
    detail: str
    advice: str = ""


def _judged(check: str, is_fine: bool, detail: str, advice: str, level: Level = "problem") -> Finding:
    return Finding(level="ok" if is_fine else level, check=check, detail=detail, advice="" if is_fine else advice)


async def examine(connection: Backend) -> AsyncIterator[Finding]:
    prefix = connection.settings.prefix
    parts: list[tuple[str, Callable[[Backend], AsyncIterator[Finding]], str]] = [
        ("kafka", _kafka, f"Check the address and credentials, and the ACLs on names that start with '{prefix}.'"),
        ("store", _store, ""),
        ("opensearch", _opensearch, f"Check the address and credentials, and the permissions on '{prefix}-*'"),
    ]
    for name, part, advice in parts:
        try:
            async for finding in part(connection):
                yield finding
        except TurnlogError as error:
            yield Finding(level="problem", check=name, detail=str(error), advice=advice)


async def _kafka(connection: Backend) -> AsyncIterator[Finding]:
    """Works before anything is installed."""
    settings = connection.settings
    cluster, topics = Cluster(kafka_config(settings)), Topics(settings.prefix)
    # No conversation's topic has an underscore there.
    admin, probe = Admin(cluster), f"{topics.prefix}.c.doctor_{secrets.token_hex(4)}"
    try:
        brokers = len((await cluster.metadata([topics.inbox])).brokers)
        yield _judged(
            "brokers",
            brokers >= 3,
            f"{brokers}",
            "With fewer than 3, a power failure can lose the last writes",
            "warning",
        )
        await admin.create(probe, layout_of(settings).conversation_topic())
        try:
            transactions = await Transactions.open(cluster, f"{topics.group('writer')}.doctor")
            await transactions.send({Partition(probe): [Outgoing(None, b"")]})
            await transactions.commit()
            await cluster.fetch(Partition(probe), 0)
            await admin.trim(Partition(probe), 1)
            await cluster.anywhere(lambda c: c.coordinator(topics.group("writer"), of_group=True))
            replicas = (await cluster.metadata([probe])).replicas[probe]
            configs = (
                await admin.configs([probe], ["min.insync.replicas", "unclean.leader.election.enable", *KEEP_FOREVER])
            )[probe]
        finally:
            await admin.delete([probe])
    finally:
        admin.close()
        cluster.close()
    yield Finding(level="ok", check="permissions", detail="topics can be made, written, read, trimmed and removed")
    in_sync, wanted = int(configs["min.insync.replicas"]), min(brokers, 3)
    yield _judged("replicas", replicas >= wanted, f"{replicas} for a new topic", f"Set TURNLOG_REPLICAS={wanted}")
    advice = "Set the brokers' min.insync.replicas to 2"
    yield _judged("min.insync.replicas", in_sync >= 2 or replicas < 3, f"{in_sync}", advice)
    unclean = configs["unclean.leader.election.enable"]
    yield _judged(
        "unclean.leader.election.enable", unclean == "false", unclean, "Set it to false: it loses acknowledged events"
    )
    kept = KEEP_FOREVER.items() <= configs.items()
    yield _judged(
        "retention",
        kept,
        "unlimited" if kept else "limited by the cluster",
        "Allow retention.ms=-1 and retention.bytes=-1",
    )


async def _store(connection: Backend) -> AsyncIterator[Finding]:
    store = await connection.open()
    yield Finding(level="ok", check="shards", detail=f"{store.shards}, and every fixed topic has as many partitions")
    for risk in await risky_topic_settings(store):
        yield Finding(level="problem", check=risk.subject, detail=risk.detail, advice="Change it with kafka-configs.sh")
    found = await store.cluster.metadata([store.topics.inbox, store.topics.catalog, store.topics.archive])
    replicas, wanted = min(found.replicas.values()), min(len(found.brokers), 3)
    advice = "Add replicas with kafka-reassign-partitions.sh"
    yield _judged("the store's replicas", replicas >= wanted, f"{replicas}", advice)
    monitor = Monitor(connection)
    for role, lag in (("writer", await monitor.writer()), ("projector", await monitor.projector())):
        detail = lag.problem or f"{lag.waiting} waiting, the oldest for {lag.oldest_seconds:g} s"
        yield _judged(role, not lag.stalled, detail, f"Start `turnlog run {role}`, or read its log")


async def _opensearch(connection: Backend) -> AsyncIterator[Finding]:
    opensearch, probe = connection.opensearch, f"{connection.settings.prefix}-doctor-{secrets.token_hex(4)}"
    with translated("describing itself"):
        number, health = (await opensearch.info())["version"]["number"], (await opensearch.cluster.health())["status"]
    is_recent = tuple(map(int, number.split(".")[:2])) >= _OLDEST_OPENSEARCH
    yield _judged("opensearch", is_recent, f"version {number}", "Upgrade to 2.19 or later")
    yield _judged(
        "opensearch health", health != "red", health, "Some shards are unassigned; see _cluster/allocation/explain"
    )
    with translated("making, writing, searching and removing an index"):
        await opensearch.indices.create(index=probe, body={"aliases": {f"{probe}-alias": {}}})
        try:
            await opensearch.index(index=probe, id="1", body={}, params={"refresh": "true"})
            await opensearch.search(index=probe)
        finally:
            await opensearch.indices.delete(index=probe)
        plugins = await opensearch.cat.plugins(params={"format": "json"})
    yield Finding(
        level="ok", check="opensearch permissions", detail="indices can be made, written, searched and removed"
    )
    has_knn = any(plugin["component"] == "opensearch-knn" for plugin in plugins)
    yield _judged(
        "k-NN plugin",
        has_knn,
        "present" if has_knn else "absent",
        "Without it, documents are found by keywords only",
        "warning",
    )
