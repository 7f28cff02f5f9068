"""Checks a cluster for what docs/operations.md asks of it. Its probes are removed again."""

import secrets
from collections.abc import AsyncIterator, Callable

from turnlog.events.domain.errors import TurnlogError
from turnlog.events.log.diagnosis import Diagnosis, examine_cluster, examine_replicas, judged
from turnlog.events.log.inspection import findings
from turnlog.projector.opensearch import REPLICAS, create_index, translated
from turnlog.projector.projections.mappings import INTERACTIONS, index_body
from turnlog.projector.projections.progress import PROGRESS_TUNINGS
from turnlog.service.app.backend import Backend
from turnlog.service.app.liveness import Lag
from turnlog.service.app.status import Monitor
from turnlog.service.servers import kafka_config, layout_of

_OLDEST_OPENSEARCH = (2, 19)


async def examine(backend: Backend) -> AsyncIterator[Diagnosis]:
    prefix = backend.settings.prefix
    parts: list[tuple[str, Callable[[Backend], AsyncIterator[Diagnosis]], str]] = [
        ("kafka", _kafka, f"Check the address and credentials, and the ACLs on names that start with '{prefix}.'"),
        ("store", _store, ""),
        ("opensearch", _opensearch, f"Check the address and credentials, and the permissions on '{prefix}-*'"),
    ]
    for name, part, advice in parts:
        try:
            async for finding in part(backend):
                yield finding
        except TurnlogError as error:
            yield Diagnosis(level="problem", check=name, detail=str(error), advice=advice)


def _kafka(backend: Backend) -> AsyncIterator[Diagnosis]:
    return examine_cluster(kafka_config(backend.settings), layout_of(backend.settings))


async def _store(backend: Backend) -> AsyncIterator[Diagnosis]:
    store = await backend.open()
    yield Diagnosis(level="ok", check="shards", detail=f"{store.shards}, and every fixed topic has as many partitions")
    for risk in (each for each in await findings(store) if each.kind == "topic_setting"):
        yield Diagnosis(level="problem", check=risk.topic, detail=risk.detail, advice="Change it with kafka-configs.sh")
    yield await examine_replicas(store)
    monitor = Monitor(backend)
    for role, lag in (("writer", await monitor.writer()), ("projector", await monitor.projector())):
        yield _role(role, lag)


def _role(role: str, lag: Lag) -> Diagnosis:
    """One that is down with no work waiting is only a warning, as `doctor` is run before the roles are started."""
    detail = lag.problem or f"{lag.waiting} waiting, the oldest for {lag.oldest_seconds:g} s"
    if lag.down:
        detail = f"no process says that it is alive; {detail}"
    is_fine = not (lag.stalled or lag.down or lag.problem)
    advice = f"Start `turnlog run {role}`, or read its log"
    return judged(role, is_fine, detail, advice, "problem" if lag.stalled else "warning")


async def _opensearch(backend: Backend) -> AsyncIterator[Diagnosis]:
    opensearch, probe = backend.opensearch, f"{backend.settings.prefix}-doctor-{secrets.token_hex(4)}"
    with translated("describing itself"):
        number, health = (await opensearch.info())["version"]["number"], (await opensearch.cluster.health())["status"]
    is_recent = tuple(map(int, number.split(".")[:2])) >= _OLDEST_OPENSEARCH
    yield judged("opensearch", is_recent, f"version {number}", "Upgrade to 2.19 or later")
    yield judged(
        "opensearch health", health != "red", health, "Some shards are unassigned; see _cluster/allocation/explain"
    )
    with translated("making, writing, searching and removing an index"):
        # With the real analysers and tunings, any of which a provider may refuse.
        aliases: dict[str, object] = {f"{probe}-alias": {}}
        body = index_body(INTERACTIONS) | {"aliases": aliases}
        await create_index(opensearch, probe, body, REPLICAS | PROGRESS_TUNINGS)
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
