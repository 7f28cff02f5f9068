"""Kafka and OpenSearch together, as `turnlog up` runs them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from turnlog.service.local.conda import QUICK_START
from turnlog.service.local.errors import LocalServerError
from turnlog.service.local.home import Addresses, claim
from turnlog.service.local.kafka import KafkaCluster, KafkaNode, fetch_kafka
from turnlog.service.local.opensearch import OpenSearchNode
from turnlog.service.local.ports import require_free
from turnlog.service.local.process import stop_together
from turnlog.service.local.progress import step


@dataclass(frozen=True, eq=False)
class RunningServers(Addresses):
    """The addresses, with the processes behind them."""

    nodes: Sequence[KafkaNode | OpenSearchNode] = field(default=(), repr=False)

    def check(self) -> None:
        """Raise `LocalServerError`, naming the log, if a server has died. It is cheap and does not block."""
        for node in self.nodes:
            node.check()


@contextmanager
def local_servers(
    home: Path,
    *,
    kafka_port: int | None = 19092,
    opensearch_port: int | None = 19200,
    kafka_properties: Mapping[str, object] | None = None,
    heap: str = "1g",
    jvm_options: Sequence[str] = QUICK_START,
) -> Iterator[RunningServers]:
    """Fetch and start the servers with their data in `home`, yield once they are ready, and stop them afterwards.

    A server whose port is None is not started. `heap` is the most that each may take.
    With `jvm_options=()` they start more slowly and then run faster.
    """
    with claim(home) as announce:
        _check_ports(kafka_port, opensearch_port)
        nodes: list[KafkaNode | OpenSearchNode] = []
        kafka_address = opensearch_address = ""
        if opensearch_port is not None:
            opensearch = OpenSearchNode(home / "opensearch", port=opensearch_port, heap=heap, jvm_options=jvm_options)
            opensearch.fetch()
            nodes.append(opensearch)
            opensearch_address = opensearch.address
        if kafka_port is not None:
            fetch_kafka()
            kafka = KafkaCluster(
                home / "kafka", port=kafka_port, properties=kafka_properties, heap=heap, jvm_options=jvm_options
            )
            nodes += kafka.nodes
            kafka_address = kafka.address
        # Again, since fetching can take minutes, and a stranger on the port could pass for ready.
        _check_ports(kafka_port, opensearch_port)
        _start(nodes)
        try:
            servers = RunningServers(kafka_address, opensearch_address, nodes)
            announce(servers)
            yield servers
        finally:
            stop_together(nodes)


def _check_ports(kafka_port: int | None, opensearch_port: int | None) -> None:
    if kafka_port is not None:
        require_free(kafka_port, "Kafka", "--kafka-port")
    if opensearch_port is not None:
        require_free(opensearch_port, "OpenSearch", "--opensearch-port")
        if kafka_port == opensearch_port:
            raise LocalServerError(f"--kafka-port and --opensearch-port are both {kafka_port}. Change one of them.")


def _start(nodes: Sequence[KafkaNode | OpenSearchNode]) -> None:
    if not nodes:
        return
    try:
        with step(f"Starting {' and '.join(node.name for node in nodes)}"):
            for node in nodes:
                node.start()
            for node in reversed(nodes):  # Kafka is up first, and its probe can run while OpenSearch loads.
                node.wait_ready()
    except BaseException as error:
        for node in nodes:
            node.kill()
        if isinstance(error, OSError):
            raise LocalServerError(f"The local servers could not start: {error}") from error
        raise
