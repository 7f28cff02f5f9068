"""Checks a cluster for what docs/operations.md asks of it. Its probes are removed again."""

import secrets
from collections.abc import AsyncIterator, Callable

from turnlog.events.domain.errors import TurnlogError
from turnlog.events.log.diagnosis import Diagnosis, examine_cluster, examine_replicas, judged
from turnlog.events.log.inspection import findings
from turnlog.projector.opensearch import create_index, translated
from turnlog.service.app.backend import Backend
from turnlog.service.app.status import Monitor
from turnlog.service.servers import kafka_config, layout_of

_OLDEST_OPENSEARCH = (2, 19)


async def examine(connection: Backend) -> AsyncIterator[Diagnosis]:
    prefix = connection.settings.prefix
    parts: list[tuple[str, Callable[[Backend], AsyncIterator[Diagnosis]], str]] = [
        ("kafka", _kafka, f"Check the address and credentials, and the ACLs on names that start with '{prefix}.'"),
        ("store", _store, ""),
        ("opensearch", _opensearch, f"Check the address and credentials, and the permissions on '{prefix}-*'"),
    ]
    for name, part, advice in parts:
        try:
            async for finding in part(connection):
                yield finding
        except TurnlogError as error:
            yield Diagnosis(level="problem", check=name, detail=str(error), advice=advice)


def _kafka(connection: Backend) -> AsyncIterator[Diagnosis]:
    return examine_cluster(kafka_config(connection.settings), layout_of(connection.settings))


async def _store(connection: Backend) -> AsyncIterator[Diagnosis]:
    store = await connection.open()
    yield Diagnosis(level="ok", check="shards", detail=f"{store.shards}, and every fixed topic has as many partitions")
    for risk in (each for each in await findings(store) if each.kind == "topic_setting"):
        yield Diagnosis(level="problem", check=risk.topic, detail=risk.detail, advice="Change it with kafka-configs.sh")
    yield await examine_replicas(store)
    monitor = Monitor(connection)
    for role, lag in (("writer", await monitor.writer()), ("projector", await monitor.projector())):
        detail = lag.problem or f"{lag.waiting} waiting, the oldest for {lag.oldest_seconds:g} s"
        yield judged(role, not lag.stalled, detail, f"Start `turnlog run {role}`, or read its log")


async def _opensearch(connection: Backend) -> AsyncIterator[Diagnosis]:
    opensearch, probe = connection.opensearch, f"{connection.settings.prefix}-doctor-{secrets.token_hex(4)}"
    with translated("describing itself"):
        number, health = (await opensearch.info())["version"]["number"], (await opensearch.cluster.health())["status"]
    is_recent = tuple(map(int, number.split(".")[:2])) >= _OLDEST_OPENSEARCH
    yield judged("opensearch", is_recent, f"version {number}", "Upgrade to 2.19 or later")
    yield judged(
        "opensearch health", health != "red", health, "Some shards are unassigned; see _cluster/allocation/explain"
    )
    with translated("making, writing, searching and removing an index"):
        await create_index(opensearch, probe, {"aliases": {f"{probe}-alias": {}}})
        try:
            await opensearch.index(index=probe, id="1", body={}, params={"refresh": "true"})
            await opensearch.search(index=probe)
        finally:
            await opensearch.indices.delete(index=probe)
        plugins = await opensearch.cat.plugins(params={"format": "json"})
    yield Diagnosis(
        level="ok", check="opensearch permissions", detail="indices can be made, written, searched and removed"
    )
    has_knn = any(plugin["component"] == "opensearch-knn" for plugin in plugins)
    yield judged(
        "k-NN plugin",
        has_knn,
        "present" if has_knn else "absent",
        "Without it, documents are found by keywords only",
        "warning",
    )
